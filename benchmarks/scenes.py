"""Benchmark scenes of any size: the bundled real pixels, mirrored, in a tilted footprint."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

import rsisr
from rsisr.shipping import shipped

TILT = np.radians(12)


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


def write_scene(path, side, *, pan=False, tiled=True, bands=None, swir=False):
    """A stack of `side` × `side` pixels or its pan band, stored as USGS does. It is made once."""
    path = Path(path)
    if not path.exists():
        size = 2 * side - 1 if pan else side
        pixels, profile, names = mirrored("florida_pan.tif" if pan else "florida.tif", size)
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
