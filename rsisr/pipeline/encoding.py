"""The units, type and nodata of a result."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rsisr.errors import InputError
from rsisr.pipeline.options import Units
from rsisr.readers import Scene

# Reflectance per unit, type and nodata. Sentinel-2's is signed, so that dark water is not clipped.
_UNITS = {"reflectance": (1.0, "float32", float("nan")), "sentinel2": (1e-4, "int16", -32768.0)}


@dataclass(frozen=True)
class Encoding:
    dtype: np.dtype[Any]
    nodata: float | None
    # stored value * scale + offset = reflectance
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...] | None
    # input value * gain + bias = stored value; None where they are the same
    conversion: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @classmethod
    def of(cls, scene: Scene) -> Self:
        return cls(scene.dtype, scene.nodata, scene.scales, scene.offsets)

    def converted(self, units: Units, source: str) -> Self:
        if units == "input":
            return self
        if self.scales is None or self.offsets is None:
            raise InputError(
                source,
                f"its scale and offset are unknown, so --units {units} would be a guess",
                "give the product with its MTL, or set the scale and offset in the file",
            )
        unit, dtype, nodata = _UNITS[units]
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
