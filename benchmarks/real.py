"""PSNR gain over cubic on real imagery. Needs GDAL's programs.

python benchmarks/real.py --scene NAME LANDSAT PAN ... --pair NAME LANDSAT SENTINEL2 ...

A PAN of - is none. A stack without names starts with blue, green, red and NIR. A pair's
Sentinel-2 has only the visible bands, and they are red, green, blue where it does not name them.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from guides import TENTHS, calibration, with_sigma
from trials import NAMES, Trial, keyword, label, modes, print_table, write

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
    with open_scene(source, bands_of(source) or ["all"]) as scene:
        box = scene.grid.box._replace(
            bottom=scene.grid.height // 3 * 3, right=scene.grid.width // 3 * 3
        )
        values = np.concatenate([read_filled(part, box, 8)[0] for part in scene.parts])
        lines = scene.reflectance_lines or [(scene.reflectance_per_unit, 0)] * len(values)
        scales, offsets = np.array(lines, "float32").T[..., None, None]
        rows = [scene.row_bands.index(name) for name in NAMES if name in scene.row_bands]
        truth = torch.from_numpy((values * scales + offsets)[rows])
        pixels = Sensor(noise=0).observe(truth[None], torch.Generator()).pixels[0]
        if pan == "-":
            return Trial(folder, truth.numpy(), pixels.numpy(), None)
        with open_layer(pan) as layer:
            fit = fit_pan(scene, layer)
            sharp = read_filled(Regridded(layer, fit.grid), box.scaled(2), 8)[0]
    sharp = torch.from_numpy(sharp * fit.gain * scales[1])
    # The reduced pan band is a little softer than the truth, which is softer than the pan band.
    sigma = ((3 * PAN_BLUR_METRES) ** 2 + BLUR_METRES**2 - PAN_BLUR_METRES**2) ** 0.5 / 15
    rows, columns = (gaussian_sampler(torch.arange(1.0, n, 3), sigma, n) for n in sharp.shape[1:])
    # Brovey needs the pan band at the level of the others.
    sharp += truth[:3].mean((1, 2)) @ torch.tensor(PAN_MIX[:3]) - sharp.mean()
    return Trial(folder, truth.numpy(), pixels.numpy(), (rows @ sharp @ columns.T).numpy())


def named(folder, source, name):
    """A pair's raster as a stack of those core bands that it has, by name."""
    with open_raster(source) as raster:
        pixels, valid = raster.read(raster.grid.box)
        names, grid = raster.band_names, raster.grid
    rows = [2, 1, 0] if not names else sorted(range(3), key=names.__getitem__)
    rows = [1, 2, 3, 4] if len(pixels) > 3 else rows
    chosen = np.where(valid, pixels[rows], np.nan)
    return write(Path(folder) / name, chosen, grid.transform, grid.crs, NAMES[: len(rows)]), len(
        rows
    )


def against_pair(folder, source, reference, model, guided=False, measure="gain_db"):
    (stack, count), (truth, _) = (
        named(folder, source, "pair.tif"),
        named(folder, reference, "s2.tif"),
    )
    sigma = Path(folder) / "pair-sigma.tif"
    options = {
        "bands": NAMES[:count],
        "guide": [truth] * guided,
        "uncertainty": sigma,
        "overwrite": True,
    }
    out = rsisr.upscale(stack, Path(folder) / "pair-10m.tif", **options, **keyword(model)).output
    bands = {"bands": [1, 2, 3], "reference_bands": [1, 2, 3], "input_bands": NAMES[:count]}
    found = rsisr.evaluate(out, truth, input=stack, uncertainty=sigma, lpips=False, **bands)
    return found.scores["result"][measure]


def own_pan(given, folder):
    table, scenes = defaultdict(list), [scene for scene in given.scene if scene[2] != "-"]
    for _, source, pan in scenes:
        for model in given.models:
            choice = {"weights": [model]} if Path(model).is_file() else {"models": [model]}
            options = {"pan": pan, "bands": bands_of(source), "lpips": False, **choice}
            scores = rsisr.evaluate(source, against_pan=True, **options).scores
            table[label(model, False)].append([*scores.values()][-1]["gain_db"])
    print_means("against the pan band, dB", scenes, table)


def thirds(given, folder):
    tables = defaultdict(lambda: defaultdict(list))
    for _, source, pan in given.scene:
        trial = reduced(folder, source, pan)
        count = len(trial.names)
        methods = {label(m, p): (m, p) for m in given.models for p in modes(m)}
        for name, (model, with_pan) in {"gdal_pansharpen": (None, True), **methods}.items():
            figures = dict.fromkeys(
                ("dB", "NIR, dB", "SWIR, dB", "coastal, dB", "angle, °"), np.nan
            )
            if trial.pan or not with_pan:
                result = trial.upscaled(model, with_pan) if model else trial.pansharpened()
                rows = slice(4), slice(3, 4), slice(4, 6), slice(6, 7)
                figures |= {
                    k: trial.gain(result, r)
                    for k, r in zip(figures, rows, strict=False)
                    if r.stop <= count
                }
                found, truth = trial.inner(result[:4]), trial.inner(trial.truth[:4])
                figures["angle, °"] = spectral_angles(found, truth, truth[0] > -1).mean()
            for key, value in figures.items():
                tables[key][name].append(value)
    for key, table in tables.items():
        print_means(f"reduced 3 times, {key}", given.scene, table)


def pairs(given, folder):
    table = defaultdict(list)
    for _, *pair in given.pair:
        for model in given.models:
            table[label(model, False)].append(against_pair(folder, *pair, model))
        table["fast, guided by the reference"].append(against_pair(folder, *pair, "fast", True))
    print_table("against Sentinel-2, dB", [name for name, *_ in given.pair], table)


def uncertainty(given, folder):
    table = {}
    for name, source, pan in given.scene:
        trial = reduced(folder, source, pan)
        for with_pan in (False, True)[: 1 + bool(trial.pan)]:
            found = calibration(trial, *with_sigma(trial, "fast", with_pan))
            held = found[: len(trial.names)]
            table[name + " + pan" * with_pan] = [min(held), max(held), *found[-len(TENTHS) :]]
    print_table("reduced 3 times, within 1.645 σ, %", ["lowest band", "highest", *TENTHS], table)
    table = {
        name: [against_pair(folder, *pair, "fast", measure="coverage")]
        for name, *pair in given.pair
    }
    print_table("against Sentinel-2", ["within 1.645 σ"], table)


def print_means(title, scenes, rows):
    names = [name for name, *_ in scenes]
    known = {key: row for key, row in rows.items() if not np.isnan(row).all()}
    print_table(
        title, [*names, "mean"], {key: [*row, np.nanmean(row)] for key, row in known.items()}
    )


GROUPS = {group.__name__: group for group in (own_pan, thirds, pairs, uncertainty)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", nargs=3, action="append", default=[])
    parser.add_argument("--pair", nargs=3, action="append", default=[])
    parser.add_argument("--models", nargs="+", default=[n for n in model_names() if n != "bicubic"])
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            GROUPS[name](arguments, scratch)
