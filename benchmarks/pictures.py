"""Redraw the manual's pictures that show the shipped weights, and count false edges in indices.

python benchmarks/pictures.py DATA [--out docs/images] [--only GROUP ...] [--threads N]

DATA has sentinel2/, as benchmarks/guides.py reads it, and landsat/ with a folder of band files
for each of liverpool, liverpool-l1 (its pan band), corumba-l1 and brumadinho.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from guides import guide_file
from matplotlib import colormaps
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter
from trials import NAMES, Trial, places, print_table, reflectance

import rsisr
from rsisr.grids.box import Box
from rsisr.pictures import sheet, stretch_limits, to_rgb
from rsisr.readers import open_scene

ROOT = Path(__file__).parents[1]
INDICES = {"NBR": ("nir", "swir2"), "NDMI": ("nir", "swir1"), "MNDWI": ("green", "swir1")}
DARKEST = 0.02  # the sum of an index's two bands; under it, as over water, the index is noise
OVERSHOOT = 0.05  # in the index's units


class View(NamedTuple):
    """A window of a real scene, in Landsat's pixels."""

    scene: str
    window: Box
    index: str
    limits: tuple[float, float]  # of the index's colours
    pan: str | None = None


DOCKS = View("liverpool", Box(163, 336, 246, 403), "MNDWI", (-1, 1), "liverpool-l1")
COAST = DOCKS._replace(window=Box(160, 330, 227, 397))
SCAR = View("corumba-l1", Box(372, 482, 439, 549), "NBR", (-0.1, 0.6))
MUDFLOW = View("brumadinho", Box(100, 200, 167, 267), "NDMI", (-0.6, 0.6))


def landsat(given, view):
    """Blue to SWIR2 as reflectance, and the window's grid."""
    with open_scene(given.data / "landsat" / view.scene, NAMES[:6]) as scene:
        values = np.concatenate([part.read(view.window)[0] for part in scene.parts])
        scales, offsets = np.array(scene.reflectance_lines).T[..., None, None]
        return (values * scales + offsets)[scene.written_rows], scene.grid.cropped(view.window)


def upscaled(given, view, model="fast", pan=False, sigma=False):
    """Blue to SWIR2 and, if asked, their σ, with 3 × 3 pixels for each of the window's."""
    folder, grid = given.data / "landsat", landsat(given, view)[1]
    out, uncertainty = given.scratch / "view.tif", given.scratch / "sigma.tif"
    rsisr.upscale(
        folder / view.scene,
        out,
        model=model,
        bands=NAMES[:6],
        pan=pan and next((folder / view.pan).glob("*_B8.TIF")),
        bbox=grid.bounds,
        bbox_crs=str(grid.crs),
        units="reflectance",
        uncertainty=uncertainty if sigma else None,
        tile_size=96,
        threads=given.threads,
        overwrite=True,
    )
    return [on_window(path) for path in (out, uncertainty)[: 1 + sigma]]


def on_window(path):
    with rasterio.open(path) as file:
        return file.read()[:, 1:, 1:]  # the lattice hangs half a pixel over each edge


def index(bands, name):
    first, second = (bands[NAMES.index(band)] for band in INDICES[name])
    return (first - second) / np.where(first + second > DARKEST, first + second, np.nan)


def enlarged(image, times):
    return image.repeat(times, 0).repeat(times, 1)


def true_colour(images, zoom=2):
    """All in the stretch of the last."""
    return [enlarged(to_rgb(image, stretch_limits(images[-1])), zoom) for image in images]


def coloured(values, low, high, colours="BrBG", zoom=2):
    scale = colormaps[colours].resampled(64).with_extremes(bad="grey")
    return enlarged(scale((values - low) / (high - low), bytes=True)[..., :3], zoom)


def demo(given):
    example, picture = ROOT / "examples" / "data", given.scratch / "demo.png"
    options = {"pan": example / "florida_pan.tif", "preview": picture, "threads": given.threads}
    rsisr.upscale(example / "florida.tif", picture.with_suffix(".tif"), **options)
    return Image.open(picture)


def liverpool(given):
    results = [upscaled(given, DOCKS, *how)[0] for how in (["bicubic"], [], ["fast", True])]
    return sheet(["cubic", "fast", "fast with the pan band"], [true_colour(results)])


def guided(given):
    """The middle date of each Austrian series, guided by the dates on either side."""
    rows = []
    for place, paths in places(given.data / "sentinel2", "test").items():
        if place.startswith("austria"):
            before, truth, after = map(reflectance, paths[len(paths) // 2 - 1 :][:3])
            trial = Trial.simulated(given.scratch, truth[:4])
            dates = [guide_file(given.scratch, *date) for date in enumerate((before, after))]
            results = [trial.upscaled("fast", guide=g, threads=given.threads) for g in ([], dates)]
            print(place, "unguided and guided, dB:", *(f"{trial.gain(r):.1f}" for r in results))
            rows.append(
                true_colour([trial.inner(x) for x in (trial.cubic, *results, trial.truth)], 3)
            )
    return sheet(["cubic", "unguided", "with two guides", "the truth"], rows)


def burn(given):
    (cubic,), (result, sigma) = upscaled(given, SCAR, "bicubic"), upscaled(given, SCAR, sigma=True)
    nir, swir2 = result[3], result[5]
    error = 2 * np.hypot(swir2 * sigma[3], nir * sigma[5]) / (nir + swir2) ** 2
    panels = [coloured(index(image, "NBR"), *SCAR.limits) for image in (cubic, result)]
    titles = ["NBR, cubic", "NBR, rsisr", "its expected error, 0 to 0.1"]
    return sheet(titles, [[*panels, coloured(error, 0, 0.1, "magma")]])


def outside_range(coarse, fine):
    """Percent of the pixels that lie well outside the input's range within 2 Landsat pixels."""
    low = enlarged(minimum_filter(np.nan_to_num(coarse, nan=-np.inf), 5), 3)
    high = enlarged(maximum_filter(np.nan_to_num(coarse, nan=np.inf), 5), 3)
    beyond = np.maximum(low - fine, fine - high)[6:-6, 6:-6]
    return 100 * np.mean(beyond[np.isfinite(beyond)] > OVERSHOOT)


def indices(given):
    rows, table = [], {}

    def count(title, coarse, fine):
        table[title] = [outside_range(index(coarse, name), index(fine, name)) for name in INDICES]

    for view in (COAST, SCAR, MUDFLOW):
        coarse = landsat(given, view)[0]
        (cubic,), (result,) = upscaled(given, view, "bicubic"), upscaled(given, view)
        maps = [index(image, view.index) for image in (coarse, cubic, result)]
        rows.append([coloured(each, *view.limits) for each in (enlarged(maps[0], 3), *maps[1:])])
        count(f"{view.scene}: cubic", coarse, cubic)
        count(f"{view.scene}: fast", coarse, result)
        if view.pan:
            count(f"{view.scene}: fast + pan", coarse, *upscaled(given, view, pan=True))
        # Real detail leaves the range too. Reduced 3 times, the scene shows how often.
        wider = landsat(given, view._replace(window=view.window.padded(30)))[0]
        trial = Trial.simulated(given.scratch, wider)
        result = trial.upscaled("fast", threads=given.threads)
        count(f"{view.scene}, reduced: fast", trial.pixels, result)
        count(f"{view.scene}, reduced: the truth", trial.pixels, trial.truth)
    print_table("outside the input's range, % of pixels", [*INDICES], table)
    return sheet(["Landsat, 30 m", "cubic", "fast"], rows)


GROUPS = {group.__name__: group for group in (demo, liverpool, guided, burn, indices)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.scratch = Path(scratch)
        for name in arguments.only:
            GROUPS[name](arguments).save(arguments.out / f"{name}.png", optimize=True)
