"""xarray objects taken apart into dates and bands, and their results put together again."""

import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from odc.geo.xr import spatial_dims, xr_coords
from rasterio.crs import CRS

from rsisr import __version__
from rsisr.arrays.acquisition import GeoArray, Plan
from rsisr.errors import InputError
from rsisr.grids.grid import Grid
from rsisr.readers import RESULT_TAG
from rsisr.readers.pixels import SENTINELS
from rsisr.readers.sensors import parse_band
from rsisr.writers.sinks import IMAGE, UNCERTAINTY

_BAND_AXES = ("band", "bands", "variable")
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


def _stacked_variable(data: Any) -> Hashable | None:
    """The one variable that holds all of a Dataset's bands, as `open_dataset` reads a GeoTIFF."""
    on_map = _on_map(data) if isinstance(data, xr.Dataset) else []
    return on_map[0] if len(on_map) == 1 and set(data[on_map[0]].dims) & set(_BAND_AXES) else None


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


def filled(header: GeoArray, bands: Mapping[int, NDArray[Any]]) -> GeoArray:
    return replace(header, pixels=replace(header.pixels, bands=bands))


class Cube:
    """A Dataset or DataArray as bands of [dates, rows, columns], with what it says of each."""

    def __init__(
        self, data: Any, label: str, nodata: float | None, names: Sequence[str] | None
    ) -> None:
        self._wrapped = _stacked_variable(data)
        data = data if self._wrapped is None else data[self._wrapped]
        self.data, self.label = data, label
        is_dataset = isinstance(data, xr.Dataset)
        self.band_axis = next((a for a in _BAND_AXES if a in data.dims and not is_dataset), None)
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
        self.places = list(range(len(self.bands)))  # of the bands that are loaded
        times = data.coords.get(self.date_axis or "time")
        self.times: list[np.datetime64 | None] = [None] * self.length
        if times is not None and times.dtype.kind == "M":
            self.times = [None if np.isnat(time) else time for time in np.atleast_1d(times.values)]

    @property
    def is_lazy(self) -> bool:
        return any(band.chunks is not None for band in self.bands)

    def load_only(self, places: Collection[int]) -> None:
        """Leave out the other bands but QA, unless they are needed to tell the sensor's numbers."""
        names = list(map(parse_band, self.names))
        if all(names[place].band for place in places):
            self.places = [i for i, name in enumerate(names) if i in places or name.quality]

    def series(self, place: int) -> Any:
        """One band as [dates, rows, columns], still lazy if it was."""
        sizes = dict(zip(self.map_axes, self.grid.box.shape, strict=True))
        return self.bands[place].variable.set_dims({self.date_axis: self.length} | sizes).data

    def header(self, date: int) -> GeoArray:
        """One date with its metadata, and no valid pixel."""
        blank = {"f": math.nan, "i": SENTINELS[0]}.get(self.dtype.kind, 0)
        own = {i: v for i, v in enumerate(self.nodatas) if v is not None and v != self.nodata}
        pixels = _Stack({}, (len(self.bands), *self.grid.box.shape), self.dtype, blank, own)
        tags = {name: str(value) for name, value in (self.bands[0].attrs | self.data.attrs).items()}
        for name, tag in _TELLING_COORDINATES.items():
            if name in self.data.coords and self.data[name].dims in ((), (self.date_axis,)):
                tags[tag] = np.broadcast_to(self.data[name].values, self.length)[date]
        return GeoArray(
            pixels,
            self.grid.transform,
            self.grid.crs,
            self.nodata,
            self.names,
            self._scalings(),
            tags,
            self.times[date],
            self.label,
        )

    def loaded(self, date: int) -> GeoArray:
        chosen = {self.date_axis: date}
        bands = {i: self.bands[i].isel(chosen, missing_dims="ignore") for i in self.places}
        pixels = {i: band.transpose(*self.map_axes).values for i, band in bands.items()}
        return filled(self.header(date), pixels)

    def result(self, plan: Plan, layers: Mapping[str, Any]) -> Any:
        """The same kind of object, from layers of [dates, bands, rows, columns]."""
        grid = plan.target.grid
        geobox = GeoBox(grid.box.shape, grid.transform, grid.crs.to_wkt())
        map_axes = ("y", "x") if self.map_axes == ("y", "x") else geobox.dimensions
        coords = self._coordinates(plan) | xr_coords(geobox, dims=map_axes)
        attrs = _still_true(self.data.attrs) | {
            RESULT_TAG: __version__,
            "RSISR_MODEL": plan.weights.recipe.name,
            "RSISR_WEIGHTS_SHA256": plan.weights.sha256,
        }
        axes = [self.date_axis or "time", self.band_axis or "band", *map_axes]
        variables = {layer: xr.Variable(axes, pixels) for layer, pixels in layers.items()}
        if not self.date_axis:
            variables = {layer: variable[0] for layer, variable in variables.items()}
        if isinstance(self.data, xr.Dataset):
            return xr.Dataset(self._variables(plan, variables), coords, attrs)
        renamed = dict(zip(self.map_axes, map_axes, strict=True))
        order = [renamed.get(axis, axis) for axis in self.data.dims]
        for layer, variable in variables.items():
            shaped = (variable if self.band_axis else variable.isel(band=0)).transpose(*order)
            variables[layer] = _placed(shaped, self._units(plan, layer, slice(None)))
        image = variables.pop(IMAGE)
        if "long_name" in attrs or not self._has_named_axis():
            attrs["long_name"] = plan.names if len(plan.names) > 1 else plan.names[0]
        result = xr.DataArray(image, coords | variables, None, self.data.name, attrs | image.attrs)
        result.encoding = image.encoding
        return result if self._wrapped is None else result.to_dataset()

    def _variables(self, plan: Plan, layers: Mapping[str, xr.Variable]) -> dict[Hashable, Any]:
        """A Dataset's: those that are not on the map as they were, and one for each band."""
        on_map = set(self.map_axes)
        found = {name: v.variable for name, v in self.data.items() if not on_map & set(v.dims)}
        for layer, variable in layers.items():
            for row, (name, place) in enumerate(zip(plan.names, plan.places, strict=True)):
                attrs = self._units(plan, layer, slice(row, row + 1))
                if layer == IMAGE:
                    attrs = _still_true(self.bands[place].attrs) | attrs
                own = name if layer == IMAGE else f"{name}_sigma"
                found[own] = _placed(variable.isel(band=row), attrs)
        return found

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

    def _units(self, plan: Plan, layer: str, rows: slice) -> dict[str, Any]:
        """The attributes in which odc and rioxarray look for nodata, scale and offset.

        Only what was stated or asked for is known, since a lazy cube's pixels have not been seen.
        """
        request, encoding = plan.request, plan.encodings[layer]
        scalings = list(zip(encoding.scales or (), encoding.offsets or (), strict=True))
        if request.match is not None:
            scalings = scalings[:1] * len(plan.places)
        elif (request.units, request.scale, request.offset) == ("input", None, None):
            stated = (self._scalings()[place] for place in plan.places)
            scalings = [
                (scale, 0.0 if layer == UNCERTAINTY else offset) for scale, offset in stated
            ]
        attrs: dict[str, Any] = {}
        if encoding.nodata is not None:
            attrs["nodata"] = encoding.dtype.type(encoding.nodata).item()
        if len(set(scalings := scalings[rows])) > 1:
            attrs["scales"], attrs["offsets"] = zip(*scalings, strict=True)
        elif scalings and scalings[0] != (1, 0):
            attrs["scale_factor"], attrs["add_offset"] = scalings[0]
        return attrs

    def _coordinates(self, plan: Plan) -> dict[Hashable, Any]:
        """Those that the result keeps."""
        data, axis = self.data, self.band_axis
        if axis:
            is_named = self._has_named_axis()
            labels = list(plan.names) if is_named else np.arange(1, len(plan.names) + 1)
            data = data.isel({axis: list(plan.places)}).assign_coords({axis: labels})
        return {
            name: coordinate.variable
            for name, coordinate in _still_true(data.coords).items()
            if not set(coordinate.dims) & set(self.map_axes)
            and not {"spatial_ref", "crs_wkt"} & set(coordinate.attrs)
        }


def _placed(variable: xr.Variable, attrs: dict[Any, Any]) -> xr.Variable:
    return xr.Variable(variable.dims, variable.data, attrs, {"grid_mapping": "spatial_ref"})
