"""Why a patch is unfit to learn from."""

import torch
from torch.nn import functional

from rsisr.dataset.parts import Cause
from rsisr.dataset.simulate import Sensor
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.readers.scene import Scene

# Two clear views of unchanged ground differ by less than this reflectance plus this share of it.
_ABSOLUTE, _RELATIVE = 0.02, 0.12
_MAX_CHANGED_SHARE = 0.01
# Cloud brightens every band, blue by at least this much.
_CLOUD_IN_BLUE = 0.08
_MAX_CLOUDY_SHARE = 0.001


def flagged(scene: Scene, box: Box) -> Cause | None:
    """What the scene's QA or classification layer holds against a box."""
    if scene.qa and scene.qa.cloud(box).any():
        return "cloud"
    if scene.qa and scene.qa.shadow(box).any():
        return "shadow"
    return None


def disagreement(low: Values, high: Values) -> Cause | None:
    """What no layer flagged, from the reflectance of an aligned and matched pair."""
    sensor = Sensor(noise=0.0, pan_noise=0.0)
    seen = sensor.observe(torch.from_numpy(high)[None], torch.Generator()).pixels[0]
    # The mean of 3 × 3 pixels forgives the sensors' different blur at sharp edges.
    first, second = (functional.avg_pool2d(view, 3, 1) for view in (torch.from_numpy(low), seen))
    difference = first - second
    is_white = (difference * difference[0] > 0).all(0) & (difference[0].abs() > _CLOUD_IN_BLUE)
    changed = (difference.abs() > _ABSOLUTE + _RELATIVE * (first + second).abs() / 2).any(0)
    if (is_white & changed).float().mean() > _MAX_CLOUDY_SHARE:
        return "cloud"
    return "change" if changed.float().mean() > _MAX_CHANGED_SHARE else None
