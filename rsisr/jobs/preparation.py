"""What is measured once for a scene, before its tiles: resampling, match, units and guides."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from rsisr.align.dates import RegisteredDate
from rsisr.align.match import match_scene
from rsisr.align.pan import fit_pan
from rsisr.align.sample import NoMatchError
from rsisr.bands import CORE_BANDS, stand_ins
from rsisr.engine import DateGuide, Encoding, Guide, PanGuide, Report, Settings
from rsisr.grids.mapping import PixelMap
from rsisr.grids.resampling import Regridded
from rsisr.jobs.dates import Candidate, choose_dates, open_reference
from rsisr.jobs.plan import first_notes, require_units
from rsisr.jobs.provenance import public_name
from rsisr.jobs.request import Request
from rsisr.nets.hardware import own_settings
from rsisr.nets.recipe import Recipe
from rsisr.readers import Layer, Scene, open_layer
from rsisr.readers.reprojection import undo_resampling

# Reflectance per unit, type and nodata. Sentinel-2's is signed, so that dark water is not clipped.
UNITS = {"reflectance": (1.0, "float32", float("nan")), "sentinel2": (1e-4, "int16", -32768.0)}

_EDGE_FADE = 8  # pixels in which a guide fades out, with room for its shift


@dataclass
class Prepared:
    """What the engine is given, and what the summary and the tags say of it."""

    scene: Scene
    settings: Settings
    notes: dict[str, str]
    guides: list[Guide] = field(default_factory=list)
    dates: dict[DateGuide, tuple[Candidate, RegisteredDate]] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def encoding(self) -> Encoding:
        return self.settings.encoding or Encoding.of(self.scene)

    def guides_used(self, report: Report) -> tuple[str, tuple[dict[str, Any], ...]]:
        """As a phrase, and as a record for each."""
        phrases, records = [], []
        for guide, (date, registered) in self.dates.items():
            if report.guided[guide] and registered.shift_m:
                share = report.guided[guide] / report.pixels
                phrases.append(
                    f"{date.describe()} over {share:.0%}"
                    if share >= 0.01
                    else f"{date.describe()} over less than 1%"
                )
                records.append(
                    {
                        "name": date.name,
                        "date": date.date and date.date.isoformat(),
                        "days": date.days,
                        "share": round(share, 4),
                        "shift_m": [round(metres, 1) for metres in registered.shift_m],
                    }
                )
        unused = "not used: none shows clear ground that matches the scene"
        return ", ".join(phrases) or unused, tuple(records)


def prepare(
    scene: Scene,
    request: Request,
    recipe: Recipe,
    closing: ExitStack,
    dates: Sequence[Candidate] | None = None,
) -> Prepared:
    """`closing` takes what is opened. `dates` are the request's guides, if already chosen."""
    settings = Settings(
        mask_clouds=request.mask_clouds,
        route=request.route,
        tile_size=request.tile_size,
        batch_size=request.batch_size,
        threads=request.threads,
    )
    prepared = Prepared(scene, settings, first_notes(scene, request, recipe))
    with own_settings():
        if recipe.metres and recipe.sharpens:  # cubic stays exactly what GDAL would give
            _undo_resampling(prepared)
        if request.match is not None:
            _match(prepared, request)
        if request.units != "input":
            encoding = prepared.encoding.in_steps_of(*UNITS[request.units])
            prepared.settings = replace(prepared.settings, encoding=encoding)
        prepared.tags["RSISR_PAN"] = "not used"
        if isinstance(request.pan, Layer):
            _add_pan(prepared, request.pan, is_named=True)
        elif not isinstance(request.pan, bool):
            _add_pan(prepared, closing.enter_context(open_layer(request.pan)), is_named=True)
        elif request.pan and recipe.pan and scene.pan:
            _add_pan(prepared, scene.pan, is_named=False)
    for date in choose_dates(scene, request.guides) if dates is None else dates:
        _add_date(prepared, date, closing)
    return prepared


def _undo_resampling(prepared: Prepared) -> None:
    prepared.scene, strength, note = undo_resampling(prepared.scene)
    prepared.settings = replace(prepared.settings, strength=strength)
    if note:
        prepared.notes["resampled"] = prepared.tags["RSISR_RESAMPLED"] = note


def _match(prepared: Prepared, request: Request) -> None:
    assert request.match is not None
    scene = prepared.scene
    with open_reference(request.match, "--match", scene) as reference:
        if request.units != "input":
            require_units(reference, f"--units {request.units} would be a guess")
        match, bands = match_scene(scene, reference), scene.chosen or ()
    gains, offsets = (
        zip(*map(match.conversion, bands), strict=True) if bands else (match.gains, match.offsets)
    )
    # Every band takes the units of the reference's band that is nearest to it.
    rows = stand_ins(bands, reference.bands or CORE_BANDS) or range(reference.band_count)
    scales, zeros = (
        own and tuple(own[row] for row in rows) for own in (reference.scales, reference.offsets)
    )
    encoding = Encoding(reference.dtype, reference.nodata, scales, zeros, (gains, offsets))
    position = match.moved(scene.grid)
    prepared.settings = replace(prepared.settings, position=position, encoding=encoding)
    prepared.tags["RSISR_MATCH"] = public_name(request.match)
    figures = {"SHIFT_M": match.shift_m, "GAINS": gains, "OFFSETS": offsets}
    for name, values in figures.items():
        prepared.tags[f"RSISR_MATCH_{name}"] = ",".join(f"{value:.6g}" for value in values)
    prepared.notes["match"] = match.summary


def _add_pan(prepared: Prepared, layer: Layer, is_named: bool) -> None:
    """A band that does not belong to the scene is refused only if the user named it."""
    name, why_not = public_name(layer.source), "no visible band has enough contrast to scale it"
    try:
        fit = fit_pan(prepared.scene, layer)
    except NoMatchError as error:
        if is_named:
            raise
        fit, why_not = None, f"{name} {error.cause}"
    if fit is None:
        prepared.notes["pan"] = f"not used: {why_not}"
        return
    prepared.guides.append(PanGuide(Regridded(layer, fit.grid), fit.gain, fit.offset))
    prepared.notes["pan"] = prepared.tags["RSISR_PAN"] = f"used: {name}"


def _add_date(prepared: Prepared, date: Candidate, closing: ExitStack) -> None:
    scene, source = prepared.scene, date.source

    def open_guide() -> Scene:
        if isinstance(source, Scene):
            return source
        return closing.enter_context(open_reference(source, "--guide", scene))

    registered = RegisteredDate(scene, date.grid, open_guide)
    # Where the first date of a frame fades out at its edge, so would every later one. Kept
    # away from there, they are opened only for cloud.
    is_repeat = any((d.slot, d.grid) == (date.slot, date.grid) for d, _ in prepared.dates.values())
    frame = PixelMap(date.grid, scene.grid).target_box(date.grid.box) if is_repeat else None
    guide = DateGuide(registered, date.slot, frame and frame.padded(-_EDGE_FADE))
    prepared.guides.append(guide)
    prepared.dates[guide] = date, registered
