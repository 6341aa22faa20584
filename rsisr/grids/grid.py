"""Where a raster's pixels lie on the map."""

import math
from dataclasses import dataclass, replace

from affine import Affine
from rasterio.crs import CRS

from rsisr.grids.box import Box
from rsisr.grids.projection import ground_scale

# In pixels. Edges this close are one edge: the difference is rounding in somebody's transform.
EDGE_NOISE = 1e-4


@dataclass(frozen=True)
class Grid:
    crs: CRS
    transform: Affine
    height: int
    width: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The outer corners on the map, in order around the grid."""
        pixels = (0, 0), (self.width, 0), (self.width, self.height), (0, self.height)
        return [self.transform @ pixel for pixel in pixels]

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north in the grid's CRS, whichever way its axes run."""
        xs, ys = zip(*self.corners, strict=True)
        return min(xs), min(ys), max(xs), max(ys)

    @property
    def centre(self) -> tuple[float, float]:
        x, y = self.transform @ (self.width / 2, self.height / 2)
        return x, y

    @property
    def pixel_metres(self) -> tuple[float, float]:
        """The approximate width and height on the ground of the pixel at the centre.

        A map that is true to a few percent is taken at its word, so 30 m in UTM is exactly 30.
        """
        scale = ground_scale(self.crs, *self.centre) or Affine.scale(self.crs.units_factor[1])
        a, b, _, d, e, _ = (scale @ self.transform)[:6]
        return math.hypot(a, d), math.hypot(b, e)

    def cropped(self, box: Box) -> "Grid":
        transform = self.transform @ Affine.translation(box.left, box.top)
        return Grid(self.crs, transform, *box.shape)

    def refined(self, factor: int) -> "Grid":
        """The nested grid: every pixel divided in `factor` × `factor`."""
        a, b, c, d, e, f = self.transform[:6]
        transform = Affine(a / factor, b / factor, c, d / factor, e / factor, f)
        return Grid(self.crs, transform, self.height * factor, self.width * factor)

    def shifted(self, rows: float, columns: float) -> "Grid":
        return replace(self, transform=self.transform @ Affine.translation(columns, rows))


def covering_box(left: float, top: float, right: float, bottom: float) -> Box:
    """The smallest box, of one pixel at least, around edges given in fractions of pixels."""
    first_row, first_column = math.floor(top + EDGE_NOISE), math.floor(left + EDGE_NOISE)
    return Box(
        first_row,
        first_column,
        max(math.ceil(bottom - EDGE_NOISE), first_row + 1),
        max(math.ceil(right - EDGE_NOISE), first_column + 1),
    )
