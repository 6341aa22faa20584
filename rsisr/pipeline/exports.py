"""Exports reprojected by nearest neighbour, as Earth Engine's are by default.

Each of their pixels is up to 15 m from where it was measured, and sharpening magnifies that: on
such a file it does worse than cubic. But the values are still Landsat's own, and the pixels that
repeat show whether they can be put back on the grid that they came from.
"""

import math
from dataclasses import dataclass, fields
from itertools import product

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import transform

from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.lattice import UTM_NORTH
from rsisr.regrid.mapping import PixelMap
from rsisr.regrid.reading import Mask, Readable, Values, containing, look_up
from rsisr.scenes import QualityLayer, Scene

# The share of the correction that does best on simulated exports that cannot be put back.
JITTERED_STRENGTH = 0.25

_SAMPLE_SIDE = 256
_FEWEST_REPEATS = 20
_METRES = 30


def undo_resampling(scene: Scene) -> tuple[Scene, float, str | None]:
    """The scene to upscale, the share of the correction to apply, and a note if either changed."""
    grid = scene.grid
    if not grid.crs or (grid.crs.to_dict().get("proj") == "utm" and _is_landsats(grid.transform)):
        return scene, 1.0, None
    box = _fullest_sample(scene)
    values, valid = scene.read(box)
    for lattice in _lattices(grid):
        if _repeats_as_predicted(values, valid, PixelMap(lattice, grid), box):
            own = {field.name: getattr(scene, field.name) for field in fields(scene)}
            own["qa"] = scene.qa and _RestoredQuality(scene.qa, lattice)
            restored = _Restored(**own, nearest=_Nearest(scene, lattice))
            return (
                restored,
                1.0,
                f"by nearest neighbour from {lattice.crs}; undone before upscaling",
            )
    if _has_repeats(values, valid):
        return scene, JITTERED_STRENGTH, "by nearest neighbour from an unknown grid; sharpened less"
    return scene, 1.0, None


def _is_landsats(place: Affine) -> bool:
    return (place.a, place.b, place.d, place.e) == (_METRES, 0, 0, -_METRES)


def _fullest_sample(scene: Scene) -> Box:
    starts = (
        {max(0, size * k // 4 - _SAMPLE_SIDE // 2) for k in (1, 2, 3)}
        for size in scene.grid.box.shape
    )
    window = Box(0, 0, _SAMPLE_SIDE, _SAMPLE_SIDE)
    boxes = [window.moved(*corner) & scene.grid.box for corner in product(*map(sorted, starts))]
    return max(boxes, key=lambda box: int(scene.read(box)[1].sum()))


def _lattices(grid: Grid) -> list[Grid]:
    """Landsat's own grid around this one, in its UTM zone and the two beside it."""
    middle = grid.transform @ (grid.width / 2, grid.height / 2)
    (longitude,), (latitude,) = transform(grid.crs, "EPSG:4326", [middle[0]], [middle[1]])
    if not abs(latitude) < 84:
        return []
    zone, lattices = math.floor((longitude + 180) / 6), []
    for step in (0, -1, 1):
        crs = CRS.from_epsg(UTM_NORTH + (zone + step) % 60 + 1)
        endless = Grid(crs, Affine(_METRES, 0, _METRES / 2, 0, -_METRES, _METRES / 2), 1, 1)
        box = PixelMap(grid, endless).target_box(grid.box)
        lattices += [] if box.is_empty else [endless.cropped(box.padded(1))]
    return lattices


def _repeats_as_predicted(values: Values, valid: Mask, mapping: PixelMap, box: Box) -> bool:
    """Neighbours that fall in one pixel of the lattice must be equal, and most others not."""
    cells = np.stack(np.broadcast_arrays(*map(containing, mapping.positions(box))))
    both = _pairs(valid[None], np.logical_and)
    equal, predicted = (_pairs(image, np.equal)[both] for image in (values, cells))
    if min(predicted.sum(), (~predicted).sum()) < _FEWEST_REPEATS:
        return False
    return bool(equal[predicted].mean() > 0.9 and equal[~predicted].mean() < 0.5)


def _pairs(image: np.ndarray, test: np.ufunc) -> Mask:
    """Whether all bands pass, for every pair of neighbours across and down."""
    across, down = test(image[:, :, 1:], image[:, :, :-1]), test(image[:, 1:], image[:, :-1])
    return np.concatenate([across.all(0).ravel(), down.all(0).ravel()])


def _has_repeats(values: Values, valid: Mask) -> bool:
    """Whether pixels repeat exactly between two large steps, which no sensor does."""
    steps = np.abs(np.diff(values)).sum(0)
    known = valid[:, 1:] & valid[:, :-1]
    if not known.any() or not (typical := np.median(steps[known])):
        return False
    large = known & (steps > typical)
    repeats = steps[:, 1:-1][large[:, :-2] & large[:, 2:]] == 0
    return bool(repeats.sum() >= _FEWEST_REPEATS and repeats.mean() > 0.03)


class _Nearest:
    """A raster read on the lattice. A pixel of it that only overlaps the edge takes the edge."""

    def __init__(self, raster: Readable, grid: Grid) -> None:
        self.raster, self.grid, self.mapping = raster, grid, PixelMap(raster.grid, grid)

    def read(self, box: Box) -> tuple[Values, Mask]:
        whole, positions = self.raster.grid.box, self.mapping.positions(box)
        rows, columns = (
            containing(p).clip(0, n - 1) for p, n in zip(positions, whole.shape, strict=True)
        )
        held = Box(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)
        values, known = self.raster.read(held)
        rows, columns = rows - held.top, columns - held.left
        valid = look_up(known, rows, columns)
        for places, size, step in zip(positions, whole.shape, self.mapping.steps, strict=True):
            valid &= np.abs(places - size / 2) < size / 2 + 0.6 * step
        return np.ascontiguousarray(values[..., rows, columns] * valid), valid


@dataclass(frozen=True, eq=False, kw_only=True)
class _Restored(Scene):
    nearest: _Nearest

    @property
    def grid(self) -> Grid:
        return self.nearest.grid

    def read(self, box: Box) -> tuple[Values, Mask]:
        return self.nearest.read(box)


class _RestoredQuality(QualityLayer):
    def __init__(self, qa: QualityLayer, lattice: Grid) -> None:
        super().__init__(qa.source, lambda: qa.pixels, qa.scheme, lattice)
        self._nearest = _Nearest(qa, lattice)

    def read(self, box: Box) -> tuple[Values, Mask]:
        return self._nearest.read(box)
