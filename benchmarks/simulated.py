"""Accuracy and artefacts on simulated Landsat, through the product. Needs GDAL's programs.

python benchmarks/simulated.py DATASET [--split test] [--models NAME_OR_FILE ...]
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from unittest.mock import patch

import numpy as np
import torch
from affine import Affine
from trials import FINE, Trial, inner, label, modes, predictor, print_table, simulated_trials, write

from rsisr.dataset.simulate import Sensor
from rsisr.evaluation.measures import ndvi_errors, spectral_angles
from rsisr.nets.catalog import model_names

COLUMNS = ["gain, dB", "NIR gain, dB", "angle, °", "NDVI error × 100", "consistency"]
WATER, LAND = np.array([[0.04, 0.04, 0.025, 0.015], [0.08, 0.11, 0.12, 0.3]])[..., None, None]


def measures(trial, result):
    found, truth = inner(result), inner(trial.truth)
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
    yield "gdal_pansharpen", trial.pansharpened()
    for model in models:
        for pan in modes(model):
            yield label(model, pan), trial.upscaled(model, pan)


def accuracy(trials, models):
    rows = defaultdict(list)
    for trial in trials:
        for name, result in methods(trial, models):
            rows[name].append(measures(trial, result))
    print_table("method", COLUMNS, {name: np.mean(found, 0) for name, found in rows.items()})


def artefacts(folder, models):
    """A slanted coast between calm water and land with some texture."""
    rows, columns = np.indices((288, 288))
    inland = columns - 0.3 * rows - 130
    texture = np.random.default_rng(0).normal(1, 0.15, (48, 48)).repeat(6, 0).repeat(6, 1)
    land = LAND * np.where(inland > 24, texture, 1)
    trial = Trial.simulated(folder, WATER + (land - WATER) * (inland + 0.5).clip(0, 1))
    shore, sea = inner((inland < 0) & (inland > -24)) > 0, inner(inland < -40) > 0
    table = {}
    for name, result in methods(trial, models):
        error = inner(result - trial.truth)
        dip = -np.percentile(error[3, shore], 1) / (LAND - WATER)[3].item()
        table[name] = [100 * dip, error[:, sea].std(1).mean() / Sensor().noise]
    print_table("method", ["ringing, % of the step", "water texture / input noise"], table)


def exports(trials):
    """Reprojection to degrees by nearest neighbour, as Earth Engine exports by default."""
    gains = []
    for trial in trials:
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
        gains.append(np.array(found) - gain("bicubic"))
    print_table("export, dB", ["put back", "damped", "as it is"], {"fast": np.mean(gains, 0)})


def precisions(trials):
    gains = defaultdict(list)
    for trial in trials:
        for name in ("float32", "auto"):
            results = (trial.upscaled("fast", pan, precision=name) for pan in (False, True))
            gains[name].append([trial.gain(result) for result in results])
    for name, found in gains.items():
        print(f"fast, --precision {name}, dB:", *np.mean(found, 0).round(3))


def routing(trials, model):
    """The gain of each depth, and the error where two classes meet against one depth throughout."""
    gains, squares = defaultdict(list), np.zeros((2, 2))
    for trial in trials:
        results = {
            route: trial.upscaled(model, route=route) for route in ("smooth", "margin", "texture")
        }
        results["routed"] = trial.upscaled(model, routes=trial.folder / "routes.tif")
        for name, result in results.items():
            gains[name].append(trial.gain(result))
        classes = trial.read(trial.folder / "routes.tif")[0]
        steps = [np.roll(classes, shift, axis) for shift in (-2, 2) for axis in (0, 1)]
        border = inner((classes != steps).any(0)) > 0
        errors = [
            (inner(results[name] - trial.truth) ** 2).mean(0) for name in ("routed", "texture")
        ]
        squares += [
            [e[where].sum() / errors[1].sum() for e in errors] for where in (border, ~border)
        ]
    print("gain by route, dB:", *(f"{name} {np.mean(found):.3f}" for name, found in gains.items()))
    at_borders, elsewhere = np.sqrt(squares[:, 0] / squares[:, 1])
    print(
        f"RMS error over the deepest path's: {at_borders:.4f} at borders, {elsewhere:.4f} elsewhere"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", nargs="+", default=model_names())
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(simulated_trials(given.dataset, given.split, scratch), given.models)
        artefacts(scratch, given.models)
        exports(simulated_trials(given.dataset, given.split, scratch))
        precisions(simulated_trials(given.dataset, given.split, scratch))
        for routed in (model for model in given.models if predictor(model).model.classifier):
            routing(simulated_trials(given.dataset, given.split, scratch), routed)
