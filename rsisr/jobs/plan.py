"""What a job will read and write, and every refusal that needs no model. Nothing loads torch."""

import os
from dataclasses import dataclass
from pathlib import Path

from rsisr.arguments import Input, Source, band_list
from rsisr.errors import InputError, ModelError, OutputError, UsageError
from rsisr.jobs.dates import check_guides, check_match
from rsisr.jobs.provenance import PREVIEW, STAC_ITEM, label, made_as, public_name
from rsisr.jobs.request import INPUT_FILES, SIDE_OUTPUTS, Request
from rsisr.jobs.targets import Target, check_pixel_size, find_targets, read_area
from rsisr.nets.recipe import Recipe
from rsisr.readers import Scene, files_around, is_folder, is_virtual, open_raster, open_scene
from rsisr.writers.creation import parse_creation_options
from rsisr.writers.publish import require_folder
from rsisr.writers.sinks import IMAGE


@dataclass(frozen=True)
class Deliverable:
    """The files of one grid, by layer."""

    target: Target
    paths: dict[str, Path]
    missing: dict[str, Path]  # those that no earlier run of the same job has made

    @property
    def image(self) -> Path:
        return self.paths[IMAGE]


def check_request(request: Request, recipe: Recipe) -> None:
    """Refuse, once, what would be wrong for any scene."""
    if (request.route or request.routes) and not recipe.routes:
        raise UsageError(recipe.name, "has no routes", "--route and --routes need --model pcfi")
    if not isinstance(request.pan, bool) and not recipe.pan:
        raise ModelError(label(request.pan), "these weights take no pan band", "drop --pan")
    if (request.guides or request.uncertainty) and not recipe.metres:
        raise UsageError(
            recipe.name, "these weights are for plain images", "drop --guide and --uncertainty"
        )
    check_guides(request.guides)
    parse_creation_options(request.co)
    read_area(request.bbox, request.bbox_crs, request.aoi)
    if request.mgrs is not None and not request.all_tiles:
        from rsisr.grids.mgrs import mgrs_tile

        mgrs_tile(request.mgrs)
    if request.like is not None:
        open_raster(request.like, [1]).close()
    if request.match is not None:
        check_match(request.match)


def open_input(source: Input, request: Request, recipe: Recipe) -> Scene:
    """Landsat or, for weights trained on other images, the raster as it is."""
    bands = band_list(request.bands)
    if recipe.metres:
        pan = request.pan is True
        return open_scene(source, bands, scale=request.scale, offset=request.offset, pan=pan)
    if is_folder(name := label(source)):
        raise InputError(
            name,
            "is a folder, but these weights take single images",
            f"name its images, as in {Path(name) / '*.png'}",
        )
    return open_raster(source, bands, need_crs=False)


def check_scene(scene: Scene, request: Request, recipe: Recipe) -> None:
    if scene.bands is None and scene.band_count != recipe.bands:
        raise InputError(
            scene.source,
            f"has {scene.band_count} bands, but {recipe.name} takes {recipe.bands}",
            "choose them with --bands",
        )
    check_pixel_size(scene, recipe)
    if request.stac_item and not (scene.date and scene.grid.crs):
        raise InputError(
            scene.source,
            f"has no {'CRS' if scene.date else 'date'}, which --stac-item needs",
            "" if scene.date else "put the acquisition date in its name, as in scene_20200710.tif",
        )
    if recipe.metres and not recipe.wrapper:
        require_units(scene, f"{recipe.name} takes only reflectance")
    if request.units != "input" and request.match is None:
        require_units(scene, f"--units {request.units} would be a guess")
    if (request.mask_clouds or request.qa) and scene.qa is None:
        if scene.lost_qa:
            raise InputError(
                scene.source,
                f"its {scene.lost_qa} was rescaled or squeezed to bytes, and has lost the bits "
                "that --mask-clouds and --qa need",
                "export it again as uint16, unscaled",
            )
        raise InputError(
            scene.source,
            "has no QA band, which --mask-clouds and --qa need",
            "add its QA_PIXEL, BQA, pixel_qa or Fmask",
        )


def require_units(scene: Scene, consequence: str) -> None:
    if any(part.scales is None for part in (scene, *scene.further.values())):
        raise InputError(
            scene.source,
            f"its scale and offset are unknown, and {consequence}",
            "give the product with its MTL, or --scale and --offset",
        )


def targets_of(scene: Scene, request: Request, recipe: Recipe) -> list[Target]:
    area = read_area(request.bbox, request.bbox_crs, request.aoi)
    if request.match is not None and not scene.grid.crs:
        raise InputError(
            scene.source, "has no CRS, so it cannot be placed on a map", "drop --match"
        )
    return find_targets(
        scene, recipe, grid=request.grid, like=request.like, mgrs=request.mgrs, area=area
    )


def first_notes(scene: Scene, request: Request, recipe: Recipe) -> dict[str, str]:
    """What is known of a scene before any of it is measured."""
    names = ", ".join(filter(None, scene.written_names))
    notes = {"bands": f"{names} ({scene.origins['bands']})" if names else scene.origins["bands"]}
    if recipe.metres:
        notes["units"] = scene.origins["units"]
    if request.pan is False:
        return notes | {"pan": "not used: turned off"}
    if request.pan is not True:
        return notes | {"pan": f"given: {public_name(request.pan)}"}
    if scene.pan is None:
        return notes | {"pan": scene.origins["pan"]}
    if not recipe.pan:
        return notes | {"pan": "not used: these weights take no pan band"}
    return notes | {"pan": f"found: {public_name(scene.pan.source)}"}


def plan_deliverables(
    scene: Scene, out: Path, request: Request, recipe: Recipe, job: str
) -> list[Deliverable]:
    """One rule guards every file: never an input, and only with `overwrite` another job's."""
    inputs = [*scene.files, *request.files(INPUT_FILES).values(), *request.guide_files]
    for reference in (*request.files(["match"]).values(), *request.guide_files):
        inputs += [] if is_virtual(reference) else [entry.path for entry in files_around(reference)]
    names: dict[str, Source] = {IMAGE: out, **request.files(SIDE_OUTPUTS)}
    if request.stac_item and out.name:
        names[STAC_ITEM] = out.with_suffix(".json")
    deliverables = []
    for target in targets_of(scene, request, recipe):
        paths = {layer: _file_of(layer, name, target, inputs) for layer, name in names.items()}
        if len({path.resolve() for path in paths.values()}) < len(paths):
            raise UsageError(out, "two outputs have one name", "give each its own")
        missing = {}
        for layer, path in paths.items():
            if request.out_dir is None:  # which a batch makes, unless it is a dry run
                require_folder(path)
            if request.overwrite or not os.path.lexists(path):
                missing[layer] = path
            elif made_as(path) != (job, layer):
                raise OutputError(
                    path,
                    "it exists and is not the result of this input, weights and options",
                    "pass --overwrite to replace it",
                )
        deliverables.append(Deliverable(target, paths, missing))
    return deliverables


def _file_of(layer: str, name: Source, target: Target, inputs: list[str]) -> Path:
    path = Path(name)
    if is_virtual(os.fspath(name)) or not path.name or path.is_dir():
        raise OutputError(name, "not the name of a local file", "give one such as result.tif")
    path = path.with_stem(path.stem + target.suffix)
    if any(_is_or_holds(Path(file), path) for file in inputs):
        raise OutputError(path, "it is part of the input", "choose another name")
    # Programs go by the suffix, so it must tell the truth.
    if layer == PREVIEW and path.suffix.lower() != ".png":
        raise UsageError(path, "the preview is a PNG", "end its name in .png")
    if layer not in (PREVIEW, STAC_ITEM) and path.suffix.lower() not in (".tif", ".tiff"):
        folder = ", or give a folder with --out-dir" if layer == IMAGE else ""
        raise UsageError(path, "would be a GeoTIFF file", f"end its name in .tif{folder}")
    return path


def _is_or_holds(file: Path, path: Path) -> bool:
    """A reference given as a folder owns the files in it, but for our own results."""
    if not (os.path.exists(file) and os.path.exists(path)):  # noqa: PTH110 - these never raise
        return False
    if file.is_dir():
        return path.resolve().is_relative_to(file.resolve()) and made_as(path)[0] is None
    return path.samefile(file)
