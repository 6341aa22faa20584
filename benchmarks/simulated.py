"""Accuracy and artefacts on simulated Landsat, through the product. Needs GDAL's programs.

python benchmarks/simulated.py SENTINEL2 [--split test] [--models NAME ...] [--only GROUP ...]
"""

import argparse
import subprocess
import tempfile
from unittest.mock import patch

import numpy as np
import torch
from affine import Affine
from trials import (
    COARSE,
    FINE,
    NAMES,
    Scores,
    Trial,
    label,
    modes,
    print_table,
    recipe,
    simulated_trials,
    write,
)

from rsisr.dataset.simulate import Sensor
from rsisr.engine import water
from rsisr.evaluation.lpips import load_lpips
from rsisr.evaluation.measures import ndvi_errors, spectral_angles
from rsisr.nets.catalog import model_names
from rsisr.pictures import stretch_limits, to_rgb

PEER = "gdal_pansharpen"
LPIPS_SIDE = 192
COLUMNS = ["gain, dB", "NIR gain, dB", "angle, °", "NDVI error × 100", "consistency"]
WATER, LAND = np.array([[0.04, 0.04, 0.025, 0.015], [0.08, 0.11, 0.12, 0.3]])[..., None, None]


def measures(trial, result):
    found, truth = trial.inner(result), trial.inner(trial.truth)
    valid = np.ones(truth.shape[1:], bool)

    def inconsistency(image):
        seen = Sensor(noise=0).observe(torch.from_numpy(image.copy())[None], torch.Generator())
        return np.std((seen.pixels[0].numpy() - trial.pixels)[:, 6:-6, 6:-6])

    return [
        trial.gain(result),
        trial.gain(result, 3),
        spectral_angles(found, truth, valid).mean(),
        100 * ndvi_errors(found, truth, valid).mean(),
        inconsistency(result) / inconsistency(trial.cubic),
    ]


def methods(trial, models):
    for model in models:
        if model == PEER:
            yield PEER, trial.pansharpened()
            continue
        for pan in modes(model):
            yield label(model, pan), trial.upscaled(model, pan)


def accuracy(given, scratch):
    table = Scores()
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        for name, result in methods(trial, given.models):
            table.add(name, place, measures(trial, result))
    print_table("method", COLUMNS, table.means())


def index_errors(trial, result):
    """The mean absolute errors of NBR, NDMI and MNDWI, in percent of cubic's."""

    def error(image, first, second):
        found, wanted = (
            (x[first] - x[second]) / np.maximum(x[first] + x[second], 0.01)
            for x in (image, trial.truth)
        )
        return np.abs(trial.inner(found - wanted)).mean()

    return [
        100 * error(result, *pair) / error(trial.cubic, *pair) for pair in ((3, 5), (3, 4), (1, 4))
    ]


def swir(given, scratch):
    table = Scores()
    for place, trial in simulated_trials(given.folder, given.split, scratch, swir=True):
        for model in (model for model in given.models if model != PEER):
            for pan in modes(model):
                result = trial.upscaled(model, pan)
                table.add(
                    label(model, pan),
                    place,
                    [trial.gain(result, slice(4, 6)), *index_errors(trial, result)],
                )
    print_table("one step up", ["SWIR gain, dB", "NBR, %", "NDMI, %", "MNDWI, %"], table.means())


def subsets(given, scratch):
    """An input that has only some bands, beside the same bands of a full run."""
    table, model = Scores(), "fast"
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        whole = [trial.upscaled(model, pan) for pan in (False, True)]
        for name, rows in (("RGB", slice(3)), ("red and NIR", slice(2, 4))):
            trial.stack = write(
                trial.folder / "few.tif", trial.pixels[rows], COARSE, names=NAMES[rows]
            )
            alone = [trial.upscaled(model, pan, bands=NAMES[rows]) for pan in (False, True)]
            table.add(name, place, [trial.gain(result, rows) for result in (*whole, *alone)])
    print_table("dB", ["in a full run", "with pan", "alone", "with pan"], table.means())


def artefacts(given, folder):
    """A slanted coast between calm water and land with some texture."""
    rows, columns = np.indices((288, 288))
    inland = columns - 0.3 * rows - 130
    texture = np.random.default_rng(0).normal(1, 0.15, (48, 48)).repeat(6, 0).repeat(6, 1)
    land = LAND * np.where(inland > 24, texture, 1)
    trial = Trial.simulated(folder, WATER + (land - WATER) * (inland + 0.5).clip(0, 1))
    shore, sea = trial.inner((inland < 0) & (inland > -24)) > 0, trial.inner(inland < -40) > 0
    table = {}
    for name, result in methods(trial, given.models):
        error = trial.inner(result - trial.truth)
        dip = -np.percentile(error[3, shore], 1) / (LAND - WATER)[3].item()
        table[name] = [100 * dip, error[:, sea].std(1).mean() / Sensor().noise]
    print_table("method", ["ringing, % of the step", "water texture / input noise"], table)


def exports(given, scratch):
    """Reprojection to degrees by nearest neighbour, as Earth Engine exports by default."""
    gains = Scores()
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        _, height, width = trial.truth.shape
        frame = np.ones((1, height + 1, width + 1), "float32")
        like = write(trial.folder / "like.tif", frame, FINE @ Affine.translation(-1, -1))
        warp = ["gdalwarp", "-q", "-overwrite", "-t_srs", "EPSG:4326", "-tr", *["0.0002695"] * 2]
        subprocess.run([*warp, trial.stack, trial.folder / "export.tif"], check=True)
        trial.stack = trial.folder / "export.tif"

        def gain(model, trial=trial, like=like):
            return trial.gain(trial.upscaled(model, like=like))

        found = [gain("fast")]
        with patch("rsisr.readers.reprojection._lattices", return_value=[]):
            found.append(gain("fast"))
            with patch("rsisr.readers.reprojection.JITTERED_STRENGTH", 1):
                found.append(gain("fast"))
        gains.add("fast", place, np.array(found) - gain("bicubic"))
    print_table("export, dB", ["put back", "damped", "as it is"], gains.means())


def precisions(given, scratch):
    gains = Scores()
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        for name in ("float32", "auto"):
            results = (trial.upscaled("fast", pan, precision=name) for pan in (False, True))
            gains.add(name, place, [trial.gain(result) for result in results])
    for name, found in gains.means().items():
        print(f"fast, --precision {name}, dB:", *found.round(3))


def routing(given, scratch):
    """The gain of each depth, and the error where two classes meet against one depth throughout."""
    model = "pcfi"
    gains, squares = Scores(), np.zeros((2, 2))
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        results = {
            route: trial.upscaled(model, route=route) for route in ("smooth", "margin", "texture")
        }
        results["routed"] = trial.upscaled(model, routes=trial.folder / "routes.tif")
        for name, result in results.items():
            gains.add(name, place, trial.gain(result))
        classes = trial.read(trial.folder / "routes.tif")[0]
        steps = [np.roll(classes, shift, axis) for shift in (-2, 2) for axis in (0, 1)]
        border = trial.inner((classes != steps).any(0)) > 0
        errors = [
            (trial.inner(results[name] - trial.truth) ** 2).mean(0)
            for name in ("routed", "texture")
        ]
        squares += [
            [e[where].sum() / errors[1].sum() for e in errors] for where in (border, ~border)
        ]
    print("gain by route, dB:", *(f"{name} {found:.3f}" for name, found in gains.means().items()))
    at_borders, elsewhere = np.sqrt(squares[:, 0] / squares[:, 1])
    print(
        f"RMS error over the deepest path's: {at_borders:.4f} at borders, {elsewhere:.4f} elsewhere"
    )


def calm_water(given, scratch):
    """What giving calm water to cubic costs, on the files that have any."""
    gains = Scores()
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        if water.network_weight(torch.from_numpy(trial.pixels), 1) is None:
            continue
        for model in (model for model in given.models if model != PEER and recipe(model).network):
            for pan in modes(model):
                routed = trial.gain(trial.upscaled(model, pan))
                with patch.object(water, "network_weight", return_value=None):
                    change = routed - trial.gain(trial.upscaled(model, pan))
                gains.add(label(model, pan), place, change)
    for name, by_place in gains.figures.items():
        changes = np.concatenate(list(by_place.values()))
        print(
            f"{name}: {changes.mean():+.4f} dB on {len(changes)} files, worst {changes.min():+.4f}"
        )


def perceptual(given, scratch):
    """LPIPS, and the share of the correction to cubic that repeats with each 30 m pixel."""
    table, lpips = Scores(), load_lpips(torch.device("cpu"))
    for place, trial in simulated_trials(given.folder, given.split, scratch):
        results = dict(methods(trial, given.models), truth=trial.truth)
        middles = {name: trial.inner(x)[:, :LPIPS_SIDE, :LPIPS_SIDE] for name, x in results.items()}
        limits = stretch_limits(middles["truth"])
        *pictures, truth = (to_rgb(middle, limits) for middle in middles.values())
        distances = lpips.distances(pictures, truth, np.ones(truth.shape[:2], bool))
        for (name, result), distance in zip(results.items(), [*distances, 0], strict=True):
            correction = trial.inner(result - trial.cubic)
            by_phase = correction.reshape(4, -1, 3, correction.shape[2] // 3, 3).mean((1, 3))
            grid = np.sqrt(by_phase.var((1, 2)).mean()) / correction.std()
            table.add(name, place, [100 * distance, 100 * grid])
    print_table("method", ["LPIPS × 100", "30 m grid, %"], table.means())


GROUPS = {
    group.__name__: group
    for group in (
        accuracy,
        swir,
        subsets,
        artefacts,
        exports,
        precisions,
        routing,
        calm_water,
        perceptual,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", nargs="+", default=[PEER, *model_names()])
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            GROUPS[name](arguments, scratch)
