"""Where a raster's pixels lie on the map."""

import math
from dataclasses import dataclass, replace

from affine import Affine
from rasterio.crs import CRS

from rsisr.grids.box import Box

# In pixels. Edges this close are one edge: the difference is rounding in somebody's transform.
EDGE_NOISE = 1e-4

_EARTH_RADIUS = 6_371_000.0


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
    def pixel_metres(self) -> tuple[float, float]:
        """The approximate width and height on the ground of the pixel at the centre.

        A map that is true to a few percent is taken at its word, so 30 m in UTM is exactly 30.
        """
        a, b, _, d, e, _ = self.transform[:6]
        _, y = self.transform @ (self.width / 2, self.height / 2)
        unit = self.crs.units_factor[1]  # metres, or radians for a geographic CRS
        across = down = unit
        if self.crs.is_geographic:
            down = unit * _EARTH_RADIUS
            across = down * math.cos(y * unit)
        elif self.crs.to_dict().get("proj") in ("merc", "webmerc"):
            across = down = unit / math.cosh(y * unit / _EARTH_RADIUS)
        return math.hypot(a * across, d * down), math.hypot(b * across, e * down)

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
