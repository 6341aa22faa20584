"""Where a raster's pixels lie on the map."""

from dataclasses import dataclass, replace

from affine import Affine
from rasterio.crs import CRS

from rsisr.grids.box import Box


@dataclass(frozen=True)
class Grid:
    crs: CRS
    transform: Affine
    height: int
    width: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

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
