"""Measure trained weights through the product, and put them in weights/ with their figures.

python benchmarks/ship.py SENTINEL2 WEIGHTS...
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from msgspec.structs import replace
from scenes import footprint, write_scene
from torch.utils.flop_counter import FlopCounterMode
from trials import Scores, modes, simulated_trials

import rsisr
from rsisr.cli.process import tune
from rsisr.nets.body import fold
from rsisr.nets.catalog import SPEED, find_recipe, read_header
from rsisr.nets.weights import encode_weights, load_network, load_stages
from rsisr.shipping import shipped


def pixels_per_second(weights, folder):
    """Valid input pixels, from file to COG on two cores, on a scene that takes some seconds."""
    for side in (512, 1024, 2048, 4096):
        scene, started = write_scene(folder / f"{side}.tif", side), time.perf_counter()
        rsisr.upscale(scene, folder / "speed.tif", weights=weights, threads=2, overwrite=True)
        if (seconds := time.perf_counter() - started) > 4:
            break
    return float(f"{footprint(side).sum() / seconds:.2g}")


def multiply_adds(weights, pan):
    """For each input pixel, without the halo, on the deepest path."""
    model = load_network(Path(weights))
    fold(model)
    with FlopCounterMode(display=False) as counter:
        model(torch.rand(1, 4, 136, 136), torch.rand(1, 1, 272, 272) if pan else None)
    return round(counter.get_total_flops() / 2 / 128**2)


def ship(weights, dataset, folder):
    header, scores = read_header(Path(weights)), {}
    for pan in modes(weights):
        gains, suffix = Scores(), "_pan" * pan
        for place, trial in simulated_trials(dataset, "test", folder):
            gains.add("test", place, trial.gain(trial.upscaled(weights, pan)))
        scores[f"test{suffix}"] = gains.means()["test"]
        scores[f"multiply_adds{suffix}"] = multiply_adds(weights, pan)
    scores[SPEED] = pixels_per_second(weights, folder)
    scores = {key: round(float(value), 3) + 0 for key, value in scores.items()}
    # The model's own training plan, not that of its last stage.
    recipe = replace(find_recipe(header.recipe.name), network=header.recipe.network)
    header = replace(header, recipe=recipe, scores=scores)
    content = encode_weights(load_network(Path(weights)), header, load_stages(Path(weights)))
    (shipped("weights") / f"{header.recipe.name}.safetensors").write_bytes(content)
    print(header.recipe.name, scores, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("weights", nargs="+")
    given = parser.parse_args()
    tune()
    with tempfile.TemporaryDirectory() as scratch:
        for path in given.weights:
            ship(path, given.dataset, Path(scratch))
