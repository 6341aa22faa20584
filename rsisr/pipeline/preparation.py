"""What a scene's tiles need before they can run: settled inputs, and open writers."""

from contextlib import ExitStack
from dataclasses import replace

from rsisr.nets.recipe import ROUTES, Recipe
from rsisr.pipeline.encoding import Encoding
from rsisr.pipeline.guidance import find_guide
from rsisr.pipeline.options import Options
from rsisr.pipeline.plan import Deliverable, Product, open_match
from rsisr.pipeline.provenance import public_name
from rsisr.pipeline.render import NO_ROUTE
from rsisr.pipeline.tiling import Inputs, Tiling
from rsisr.readers import Scene
from rsisr.readers.reprojection import undo_resampling
from rsisr.writers.cog import CogWriter
from rsisr.writers.creation import parse_creation_options
from rsisr.writers.spec import RasterSpec

_ROUTE_COLOURS = {0: (68, 119, 170, 255), 1: (238, 204, 68, 255), 2: (204, 51, 17, 255)}


def prepare(
    scene: Scene,
    options: Options,
    recipe: Recipe,
    closing: ExitStack,
    notes: dict[str, str],
    tags: dict[str, str],
) -> Inputs:
    """Settle the units, the match and the pan band, and record them in `notes` and `tags`."""
    names = ", ".join(scene.band_names or ())
    notes["bands"] = f"{names} ({scene.origins['bands']})" if names else scene.origins["bands"]
    strength = 1.0
    # Cubic stays exactly what GDAL would give.
    if recipe.metres and (recipe.network or recipe.linear):
        scene, strength, resampling = undo_resampling(scene)
        if resampling:
            notes["resampled"] = tags["RSISR_RESAMPLED"] = resampling
    grid, encoding, units_source = scene.grid, Encoding.of(scene), scene.source
    if options.match is not None:
        from rsisr.align.match import measure_match  # it loads shapely

        with open_match(options.match) as reference:
            match = measure_match(scene, reference)
            grid, units_source = match.moved(grid), reference.source
            encoding = replace(Encoding.of(reference), conversion=(match.gains, match.offsets))
        tags["RSISR_MATCH"] = public_name(options.match)
        for name, values in (
            ("SHIFT_M", match.shift_m),
            ("GAINS", match.gains),
            ("OFFSETS", match.offsets),
        ):
            tags[f"RSISR_MATCH_{name}"] = ",".join(f"{value:.6g}" for value in values)
        east, north = match.shift_m
        notes["match"] = (
            f"moved {east:.1f} m east and {north:.1f} m north; in the reference's units"
        )
    encoding = encoding.converted(options.units, units_source)
    parse_creation_options(options.co).check_predictor(encoding.dtype, scene.source)
    guide, notes["pan"] = find_guide(scene, options.pan, recipe, closing)
    tags["RSISR_PAN"] = notes["pan"] if guide else "not used"
    return Inputs(scene, grid, guide, encoding, strength)


def open_writers(
    tiling: Tiling, deliverable: Deliverable, tags: dict[str, str], closing: ExitStack
) -> dict[Product, CogWriter]:
    predictor, creation = tiling.predictor, parse_creation_options(tiling.options.co)
    # Finished blocks are taken up only by a run that would compute the very same ones.
    key = repr((tags, predictor.device.type))
    boxes = [tile.box for tile in tiling.tiles]
    writers = {}
    for product, path in deliverable.paths.items():
        spec, replaces = _spec(product, tiling, tags), path in deliverable.replaceable
        writers[product] = closing.enter_context(
            CogWriter(path, spec, boxes, creation, key, replaces)
        )
    return writers


def _spec(product: Product, tiling: Tiling, tags: dict[str, str]) -> RasterSpec:
    grid, scene, encoding = tiling.target.grid, tiling.inputs.scene, tiling.inputs.encoding
    if product == "routes":
        legend = {f"CLASS_{index}": route for index, route in enumerate(ROUTES)}
        return RasterSpec(
            grid,
            1,
            "uint8",
            NO_ROUTE,
            ["route"],
            tags=tags | legend,
            colormap=_ROUTE_COLOURS,
            categorical=True,
        )
    if product == "qa":
        assert scene.qa
        return RasterSpec(
            grid, 1, scene.qa.dtype, scene.qa.nodata, ["QA"], tags=tags, categorical=True
        )
    values = encoding.dtype, encoding.nodata, scene.band_names, encoding.scales, encoding.offsets
    return RasterSpec(grid, scene.band_count, *values, tags)
