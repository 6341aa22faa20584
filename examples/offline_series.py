"""Make a series, score it and build a dataset, on a generated season with its STAC items.

python examples/offline_series.py FOLDER
"""

import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import pystac
import rasterio
import shapely
import torch
from affine import Affine
from rasterio.warp import transform_bounds

from rsisr.dataset.simulate import Sensor

SIDE, CRS, WEST, NORTH = 480, "EPSG:32633", 350_020, 5_350_000  # pixels of 10 m
VEGETATION, SOIL = np.array([[0.03, 0.06, 0.04, 0.4], [0.1, 0.14, 0.18, 0.26]])[..., None, None]
START = datetime.datetime(2024, 4, 1, 10, tzinfo=datetime.UTC)


def farmland(day):
    """Reflectance of slanted fields, each of which greens and ripens in its own time."""
    random = np.random.default_rng(0)
    y, x = np.indices((SIDE, SIDE))
    edges = np.cumsum(random.integers(8, 50, (2, 100)), axis=1)
    fields = np.searchsorted(edges[0], y + 0.3 * x), np.searchsorted(edges[1], x + 0.2 * (SIDE - y))
    peak, brightness = random.uniform(0, 1, (2, 101, 101))[:, *fields]
    cover = np.exp(-(((day - 50 - 70 * peak) / 50) ** 2))
    texture = random.normal(1, 0.02, (SIDE, SIDE))
    return (SOIL + (VEGETATION - SOIL) * cover) * (0.7 + 0.6 * brightness) * texture


def cloud(day, side):
    """A round cloud on every third date, and once a large one."""
    y, x = np.indices((side, side)) / side
    radius = 0.5 if day == 80 else 0.25 * (day % 3 == 2)
    return np.hypot(y - 0.4, x - 0.5) < radius


def item(folder, name, platform, day, transform, assets, facts):
    """`assets` are arrays, by key."""
    bounds = transform_bounds(CRS, "EPSG:4326", WEST, NORTH - 10 * SIDE, WEST + 10 * SIDE, NORTH)
    geometry, moment = shapely.box(*bounds).__geo_interface__, START + datetime.timedelta(day)
    name = name.format(moment)
    made = pystac.Item(name, geometry, list(bounds), moment, {"platform": platform, **facts})
    for key, pixels in assets.items():
        path, shape = folder / f"{name}_{key}.tif", pixels.shape
        with rasterio.open(path, "w", "COG", *shape, 1, CRS, transform, "uint16") as file:
            file.write(pixels.round().astype("uint16"), 1)
        made.add_asset(key, pystac.Asset(path.name, media_type=pystac.MediaType.COG))
    return made


def sentinel2(folder, day):
    hidden = cloud(day, SIDE)
    numbers = np.where(hidden, 0.6, farmland(day)) * 10_000 + 1000
    assets = dict(zip(("B02", "B03", "B04", "B08"), numbers, strict=True))
    assets["SCL"] = np.where(hidden, 9, 4)
    name, facts = "S2A_33UUP_{:%Y%m%d}_0_L2A", {"s2:processing_baseline": "05.10"}
    return item(folder, name, "sentinel-2a", day, Affine(10, 0, WEST, 0, -10, NORTH), assets, facts)


def landsat(folder, day):
    """It reads a little differently from Sentinel-2, and is 6 m out of place."""
    ground = torch.from_numpy(farmland(day) * 0.93 + 0.012)[None].float()
    seen = Sensor().observe(ground, torch.Generator().manual_seed(day)).pixels[0].numpy()
    hidden = cloud(day, SIDE // 3)
    numbers = (np.where(hidden, 0.6, seen) + 0.2) / 2.75e-5
    assets = dict(zip(("blue", "green", "red", "nir08"), numbers, strict=True))
    assets["qa_pixel"] = np.where(hidden, 22280, 21824)
    name, transform = "LC08_L2SP_192026_{:%Y%m%d}_02_T1", Affine(30, 0, WEST + 1, 0, -30, NORTH + 5)
    return item(folder, name, "landsat-8", day, transform, assets, {})


def rsisr(*words):
    print("\n$ rsisr", *words, flush=True)
    subprocess.run([sys.executable, "-m", "rsisr", *map(str, words)], check=True)


def main(folder):
    scenes, cube = folder / "scenes", folder / "cube"
    scenes.mkdir(parents=True, exist_ok=True)
    items = [sentinel2(scenes, day) for day in (0, 15, 35, 80, 100, 130, 165)]
    items += [landsat(scenes, day) for day in (16, 48, 64, 98, 112, 144)]
    pystac.ItemCollection(items).save_object(str(catalogue := scenes / "items.json"))

    box = f"{WEST + 400},{NORTH - 4400},{WEST + 4400},{NORTH - 400}"
    wanted = catalogue, "--bbox", box, "--bbox-crs", CRS, "--dates", "2024-04/2024-09"
    rsisr("series", *wanted, "--out-dir", cube)
    rsisr("evaluate", cube, "--no-lpips")
    rsisr("build-dataset", *wanted, "--max-days", 2, "--patch-size", 24, "--out", folder / "pairs")
    print(f"\nSee {cube / 'ndvi.png'}, and load {cube / 'items.json'} with odc.stac.load.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
