"""Whether a pan band belongs to a scene, and its gain and shift against it."""

import math
from dataclasses import dataclass, replace

import torch

from rsisr.align.sample import Windows, fine_grid, sample_windows, shared_box
from rsisr.align.shift import Alignment, align, detail, local_mean, moved
from rsisr.align.upsampling import is_upsampled
from rsisr.errors import InputError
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
_MIN_EVIDENCE = 200  # pixels with contrast
# One acquisition agrees almost perfectly wherever it is clear, which this share of it must be.
_SAME_DAY_AGREEMENT, _MIN_AGREEING_SHARE = 0.9, 0.12
_PARALLAX_PIXELS, _GLIMPSE = 0.6, 0.01
_REMEDY = "give the _B8 of the scene's own Level-1 product"


@dataclass(frozen=True)
class PanFit:
    gain: float  # the detail of pan × gain matches that of the scene's visible bands
    grid: Grid  # to read the band on: even samples then lie on the scene's pixel centres


def fit_pan(scene: Scene, layer: Layer) -> PanFit | None:
    """None where the scene is too flat, small or cloudy to tell. A wrong band is an InputError."""
    _check_identity(scene, layer)
    shared = shared_box(scene.grid, layer.grid)
    if shared.is_empty:
        raise _refusal(layer, "shows another place: it does not overlap the scene")
    mapping = PixelMap(layer.grid, scene.grid)
    if max(mapping.steps) < 1.4:
        raise _refusal(layer, f"has pixels of {max(layer.grid.pixel_metres):.0f} m, not 15 m")
    windows = sample_windows(
        scene,
        layer,
        shared,
        count=_WINDOWS,
        factor=2,
        blur_metres=_BLUR_METRES,
        reach_metres=_REACH_METRES,
    )
    if windows is None:
        return None
    found, is_known = _align_ground(scene, windows)
    if found.evidence < _MIN_EVIDENCE:
        return None
    if _includes_nir(windows, found):
        raise _refusal(layer, "includes NIR, as Landsat 7's pan band does", "leave it out")
    if not is_known:
        cause = f"its detail correlates with the scene's by only {found.correlation:.2f}"
        raise _refusal(layer, f"shows another place or date: {cause}")
    if is_upsampled(layer, [mapping.source_box(box) for box in windows.boxes]):
        raise _refusal(layer, "was resampled from 30 m, so it holds no finer detail")
    grid, shift = fine_grid(scene.grid, 2), found.metres(scene.grid)
    if math.hypot(*shift) >= _NEGLIGIBLE_METRES:
        grid = moved(grid, *shift)
    return PanFit(float(found.gains), grid)


def _align_ground(scene: Scene, windows: Windows) -> tuple[Alignment, bool]:
    """The alignment of the ground, and whether the band agrees as one acquisition does."""
    mix = torch.tensor(PAN_MIX[:3]).view(1, 3, 1, 1)
    visible = replace(windows, coarse=(windows.coarse[:, :3] * mix).sum(1, keepdim=True))
    found = align(visible, scene.reflectance_per_unit)
    is_known = found.share_above(_SAME_DAY_AGREEMENT) >= _MIN_AGREEING_SHARE
    if math.hypot(found.rows, found.columns) > _PARALLAX_PIXELS:
        # Probably cloud. Any ground that shows through it, near its stated place, comes first.
        near = align(replace(visible, reach=0), scene.reflectance_per_unit)
        is_near = math.hypot(near.rows, near.columns) < _PARALLAX_PIXELS
        if is_near and near.share_above(_SAME_DAY_AGREEMENT) > _GLIMPSE:
            return near, is_known
    return found, is_known


def _check_identity(scene: Scene, layer: Layer) -> None:
    named = identify(file_name(layer.source))
    # A date outside a product id may be that of the export.
    named = named if named.product_id else replace(named, date=None)
    pan = identify_tags(layer.pixels.parts[0].file.tags, "the file's tags") | named
    if pan.instrument is ETM:
        raise _refusal(layer, "is Landsat 7's pan band, which includes NIR", "leave it out")
    own = identify(scene.product_id or "")
    if pan.place and own.place and pan.place != own.place:
        cause = f"its path and row are {pan.place}, and the scene's {own.place}"
        raise _refusal(layer, f"shows another place: {cause}")
    is_dated = scene.product_id or scene.origins.get("date") != "the file name"
    if pan.date and scene.date and is_dated and pan.date != scene.date:
        raise _refusal(layer, f"is of another date: {pan.date}, and the scene of {scene.date}")


def _includes_nir(windows: Windows, found: Alignment) -> bool:
    """Whether NIR both carries much of the band's detail and explains what the others cannot."""
    # Over vegetation such a band is so unlike the visible ones that their shift means nothing.
    shift = (found.rows, found.columns) if found.correlation > 0.5 else (0.0, 0.0)
    seen, covered = windows.degraded(*shift)
    mask = covered * windows.coarse_valid
    pan = detail(seen, mask)
    energy = local_mean(pan**2, mask)
    weights = found.contrast / (energy + 0.01 * energy.mean() + 1e-20).sqrt()
    target = (pan * weights).flatten().double()
    bands = (detail(windows.coarse, mask) * weights).movedim(1, 0).flatten(1).double()

    def regress(count: int) -> tuple[torch.Tensor, float]:
        used = bands[:count]
        shares = torch.linalg.pinv(used @ used.T) @ (used @ target)
        return shares, float((target - shares @ used).square().sum())

    (_, without), (shares, with_nir) = regress(3), regress(4)
    return with_nir < 0.7 * without and float(shares[3]) > 0.25 * float(shares.sum())


def _refusal(layer: Layer, cause: str, remedy: str = _REMEDY) -> InputError:
    return InputError(layer.source, cause, remedy)
