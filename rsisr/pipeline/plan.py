"""What a job will write, and every refusal that needs no model. Nothing here loads torch."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rsisr.arguments import Source
from rsisr.errors import InputError, OutputError, UsageError
from rsisr.jobs.targets import Target, check_pixel_size, find_targets, read_area
from rsisr.nets.recipe import PcfiShape, Recipe
from rsisr.pipeline.options import INPUT_FILES, Options
from rsisr.pipeline.provenance import made_by
from rsisr.readers import Scene, open_raster, open_scene, open_sentinel2
from rsisr.readers.finding import is_folder
from rsisr.readers.locations import is_virtual
from rsisr.writers.creation import parse_creation_options
from rsisr.writers.publish import require_folder

Product = Literal["result", "qa", "routes"]


@dataclass(frozen=True)
class Deliverable:
    """The files of one grid."""

    target: Target
    paths: dict[Product, Path]
    preview: Path | None
    replaceable: frozenset[Path]
    is_finished: bool  # by an earlier run of the same job


def check_options(options: Options, recipe: Recipe) -> None:
    """Refuse, once, what would be wrong for any scene."""
    check_routes(options, recipe)
    parse_creation_options(options.co)
    read_area(options.bbox, options.bbox_crs, options.aoi)
    if options.mgrs is not None and not options.all_tiles:
        from rsisr.grids.mgrs import mgrs_tile

        mgrs_tile(options.mgrs)
    if options.like is not None:
        open_raster(options.like, [1]).close()
    if options.match is not None:
        open_match(options.match).close()


def open_match(source: Source) -> Scene:
    """The reader advises --bands, which belongs to the input."""
    try:
        return open_sentinel2(source)
    except InputError as error:
        cause, _, remedy = str(error).rpartition("; ")
        if "--bands" not in remedy:
            raise
        raise InputError(
            None,
            cause,
            "give --match a Sentinel-2 product, or a stack with bands named B02, B03, B04 and B08",
        ) from error


def has_routes(recipe: Recipe) -> bool:
    return isinstance(recipe.network, PcfiShape) and recipe.network.routing != "off"


def check_routes(options: Options, recipe: Recipe) -> None:
    if (options.route or options.routes) and not has_routes(recipe):
        raise UsageError(
            None, f"{recipe.name} has no routes", "--route and --routes need --model pcfi"
        )


def open_input(source: Source, options: Options, recipe: Recipe) -> Scene:
    """Landsat's four bands, or for weights trained on other images, the raster as it is."""
    with ExitStack() as on_refusal:
        if recipe.metres:
            scene = on_refusal.enter_context(open_scene(source, options.bands))
        elif is_folder(os.fspath(source)):
            raise InputError(
                source,
                "is a folder, but these weights take single images",
                f"name its images, as in {Path(source) / '*.png'}",
            )
        else:
            scene = on_refusal.enter_context(open_raster(source, options.bands, need_crs=False))
        if scene.band_count != recipe.bands:
            raise InputError(
                scene.source,
                f"has {scene.band_count} bands, but {recipe.name} takes {recipe.bands}",
                "choose them with --bands",
            )
        check_pixel_size(scene, recipe)
        if (options.mask_clouds or options.qa) and scene.qa is None:
            if scene.lost_qa:
                raise InputError(
                    scene.source,
                    f"its {scene.lost_qa} was squeezed to bytes and has lost the bits that "
                    "--mask-clouds and --qa need",
                    "export it again as uint16",
                )
            raise InputError(
                scene.source,
                "has no QA band, which --mask-clouds and --qa need",
                "add its QA_PIXEL, BQA, pixel_qa or Fmask",
            )
        on_refusal.pop_all()
    return scene


def plan_deliverables(
    scene: Scene, out: Path, options: Options, recipe: Recipe, job: str
) -> list[Deliverable]:
    asked: dict[Product, Source | None] = {
        "result": out,
        "qa": options.qa,
        "routes": options.routes,
    }
    inputs = [*scene.files, *options.files(INPUT_FILES).values()]
    deliverables = []
    area = read_area(options.bbox, options.bbox_crs, options.aoi)
    for target in find_targets(
        scene, recipe, grid=options.grid, like=options.like, mgrs=options.mgrs, area=area
    ):
        paths = {key: _suffixed(path, target) for key, path in asked.items() if path is not None}
        preview = None if options.preview is None else _suffixed(options.preview, target)
        files = [*paths.values(), *filter(None, [preview])]
        _check_names(files, inputs)
        _check_formats(paths, preview)
        if options.out_dir is None:  # which a batch makes, unless it is a dry run
            for path in files:
                require_folder(path)
        ours = {path for path in paths.values() if made_by(path) == job}
        if preview and paths["result"] in ours:
            ours.add(preview)
        for path in files:
            if os.path.lexists(path) and path not in ours and not options.overwrite:
                raise OutputError(
                    path,
                    "it exists and is not the result of this input, weights and options",
                    "pass --overwrite to replace it",
                )
        finished = not options.overwrite and ours.issuperset(paths.values())
        replaceable = frozenset(files if options.overwrite else ours)
        deliverables.append(Deliverable(target, paths, preview, replaceable, finished))
    return deliverables


def _suffixed(name: Source, target: Target) -> Path:
    path = Path(name)
    if is_virtual(os.fspath(name)) or not path.name or path.is_dir():
        raise OutputError(name, "not the name of a local file", "give one such as result.tif")
    return path.with_stem(path.stem + target.suffix)


def _check_names(outputs: list[Path], inputs: list[str]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UsageError(None, "--out, --qa, --routes and --preview need different names")
    for path in outputs:
        for file in map(Path, inputs):
            if path.exists() and file.exists() and _is_or_holds(file, path):
                raise OutputError(path, "it is part of the input", "choose another name")


def _check_formats(paths: dict[Product, Path], preview: Path | None) -> None:
    """Programs go by the suffix, so it must tell the truth."""
    for product, path in paths.items():
        if path.suffix.lower() not in (".tif", ".tiff"):
            folder = ", or give a folder with --out-dir" if product == "result" else ""
            raise UsageError(path, "would be a GeoTIFF file", f"end its name in .tif{folder}")
    if preview and preview.suffix.lower() != ".png":
        raise UsageError(preview, "the preview is a PNG", "end its name in .png")


def _is_or_holds(file: Path, path: Path) -> bool:
    """A reference given as a folder owns the files in it, but for our own results."""
    if file.is_dir():
        return path.resolve().is_relative_to(file.resolve()) and made_by(path) is None
    return path.samefile(file)
