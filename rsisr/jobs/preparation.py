"""What is measured once for a scene, before its tiles: resampling, match, units and guides."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from rsisr.align.pan import fit_pan
from rsisr.engine import Encoding, Guide, PanGuide, Settings
from rsisr.errors import FetchError, InputError
from rsisr.grids.resampling import Regridded
from rsisr.jobs.plan import first_notes, open_reference, require_units
from rsisr.jobs.provenance import public_name
from rsisr.jobs.request import Request
from rsisr.nets.hardware import own_settings
from rsisr.nets.recipe import Recipe
from rsisr.readers import Layer, Scene, open_layer
from rsisr.readers.reprojection import undo_resampling

# Reflectance per unit, type and nodata. Sentinel-2's is signed, so that dark water is not clipped.
_UNITS = {"reflectance": (1.0, "float32", float("nan")), "sentinel2": (1e-4, "int16", -32768.0)}


@dataclass
class Prepared:
    """What the engine is given, and what the summary and the tags say of it."""

    scene: Scene
    settings: Settings
    notes: dict[str, str]
    guides: list[Guide] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def encoding(self) -> Encoding:
        return self.settings.encoding or Encoding.of(self.scene)


def prepare(scene: Scene, request: Request, recipe: Recipe, closing: ExitStack) -> Prepared:
    """`closing` takes the further rasters that are opened."""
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
            encoding = prepared.encoding.in_steps_of(*_UNITS[request.units])
            prepared.settings = replace(prepared.settings, encoding=encoding)
        prepared.tags["RSISR_PAN"] = "not used"
        if isinstance(request.pan, Layer):
            _add_pan(prepared, request.pan, is_named=True)
        elif not isinstance(request.pan, bool):
            _add_pan(prepared, closing.enter_context(open_layer(request.pan)), is_named=True)
        elif request.pan and recipe.pan and scene.pan:
            _add_pan(prepared, scene.pan, is_named=False)
    return prepared


def _undo_resampling(prepared: Prepared) -> None:
    prepared.scene, strength, note = undo_resampling(prepared.scene)
    prepared.settings = replace(prepared.settings, strength=strength)
    if note:
        prepared.notes["resampled"] = prepared.tags["RSISR_RESAMPLED"] = note


def _match(prepared: Prepared, request: Request) -> None:
    from rsisr.align.match import measure_match

    assert request.match is not None
    scene = prepared.scene
    with open_reference(request.match, "--match", scene) as reference:
        if request.units != "input":
            require_units(reference, f"--units {request.units} would be a guess")
        match = measure_match(scene, reference)
        encoding = replace(Encoding.of(reference), conversion=(match.gains, match.offsets))
    position = match.moved(scene.grid)
    prepared.settings = replace(prepared.settings, position=position, encoding=encoding)
    prepared.tags["RSISR_MATCH"] = public_name(request.match)
    figures = {"SHIFT_M": match.shift_m, "GAINS": match.gains, "OFFSETS": match.offsets}
    for name, values in figures.items():
        prepared.tags[f"RSISR_MATCH_{name}"] = ",".join(f"{value:.6g}" for value in values)
    east, north = match.shift_m
    prepared.notes["match"] = f"moved {east:.1f} m east and {north:.1f} m north"


def _add_pan(prepared: Prepared, layer: Layer, is_named: bool) -> None:
    """A band that does not belong to the scene is refused only if the user named it."""
    name, why_not = public_name(layer.source), "the scene has too little contrast to scale it"
    try:
        fit = fit_pan(prepared.scene, layer)
    except InputError as error:
        if is_named or isinstance(error, FetchError):
            raise
        fit, why_not = None, f"{name} {error.cause}"
    if fit is None:
        prepared.notes["pan"] = f"not used: {why_not}"
        return
    prepared.guides.append(PanGuide(Regridded(layer, fit.grid), fit.gain))
    prepared.notes["pan"] = prepared.tags["RSISR_PAN"] = f"used: {name}"
