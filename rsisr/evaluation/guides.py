"""The measure of guides: which dates of a place guide which, and the two baselines of fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsisr.align.dates import RegisteredDate
from rsisr.align.sample import fine_grid
from rsisr.bands import CORE_BANDS
from rsisr.dataset.simulate import SCALE, Sensor
from rsisr.dataset.store import Item
from rsisr.engine import DateGuide, Guide
from rsisr.evaluation.methods import PAN, Methods, with_pan
from rsisr.evaluation.results import CUBIC
from rsisr.evaluation.views import landsat_of, scene_of
from rsisr.grids.arrays import Values
from rsisr.grids.resampling import read_filled
from rsisr.nets.stages import detail
from rsisr.readers import Scene

HIGH_PASS = "high-pass"
_SLOTS = {"near": 0, "far": 0, "before": 0, "after": 1}
_KINDS = {"near guide": ("near",), "far guide": ("far",), "two guides": ("before", "after")}
_FILL_REACH = 16


def other_dates(series: Sequence[Item], item: Item) -> dict[str, Item]:
    """The guide in each role. Pairs that share their Sentinel-2 count as one date."""
    by_date = {each.acquisition: each for each in series}
    dates, place, count = [*by_date.values()], [*by_date].index(item.acquisition), len(by_date)
    if count < 2:
        return {}
    places = {"near": place + 1 if place + 1 < count else place - 1, "far": place + count // 2}
    if 0 < place < count - 1:
        places |= {"before": place - 1, "after": place + 1}
    return {role: dates[index % count] for role, index in places.items()}


def with_guides(models: Methods) -> Methods:
    """Each model with no guide and with each kind, in both its modes."""
    methods: Methods = {}
    for name, model in models.items():
        guided = {f"{name} + {k}": replace(model, guides=roles) for k, roles in _KINDS.items()}
        for row, method in ({name: model} | guided).items():
            methods |= {row: method} | with_pan({row: method})
    return methods


def registered(scene: Scene, image: Values) -> RegisteredDate:
    """The core bands of another date, which start at the corner of the scene's truth."""
    grid = replace(fine_grid(scene.grid, SCALE), height=image.shape[1], width=image.shape[2])
    return RegisteredDate(scene, grid, lambda: scene_of(image, grid, CORE_BANDS))


def as_guides(by_role: Mapping[str, RegisteredDate]) -> dict[str, Guide]:
    return {role: DateGuide(date, _SLOTS[role]) for role, date in by_role.items()}


class _Degraded(NamedTuple):
    """A guide S, and down(S) as the engine takes it. Tensors are a batch of one."""

    fine: Tensor
    coarse: Tensor
    scene: Scene
    offered: dict[str, Guide]


def baseline_results(
    pixels: Tensor,
    by_role: Mapping[str, RegisteredDate],
    methods: Methods,
    results: Mapping[str, Values],
) -> dict[str, Values]:
    """The high-pass method, and the plain formula on each model. `results` are the `methods`'."""

    @cache
    def degraded(date: RegisteredDate) -> _Degraded:
        # A guide that could not be registered is 0 throughout, and so adds nothing.
        fine = torch.from_numpy(read_filled(date, date.grid.box, _FILL_REACH)[0])[None]
        coarse, pan = Sensor(noise=0, pan_noise=0).observe(fine, torch.Generator())
        return _Degraded(fine, coarse, *landsat_of(coarse[0], pan[0], CORE_BANDS))

    @cache
    def missed(date: RegisteredDate, row: str) -> Tensor:
        """S − F(down(S))"""
        guide = degraded(date)
        return guide.fine - torch.from_numpy(methods[row].upscale(guide.scene, guide.offered))

    def formula(dates: list[RegisteredDate], row: str) -> Values:
        x = detail.high_pass(torch.cat([degraded(date).coarse for date in dates], 1))
        y = detail.high_pass(pixels[None])
        gains = detail.regress(x, y, detail.robust_weight(x, y), (0, 0), len(CORE_BANDS))
        unseen = detail.to_subpixels(torch.cat([missed(date, row) for date in dates], 1))
        return np.asarray(results[row] + detail.to_image(detail.carried(gains, unseen))[0].numpy())

    kinds = {
        kind: [by_role[role] for role in roles]
        for kind, roles in _KINDS.items()
        if by_role.keys() >= set(roles)
    }
    found = {}
    if len(pixels) == len(CORE_BANDS):  # a guide has no SWIR at 10 m to add
        for kind, dates in kinds.items():
            added = torch.cat([missed(date, CUBIC) for date in dates]).mean(0)
            found[f"{HIGH_PASS} + {kind}"] = results[CUBIC] + added.numpy()
    for name in (name for name, m in methods.items() if name != CUBIC and not m.guides):
        for kind, dates in kinds.items():
            for mode in (mode for mode in ("", f" + {PAN}") if name + mode in results):
                found[f"formula on {name} + {kind}{mode}"] = formula(dates, name + mode)
    return found
