"""A series' Landsat dates, each scored against a Sentinel-2 date that it was not shown."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rsisr.align.match import Match, NoMatchError, measure_match
from rsisr.bands import CORE_BANDS
from rsisr.engine import PanGuide
from rsisr.errors import InputError, ModelError
from rsisr.evaluation.methods import PAN, Loader, Methods, check_fit, with_pan
from rsisr.evaluation.scoring import Trial, Window, divide, sample
from rsisr.evaluation.views import Calibrated, Upscaled, read_windows
from rsisr.grids.arrays import Mask, Raster
from rsisr.grids.box import Box
from rsisr.jobs.preparation import prepare
from rsisr.jobs.request import Request
from rsisr.jobs.series.crops import Crop
from rsisr.jobs.series.cube import Cube
from rsisr.jobs.series.harmony import near_pairs
from rsisr.nets.catalog import digest, model_names, shipped_weights

HELD_OUT_DAYS = 2
_WINDOW_SIDE = 384


def series_trial(
    folder: Path, models: Sequence[str], weights: Sequence[Path], loader: Loader
) -> Trial:
    cube = Cube.open(folder)
    pairs, notes = [], []
    for landsat, held_out in sorted(near_pairs(cube.dates, HELD_OUT_DAYS), key=lambda p: p[0].name):
        with landsat.open(cube.crops) as scene, held_out.open(cube.crops) as reference:
            try:
                pairs.append((landsat, held_out, measure_match(scene, reference)))
            except NoMatchError as error:
                notes.append(f"{landsat.name} is left out: {error.source} {error.cause}.")
    if not pairs:
        raise InputError(
            folder,
            f"no Landsat date has clear Sentinel-2 within {HELD_OUT_DAYS} days",
            "add dates to the series",
        )
    tested = loader.named(models if models or weights else [_own_model(cube)], weights)
    check_fit(tested, folder, len(CORE_BANDS), 3)
    baselines = loader.baselines()
    notes += [
        f"Held out: {', '.join(f'{b.name} for {a.name}' for a, b, _ in pairs)}.",
        "A row with guides has the other dates, and the pan band if there is one. For each date, "
        "one fit of gain, offset and shift was made on the input and is shared.",
    ]
    windows = (window for pair in pairs for window in _windows(cube, *pair, baselines, tested))
    count = len(pairs) * len(divide(cube.site.grid.box, _WINDOW_SIDE))
    names = tuple(map(str, CORE_BANDS))
    return Trial("series", str(folder), "held-out Sentinel-2", names, 3, windows, count, notes)


def _own_model(cube: Cube) -> str:
    name, sha256 = cube.record.options.model, cube.record.options.weights_sha256
    if name not in model_names() or digest(shipped_weights(name)) != sha256:
        cause = "was made with weights that are not shipped with this release"
        raise ModelError(cube.folder, cause, "give them with --weights, or name a --model")
    return name


def _windows(
    cube: Cube, landsat: Crop, held_out: Crop, match: Match, baselines: Methods, tested: Methods
) -> Iterator[Window]:
    others = cube.guides(landsat, [crop for crop in cube.dates if crop != held_out])
    with ExitStack() as closing:
        scene, reference, *dates = (
            closing.enter_context(crop.open(cube.crops)) for crop in (landsat, held_out, *others)
        )
        recipe = max((method.model.recipe for method in tested.values()), key=lambda r: r.pan)
        prepared = prepare(scene, Request(guide=dates), recipe, closing)
        offered = {
            PAN if isinstance(guide, PanGuide) else str(place): guide
            for place, guide in enumerate(prepared.guides)
        }
        methods = baselines | tested | (with_pan(tested) if PAN in offered else {})
        for name, method in tested.items():
            usable = (key for key in offered if key != PAN or method.model.recipe.pan)
            methods[f"{name} + guides"] = replace(method, guides=tuple(usable))
        truth, area = Calibrated.to_reflectance(reference), cube.site.area

        def matched(raster: Raster) -> Calibrated:
            gains, offsets = truth.gains * match.gains, truth.gains * match.offsets + truth.offsets
            return Calibrated(raster, match.moved(raster.grid), gains, offsets)

        def inside(box: Box) -> Mask:
            return area.mask_on(truth.grid.cropped(box))

        results = {m: matched(Upscaled(prepared.scene, how, offered)) for m, how in methods.items()}
        boxes, _ = sample(
            divide(area.box_on(truth.grid), _WINDOW_SIDE), lambda b: inside(b) & truth.read(b)[1]
        )
        windows = read_windows(landsat.name, boxes, truth, results, matched(scene), results)
        for box, window in zip(boxes, windows, strict=True):
            yield replace(window, valid=window.valid & inside(box))
