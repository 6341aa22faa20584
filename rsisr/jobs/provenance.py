"""Tags that say what made a file, so that a rerun can tell whether it is the one asked for."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from rsisr import __version__
from rsisr.arguments import Input
from rsisr.errors import redacted
from rsisr.jobs.request import INPUT_FILES, SIDE_OUTPUTS, Request
from rsisr.jobs.weights import Weights
from rsisr.nets.catalog import DEFAULT_MODEL, digest, shipped_weights
from rsisr.readers import RESULT_TAG, Scene, file_name, is_virtual, result_tags_of, stamps_of
from rsisr.writers.stac import job_of

JOB_TAG, LAYER_TAG, SOURCE_TAG = "RSISR_JOB", "RSISR_LAYER", "RSISR_SOURCE"
PREVIEW, STAC_ITEM = "preview", "STAC item"

# They change no pixel beyond rounding, or are covered by the weights' hash and the guides' stamps.
_INCIDENTAL = {"model", "weights", "guide", *SIDE_OUTPUTS, "out_dir", "overwrite", "dry_run"} | {
    "tile_size", "batch_size", "threads", "device", "stac_item"
}  # fmt: skip


def job_id(scene: Scene, request: Request, weights: Weights, guides: Sequence[list[str]]) -> str:
    """A hash of everything that is read, as it is now, and of the options."""
    facts: list[object] = [weights.sha256, scene.grid.box, scene.grid.transform[:6], scene.stamps()]
    if guides or scene.further:  # the stages may be the default model's
        facts += [*guides, digest(shipped_weights(DEFAULT_MODEL))]
    for field in dataclasses.fields(request):
        value = getattr(request, field.name)
        if field.name in _INCIDENTAL or value is field.default:
            continue
        if field.name == "aoi":  # stamps_of would take a GeoJSON for a STAC item
            value = digest(Path(value))
        elif field.name in INPUT_FILES and not isinstance(value, bool):
            value = stamps_of(value, is_product=field.name == "match")
        elif field.name in ("bands", "bbox", "co"):
            value = [str(float(part) if field.name == "bbox" else part) for part in value]
        if value not in ([], field.default):
            facts.append((field.name, value))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def result_tags(scene: Scene, weights: Weights, job: str) -> dict[str, str]:
    """Results get shared, so the tags name no folder and no URL."""
    tags = {
        RESULT_TAG: __version__,
        "RSISR_MODEL": weights.recipe.name,
        "RSISR_WEIGHTS_SHA256": weights.sha256,
        SOURCE_TAG: public_name(scene.source),
        JOB_TAG: job,
        "ACQUISITION_DATE": scene.date and scene.date.isoformat(),
        "ACQUISITION_TIME": scene.time and scene.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "REFLECTANCE": scene.level,
        "PRODUCT_ID": scene.product_id,
    }
    return {key: value for key, value in tags.items() if value}


def label(source: Input) -> str:
    """A source as it may be printed."""
    return redacted(name_of(source))


def name_of(source: Input) -> str:
    """A path or URL, an open dataset's name, or a pystac item's id."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", None) or getattr(source, "id", source))


def public_name(source: Input) -> str:
    """A file's name without any query: GDAL's `/vsicurl?url=…` hides a signature in one too."""
    name = label(source)
    return file_name(name.partition("?")[0] if is_virtual(name) else name)


def made_as(path: Path) -> tuple[str | None, str | None]:
    """The job and the layer that a file names, if it is a whole file of ours."""
    if not path.is_file():
        return None, None
    if path.suffix == ".json":
        return job_of(path), STAC_ITEM
    tags = result_tags_of(path) if path.suffix.lower() != ".png" else _png_text(path)
    return (tags.get(JOB_TAG), tags.get(LAYER_TAG)) if tags else (None, None)


def _png_text(path: Path) -> dict[str, str] | None:
    from PIL import Image, PngImagePlugin

    try:
        with PngImagePlugin.PngImageFile(path) as picture:
            return {str(key): str(value) for key, value in picture.info.items()}
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
