"""Reading a raster without gaps, on its own grid or on another."""

import numpy as np
import torch

from rsisr.grids.arrays import Mask, Raster, Values, containing, look_up
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.interpolation import interpolate, reach
from rsisr.grids.mapping import PixelMap
from rsisr.nets import kernels


def read_filled(raster: Raster, box: Box, distance: int) -> tuple[Values, Mask]:
    """[bands, h, w] and validity, with nodata replaced so that no filter meets a cliff.

    Within `distance` of valid pixels the fill depends on the surroundings alone, not on the box.
    """
    values, valid = raster.read(box)
    if valid.any() and not valid.all():
        return read_gappy(raster, box, distance)
    return values.reshape(-1, *box.shape), valid


def read_gappy(raster: Raster, box: Box, distance: int) -> tuple[Values, Mask]:
    """`read_filled`, for a box that is known to hold both valid pixels and nodata."""
    radius = 1 << (distance - 1).bit_length()
    around = box.padded(radius)
    values, valid = raster.read(around)
    return fill_gaps(values, valid, radius)[:, *box.within(around)], valid[box.within(around)]


def fill_gaps(values: Values, valid: Mask, widest: int) -> Values:
    """Give each gap the mean of the smallest square around it that holds a valid pixel."""
    values = values.reshape(-1, *valid.shape)
    height, width = valid.shape
    layers = torch.from_numpy(np.concatenate([values * valid, valid[None]]))
    running = layers.cumsum(1, dtype=torch.float64).cumsum_(2)
    sums = torch.nn.functional.pad(running, (1, 0, 1, 0)).numpy()
    filled = np.where(valid, values, (sums[:-1, -1:, -1:] / sums[-1, -1, -1]).astype(np.float32))
    counts = np.pad(sums[-1].astype(np.int32), widest, "edge")
    missing = ~valid
    for radius in (1 << power for power in range(widest.bit_length())):
        near, far = widest - radius, widest + radius + 1
        strips = counts[far : far + height] - counts[near : near + height]
        count = strips[:, far : far + width] - strips[:, near : near + width]
        rows, columns = np.nonzero(missing & (count > 0))
        top, bottom = np.maximum(rows - radius, 0), np.minimum(rows + radius + 1, height)
        left, right = np.maximum(columns - radius, 0), np.minimum(columns + radius + 1, width)
        total = sums[:-1, bottom, right] - sums[:-1, top, right]
        total -= sums[:-1, bottom, left] - sums[:-1, top, left]
        filled[:, rows, columns] = total / count[rows, columns]
        missing[rows, columns] = False
    return filled


class Regridded:
    """A raster as if it lay on `grid`. To apply a measured shift, pass a shifted grid."""

    def __init__(self, raster: Raster, grid: Grid, fills: bool = True) -> None:
        """Unless it `fills` gaps first, which is slow, the pixels beside them become nodata."""
        self.raster, self.grid, self.fills = raster, grid, fills
        self.mapping = PixelMap(raster.grid, grid)

    def read(self, box: Box) -> tuple[Values, Mask]:
        """[bands, h, w], 0 where invalid, and validity: that of the pixel under each centre."""
        if offset := self.mapping.whole_offset:
            values, valid = self.raster.read(box.moved(*offset))
            return values.reshape(-1, *box.shape), valid
        margin = reach(self.mapping)
        held = self.mapping.source_box(box).padded(margin)
        if (held & self.raster.grid.box).is_empty:
            bands = self.raster.read(Box(-1, -1, 0, 0))[0].size
            return np.zeros((bands, *box.shape), np.float32), np.zeros(box.shape, bool)
        values, known = (
            read_filled(self.raster, held, margin) if self.fills else self._unfilled(held)
        )
        rows, columns = positions = self.mapping.positions(box)
        valid = np.ones(box.shape, bool)
        if not known.all():
            valid = look_up(known, containing(rows) - held.top, containing(columns) - held.left)
        result = interpolate(torch.from_numpy(values), held, positions, self.mapping)
        return result.numpy() if valid.all() else result.numpy() * valid, valid

    def _unfilled(self, box: Box) -> tuple[Values, Mask]:
        """Past the raster's own edge its last pixels repeat, so those stay valid."""
        inside = box & self.raster.grid.box
        values, known = self.raster.read(inside)
        if not known.all():
            known = _eroded(known, kernels.LANCZOS_REACH if self.mapping.is_separable else 5)
        if inside == box:
            return values, known
        top, left, bottom, right = np.abs(np.subtract(box, inside))
        pads = (top, bottom), (left, right)
        return np.pad(values, ((0, 0), *pads), "edge"), np.pad(known, pads)


def _eroded(valid: Mask, radius: int) -> Mask:
    for _ in range(2):
        windows = np.pad(valid, ((radius, radius), (0, 0)), constant_values=True)
        valid = np.logical_and.reduce(
            [windows[i : i + len(valid)] for i in range(2 * radius + 1)]
        ).T
    return valid
