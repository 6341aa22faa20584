"""PSNR gain over cubic on real imagery. Needs GDAL's programs.

python benchmarks/real.py --scene NAME LANDSAT PAN ... --pair NAME LANDSAT BANDS SENTINEL2 ...

A scene's blue, green, red and NIR are found by name or, in a stack without names, come first.
BANDS are the positions of a pair's blue, green, red and NIR; its Sentinel-2 is red, green, blue.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from trials import Trial, inner, keyword, label, modes, predictor, print_table, write

import rsisr
from rsisr.align.pan import fit_pan
from rsisr.dataset.simulate import Sensor
from rsisr.evaluation.measures import spectral_angles
from rsisr.grids.resampling import Regridded, read_filled
from rsisr.nets.catalog import model_names
from rsisr.nets.kernels import gaussian_sampler
from rsisr.nets.optics import BLUR_METRES, PAN_BLUR_METRES, PAN_MIX
from rsisr.readers import open_layer, open_raster, open_scene


def bands_of(source):
    try:
        open_scene(source).close()
    except rsisr.RsisrError:
        return [1, 2, 3, 4]
    return None


def reduced(folder, source, pan):
    """The scene and its pan band at a third of their resolution, with the 30 m bands as truth."""
    with open_scene(source, bands_of(source)) as scene, open_layer(pan) as layer:
        box = scene.grid.box._replace(
            bottom=scene.grid.height // 3 * 3, right=scene.grid.width // 3 * 3
        )
        gains, offsets = scene.scales or scene.reflectance_per_unit, scene.offsets or 0
        truth = read_filled(scene, box, 8)[0] * np.reshape(gains, (-1, 1, 1)) + np.reshape(
            offsets, (-1, 1, 1)
        )
        fit = fit_pan(scene, layer)
        sharp = (
            read_filled(Regridded(layer, fit.grid), box.scaled(2), 8)[0] * fit.gain * np.mean(gains)
        )
    truth, sharp = (torch.from_numpy(image).float() for image in (truth, sharp))
    pixels = Sensor(noise=0).observe(truth[None], torch.Generator()).pixels[0]
    # The reduced pan band is 21 m softer than the truth, which is itself softer than the pan band.
    sigma = (21**2 + BLUR_METRES**2 - PAN_BLUR_METRES**2) ** 0.5 / 15
    rows, columns = (gaussian_sampler(torch.arange(1.0, n, 3), sigma, n) for n in sharp.shape[1:])
    # Brovey needs the pan band at the level of the others.
    sharp += truth[:3].mean((1, 2)) @ torch.tensor(PAN_MIX[:3]) - sharp.mean()
    return Trial(folder, truth.numpy(), pixels.numpy(), (rows @ sharp @ columns.T).numpy())


def against_pair(folder, source, bands, reference, model):
    with open_raster(source) as scene:
        pixels, valid = scene.read(scene.grid.box)
        chosen = np.where(valid, pixels[[int(band) - 1 for band in bands.split(",")]], np.nan)
        stack = write(Path(folder) / "pair.tif", chosen, scene.grid.transform, scene.grid.crs)
    out = rsisr.upscale(
        stack, Path(folder) / "pair-10m.tif", overwrite=True, **keyword(model)
    ).output
    visible = {"bands": [1, 2, 3], "reference_bands": [3, 2, 1]}
    return rsisr.evaluate(out, reference, input=stack, lpips=False, **visible).scores["result"][
        "gain_db"
    ]


def main(given, folder):
    own_pan, thirds, nir, angles, pairs = (defaultdict(list) for _ in range(5))
    for _, source, pan in given.scene:
        for model in given.models:
            choice = {"weights": [model]} if Path(model).is_file() else {"models": [model]}
            options = {"pan": pan, "bands": bands_of(source), "lpips": False, **choice}
            scores = rsisr.evaluate(source, against_pan=True, **options).scores
            own_pan[label(model, False)].append([*scores.values()][-1]["gain_db"])
        trial = reduced(folder, source, pan)
        results = {label(m, p): trial.upscaled(m, p) for m in given.models for p in modes(m)}
        for name, result in {"gdal_pansharpen": trial.pansharpened(), **results}.items():
            thirds[name].append(trial.gain(result))
            nir[name].append(trial.gain(result, 3))
            truth = inner(trial.truth)
            angles[name].append(spectral_angles(inner(result), truth, truth[0] > -1).mean())
    for _, *pair in given.pair:
        for model in given.models:
            pairs[predictor(model).name].append(against_pair(folder, *pair, model))
    names = [name for name, *_ in given.scene]
    for title, rows in (
        ("against the pan band, dB", own_pan),
        ("reduced 3 times, dB", thirds),
        ("reduced, NIR, dB", nir),
        ("reduced, angle, °", angles),
    ):
        print_table(
            title, [*names, "mean"], {key: [*row, np.mean(row)] for key, row in rows.items()}
        )
    print_table("against Sentinel-2, dB", [name for name, *_ in given.pair], pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", nargs=3, action="append", default=[])
    parser.add_argument("--pair", nargs=4, action="append", default=[])
    parser.add_argument("--models", nargs="+", default=[n for n in model_names() if n != "bicubic"])
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), scratch)
