"""What each date is upscaled from: its own pixels, its pan band and its guides.

They are chosen from metadata alone, so a lazy cube is not computed.
"""

import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine
from rasterio.io import MemoryFile

from rsisr.arrays.acquisition import Acquisition, GeoArray, Plan, places_of
from rsisr.errors import InputError, UsageError
from rsisr.jobs.dates import choose_dates
from rsisr.jobs.request import Request
from rsisr.readers import Scene

if TYPE_CHECKING:
    from rsisr.arrays.cube import Cube

_PAN, _GUIDE = "the pan array", "the guide"
_SAME_ACQUISITION = np.timedelta64(1, "h")


@dataclass(frozen=True)
class CubeDate:
    """One date of an xarray object, which has not been loaded."""

    cube: "Cube"
    index: int

    @property
    def time(self) -> np.datetime64 | None:
        return self.cube.times[self.index]


def is_xarray(value: object) -> bool:
    """Without importing xarray, which is optional."""
    return hasattr(value, "coords") and hasattr(value, "dims")


def cube_dates(
    data: Any, label: str, nodata: float | None = None, names: Sequence[str] | None = None
) -> list[CubeDate]:
    try:
        from rsisr.arrays.cube import Cube
    except ModuleNotFoundError as error:
        remedy = "install rsisr with its extra [xarray]"
        raise UsageError(label, f"is an xarray object, which needs {error.name}", remedy) from None
    cube = Cube(data, label, nodata, names)
    return [CubeDate(cube, index) for index in range(cube.length)]


def plan_dates(
    dates: Sequence[GeoArray | CubeDate], request: Request
) -> tuple[Plan, list[list[Any]]]:
    """The plan, and for each date the arguments of its `Acquisition`, not yet loaded."""
    first = dates[0]
    is_lazy = isinstance(first, CubeDate) and first.cube.is_lazy
    scene = (_header(first) if is_lazy else _loaded(first)).as_scene(request)
    if isinstance(first, CubeDate):
        first.cube.load_only(places_of(scene))
    given: Any = request.pan
    pans = [None] if isinstance(given, bool | None) else _dates_of(given, scene, _PAN)
    listed = [request.guide] if _is_placed_array(request.guide) else request.guides
    guides = [
        each for guide in listed if guide is not None for each in _dates_of(guide, scene, _GUIDE)
    ]
    headers = _guide_headers(guides)
    with _as_raster(request.like) as like:
        # The plan checks only whether a pan band is named.
        pan = given if isinstance(given, str | os.PathLike) else pans == [None] or _PAN
        plan = Plan.of(scene, replace(request, pan=pan, guide=headers, like=like))
    inputs = []
    for date, own_pan in zip(dates, _paired(dates, pans), strict=True):
        chosen = [each.source for each in choose_dates(_dated(scene, date.time), headers)]
        pairs = zip(guides, headers, strict=True)
        # Files are left for the date to choose from, since one may be a folder of products.
        kept = [guide for guide, header in pairs if header is guide or header in chosen]
        inputs.append([date, own_pan, *kept])
    return replace(plan, request=replace(plan.request, guide=())), inputs


def load(plan: Plan, inputs: Sequence[Any]) -> Acquisition:
    return Acquisition(plan, *map(_loaded, inputs))


def _header(date: GeoArray | CubeDate) -> GeoArray:
    return date.cube.header(date.index) if isinstance(date, CubeDate) else date


def _loaded(date: Any) -> Any:
    return date.cube.loaded(date.index) if isinstance(date, CubeDate) else date


def _is_placed_array(value: object) -> bool:
    return isinstance(value, tuple) and len(value) > 1 and isinstance(value[1], Affine)


def _dates_of(given: Any, scene: Scene, label: str) -> list[Any]:
    """Those of an xarray object, an array with its transform and perhaps its date, or a file."""
    if is_xarray(given):
        return cube_dates(given, label)
    if _is_placed_array(given):
        pixels, transform, *date = given
        time = parsed_time(date[0]) if date else None
        return [GeoArray(np.asanyarray(pixels), transform, scene.grid.crs, time=time, label=label)]
    if isinstance(given, np.ndarray | tuple):
        raise UsageError(label, "has no place on the map", "give it as (array, transform)")
    return [given]


def parsed_time(date: Any) -> np.datetime64:
    try:
        return np.datetime64(datetime.date.fromisoformat(str(date)[:10]))
    except ValueError:
        raise UsageError(date, "not a date", "write it as in 2020-06-15") from None


def _dated(scene: Scene, time: np.datetime64 | None) -> Scene:
    return scene if time is None else replace(scene, date=time.astype("datetime64[D]").item())


def _guide_headers(guides: Sequence[Any]) -> list[Any]:
    """For each guide, its file, or a scene that has its grid and date."""
    headers, first_dates = [], {}
    for guide in guides:
        if isinstance(guide, CubeDate):
            if guide.cube not in first_dates:
                first_dates[guide.cube] = scene = _header(guide).as_guide()
                guide.cube.load_only(places_of(scene)[: scene.band_count])
            headers.append(_dated(first_dates[guide.cube], guide.time))
        else:
            headers.append(guide.as_guide() if isinstance(guide, GeoArray) else guide)
    return headers


def _paired(dates: Sequence[GeoArray | CubeDate], pans: Sequence[Any]) -> Sequence[Any]:
    """The pan band of each date: that of its time, or else of its turn."""
    if pans == [None]:
        return [None] * len(dates)
    ours, theirs = ([getattr(each, "time", None) for each in side] for side in (dates, pans))
    if any(time is None for time in (*ours, *theirs)):
        if len(pans) != len(dates):
            cause = f"is for {len(pans)} dates, and the scene has {len(dates)}"
            raise InputError("pan", cause, "give one band for each date, along a time axis")
        return pans
    scenes, bands = np.array(ours), np.array(theirs)
    if "datetime64[D]" in (scenes.dtype, bands.dtype):
        scenes, bands = scenes.astype("datetime64[D]"), bands.astype("datetime64[D]")
    gaps = np.abs(scenes[:, None] - bands)
    if (lacking := scenes[gaps.min(1) > _SAME_ACQUISITION]).size:
        cause = f"has no band of {lacking[0].astype('datetime64[m]')}"
        raise InputError(_PAN, cause, "upscale the dates that have none apart")
    return [pans[index] for index in gaps.argmin(1)]


@contextmanager
def _as_raster(like: Any) -> Iterator[Any]:
    """An xarray object's grid as a raster with no pixels. A file stays as it is."""
    if not is_xarray(like):
        yield like
        return
    from rsisr.arrays.cube import grid_of

    grid = grid_of(like, "like")
    place = {"crs": grid.crs, "transform": grid.transform}
    with MemoryFile(filename="like") as file:
        size = grid.width, grid.height, 1
        file.open("GTiff", *size, dtype="uint8", tiled=True, sparse_ok=True, **place).close()
        with file.open() as raster:
            yield raster
