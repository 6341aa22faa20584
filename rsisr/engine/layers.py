"""What the engine writes: the image and the other layers, each with its type and resampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsisr.engine.tiles import Piece
from rsisr.grids.arrays import Mask
from rsisr.grids.grid import Grid
from rsisr.readers import Scene
from rsisr.writers.spec import Pixels, RasterSpec, as_records


@dataclass
class Prediction:
    """What the stages have made of one tile so far."""

    image: Tensor  # [rows, height, width] in the input's units
    # By name. Classes are arrays of input pixels, and anything else is shaped like the image.
    layers: dict[str, Any] = field(default_factory=dict)
    reliance: Tensor | None = None  # of each core band on other dates, from 0 to 1


@dataclass(frozen=True)
class Encoding:
    """The type, nodata and units of the bands that are written."""

    dtype: np.dtype[Any]
    nodata: float | None
    # stored value * scale + offset = reflectance
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...] | None
    # input value * gain + bias = stored value; None where they are the same
    conversion: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """That of the input."""
        if not (lines := scene.reflectance_lines):
            return cls(scene.dtype, scene.nodata, None, None)
        scales, offsets = zip(*(lines[row] for row in scene.written_rows), strict=True)
        return cls(scene.dtype, scene.nodata, scales, offsets)

    def in_steps_of(self, unit: float, dtype: str, nodata: float) -> Self:
        """The same values, stored as multiples of `unit` reflectance."""
        assert self.scales is not None and self.offsets is not None
        gains, biases = self.conversion or (1.0, 0.0)
        scales, count = np.array(self.scales) / unit, len(self.scales)
        conversion = tuple(scales * gains), tuple(scales * biases + np.array(self.offsets) / unit)
        return replace(
            self,
            dtype=np.dtype(dtype),
            nodata=nodata,
            scales=(unit,) * count,
            offsets=(0.0,) * count,
            conversion=conversion,
        )

    def of_errors(self) -> Self:
        """For the sizes of these values' errors, to which no offset applies."""
        kind, nodata = ("uint16", 0.0) if self.dtype.itemsize == 2 else ("float32", float("nan"))
        zeros = self.conversion and (0.0,) * len(self.conversion[0])
        return replace(
            self,
            dtype=np.dtype(kind),
            nodata=nodata,
            offsets=self.offsets and (0.0,) * len(self.offsets),
            conversion=(self.conversion[0], zeros) if self.conversion and zeros else None,
        )

    def encode(self, values: Tensor) -> Tensor:
        """[bands, h, w] to [h, w, bands] of `dtype`. No value wraps round or becomes nodata."""
        values = values.permute(1, 2, 0)
        if self.conversion:
            gains, biases = (values.new_tensor(numbers) for numbers in self.conversion)
            values = torch.addcmul(biases, values, gains)
        nodata, kind = self.nodata, getattr(torch, self.dtype.name)
        if self.dtype.kind == "f":
            values = values.to(kind, memory_format=torch.contiguous_format, copy=True)
            if nodata is not None and not np.isnan(nodata):
                # Far enough to survive the tolerance of GDAL's own comparison.
                values.masked_fill_(values == nodata, nodata * (1 - 1e-5) if nodata else 1e-30)
            return values
        limits = np.iinfo(self.dtype)
        least, most = limits.min + (nodata == limits.min), limits.max - (nodata == limits.max)
        if self.dtype.itemsize > 2:
            values, least, most = values.double(), max(least, -(2**53)), min(most, 2**53)
        rounded = values.round().clamp_(least, most)
        if nodata is not None and least <= nodata <= most:
            rounded = torch.where(rounded == nodata, nodata + (values >= nodata) * 2 - 1, rounded)
        return rounded.to(kind, memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class BandLayer:
    """A value for each band that is written. It is interpolated onto the output grid."""

    scene: Scene
    encoding: Encoding

    def spec(self, grid: Grid) -> RasterSpec:
        encoding, names, bands = self.encoding, self.scene.written_names, self.scene.chosen
        units = encoding.scales, encoding.offsets
        spec = RasterSpec(grid, len(names), encoding.dtype, encoding.nodata, names, *units)
        if bands is None:
            return spec
        return replace(
            spec,
            band_tags=[{"COMMON_NAME": band.value} for band in bands],
            wavelengths=[band.micrometres for band in bands],
            colours=[band.rstrip("12") for band in bands],
        )

    def masked(self, pixels: Pixels, piece: Piece, valid: Mask, inside: Mask | None) -> Pixels:
        """`valid` is [1 or bands, rows, columns], of the tile's input pixels."""
        nodata = self.encoding.nodata or 0
        shown = inside
        if not (in_any := np.asarray(valid.any(0))).all():
            shown = piece.pick(in_any) & (True if inside is None else inside)
        if shown is not None:
            blank = np.full((1, 1, pixels.shape[-1]), nodata, pixels.dtype)
            np.copyto(as_records(pixels), as_records(blank), where=~shown)
        for band in np.flatnonzero((valid != in_any).any((1, 2))):
            pixels[..., band][~piece.pick(valid[band])] = nodata
        return pixels


@dataclass(frozen=True)
class ClassLayer:
    """A class for each input pixel. An output pixel takes the one under its centre."""

    name: str
    dtype: np.dtype[Any]
    nodata: float
    legend: Sequence[str] = ()
    colormap: Mapping[int, tuple[int, ...]] | None = None

    def spec(self, grid: Grid) -> RasterSpec:
        tags = {f"CLASS_{index}": name for index, name in enumerate(self.legend)}
        return RasterSpec(
            grid,
            1,
            self.dtype,
            self.nodata,
            [self.name],
            tags=tags,
            colormap=self.colormap,
            categorical=True,
        )

    def masked(
        self, classes: NDArray[Any], piece: Piece, valid: Mask, inside: Mask | None
    ) -> Pixels:
        pixels = piece.pick(np.where(valid, classes, self.nodata).astype(self.dtype))
        if inside is not None:
            pixels[~inside] = self.nodata
        return pixels[..., None]
