"""Sentinel-2 of another date, registered to a scene."""

import math
import threading
from collections.abc import Callable

import numpy as np

from rsisr.align.match import measure_shift
from rsisr.align.sample import Clear, fine_grid, shared_box
from rsisr.align.shift import moved
from rsisr.bands import CORE_BANDS, stand_ins
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.resampling import Regridded
from rsisr.readers import Scene

_NEGLIGIBLE_METRES = 0.3


class RegisteredDate:
    """Its core bands in reflectance on the scene's 10 m lattice, with flagged cloud as nodata.

    It is opened and registered when a window first needs it, as most of a series never is.
    One that matches the scene nowhere is nodata throughout.
    """

    def __init__(self, scene: Scene, extent: Grid, open_guide: Callable[[], Scene]) -> None:
        self.grid = fine_grid(scene.grid, 3)
        self.shift_m: tuple[float, float] | None = None
        self._scene, self._open_guide = scene, open_guide
        self._shared = shared_box(scene.grid, extent).padded(1).scaled(3)
        self._opening, self._is_open = threading.Lock(), False
        self._regridded: Regridded | None = None

    def read(self, box: Box) -> tuple[Values, Mask]:
        if (box & self._shared).is_empty or not (regridded := self._registered()):
            return np.zeros((len(CORE_BANDS), *box.shape), np.float32), np.zeros(box.shape, bool)
        values, valid = regridded.read(box)
        values *= self._scales
        values += self._offsets
        if not valid.all():
            values *= valid
        return values, valid

    def _registered(self) -> Regridded | None:
        with self._opening:
            if not self._is_open:
                guide = self._open_guide()
                rows = stand_ins(CORE_BANDS, guide.bands or CORE_BANDS)
                scales = guide.scales or (guide.reflectance_per_unit,) * guide.band_count
                lines = np.array([scales, guide.offsets or np.zeros(len(scales))], np.float32)
                self._scales, self._offsets = lines[:, rows, None, None]
                if shift := measure_shift(self._scene, guide):
                    is_moved = math.hypot(*shift) > _NEGLIGIBLE_METRES
                    grid = moved(self.grid, *shift) if is_moved else self.grid
                    self.shift_m, self._regridded = (
                        shift,
                        Regridded(Clear(guide, rows), grid, fills=False),
                    )
                self._is_open = True
            return self._regridded
