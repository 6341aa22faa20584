"""A trial: degraded bands on disk, run through the product and its peers, beside their truth."""

import csv
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
import torch
from affine import Affine
from rasterio.warp import Resampling, reproject

import rsisr
from rsisr.dataset.simulate import Sensor, one_step_up
from rsisr.nets.catalog import find_weights, read_header
from rsisr.nets.optics import PAN_MIX

CRS = "EPSG:32633"
COARSE = Affine(30, 0, 350_025, 0, -30, 5_350_005)
PAN = COARSE @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)
FINE = Affine(10, 0, 350_030, 0, -10, 5_350_000)
NAMES = ("blue", "green", "red", "nir", "swir1", "swir2", "coastal")


def keyword(model):
    """For a shipped model's name, or a weights file."""
    return {"weights": model} if Path(model).is_file() else {"model": model}


def recipe(model):
    chosen = keyword(model)
    return read_header(find_weights(chosen.get("model"), chosen.get("weights"))).recipe


def write(path, pixels, transform, crs=CRS, names=None):
    count, height, width = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, "float32") as file:
        file.write(pixels)
        file.descriptions = names or [None] * count
    return path


class Trial:
    """In reflectance. The bands are the first of `NAMES`, and scores leave out a `border`."""

    def __init__(self, folder, truth, pixels, pan, border=18):
        self.folder, self.truth, self.pixels, self.border = Path(folder), truth, pixels, border
        self.names = NAMES[: len(pixels)]
        self.stack = write(self.folder / "stack.tif", pixels, COARSE, names=self.names)
        self.pan = None if pan is None else write(self.folder / "pan.tif", pan, PAN)
        self.cubic = self._warped(pixels, COARSE)

    @classmethod
    def simulated(cls, folder, truth, seed=0, border=18):
        truth = truth[:, : truth.shape[1] // 3 * 3, : truth.shape[2] // 3 * 3].astype("float32")
        seen = Sensor().observe(torch.from_numpy(truth)[None], torch.Generator().manual_seed(seed))
        return cls(folder, truth, seen.pixels[0].numpy(), seen.pan[0].numpy(), border)

    def inner(self, image):
        return image[..., self.border : -self.border, self.border : -self.border].astype(float)

    def upscaled(self, model, pan=False, **options):
        options = {"bands": self.names, "pan": pan and self.pan, **keyword(model), **options}
        out = self.folder / "out.tif"
        self.result = rsisr.upscale(self.stack, out, scale=1, offset=0, overwrite=True, **options)
        return self.read(out)

    def read(self, path):
        with rasterio.open(path) as file:
            return file.read()[:, 1:, 1:]  # the lattice starts half a pixel before the truth

    def pansharpened(self):
        """GDAL's weighted Brovey, resampled to 10 m, with each band's best gain and offset."""
        mix = [*PAN_MIX, 0, 0, 0][: len(self.pixels)]
        weights = [part for weight in mix for part in ("-w", str(weight))]
        sharp = self.folder / "sharp.tif"
        command = ["gdal_pansharpen.py", "-q", *weights, self.pan, self.stack, sharp]
        subprocess.run(command, check=True)
        with rasterio.open(sharp) as file:
            result = self._warped(file.read(), file.transform)
        for band, wanted in zip(result, self.inner(self.truth), strict=True):
            band[:] = np.polyval(np.polyfit(self.inner(band).ravel(), wanted.ravel(), 1), band)
        return result

    def gain(self, result, bands=slice(4)):
        """PSNR over GDAL's cubic, in dB. `result` has all the bands, or only these."""
        result = result[bands] if len(result) == len(self.truth) else result
        errors = (self.inner(x - self.truth[bands]) for x in (self.cubic[bands], result))
        before, after = (np.mean(error**2) for error in errors)
        return float(10 * np.log10(before / after))

    def _warped(self, pixels, transform):
        places = {"src_transform": transform, "dst_transform": FINE, "src_crs": CRS, "dst_crs": CRS}
        warped = np.zeros_like(self.truth)
        reproject(pixels, warped, resampling=Resampling.cubic, **places)
        return warped


def places(folder, split):
    """Each place's files in name order, from the `file` and `place` columns of manifest.csv."""
    found = defaultdict(list)
    with (Path(folder) / "manifest.csv").open() as manifest:
        for row in sorted(csv.DictReader(manifest), key=lambda row: row["file"]):
            if row["file"].startswith(f"{split}/"):
                found[row["place"]].append(Path(folder) / row["file"])
    return dict(found)


def reflectance(path):
    with rasterio.open(path) as file:
        return file.read().astype("float32") * 1e-4


def simulated_trials(folder, split, scratch, swir=False):
    """(place, trial) for each file. With `swir`, for those that have it, one step up."""
    files = [(place, path) for place, paths in places(folder, split).items() for path in paths]
    for seed, (place, path) in enumerate(files):
        image = reflectance(path)
        if not swir:
            yield place, Trial.simulated(scratch, image[:4], seed)
        elif len(image) == 6:
            bands = torch.from_numpy(image)
            truth = one_step_up(bands[:4], bands[4:, ::2, ::2]).numpy()
            yield place, Trial.simulated(scratch, truth, seed, border=9)


class Scores:
    """Figures by method, averaged over each place's files and then over the places."""

    def __init__(self):
        self.figures = defaultdict(lambda: defaultdict(list))

    def add(self, method, place, figures):
        self.figures[method][place].append(figures)

    def means(self):
        return {
            method: np.mean([np.mean(files, 0) for files in by_place.values()], 0)
            for method, by_place in self.figures.items()
        }


def modes(model):
    return [False, True][: 1 + recipe(model).pan]


def label(model, pan):
    return (
        (Path(model).parent.name + "/" if Path(model).is_file() else "")
        + recipe(model).name
        + " + pan" * pan
    )


def print_table(title, columns, rows):
    """Markdown, so that it can go into the docs as it is."""
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [
        [name, *("" if v is None or np.isnan(v) else f"{v:.2f}" for v in row)]
        for name, row in rows.items()
    ]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
