"""Real Landsat's blur and noise, in the terms of the simulated sensor.

python benchmarks/sensor.py --scene NAME LANDSAT PAN ...

The last row is a control: the first scene's pixels, as 10 m ground under the simulated sensor.
"""

import argparse
import math
import tempfile
from dataclasses import replace

import numpy as np
import torch
from real import bands_of
from scipy.ndimage import correlate
from scipy.optimize import brentq
from trials import Trial, print_table

from rsisr.align.pan import fit_pan
from rsisr.align.sample import Clear, sample_windows
from rsisr.align.shift import align, local_mean
from rsisr.nets.optics import PAN_BLUR_METRES, PAN_MIX
from rsisr.readers import open_layer, open_scene

BLOCK = 16


def blur(scene, pan):
    """The σ at which the blurred pan band has the visible bands' share of finest detail."""
    reach = {"blur_metres": 18, "reach_metres": 30}
    windows = sample_windows(scene, pan, scene.grid.box, count=48, factor=2, **reach)
    mix = torch.tensor(PAN_MIX).view(1, 4, 1, 1)
    windows = replace(windows, coarse=(windows.coarse * mix).sum(1, keepdim=True))
    found = align(replace(windows, sigma=0.8), scene.reflectance_per_unit)

    mask = windows.degraded(found.rows, found.columns)[1] * windows.coarse_valid

    def octaves(image):
        smooth = local_mean(image, mask, 0.7)
        return torch.stack([image - smooth, smooth - local_mean(image, mask, 3)]) * mask

    own = octaves(windows.coarse)
    # Ground that agrees and is far above the noise, with no bright edge outweighing the rest.
    energy = local_mean(own[1] ** 2, mask) * scene.reflectance_per_unit**2
    weights = (found.agreement > 0.9) * energy / (energy + 0.004**2) ** 2

    def excess(extra):
        seen, _ = replace(windows, sigma=extra / 15).degraded(found.rows, found.columns)
        fine, coarse = ((own**2) * weights).sum((1, 2, 3, 4)) / (octaves(seen) ** 2 * weights).sum(
            (1, 2, 3, 4)
        )
        return float(fine - coarse)

    return math.hypot(brentq(excess, 5, 18), PAN_BLUR_METRES)


def noise(raster):
    """The finest detail of the calmest 5% of blocks. Without calm water it is an upper bound."""
    values, valid = raster.read(raster.grid.box)
    levels = []
    for band in np.where(valid, values, np.nan).reshape(-1, *valid.shape):
        finest = correlate(band.astype(float), np.outer([1, -1], [1, -1]) / 2)
        rows, columns = (side // BLOCK for side in finest.shape)
        blocks = finest[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK)
        levels.append(np.nanpercentile(blocks.std((1, 3)), 5))
    return np.median(levels)


def figures(source, pan):
    with open_scene(source, bands_of(source)) as scene, open_layer(pan) as layer:
        unit = 1e4 * scene.reflectance_per_unit
        pan_unit = unit * fit_pan(scene, layer).gain
        return [blur(scene, layer), noise(Clear(scene)) * unit, noise(layer) * pan_unit]


def control(folder, source):
    with open_scene(source, bands_of(source)) as scene:
        ground = scene.read(scene.grid.box)[0] * scene.reflectance_per_unit
    trial = Trial.simulated(folder, ground)
    return figures(trial.stack, trial.pan)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", nargs=3, action="append", required=True)
    scenes = parser.parse_args().scene
    rows = {name: figures(source, pan) for name, source, pan in scenes}
    with tempfile.TemporaryDirectory() as scratch:
        rows["control"] = control(scratch, scenes[0][1])
    print_table("place", ["blur σ, m", "noise × 10,000", "pan noise × 10,000"], rows)
