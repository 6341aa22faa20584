"""Whether a pan band belongs to a scene, and its gain and shift against it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from rsisr.align.sample import NoMatchError, Sample, fine_grid, sample_windows, shared_box
from rsisr.align.shift import Alignment, align, detail, local_mean, moved, weighted_sum
from rsisr.bands import CORE_BANDS, Band
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.nets.optics import BLUR_METRES, PAN_BLUR_METRES, PAN_MIX
from rsisr.readers.identity import identify, identify_tags
from rsisr.readers.locations import file_name
from rsisr.readers.scene import Layer, Scene
from rsisr.readers.sensors import ETM

# What the pan band's own blur lacks of the other bands'.
_BLUR_METRES = math.sqrt(BLUR_METRES**2 - PAN_BLUR_METRES**2)
_WINDOWS = 12
_REACH_METRES = 60
_NEGLIGIBLE_METRES = 1.0
_MIN_TEXTURED_PIXELS = 200
# One acquisition agrees almost perfectly wherever it is clear, which this share of it must be.
# Without dates to compare, the pixels alone must show that the ground has not changed.
_SAME_DAY_AGREEMENT, _MIN_AGREEING_SHARE, _MIN_UNDATED_SHARE = 0.9, 0.12, 0.4
# A larger shift is probably cloud's parallax, if this share of the ground agrees without it.
_PARALLAX_PIXELS, _MIN_GAP_SHARE = 0.6, 0.01
_CLOUD_REFLECTANCE = 0.2  # in every visible band
_MAX_BAND_OFFSET_METRES = 5.0  # Landsat's bands are co-registered to better than this
_FFT_SIDE, _MIN_LINES, _UPSAMPLED_PHASE_LOCK = 32, 24, 0.6
_REMEDY = "give the _B8 of the scene's own Level-1 product"


@dataclass(frozen=True)
class PanFit:
    gain: float  # the detail of pan × gain matches that of the scene's visible bands
    grid: Grid  # to read the band on: even samples then lie on the scene's pixel centres
    offset: float = 0.0  # that then brings it to their level


def fit_pan(scene: Scene, layer: Layer) -> PanFit | None:
    """None where the scene has no visible band, or is too flat, small or cloudy to tell.

    A band that does not belong to the scene is a `NoMatchError`.
    """
    bands = scene.bands or CORE_BANDS[: scene.band_count]
    if not (visible := [row for row, band in enumerate(bands) if band in CORE_BANDS[:3]]):
        return None
    least_share = _MIN_AGREEING_SHARE if _check_identity(scene, layer) else _MIN_UNDATED_SHARE
    shared = shared_box(scene.grid, layer.grid)
    if shared.is_empty:
        raise _refusal(layer, "shows another place: it does not overlap the scene")
    mapping = PixelMap(layer.grid, scene.grid)
    if max(mapping.steps) < 1.4:
        raise _refusal(layer, f"has pixels of {max(layer.grid.pixel_metres):.0f} m, not 15 m")
    sample = sample_windows(
        scene,
        layer,
        shared,
        count=_WINDOWS,
        factor=2,
        blur_metres=_BLUR_METRES,
        reach_metres=_REACH_METRES,
    )
    if sample is None:
        return None
    mix = torch.tensor([PAN_MIX[CORE_BANDS.index(band)] for band in bands])
    simulated = (sample.coarse[:, : len(bands)] * (mix / mix.sum()).view(-1, 1, 1)).sum(1, True)
    found, share = _align_ground(replace(sample, coarse=simulated), scene.reflectance_per_unit)
    if found.textured_pixels < _MIN_TEXTURED_PIXELS:
        return None
    if Band.NIR in bands and _includes_nir(sample, found, visible, bands.index(Band.NIR)):
        raise _refusal(layer, "includes NIR, as Landsat 7's pan band does", "leave it out")
    if share < least_share:
        cause = f"its detail correlates with the scene's by only {found.correlation:.2f}"
        raise _refusal(layer, f"shows another place or date: {cause}")
    if _is_upsampled(layer, [mapping.source_box(box) for box in sample.boxes]):
        raise _refusal(layer, "was resampled from 30 m, so it holds no finer detail")
    grid, shift = fine_grid(scene.grid, 2), found.metres(scene.grid)
    if _may_be_cloud(scene, sample, found, visible):
        if PixelMap(layer.grid, grid).whole_offset:
            shift = 0.0, 0.0  # it has the pixel centres that USGS gave it, so it is in place
        elif math.hypot(*shift) > _MAX_BAND_OFFSET_METRES:
            return None
    if math.hypot(*shift) >= _NEGLIGIBLE_METRES:
        grid = moved(grid, *shift)
    seen, covered = sample.degraded(found.rows, found.columns)
    mask, gain = covered * sample.coarse_valid, float(found.gains)
    return PanFit(gain, grid, float(((simulated - gain * seen) * mask).sum() / mask.sum()))


def _align_ground(sample: Sample, reflectance_per_unit: float) -> tuple[Alignment, float]:
    """The alignment of the ground, and the share of it that agrees as one acquisition does."""
    found = align(sample, reflectance_per_unit)
    share = found.share_above(_SAME_DAY_AGREEMENT)
    if math.hypot(found.rows, found.columns) > _PARALLAX_PIXELS:
        near = align(replace(sample, reach=0), reflectance_per_unit)
        is_near = math.hypot(near.rows, near.columns) < _PARALLAX_PIXELS
        if is_near and near.share_above(_SAME_DAY_AGREEMENT) > _MIN_GAP_SHARE:
            return near, share
    return found, share


def _may_be_cloud(scene: Scene, sample: Sample, found: Alignment, visible: list[int]) -> bool:
    """Whether the pixels that decided the shift are as bright as cloud."""
    weights = found.ground * found.contrast * (found.agreement > _SAME_DAY_AGREEMENT)
    means = weighted_sum(sample.coarse, weights / weights.sum()).flatten().numpy()
    reflectance = means * (scene.scales or scene.reflectance_per_unit) + (scene.offsets or 0)
    return bool(reflectance[visible].min() > _CLOUD_REFLECTANCE)


def _check_identity(scene: Scene, layer: Layer) -> bool:
    """Refuse a band whose name or tags belie it. True if they give the scene's own date."""
    named = identify(file_name(layer.source))
    # A date outside a product id may be that of the export.
    named = named if named.product_id else replace(named, date=None)
    pan = identify_tags(layer.tags, "the file's tags") | named
    if pan.instrument is ETM:
        raise _refusal(layer, "is Landsat 7's pan band, which includes NIR", "leave it out")
    own = identify(scene.product_id or "")
    if pan.place and own.place and pan.place != own.place:
        cause = f"its path and row are {pan.place}, and the scene's {own.place}"
        raise _refusal(layer, f"shows another place: {cause}")
    is_dated = scene.product_id or scene.origins.get("date") != "the file name"
    if pan.date and scene.date and is_dated and pan.date != scene.date:
        raise _refusal(layer, f"is of another date: {pan.date}, and the scene of {scene.date}")
    return pan.date is not None and pan.date == scene.date


def _includes_nir(sample: Sample, found: Alignment, visible: list[int], nir: int) -> bool:
    """Whether NIR both carries much of the band's detail and explains what the others cannot."""
    # Over vegetation such a band is so unlike the visible ones that their shift means nothing.
    shift = (found.rows, found.columns) if found.correlation > 0.5 else (0.0, 0.0)
    seen, covered = sample.degraded(*shift)
    mask = covered * sample.coarse_valid
    pan = detail(seen, mask)
    energy = local_mean(pan**2, mask)
    weights = found.contrast / (energy + 0.01 * energy.mean() + 1e-20).sqrt()
    target = (pan * weights).flatten().double()
    bands = (detail(sample.coarse, mask) * weights).movedim(1, 0).flatten(1).double()

    def regress(rows: list[int]) -> tuple[torch.Tensor, float]:
        used = bands[rows]
        shares = torch.linalg.pinv(used @ used.T) @ (used @ target)
        return shares, float((target - shares @ used).square().sum())

    (_, without), (shares, with_nir) = regress(visible), regress([*visible, nir])
    return with_nir < 0.7 * without and float(shares[-1]) > 0.25 * float(shares.sum())


def _is_upsampled(layer: Layer, boxes: list[Box]) -> bool:
    """Whether the band was interpolated from twice its pixel size, judged inside `boxes`.

    Doubling by any kernel mirrors the spectrum about a quarter cycle a pixel, in one phase along
    every row. Measured pixels, however smooth, have no such symmetry.
    """
    rows, columns = [], []
    for box in boxes:
        # Even corners keep the phase the same in all of them.
        top, left = ((a + b - _FFT_SIDE) // 4 * 2 for a, b in zip(box[:2], box[2:], strict=True))
        values, valid = layer.read(Box(0, 0, _FFT_SIDE, _FFT_SIDE).moved(top, left))
        rows.append(values[valid.all(1)])
        columns.append(values.T[valid.all(0)])
    return all(
        _phase_lock(np.concatenate(lines)) > _UPSAMPLED_PHASE_LOCK for lines in (rows, columns)
    )


def _phase_lock(lines: Values) -> float:
    """From 0, where the phases of mirrored frequencies are unrelated, to 1."""
    lines = lines[np.ptp(lines, axis=1) > 0]
    if len(lines) < _MIN_LINES:
        return 0.0
    # Second differences keep the strong low frequencies from leaking into those compared.
    spectra = np.fft.rfft(np.diff(lines, 2) * np.hanning(_FFT_SIDE - 2), _FFT_SIDE)
    steps = np.arange(3)
    mirrored = spectra[:, _FFT_SIDE // 4 - steps] * spectra[:, _FFT_SIDE // 4 + steps]
    return float(np.abs(np.exp(1j * np.angle(mirrored)).mean(0)).mean())


def _refusal(layer: Layer, cause: str, remedy: str = _REMEDY) -> NoMatchError:
    return NoMatchError(layer.source, cause, remedy)
