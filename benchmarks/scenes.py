"""Benchmark scenes of any size: the bundled real pixels, mirrored, in a tilted footprint."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

import rsisr
from rsisr.readers import open_scene
from rsisr.shipping import shipped

TILT = np.radians(12)
SEA = np.array([9000, 7800, 6500, 5800])[:, None, None]  # digital numbers, as the land's are
SEA_NOISE, BOAT, PIXELS_A_BOAT = 15, 1500, 111_000  # one in 100 km²


def mirrored(name, size):
    with rasterio.open(shipped("examples/data") / name) as raster:
        pixels, profile, names = raster.read(), raster.profile, raster.descriptions
    if name.endswith("_pan.tif"):
        # Its first row and column lie on the edge of the 30 m bands, and mirror onto themselves.
        pads = [(0, 0), *((0, max(0, size + 1 - n)) for n in pixels.shape[1:])]
        profile["transform"] @= Affine.translation(1, 1)
        return np.pad(pixels, pads, "reflect")[:, 1 : size + 1, 1 : size + 1], profile, names
    pads = [(0, 0), *((0, max(0, size - n)) for n in pixels.shape[1:])]
    return np.pad(pixels, pads, "symmetric")[:, :size, :size], profile, names


def footprint(size):
    """A tilted square that touches the frame on all four sides: 71% of it."""
    y, x = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    half, (cos, sin) = 1 / (np.cos(TILT) + np.sin(TILT)), (np.cos(TILT), np.sin(TILT))
    x, y = x.astype("float32"), y.astype("float32")
    return (abs(x * cos + y * sin) < half) & (abs(y * cos - x * sin) < half)


def flooded(pixels):
    """With half of it under a sea that has a winding shore, the sensor's noise, and boats."""
    size, random = pixels.shape[1], np.random.default_rng(0)
    rows, columns = np.ogrid[:size, :size]
    bays = np.sin(rows / size * 6 * np.pi) / 15 + np.sin(rows / size * 46 * np.pi) / 80
    sea = random.standard_normal(pixels.shape, "float32") * SEA_NOISE
    sea += SEA + 150 * np.sin(rows / 70) * np.sin(columns / 110)
    sea[:, *random.integers(size, size=(2, size**2 // PIXELS_A_BOAT))] += BOAT
    return np.where(columns / size < 0.5 + bays, sea.astype("uint16"), pixels)


def write_mirrored(path, side, *, crop):
    """Any real crop, mirrored out to the same footprint."""
    with open_scene(crop) as scene:
        pixels, grid = scene.read(scene.grid.box)[0].astype("uint16"), scene.grid
    pads = [(0, 0), *((0, max(0, side - n)) for n in pixels.shape[1:])]
    pixels = np.pad(pixels, pads, "symmetric")[:, :side, :side] * footprint(side)
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2}
    with rasterio.open(
        path, "w", "GTiff", side, side, 4, grid.crs, grid.transform, "uint16", 0, **layout
    ) as raster:
        raster.write(pixels)
        raster.descriptions = "B2", "B3", "B4", "B5"


def write_scene(path, side, *, pan=False, tiled=True, bands=None, swir=False, coast=False):
    """A stack of `side` × `side` pixels or its pan band, stored as USGS does. It is made once."""
    path = Path(path)
    if not path.exists():
        size = 2 * side - 1 if pan else side
        pixels, profile, names = mirrored("florida_pan.tif" if pan else "florida.tif", size)
        pixels = flooded(pixels) if coast else pixels
        if swir:  # mixtures of red and NIR stand in for it
            mixed = [
                (pixels[3] * share + pixels[2] * (1 - share)).astype("uint16")
                for share in (0.7, 0.3)
            ]
            pixels, names = np.concatenate([pixels, mixed]), (*names, "B6", "B7")
        pixels = (pixels * footprint(size))[bands or slice(None)]
        block = {"blockxsize": 256, "blockysize": 256} if tiled else {"blockysize": 1}
        del profile["blockxsize"]
        profile.update(width=size, height=size, count=len(pixels), tiled=tiled, zlevel=1, **block)
        with rasterio.open(path, "w", predictor=2, **profile) as raster:
            raster.write(pixels)
            raster.descriptions = [names[index] for index in bands] if bands else names
    return path


def write_guide(path, side, *, driver="GTiff"):
    """The scene's ground at 10 m, half a pixel off the lattice, stored as a Sentinel-2 COG is."""
    path, example, size = Path(path), shipped("examples/data"), 3 * side
    if path.exists():
        return path
    options = {"pan": example / "florida_pan.tif", "grid": "native", "overwrite": True}
    with rasterio.open(
        rsisr.upscale(example / "florida.tif", "10m.tif", **options).output
    ) as small:
        pixels, place = (small.read() - 5000) // 5, {"crs": small.crs, "transform": small.transform}
    rows, columns = (np.pad(np.arange(n), (0, size), "symmetric")[:size] for n in pixels.shape[1:])
    layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "interleave": "band"}
    layout |= {"compress": "deflate", "zlevel": 1, "predictor": 2, "bigtiff": "if_safer"}
    layout = layout if driver == "GTiff" else {"reversible": True, "quality": 100}
    with rasterio.open(
        path, "w", driver, size, size, 4, dtype="uint16", **place, **layout
    ) as raster:
        for top in range(0, size, 1024):
            strip = pixels[:, rows[top : top + 1024]][:, :, columns]
            raster.write(strip, window=((top, top + strip.shape[1]), (0, size)))
        raster.descriptions = "B02", "B03", "B04", "B08"
    return path
