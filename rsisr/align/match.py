"""The shift, gains and offsets between a scene and a finer reference."""

from dataclasses import dataclass

from rsisr.align.radiometry import fit_lines
from rsisr.align.sample import Clear, NoMatchError, sample_windows, shared_box
from rsisr.align.shift import align, moved
from rsisr.errors import InputError
from rsisr.grids.footprint import describe
from rsisr.grids.grid import Grid
from rsisr.nets.optics import BLUR_METRES
from rsisr.readers.scene import Scene

__all__ = ["BLUR_METRES", "Match", "NoMatchError", "measure_match"]

_WINDOWS = 36
_REACH_METRES = 120
# Unrelated ground correlates by about 7 / √pixels at the best of the shifts tried.
_CHANCE = 11.0
_MIN_CORRELATION = 0.15


@dataclass(frozen=True)
class Match:
    # Features in the reference lie this far east and north of the same features in the scene.
    shift_m: tuple[float, float]
    # reference ≈ gain × scene + offset, each in its file's own units
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    # Of local detail after the shift, averaged over the clear ground that has any.
    correlation: float

    def moved(self, grid: Grid) -> Grid:
        """A grid of the scene, moved to where the reference has the same ground."""
        return moved(grid, *self.shift_m)


def measure_match(scene: Scene, reference: Scene, *, blur_metres: float = BLUR_METRES) -> Match:
    """`blur_metres` is the σ of the Gaussian that makes the reference look like the scene."""
    if scene.band_count != reference.band_count:
        raise InputError(
            reference.source,
            f"has {reference.band_count} bands, but {scene.source} has {scene.band_count}",
            "give the same bands of both",
        )
    shared = shared_box(scene.grid, reference.grid)
    if shared.is_empty:
        raise NoMatchError(
            reference.source,
            f"lies at {describe(reference.grid)}, away from {scene.source} at "
            f"{describe(scene.grid)}",
            "give a reference of the same place",
        )
    ratio = max(scene.grid.pixel_metres) / max(reference.grid.pixel_metres)
    windows = sample_windows(
        scene,
        Clear(reference),
        shared,
        count=_WINDOWS,
        factor=min(max(round(ratio), 1), 3),
        blur_metres=blur_metres,
        reach_metres=_REACH_METRES,
    )
    if windows is None:
        raise NoMatchError(
            reference.source,
            f"shares too little ground with {scene.source} that is free of cloud, shadow and "
            "nodata in both",
            "give a clearer reference, or one that overlaps more",
        )
    found = align(windows, scene.reflectance_per_unit)
    if found.correlation > max(_MIN_CORRELATION, _CHANCE / (found.evidence + 1) ** 0.5):
        gains, offsets = fit_lines(windows, found)
        if all(0 < gain < float("inf") for gain in gains):
            return Match(found.metres(scene.grid), tuple(gains), tuple(offsets), found.correlation)
    raise NoMatchError(
        reference.source,
        f"does not show the same ground as {scene.source} within {_REACH_METRES} m (correlation "
        f"{found.correlation:.2f})",
        "check the band order, or give a clearer reference of a nearer date",
    )
