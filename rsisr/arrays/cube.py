"""xarray objects taken apart into dates and bands, and their results put together again.

A lazy result has one task a date that gathers its pixels, and one for each chunk that upscales it.
"""

import math
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from operator import itemgetter
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from odc.geo.xr import spatial_dims, xr_coords
from rasterio.crs import CRS

from rsisr import __version__
from rsisr.arrays.acquisition import PAN, Acquisition, GeoArray, Plan, is_xarray, pan_array
from rsisr.engine.tiles import Placement
from rsisr.errors import InputError
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.tiles import plan_tiles
from rsisr.jobs.request import Request
from rsisr.readers import RESULT_TAG
from rsisr.readers.pixels import SENTINELS
from rsisr.readers.sensors import parse_band
from rsisr.writers.sinks import IMAGE

CHUNK_TILES = 4  # along each side of a chunk
_BAND_AXES = ("band", "bands", "variable")
_SAME_ACQUISITION = np.timedelta64(1, "h")
# stackstac's coordinates that tell the sensor, and the tags that a file would have for them.
_TELLING_COORDINATES = {"id": "PRODUCT_ID", "platform": "PLATFORM"}
# rioxarray's attributes that hold a value for each band, and their names for one band.
_LISTED = {"long_name": "long_name", "scales": "scale_factor", "offsets": "add_offset"}
# Attributes and coordinates that were true of the input's grid or values, and not of the result's.
_OUTDATED = re.compile(
    r"spec|transform|crs|crs_wkt|epsg|res|resolution(_xy)?|gsd|proj:.*|grid_mapping|STATISTICS_.*"
    r"|nodata|nodatavals|_FillValue|missing_value|fill_value|raster:bands|scale_factor|add_offset"
    r"|scales|offsets|valid_(range|min|max)"
)


def upscale_cube(
    data: Any, request: Request, nodata: float | None, names: Sequence[str] | None
) -> Any:
    if not is_xarray(data):
        cause = f"is a {type(data).__name__}, not a Dataset or DataArray"
        raise InputError("the data", cause, "give a plain array to rsisr.upscale_array")
    if isinstance(data, xr.Dataset):
        on_map = _on_map(data)
        if len(on_map) == 1 and set(data[on_map[0]].dims) & set(_BAND_AXES):
            # As `xarray.open_dataset` reads a GeoTIFF.
            result = upscale_cube(data[on_map[0]], request, nodata, names)
            return xr.Dataset({on_map[0]: result}, attrs=_still_true(data.attrs))
    cube = Cube(data, nodata, names)
    pans = _Pans(request.pan, cube)
    if cube.is_lazy:
        request = replace(request, threads=request.threads or 1)  # Dask runs a chunk on each core
        plan = Plan.of(cube.array(0, {}), request)
        return cube.result(plan, _lazy_layers(cube, pans, plan))
    plan = Plan.of(cube.array(0, cube.loaded(0)), request)
    layers: dict[str, NDArray[Any]] = {}
    for date in range(cube.length):
        array = cube.array(date, cube.loaded(date, cube.needed(plan)))
        for layer, pixels in Acquisition(plan, array, pans.loaded(date)).upscale().items():
            if cube.length == 1:
                layers[layer] = pixels[None]
                continue
            if layer not in layers:
                layers[layer] = np.empty((cube.length, *pixels.shape), pixels.dtype)
            layers[layer][date] = pixels
    return cube.result(plan, layers)


def grid_of(data: Any, label: str) -> Grid:
    """Rows are in the order of the data's, which may run north."""
    geobox = data.odc.geobox
    if not isinstance(geobox, GeoBox) or geobox.crs is None:
        raise InputError(label, "has no CRS and regular x and y", "set one with .odc.assign_crs")
    transform = geobox.transform
    for axis in spatial_dims(data, relaxed=True) or ():
        steps = np.diff(data[axis].values.astype(float))
        if steps.size and np.ptp(steps) > 0.1 * abs(steps.mean()):
            raise InputError(label, f"its {axis} is unevenly spaced", "select a whole window")
    # stackstac labels a pixel by its top left corner, where everything else takes the centre.
    if (stated := data.attrs.get("transform")) is not None and not isinstance(stated, str):
        stated = Affine(*stated[:6])
        first = ~stated @ transform @ (0.5, 0.5)
        is_same_size = np.allclose(np.abs(stated[:5:4]), np.abs(transform[:5:4]), atol=0)
        if is_same_size and np.allclose(first, np.round(first), rtol=0, atol=1e-3):
            transform = Affine.translation(stated.a / 2, stated.e / 2) @ transform
    elif "epsg" in data.coords:
        raise InputError(
            label,
            "has lost the attributes that say whether stackstac's x and y are corners or centres",
            "keep them with keep_attrs=True, or drop the coordinate epsg if they are centres",
        )
    crs = CRS.from_user_input(geobox.crs.epsg or geobox.crs.wkt)
    return Grid(crs, transform, *geobox.shape)


def _on_map(data: xr.Dataset) -> list[Hashable]:
    axes = set(spatial_dims(data, relaxed=True) or ())
    return [name for name, each in data.data_vars.items() if axes and axes <= set(each.dims)]


def _still_true(entries: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in entries.items() if not _OUTDATED.fullmatch(str(name))}


@dataclass(frozen=True)
class _Stack:
    """Separate bands read as one array. Those that are left out read as `blank`."""

    bands: Mapping[int, NDArray[Any]]
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    blank: float
    own_nodata: Mapping[int, float]  # of the bands whose nodata is not the stack's

    @property
    def nbytes(self) -> int:
        return sum(band.nbytes for band in self.bands.values())

    def __getitem__(self, index: tuple[int, slice, slice]) -> NDArray[Any]:
        place, *window = index
        if place not in self.bands:
            return np.broadcast_to(np.float32(self.blank), self.shape[1:])[*window]
        values = self.bands[place][*window]
        if place in self.own_nodata:
            return np.ma.masked_array(values, values == self.own_nodata[place])
        return values


class Cube:
    """A Dataset or DataArray as bands of [dates, rows, columns], with what it says of each."""

    def __init__(
        self,
        data: Any,
        nodata: float | None = None,
        names: Sequence[str] | None = None,
        label: str = "the data",
    ) -> None:
        self.data, self.label = data, label
        self.band_axis = next((axis for axis in _BAND_AXES if axis in data.dims), None)
        is_dataset = isinstance(data, xr.Dataset)
        self.bands = [data[name] for name in _on_map(data)] if is_dataset else self._split()
        if not self.bands or not all(band.size for band in self.bands):
            raise InputError(label, "has no pixels on x and y", "check what was selected")
        first = self.bands[0]
        self.grid = grid_of(first.assign_attrs(data.attrs | first.attrs), label)
        self.map_axes = spatial_dims(first, relaxed=True) or ()
        others = {axis for band in self.bands for axis in band.dims} - set(self.map_axes)
        if len(others) > 1:
            cause = f"has the axes {', '.join(sorted(map(str, others)))} beside x and y"
            raise InputError(
                label, cause, "keep one for the dates, and name that of the bands band"
            )
        self.date_axis = next(iter(others), None)
        self.length: int = data.sizes[self.date_axis] if others else 1
        self.names = list(names) if names is not None else list(map(self._name, self.bands))
        if len(self.names) != len(self.bands):
            cause = f"has {len(self.bands)} bands and {len(self.names)} names"
            raise InputError(label, cause, "give one name for each band")
        parsed = list(map(parse_band, self.names))
        places = [i for i, n in enumerate(parsed) if n.is_reflective and (n.band or n.number)]
        places = places or [i for i, name in enumerate(parsed) if not name.is_flags] or [0]
        self.dtype = np.result_type(*(self.bands[place].dtype for place in places))
        self.nodatas = [band.odc.nodata for band in self.bands]
        self.nodata = self.nodatas[places[0]] if nodata is None else nodata

    @property
    def is_lazy(self) -> bool:
        return any(band.chunks is not None for band in self.bands)

    @property
    def times(self) -> NDArray[np.datetime64] | None:
        times = self.data.coords.get(self.date_axis or "time")
        is_known = times is not None and times.dtype.kind == "M"
        return np.atleast_1d(times.values) if is_known else None

    def needed(self, plan: Plan) -> list[int]:
        """The bands to load. Where they are only numbered, all may be needed to tell the sensor."""
        names = list(map(parse_band, self.names))
        are_named = all(names[place].band for place in plan.read)
        return [
            i for i, name in enumerate(names) if i in plan.read or name.quality or not are_named
        ]

    def series(self, place: int) -> Any:
        """One band as [dates, rows, columns], still lazy if it was."""
        sizes = dict(zip(self.map_axes, self.grid.box.shape, strict=True))
        return self.bands[place].variable.set_dims({self.date_axis: self.length} | sizes).data

    def loaded(self, date: int, places: Collection[int] | None = None) -> dict[int, NDArray[Any]]:
        found = {}
        for place in range(len(self.bands)) if places is None else places:
            band = self.bands[place].isel({self.date_axis: date}, missing_dims="ignore")
            found[place] = band.transpose(*self.map_axes).values
        return found

    def array(self, date: int, bands: Mapping[int, NDArray[Any]]) -> GeoArray:
        """One date, with the pixels of some bands. With none, it has only its metadata."""
        blank = {"f": math.nan, "i": SENTINELS[0]}.get(self.dtype.kind, 0)
        own = {i: v for i, v in enumerate(self.nodatas) if v is not None and v != self.nodata}
        shape = len(self.bands), *self.grid.box.shape
        tags, label = dict(self.bands[0].attrs | self.data.attrs), self.label
        for name, tag in _TELLING_COORDINATES.items():
            if name in self.data.coords and self.data[name].dims in ((), (self.date_axis,)):
                tags[tag] = np.broadcast_to(self.data[name].values, self.length)[date]
        if (times := self.times) is not None and not np.isnat(times[date]):
            tags["DATE_ACQUIRED"] = day = str(times[date].astype("datetime64[D]"))
            label += f" of {day}"
        pixels = _Stack(bands, shape, self.dtype, blank, own)
        place = self.grid.transform, self.grid.crs
        return GeoArray(pixels, *place, self.nodata, self.names, self._scalings(), tags, label)

    def result(self, plan: Plan, layers: Mapping[str, Any]) -> Any:
        """The same kind of object, from layers of [dates, bands, rows, columns]."""
        grid, recipe = plan.target.grid, plan.weights.recipe
        geobox = GeoBox(grid.box.shape, grid.transform, grid.crs.to_wkt())
        map_axes = ("y", "x") if self.map_axes == ("y", "x") else geobox.dimensions
        coords = self._coordinates(plan) | xr_coords(geobox, dims=map_axes)
        attrs = _still_true(self.data.attrs) | {
            RESULT_TAG: __version__,
            "RSISR_MODEL": recipe.name,
            "RSISR_WEIGHTS_SHA256": plan.weights.sha256,
        }
        image = xr.Variable((self.date_axis or "date", "band", *map_axes), layers[IMAGE])
        image = image if self.date_axis else image[0]
        scalings = self._result_scalings(plan)
        if isinstance(self.data, xr.Dataset):
            on_map = set(self.map_axes)
            variables = {n: v.variable for n, v in self.data.items() if not on_map & set(v.dims)}
            for row, (name, place) in enumerate(zip(plan.names, plan.places, strict=True)):
                own = _still_true(self.bands[place].attrs) | _units(plan, scalings[row : row + 1])
                variables[name] = _placed(image.isel(band=row), own)
            return xr.Dataset(variables, coords, attrs)
        attrs |= _units(plan, scalings)
        if "long_name" in attrs or not self._has_named_axis():
            attrs["long_name"] = plan.names if len(plan.names) > 1 else plan.names[0]
        if self.band_axis:
            image = xr.Variable(
                [self.band_axis if a == "band" else a for a in image.dims], image.data
            )
        else:
            image = image.isel(band=0)
        renamed = dict(zip(self.map_axes, map_axes, strict=True))
        image = image.transpose(*(renamed.get(axis, axis) for axis in self.data.dims))
        result = xr.DataArray(image, coords, name=self.data.name, attrs=attrs)
        result.encoding["grid_mapping"] = "spatial_ref"
        return result

    def _split(self) -> list[xr.DataArray]:
        """A DataArray's bands, each with its own of the attributes that rioxarray lists."""
        data, axis = self.data, self.band_axis
        bands = [data.isel({axis: i}) for i in range(data.sizes[axis])] if axis else [data]
        for place, band in enumerate(bands):
            # After a selection the lists are still the file's, and the labels its band numbers.
            label = band.coords.get(axis or "band")
            number = int(label) if label is not None and label.dtype.kind in "iu" else place + 1
            own = {
                single: listed[number - 1]
                for key, single in _LISTED.items()
                if isinstance(listed := data.attrs.get(key), list | tuple | np.ndarray)
                and 1 <= number <= len(listed)
            }
            bands[place] = band.assign_attrs(own)
        return bands

    def _has_named_axis(self) -> bool:
        return self.band_axis is not None and self.data[self.band_axis].dtype.kind in "OUT"

    def _name(self, band: xr.DataArray) -> str:
        if self._has_named_axis() or ("band" in band.coords and band["band"].dtype.kind in "OUT"):
            return str(band[self.band_axis or "band"].item())
        own = "" if self.band_axis or band.name is None else str(band.name)
        described = band.attrs.get("long_name")
        is_counter = not own or re.fullmatch(r"band_(\d+|data)", own)
        return described if is_counter and isinstance(described, str) else own

    def _scalings(self) -> list[tuple[float, float]]:
        attrs = (band.attrs for band in self.bands)
        return [(float(a.get("scale_factor", 1)), float(a.get("add_offset", 0))) for a in attrs]

    def _result_scalings(self, plan: Plan) -> list[tuple[float, float]]:
        """Only what was stated or asked for, since a lazy cube's pixels have not been seen."""
        request, encoding = plan.request, plan.encoding
        is_unchanged = request.units == "input" and request.match is None
        if is_unchanged and request.scale is None and request.offset is None:
            return [self._scalings()[place] for place in plan.places]
        known = list(zip(encoding.scales or (), encoding.offsets or (), strict=True))
        return known if request.match is None else known[:1] * len(plan.places)

    def _coordinates(self, plan: Plan) -> dict[Hashable, Any]:
        """Those that the result keeps."""
        data, axis = self.data, self.band_axis
        if axis and not isinstance(data, xr.Dataset):
            is_named = self._has_named_axis()
            labels = list(plan.names) if is_named else np.arange(1, len(plan.names) + 1)
            data = data.isel({axis: list(plan.places)}).assign_coords({axis: labels})
        return {
            name: coordinate.variable
            for name, coordinate in _still_true(data.coords).items()
            if not set(coordinate.dims) & set(self.map_axes)
            and not {"spatial_ref", "crs_wkt"} & set(coordinate.attrs)
        }


def _units(plan: Plan, scalings: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """The attributes in which odc and rioxarray look for nodata, scale and offset."""
    nodata, dtype = plan.encoding.nodata, plan.encoding.dtype
    attrs: dict[str, Any] = {} if nodata is None else {"nodata": dtype.type(nodata).item()}
    if len(set(scalings)) > 1:
        attrs["scales"], attrs["offsets"] = zip(*scalings, strict=True)
    elif scalings and scalings[0] != (1, 0):
        attrs["scale_factor"], attrs["add_offset"] = scalings[0]
    return attrs


def _placed(variable: xr.Variable, attrs: dict[Any, Any]) -> xr.Variable:
    return xr.Variable(variable.dims, variable.data, attrs, {"grid_mapping": "spatial_ref"})


class _Pans:
    """The pan band of each of a cube's dates."""

    def __init__(self, pan: Any, scenes: Cube) -> None:
        self.cube = Cube(pan, label=PAN) if is_xarray(pan) else None
        self.single = None if self.cube else pan_array(pan, scenes.array(0, {}))
        ours, theirs = scenes.times, self.cube.times if self.cube else None
        self.dates = list(range(self.cube.length if self.cube else 1))
        if ours is not None and theirs is not None:
            gaps = np.abs(ours[:, None] - theirs)
            if (lacking := ours[~(gaps.min(1) <= _SAME_ACQUISITION)]).size:
                cause = f"has no band of {lacking[0].astype('datetime64[m]')}"
                raise InputError(PAN, cause, "upscale the dates that have none apart")
            self.dates = gaps.argmin(1).tolist()
        elif not isinstance(pan, bool | None) and len(self.dates) != scenes.length:
            cause = f"is for {len(self.dates)} of the {scenes.length} dates"
            raise InputError("pan", cause, "give a DataArray with the same time axis")

    def loaded(self, date: int) -> GeoArray | None:
        if not self.cube:
            return self.single
        return self.cube.array(self.dates[date], self.cube.loaded(self.dates[date]))


def _lazy_layers(cube: Cube, pans: _Pans, plan: Plan) -> dict[str, Any]:
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    arrays: Any = dask.array  # its functions have no annotations

    def by_date(source: Cube, places: Sequence[int]) -> list[Any]:
        return [arrays.asarray(source.series(place)).rechunk((1, -1, -1)) for place in places]

    places, token = cube.needed(plan), uuid4().hex
    bands = by_date(cube, places)
    pan = by_date(pans.cube, range(len(pans.cube.bands))) if pans.cube else []
    rows, columns = _chunk_edges(plan)
    names = {layer: f"rsisr-{layer}-{token}" for layer in plan.layers}
    graph: dict[Any, tuple[Any, ...]] = {}
    for date in range(cube.length):
        keys, own_pan = [(band.name, date, 0, 0) for band in bands], pans.single
        if pans.cube:
            keys += [(band.name, pans.dates[date], 0, 0) for band in pan]
            own_pan = pans.cube.array(pans.dates[date], {})
        gathered = f"rsisr-gather-{token}", date
        graph[gathered] = partial(_gather, plan, cube.array(date, {}), places, own_pan), *keys
        for (row, down), (column, across) in product(
            *(enumerate(pairwise(e)) for e in (rows, columns))
        ):
            window = Box(down[0], across[0], down[1], across[1])
            chunk = f"rsisr-upscale-{token}", date, row, column
            graph[chunk] = partial(_upscale_chunk, window), gathered
            for layer, name in names.items():
                graph[name, date, 0, row, column] = itemgetter(layer), chunk
    chunks = (
        (1,) * cube.length,
        (len(plan.names),),
        *(tuple(np.diff(e).tolist()) for e in (rows, columns)),
    )
    return {
        layer: arrays.Array(
            HighLevelGraph.from_collections(name, graph, [*bands, *pan]),
            name,
            chunks,
            meta=np.empty((0, 0, 0, 0), plan.encoding.dtype),
        )
        for layer, name in names.items()
    }


def _chunk_edges(plan: Plan) -> tuple[list[int], list[int]]:
    """On the edges of tiles unless the scene is warped, so that no tile is run for two chunks."""
    recipe, grid, scene = plan.weights.recipe, plan.target.grid, plan.source
    side = CHUNK_TILES * (plan.request.tile_size or recipe.tile_size)
    placement = Placement(scene, grid, recipe)
    tops, lefts = (set(range(0, size, side * recipe.scale)) for size in grid.box.shape)
    if placement.mapping.is_separable:
        boxes = [tile.box for tile in placement.tiles(plan_tiles(scene, side, 1))]
        tops = {edge for box in boxes for edge in (box.top, box.bottom)}
        lefts = {edge for box in boxes for edge in (box.left, box.right)}
    return sorted({0, *tops, grid.height}), sorted({0, *lefts, grid.width})


def _gather(
    plan: Plan, array: GeoArray, places: Sequence[int], pan: GeoArray | None, *blocks: Any
) -> Acquisition:
    """`blocks` are [1, rows, columns]: the bands at `places`, and then the pan band."""

    def filled(empty: GeoArray, bands: Iterator[tuple[int, Any]]) -> GeoArray:
        stack = replace(empty.pixels, bands={place: block[0] for place, block in bands})
        return replace(empty, pixels=stack)

    if pan and (own := blocks[len(places) :]):
        pan = filled(pan, enumerate(own))
    return Acquisition(plan, filled(array, zip(places, blocks, strict=False)), pan)


def _upscale_chunk(window: Box, acquisition: Acquisition) -> dict[str, NDArray[Any]]:
    return {layer: pixels[None] for layer, pixels in acquisition.upscale(window).items()}
