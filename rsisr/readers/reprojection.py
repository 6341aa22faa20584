"""Exports reprojected by nearest neighbour, as Earth Engine's and gdalwarp's are by default.

Each of their pixels is up to 15 m from where it was measured, and sharpening magnifies that: on
such a file it does worse than cubic. But the values are still Landsat's own, so they can be put
back on the grid that they came from, once the steps between them have shown which grid that is.
"""

import math
from dataclasses import dataclass, fields, replace
from itertools import product

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import transform

from rsisr.grids.arrays import Mask, Raster, Values, containing, enclosing, look_up, read_at
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.grids.projection import UTM_NORTH
from rsisr.readers.scene import QualityLayer, Scene

# The share of the correction that does best on simulated exports that cannot be put back.
JITTERED_STRENGTH = 0.25
# Interpolation softens. This share does best after cubic, and is still too little after bilinear.
INTERPOLATED_STRENGTH = 1.15

_SAMPLE_SIDE = 256
_FEWEST_REPEATS = 20
_FEWEST_LEVELS = 3
_METRES = 30


def undo_resampling(scene: Scene) -> tuple[Scene, float, str | None]:
    """The scene to upscale, the share of the correction to apply, and a note if either changed."""
    grid = scene.grid
    if not grid.crs or _is_landsats(grid):
        return scene, 1.0, None
    box = _fullest_sample(scene)
    values, valid = _unclipped(scene, box)
    steps = np.abs(np.diff(values)).sum(0)[valid[:, 1:] & valid[:, :-1]]
    # Where rounding is as large as the detail, interpolated pixels look like picked ones.
    if not steps.any() or steps.mean() < _FEWEST_LEVELS * steps[steps > 0].min():
        return scene, 1.0, None
    is_interpolated = grid.crs.to_dict().get("proj") != "utm"  # which may merely be shifted
    for lattice in _lattices(grid):
        was_picked = _was_picked_from(values, valid, PixelMap(lattice, grid), box)
        is_interpolated &= was_picked is False
        if was_picked:
            restored = _restore(scene, lattice)
            note = f"by nearest neighbour from {lattice.crs}; undone before upscaling"
            # Pixels larger than Landsat's have lost some of its rows or columns for good.
            kept = math.prod(min(1, step) for step in restored.nearest.mapping.steps)
            if kept > 0.97:
                return restored, 1.0, note
            return restored, kept, f"{note}, but {1 - kept:.0%} of the pixels are lost"
    if _has_repeats(values, valid):
        return scene, JITTERED_STRENGTH, "by nearest neighbour from an unknown grid; sharpened less"
    if is_interpolated:
        return scene, INTERPOLATED_STRENGTH, "by interpolation from Landsat's grid; sharpened more"
    return scene, 1.0, None


def _is_landsats(grid: Grid) -> bool:
    a, b, c, d, e, f = grid.transform[:6]
    return (a, b, d, e) == (_METRES, 0, 0, -_METRES) and c % _METRES == f % _METRES == _METRES / 2


def _fullest_sample(scene: Scene) -> Box:
    starts = (
        {max(0, size * k // 4 - _SAMPLE_SIDE // 2) for k in (1, 2, 3)}
        for size in scene.grid.box.shape
    )
    window = Box(0, 0, _SAMPLE_SIDE, _SAMPLE_SIDE)
    boxes = [window.moved(*corner) & scene.grid.box for corner in product(*map(sorted, starts))]
    return max(boxes, key=lambda box: int(_unclipped(scene, box)[1].sum()))


def _unclipped(scene: Scene, box: Box) -> tuple[Values, Mask]:
    """Saturated pixels repeat however they were resampled, as bytes often do under cloud."""
    values, valid = scene.read(box)
    return values, valid & (values != 255).all(axis=0)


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


def _was_picked_from(values: Values, valid: Mask, mapping: PixelMap, box: Box) -> bool | None:
    """Whether neighbours differ in step with how far apart their pixels of the lattice are.

    Those are the same pixel, adjacent, diagonal or further, in a pattern that the geometry gives.
    None where the two grids are too nearly parallel to tell.
    """
    cells = np.stack(np.broadcast_arrays(*map(containing, mapping.positions(box))))
    steps, distances = [], []
    for axis in (1, 2):
        both = np.logical_and(*(np.delete(valid, end, axis - 1) for end in (0, -1)))
        step = np.abs(np.diff(values, axis=axis)).sum(0)[both]
        if step.any():
            distance = np.hypot(*np.diff(cells, axis=axis))[both]
            relative = np.minimum(step / step.mean(), 4)  # a few sharp edges must not decide
            steps.append(relative / relative.mean() - 1)
            distances.append(distance - distance.mean())
    if not steps:
        return None
    y, x = np.concatenate(steps), np.concatenate(distances)
    # The slope is 0.5 to 1 for nearest neighbour, else about 0. It must also be beyond chance.
    least, chance = 0.35 * (x @ x), np.sqrt(x @ x) * y.std()
    if x @ y > max(least, 5 * chance):
        return True
    return False if x @ y + 2 * chance < least else None


def _has_repeats(values: Values, valid: Mask) -> bool:
    """Whether pixels repeat exactly between two large steps, which no sensor does."""
    steps = np.abs(np.diff(values)).sum(0)
    known = valid[:, 1:] & valid[:, :-1]
    if not known.any() or not (typical := np.median(steps[known])):
        return False
    large = known & (steps > typical)
    between = steps[:, 1:-1][large[:, :-2] & known[:, 1:-1] & large[:, 2:]]
    repeats = int((between == 0).sum())
    # Coarse values also repeat by chance, but then the smallest step is at least as common.
    by_chance = int((between == steps[known & (steps > 0)].min()).sum())
    return repeats >= max(_FEWEST_REPEATS, 0.03 * between.size, 3 * by_chance)


class _PutBack:
    """A raster read on the lattice that its pixels were picked from."""

    def __init__(self, raster: Raster, grid: Grid, interpolates: bool) -> None:
        self.raster, self.grid, self.interpolates = raster, grid, interpolates
        self.mapping, self.inverse = PixelMap(raster.grid, grid), PixelMap(grid, raster.grid)

    def read(self, box: Box) -> tuple[Values, Mask]:
        around = box.padded(1)
        whole, positions = self.raster.grid.box, self.mapping.positions(around)
        rows, columns = (
            containing(p).clip(0, n - 1) for p, n in zip(positions, whole.shape, strict=True)
        )
        picked, valid = read_at(self.raster.read, rows, columns)
        for places, size, step in zip(positions, whole.shape, self.mapping.steps, strict=True):
            # A pixel that only overlaps the raster's edge takes the edge.
            valid &= np.abs(places - size / 2) < size / 2 + 0.6 * step
        if self.interpolates:
            # Where the nearest pixel came from another one, this one was never exported.
            held = enclosing(rows, columns)
            down, across = (
                look_up(containing(p), rows - held.top, columns - held.left)
                for p in np.broadcast_arrays(*self.inverse.positions(held))
            )
            y, x = np.ogrid[around.top : around.bottom, around.left : around.right]
            picked = _between_neighbours(picked, valid & (down == y) & (across == x))
        return np.ascontiguousarray((picked * valid)[..., 1:-1, 1:-1]), valid[1:-1, 1:-1]


def _between_neighbours(values: Values, exported: Mask) -> Values:
    """The rest get the mean of exported neighbours that lie opposite each other, if any do."""
    total, count = np.zeros_like(values), np.zeros_like(values[0])
    for axis in (-2, -1):
        pair = np.roll(exported, 1, axis) & np.roll(exported, -1, axis)
        total += (np.roll(values, 1, axis) + np.roll(values, -1, axis)) * pair
        count += 2 * pair
    return np.where(exported | (count == 0), values, total / np.maximum(count, 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Restored(Scene):
    nearest: _PutBack

    @property
    def grid(self) -> Grid:
        return self.nearest.grid

    def read(self, box: Box) -> tuple[Values, Mask]:
        return self.nearest.read(box)


def _restore(scene: Scene, lattice: Grid) -> _Restored:
    own = {field.name: getattr(scene, field.name) for field in fields(scene)}
    own["qa"] = scene.qa and _RestoredQuality(scene.qa, lattice)
    own["further"] = {band: _restore(other, lattice) for band, other in scene.further.items()}
    if flags := scene.saturation.flags:
        own["saturation"] = replace(scene.saturation, flags=_RestoredQuality(flags, lattice))
    return _Restored(**own, nearest=_PutBack(scene, lattice, interpolates=True))


class _RestoredQuality(QualityLayer):
    def __init__(self, qa: QualityLayer, lattice: Grid) -> None:
        super().__init__(qa.source, lambda: qa.pixels, qa.scheme, lattice)
        self._nearest = _PutBack(qa, lattice, interpolates=False)

    def read(self, box: Box) -> tuple[Values, Mask]:
        return self._nearest.read(box)
