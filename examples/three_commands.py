"""Build a dataset, fine-tune and evaluate, on a generated pair of products.

python examples/three_commands.py FOLDER [options for rsisr train]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
import torch
from affine import Affine

from rsisr.dataset.simulate import Sensor

SIDE = 1008  # Sentinel-2 pixels: 10 km
VEGETATION, SOIL = np.array([[0.03, 0.06, 0.04, 0.4], [0.1, 0.14, 0.18, 0.26]])[..., None, None]


def farmland():
    """Reflectance of slanted fields, each its own mix of crop and soil."""
    random = np.random.default_rng(0)
    y, x = np.indices((SIDE, SIDE))
    edges = np.cumsum(random.integers(5, 40, (2, 100)), axis=1)
    fields = np.searchsorted(edges[0], y + 0.3 * x), np.searchsorted(edges[1], x + 0.2 * (SIDE - y))
    cover, brightness = random.uniform(0, 1, (2, 101, 101))[:, *fields]
    texture = random.normal(1, 0.02, (SIDE, SIDE))
    return (SOIL + (VEGETATION - SOIL) * cover) * (0.7 + 0.6 * brightness) * texture


def write(path, values, transform, names):
    path.parent.mkdir(parents=True, exist_ok=True)
    size = values.shape[-1]
    with rasterio.open(
        path, "w", "GTiff", size, size, 4, "EPSG:32633", transform, "uint16"
    ) as file:
        file.write(values.round().astype("uint16"))
        file.descriptions = names


def generate(folder):
    """A Landsat that is softer than the shipped weights expect, and lies 6 m west."""
    truth = farmland()
    seen = Sensor(blur=(18, 18)).observe(
        torch.tensor(truth[None]).float(), torch.Generator().manual_seed(0)
    )
    write(
        folder / "L8" / "LC08_L2SP_192026_20200615_20200823_02_T1.tif",
        (seen.pixels[0].numpy() + 0.2) / 2.75e-5,
        Affine(30, 0, 350_019, 0, -30, 5_350_005),
        ["SR_B2", "SR_B3", "SR_B4", "SR_B5"],
    )
    write(
        folder / "S2" / "S2A_MSIL2A_20200618T101031_N0214_R022_T33UUP.tif",
        truth * 9700 + 40,
        Affine(10, 0, 350_030, 0, -10, 5_350_000),
        ["B02", "B03", "B04", "B08"],
    )


def rsisr(folder, line, *options):
    print("\n$ rsisr", line, *options, flush=True)
    subprocess.run([sys.executable, "-m", "rsisr", *line.split(), *options], cwd=folder, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    generate(folder)
    rsisr(folder, "build-dataset --landsat L8 --sentinel2 S2 --out pairs --overwrite")
    steps = "" if any(word.startswith("--steps") for word in sys.argv[2:]) else "--steps 300"
    rsisr(folder, f"train pairs {steps} --out run --resume", *sys.argv[2:])
    tuned = "--weights run/best.safetensors"
    rsisr(folder, f"evaluate pairs {tuned} --no-lpips --report report.html --overwrite")
