"""The user's products and images, listed from their headers."""

import datetime
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image

from rsisr.bands import CORE_BANDS
from rsisr.errors import BandsError, InputError
from rsisr.grids.grid import Grid
from rsisr.readers import (
    Scene,
    find_products,
    find_sentinel2,
    open_raster,
    open_scene,
    open_sentinel2,
    source_stem,
)
from rsisr.readers.bands import Bands

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2")
# Exports in degrees stray this far from the nominal pixel size.
_SIZE_TOLERANCE = 1.4

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Listing:
    path: str
    open: Callable[[], Scene]
    name: str  # unique among the sources of its kind
    grid: Grid
    date: datetime.date | None
    bands: int
    is_bytes: bool
    state: str  # changes when its files do


def list_landsat(path: Path, bands: Bands, warn: Warn) -> list[Listing]:
    found, kind = find_products(path), "Landsat product"
    return _usable(path, found, lambda each: _checked(open_scene(each, bands), 30), kind, warn)


def list_sentinel2(path: Path, bands: Bands, warn: Warn) -> list[Listing]:
    found, kind = find_sentinel2(path), "Sentinel-2 product"
    return _usable(path, found, lambda each: _checked(open_sentinel2(each, bands), 10), kind, warn)


def list_images(path: Path, out: Path, warn: Warn) -> list[Listing]:
    """One network serves one kind of image, so those unlike the majority are left out."""
    if not path.is_dir():
        raise InputError(path, "is not a folder", "give a folder of PNG, JPEG or TIFF images")
    found = [
        str(file)
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.parent.resolve() != out.resolve()
    ]
    sources = _usable(path, found, _open_image, "PNG, JPEG or TIFF image", warn)
    usual = Counter(map(_form, sources)).most_common(1)[0][0]
    for source in sources:
        if _form(source) != usual:
            warn(f"{source.path}: has {_form(source)}, but most have {usual}; convert it")
    return [source for source in sources if _form(source) == usual]


def _open_image(path: str) -> Scene:
    scene = open_raster(path, need_crs=False)
    if scene.band_count == 1 and path.lower().endswith(".png"):
        with Image.open(path) as image:
            if image.mode == "P":
                raise InputError(path, "holds palette indexes, not colours", "convert it to RGB")
    return scene


def _form(source: Listing) -> str:
    depth = "8 bits" if source.is_bytes else "over 8 bits"
    return f"{source.bands} band{'s' * (source.bands > 1)} of {depth}"


def _checked(scene: Scene, metres: float) -> Scene:
    if missing := [band for band in CORE_BANDS if band not in (scene.bands or ())]:
        scene.close()
        cause = f"gives no {', '.join(missing)} band"
        raise BandsError(scene.source, cause, "a dataset needs blue, green, red and nir")
    size = max(scene.grid.pixel_metres)
    if not metres / _SIZE_TOLERANCE < size < metres * _SIZE_TOLERANCE:
        scene.close()
        raise InputError(
            scene.source,
            f"has pixels of {size:.3g} m, not {metres:g} m",
            "check which of --landsat and --sentinel2 it belongs under",
        )
    return scene


def _usable(
    root: Path, paths: Sequence[str], opener: Callable[[str], Scene], kind: str, warn: Warn
) -> list[Listing]:
    """A broken product among good ones is a warning."""
    if not paths:
        raise InputError(root, f"holds no {kind}", "check the path")
    sources, errors, names = [], [], set[str]()
    for path in paths:
        name = source_stem(path).removesuffix(".SAFE")
        while name in names:
            name += f"-{len(names)}"
        try:
            with opener(path) as scene:
                form = scene.band_count, scene.dtype.itemsize == 1
                state = repr((path, scene.stamps()))
                reopen = partial(opener, path)
                sources.append(Listing(path, reopen, name, scene.grid, scene.date, *form, state))
                names.add(name)
        except InputError as error:
            errors.append(error)
    if not sources:
        raise errors[0]
    for skipped in errors:
        warn(str(skipped))
    return sources
