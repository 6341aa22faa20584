"""Tags that say what made a result, so that a rerun can tell whether it is the one asked for."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from rasterio.errors import RasterioError

from rsisr import __version__
from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.pipeline.options import EXTRA_OUTPUTS, INPUT_FILES, Options
from rsisr.readers import Scene, gdal
from rsisr.readers.locations import file_name, is_virtual, split
from rsisr.readers.rasters import RESULT_TAG
from rsisr.shipping import shipped

JOB_TAG, SOURCE_TAG = "RSISR_JOB", "RSISR_SOURCE"

# They change no pixel beyond rounding, or are covered by the weights' hash.
_INCIDENTAL = {"model", "weights", *EXTRA_OUTPUTS, "out_dir", "overwrite", "dry_run"} | {
    "tile_size", "batch_size", "threads", "device"
}  # fmt: skip
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


def job_id(scene: Scene, options: Options, weights_sha256: str) -> str:
    """A hash of the input's files (name, size and time), the weights and the options."""
    facts: list[object] = [weights_sha256, scene.grid.box, scene.grid.transform[:6]]
    facts.append(_stamps(scene.files or [scene.source]))
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if field.name in _INCIDENTAL or value == field.default:
            continue
        if field.name in INPUT_FILES and not isinstance(value, bool):
            value = _stamps([os.fspath(value)])
        elif isinstance(value, list | tuple):
            value = [str(float(part) if field.name == "bbox" else part) for part in value]
        if value != []:
            facts.append((field.name, value))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _stamps(sources: Iterable[str]) -> list[str]:
    stamps = []
    for source in sources:
        path = Path(source)
        if is_virtual(source):
            # Without the query and the password, which expire.
            stamps.append(_CREDENTIALS.sub("", "".join(split(source)[:2])))
        elif path.is_relative_to(shipped("examples/data")):
            stamps.append(f"{path.name} of rsisr")  # each install gives it a new time
        elif path.is_file():
            stamps.append(f"{path.name} {path.stat().st_size} {path.stat().st_mtime_ns}")
        else:
            stamps.append(path.resolve().name)
    return sorted(stamps)


def result_tags(scene: Scene, model: str, weights_sha256: str, job: str) -> dict[str, str]:
    """Results get shared, so the tags name no folder and no URL."""
    tags = {
        RESULT_TAG: __version__,
        "RSISR_MODEL": model,
        "RSISR_WEIGHTS_SHA256": weights_sha256,
        SOURCE_TAG: public_name(scene.source),
        JOB_TAG: job,
        "ACQUISITION_DATE": scene.date and scene.date.isoformat(),
        "PRODUCT_ID": scene.product_id,
    }
    return {key: value for key, value in tags.items() if value}


def public_name(source: Source) -> str:
    """A file's name without any query: GDAL's `/vsicurl?url=…` hides a signature in one too."""
    source = os.fspath(source)
    return file_name(source.partition("?")[0] if is_virtual(source) else source)


def made_by(path: Path) -> str | None:
    """The job id in a file, if it is a whole raster of ours."""
    if not path.is_file():
        return None
    name = str(path.absolute())
    try:
        with gdal.environment(name), gdal.open_dataset(name, name) as raster:
            # The last block of a COG is the end of the file, so a cut copy fails here.
            raster.read(
                1, window=((raster.height - 1, raster.height), (raster.width - 1, raster.width))
            )
            job: str | None = raster.tags().get(JOB_TAG)
            return job
    except (InputError, RasterioError):
        return None
