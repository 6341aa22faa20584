"""`rsisr.upscale_array` and `rsisr.upscale_xarray`: pixels in and pixels out, with no file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio.crs import CRS

from rsisr.arguments import BandList, GridName, Input, OnProgress, Source, Units, no_progress
from rsisr.arrays.acquisition import Acquisition, GeoArray, Plan, pan_array
from rsisr.errors import InputError, UsageError
from rsisr.jobs.request import Request
from rsisr.nets.recipe import Route
from rsisr.writers.sinks import IMAGE

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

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


def upscale_array(
    pixels: ArrayLike,
    *,
    transform: Affine,
    crs: CRS | str | int,
    nodata: float | None = None,
    names: Sequence[str] | None = None,
    model: str | None = None,
    weights: Source | None = None,
    bands: BandList | None = None,
    scale: float | None = None,
    offset: float | None = None,
    pan: "Input | tuple[ArrayLike, Affine] | DataArray | None" = None,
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
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: OnProgress = no_progress,
) -> ArrayResult:
    """Upscale [bands, rows, columns] to the values that `rsisr.upscale` writes for such a file.

    `names` are the bands' own, as in ["blue", "green", "red", "nir", "qa_pixel"]. `pan` is a file,
    a DataArray, or an array with its transform in the same CRS. The other keywords are those of
    `rsisr.upscale`.
    """
    request = Request.of(locals())
    array = GeoArray(np.asanyarray(pixels), transform, crs, nodata, names)
    if len(shape := array.pixels.shape) == 3 and shape[2] <= _MOST_BANDS < min(shape[:2]):
        cause = f"has the shape {shape}, not [bands, rows, columns]"
        raise InputError(array.label, cause, "give pixels.transpose(2, 0, 1)")
    plan = Plan.of(array, request)
    acquisition = Acquisition(plan, array, pan_array(pan, array))
    image = acquisition.upscale(progress=progress)[IMAGE]
    target, encoding = plan.target.grid, acquisition.prepared.encoding
    notes = acquisition.prepared.notes | {"grid": plan.target.description}
    return ArrayResult(
        image,
        target.transform,
        target.crs,
        encoding.nodata,
        plan.names,
        encoding.scales,
        encoding.offsets,
        notes,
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
    pan: "Input | tuple[ArrayLike, Affine] | DataArray | None" = None,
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
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> _Data:
    """Upscale each date of a Dataset or DataArray from odc-stac, stackstac or rioxarray.

    The result is of the same kind, and is lazy if `data` is backed by Dask. `threads` is then for
    each chunk, by default 1. `nodata` and `names` replace those that `data` states. A DataArray
    given as `pan` needs a band for each date. The other keywords are those of `rsisr.upscale`.
    """
    request = Request.of(locals())
    try:
        from rsisr.arrays.cube import upscale_cube
    except ModuleNotFoundError as error:
        remedy = "install rsisr with its extra [xarray]"
        raise UsageError("upscale_xarray", f"needs {error.name}", remedy) from None
    result: _Data = upscale_cube(data, request, nodata, names)
    return result
