"""A trial: degraded bands on disk, run through the product and its peers, beside their truth."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import rasterio
import torch
from affine import Affine
from rasterio.warp import Resampling, reproject
from rsisr.pipeline.job import upscale_scene
from rsisr.pipeline.options import Options
from rsisr.pipeline.predictor import Predictor

from rsisr.dataset.simulate import Sensor
from rsisr.dataset.store import Dataset
from rsisr.nets.optics import PAN_MIX

CRS = "EPSG:32633"
COARSE = Affine(30, 0, 350_025, 0, -30, 5_350_005)
PAN = COARSE @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)
FINE = Affine(10, 0, 350_030, 0, -10, 5_350_000)
BORDER = 18


_load = cache(Predictor.load)


def keyword(model):
    """For a shipped model's name, or a weights file."""
    return {"weights": model} if Path(model).is_file() else {"model": model}


def predictor(model, precision="auto"):
    return _load(**keyword(model), precision=precision)


def write(path, pixels, transform, crs=CRS):
    count, height, width = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, "float32") as file:
        file.write(pixels)
    return path


def inner(image):
    return image[..., BORDER:-BORDER, BORDER:-BORDER].astype(float)


class Trial:
    def __init__(self, folder, truth, pixels, pan):
        self.folder, self.truth, self.pixels = Path(folder), truth, pixels
        self.stack = write(self.folder / "stack.tif", pixels, COARSE)
        self.pan = write(self.folder / "pan.tif", pan, PAN)
        self.cubic = self._warped(pixels, COARSE)

    @classmethod
    def simulated(cls, folder, truth, seed=0):
        truth = truth[:, : truth.shape[1] // 3 * 3, : truth.shape[2] // 3 * 3].astype("float32")
        seen = Sensor().observe(torch.from_numpy(truth)[None], torch.Generator().manual_seed(seed))
        return cls(folder, truth, seen.pixels[0].numpy(), seen.pan[0].numpy())

    def upscaled(self, model, pan=False, **options):
        chosen = Options(pan=pan and self.pan, overwrite=True, **options)
        loaded = predictor(model, chosen.precision)
        return self.read(upscale_scene(self.stack, self.folder / "out.tif", chosen, loaded).output)

    def read(self, path):
        with rasterio.open(path) as file:
            return file.read()[:, 1:, 1:]  # the lattice starts half a pixel before the truth

    def pansharpened(self):
        """GDAL's weighted Brovey, resampled to 10 m, with each band's best gain and offset."""
        weights = [part for weight in PAN_MIX for part in ("-w", str(weight))]
        sharp = self.folder / "sharp.tif"
        subprocess.run(
            ["gdal_pansharpen.py", "-q", *weights, self.pan, self.stack, sharp], check=True
        )
        with rasterio.open(sharp) as file:
            result = self._warped(file.read(), file.transform)
        for band, found, wanted in zip(result, inner(result), inner(self.truth), strict=True):
            band[:] = np.polyval(np.polyfit(found.ravel(), wanted.ravel(), 1), band)
        return result

    def gain(self, result, bands=slice(None)):
        """PSNR over GDAL's cubic, in dB."""
        before, after = (np.mean(inner(x - self.truth)[bands] ** 2) for x in (self.cubic, result))
        return float(10 * np.log10(before / after))

    def _warped(self, pixels, transform):
        places = {"src_transform": transform, "dst_transform": FINE, "src_crs": CRS, "dst_crs": CRS}
        return reproject(pixels, np.zeros_like(self.truth), resampling=Resampling.cubic, **places)[
            0
        ]


def simulated_trials(dataset, split, folder):
    data = Dataset(Path(dataset))
    for seed, item in enumerate(data.items(split)):
        yield Trial.simulated(folder, data.load(item) * data.manifest.unit, seed)


def modes(model):
    return [False, True][: 1 + predictor(model).recipe.pan]


def label(model, pan):
    return predictor(model).name + " + pan" * pan


def print_table(title, columns, rows):
    """Markdown, so that it can go into the docs as it is."""
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [
        [name, *(f"{v:.2f}" if v is not None else "" for v in row)] for name, row in rows.items()
    ]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
