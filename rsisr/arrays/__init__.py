"""`rsisr.upscale_array` and `rsisr.upscale_xarray`: pixels in and pixels out, with no file."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio.crs import CRS

from rsisr.arguments import BandList, GridName, Input, OnProgress, Source, Units, no_progress
from rsisr.arrays.acquisition import GeoArray, Plan
from rsisr.arrays.inputs import CubeDate, cube_dates, is_xarray, load, parsed_time, plan_dates
from rsisr.errors import InputError
from rsisr.jobs.request import Request
from rsisr.nets.recipe import Route
from rsisr.writers.sinks import IMAGE, UNCERTAINTY

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

# In the scene's CRS, and perhaps with its date.
PlacedArray = tuple[ArrayLike, Affine] | tuple[ArrayLike, Affine, datetime.date | str]
Guide: TypeAlias = "Input | PlacedArray | DataArray | Dataset"

_MOST_BANDS = 19  # of a Level-2 product, with its QA and temperature bands
_Data = TypeVar("_Data", "Dataset", "DataArray")


@dataclass(frozen=True, eq=False)
class ArrayResult:
    pixels: NDArray[Any]  # [bands, rows, columns]
    transform: Affine
    crs: CRS
    nodata: float | None
    names: tuple[str | None, ...]
    # pixels × scale + offset = reflectance, for each band; None where that is not known
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...] | None
    notes: dict[str, str]  # what was understood and done
    # Each pixel's expected error, if it was asked for. It has the same scales, and no offsets.
    uncertainty: NDArray[Any] | None = None


def upscale_array(
    pixels: ArrayLike,
    *,
    transform: Affine,
    crs: CRS | str | int,
    nodata: float | None = None,
    names: Sequence[str] | None = None,
    date: datetime.date | str | None = None,
    model: str | None = None,
    weights: Source | None = None,
    bands: BandList | None = None,
    scale: float | None = None,
    offset: float | None = None,
    pan: "Input | PlacedArray | DataArray | None" = None,
    guide: "Guide | Sequence[Guide]" = (),
    route: Route | None = None,
    grid: GridName | None = None,
    like: "Input | DataArray | Dataset | None" = None,
    mgrs: str | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    units: Units = "input",
    match: Input | None = None,
    mask_clouds: bool = False,
    uncertainty: bool = False,
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: OnProgress = no_progress,
) -> ArrayResult:
    """Upscale [bands, rows, columns] to the values that `rsisr.upscale` writes for such a file.

    `names` are the bands' own, as in ["blue", "green", "red", "nir", "qa_pixel"], and `date` is
    for choosing among guides. `pan` and each guide may be a file, an xarray object, or an array
    with its transform. The other keywords are those of `rsisr.upscale`.
    """
    request = Request.of(locals())
    time = None if date is None else parsed_time(date)
    array = GeoArray(np.asanyarray(pixels), transform, crs, nodata, names, time=time)
    if len(shape := array.pixels.shape) == 3 and shape[2] <= _MOST_BANDS < min(shape[:2]):
        cause = f"has the shape {shape}, not [bands, rows, columns]"
        raise InputError(array.label, cause, "give pixels.transpose(2, 0, 1)")
    plan, (given,) = plan_dates([array], request)
    acquisition = load(plan, given)
    layers, report = acquisition.upscale(progress=progress)
    prepared, target = acquisition.prepared, plan.target
    notes = prepared.notes | {"grid": target.description}
    if prepared.dates:
        notes["guides"] = prepared.guides_used(report)[0]
    return ArrayResult(
        layers[IMAGE],
        target.grid.transform,
        target.grid.crs,
        prepared.encoding.nodata,
        plan.names,
        prepared.encoding.scales,
        prepared.encoding.offsets,
        notes,
        layers.get(UNCERTAINTY),
    )


def upscale_xarray(
    data: _Data,
    *,
    nodata: float | None = None,
    names: Sequence[str] | None = None,
    model: str | None = None,
    weights: Source | None = None,
    bands: BandList | None = None,
    scale: float | None = None,
    offset: float | None = None,
    pan: "Input | PlacedArray | DataArray | None" = None,
    guide: "Guide | Sequence[Guide]" = (),
    route: Route | None = None,
    grid: GridName | None = None,
    like: "Input | DataArray | Dataset | None" = None,
    mgrs: str | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    units: Units = "input",
    match: Input | None = None,
    mask_clouds: bool = False,
    uncertainty: bool = False,
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> _Data:
    """Upscale each date of a Dataset or DataArray from odc-stac, stackstac or rioxarray.

    The result is of the same kind, and is lazy if an input is backed by Dask. `threads` is then
    for each chunk, by default 1. `nodata` and `names` replace those that `data` states.
    `uncertainty` adds variables named <band>_sigma, or to a DataArray the coordinate `uncertainty`.
    The other keywords are those of `upscale_array`.
    """
    request = Request.of(locals())
    if not is_xarray(data):
        cause = f"is a {type(data).__name__}, not a Dataset or DataArray"
        raise InputError("the data", cause, "give a plain array to rsisr.upscale_array")
    dates = cube_dates(data, "the data", nodata, names)
    plan, inputs = plan_dates(dates, request)
    if any(isinstance(each, CubeDate) and each.cube.is_lazy for each in chain(*inputs)):
        from rsisr.arrays.chunks import lazy_layers

        layers = lazy_layers(plan, inputs)
    else:
        layers = _eager_layers(plan, inputs)
    result: _Data = dates[0].cube.result(plan, layers)
    return result


def _eager_layers(plan: Plan, inputs: Sequence[Sequence[Any]]) -> dict[str, NDArray[Any]]:
    """Each layer as [dates, bands, rows, columns], with no more than one date held twice."""
    dates = (load(plan, given).upscale()[0] for given in inputs)
    if len(inputs) == 1:
        return {layer: pixels[None] for layer, pixels in next(dates).items()}
    shape = len(inputs), len(plan.names), *plan.target.grid.box.shape
    layers = {layer: np.empty(shape, encoding.dtype) for layer, encoding in plan.encodings.items()}
    for date, found in enumerate(dates):
        for layer, pixels in found.items():
            layers[layer][date] = pixels
    return layers
