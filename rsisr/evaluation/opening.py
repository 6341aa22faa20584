"""A result, its reference and its input, opened and paired band by band."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rsisr.arguments import Input, Source
from rsisr.bands import CORE_BANDS, Band
from rsisr.dataset.swir import SWIR_BANDS
from rsisr.errors import BandsError, InputError
from rsisr.jobs.provenance import JOB_TAG, LAYER_TAG, SOURCE_TAG, name_of
from rsisr.readers import RESULT_TAG, Scene, open_raster, open_scene, open_sentinel2
from rsisr.readers.archive import ARCHIVE, SENTINEL2_METADATA
from rsisr.readers.bands import Bands, choose_bands, find_band, told_instrument
from rsisr.readers.catalogue import is_stac
from rsisr.readers.pixels import Pixels
from rsisr.readers.sensors import MSI
from rsisr.readers.stack import open_stack
from rsisr.writers.sinks import UNCERTAINTY

_SENTINEL2_BANDS = {number: band for band, number in MSI.numbers.items()}


@dataclass(frozen=True)
class BandGroup:
    """The same bands of all three rasters. The reference holds them on one grid."""

    names: tuple[str, ...]
    rows: list[int]  # of the whole result
    result: Scene
    reference: Scene
    source: Scene | None
    is_swir: bool = False  # Sentinel-2's, at 20 m


@dataclass(frozen=True)
class Comparison:
    result: Scene
    bands: tuple[Band, ...] | None  # of the result's rows, if all are known
    source: Scene | None  # it writes the result's bands, in their order
    groups: list[BandGroup]  # by wavelength
    notes: list[str]


def open_comparison(
    closing: ExitStack,
    result: Source,
    reference: Input,
    source: Input | None,
    bands: Bands | None,
    reference_bands: Bands | None,
    source_bands: Bands | None,
) -> Comparison:
    whole = closing.enter_context(open_raster(result))
    known, count = _identities(result), whole.band_count
    stored = [channel.name for channel in whole.pixels.channels]
    rows = [find_band(stored, band, whole.source) for band in bands or range(1, count + 1)]
    wanted = [known[row] for row in rows] if known else []
    with _bands_option("--reference-bands"):
        truth = closing.enter_context(_open_reference(reference, reference_bands, wanted))
    scene = None
    if source := source or _tagged_source(whole.tags, Path(result), Path(name_of(reference))):
        with _bands_option("--input-bands"):
            scene = closing.enter_context(_open_source(source, source_bands, known, count))

    def group(own: list[int], theirs: Scene, is_swir: bool = False) -> BandGroup:
        names = tuple(known[row] if known else str(row + 1) for row in own)
        measured = scene and _picked(scene, [scene.written_rows[row] for row in own])
        return BandGroup(names, own, _picked(whole, own), theirs, measured, is_swir)

    if not (known and truth.bands):
        if reference_bands is None and truth.band_count == count:
            truth = _picked(truth, rows)
        if truth.band_count != len(rows):
            raise InputError(
                reference,
                f"gives {truth.band_count} bands to compare with {len(rows)} of {result}",
                "name the same bands of each with --bands and --reference-bands",
            )
        return Comparison(whole, known, scene, [group(rows, truth)], [])
    theirs = truth.row_bands
    shared = [band for band in (*CORE_BANDS, *SWIR_BANDS) if band in wanted and band in theirs]
    sets = [[b for b in shared if b in CORE_BANDS], *([b] for b in shared if b in SWIR_BANDS)]
    groups = [
        group(
            [known.index(band) for band in own],
            _picked(truth, [theirs.index(band) for band in own]),
            own[0] in SWIR_BANDS,
        )
        for own in filter(None, sets)
    ]
    lacking = ", ".join(band for band in wanted if band not in shared)
    if not groups:
        raise InputError(reference, f"has no {lacking} at 10 or 20 m", "compare other bands")
    notes = [f"Not scored, for want of a reference at 10 or 20 m: {lacking}."] if lacking else []
    return Comparison(whole, known, scene, groups, notes)


def open_sigma(closing: ExitStack, source: Source, result: Scene) -> Scene:
    """The result's expected errors, band for band and pixel for pixel."""
    sigma = closing.enter_context(open_raster(source))
    jobs = {scene.tags[JOB_TAG] for scene in (sigma, result) if JOB_TAG in scene.tags}
    faults = {
        "holds no uncertainty": sigma.tags.get(LAYER_TAG, UNCERTAINTY) != UNCERTAINTY,
        f"lies on another grid than {result.source}": sigma.grid != result.grid,
        f"has other bands than {result.source}": sigma.band_count != result.band_count,
        f"comes from another run than {result.source}": len(jobs) > 1,
    }
    if cause := next((cause for cause, is_so in faults.items() if is_so), None):
        remedy = "give the file that upscale --uncertainty wrote with the result"
        raise InputError(source, cause, remedy)
    return sigma


def _identities(result: Source) -> tuple[Band, ...] | None:
    found = open_stack(result)
    try:
        places = choose_bands(found.source, found.channels, found.identity, True, "all").places
    except BandsError:
        return None
    finally:
        found.channels[0].close()
    return (
        tuple(sorted(places, key=places.__getitem__))
        if len(places) == len(found.channels)
        else None
    )


def _picked(scene: Scene, rows: Sequence[int]) -> Scene:
    """Some rows of a scene and its further bands, which share a grid, as a plain raster."""
    every = [(part, row) for part in scene.parts for row in range(part.band_count)]
    first, lines = every[rows[0]][0], scene.reflectance_lines
    channels = [part.pixels.channels[row] for part, row in (every[index] for index in rows)]
    scales, offsets = zip(*(lines[row] for row in rows), strict=True) if lines else (None, None)
    pixels = Pixels(channels, first.pixels.zero, first.pixels.bounds)
    plain = replace(first, band_names=None, bands=None, further={}, chosen=None)
    return replace(plain, pixels=pixels, scales=scales, offsets=offsets)


@contextmanager
def _bands_option(option: str) -> Iterator[None]:
    """The readers advise --bands, which here belongs to the result."""
    try:
        yield
    except BandsError as error:
        remedy = f"name the result's bands in it with {option}"
        raise BandsError(error.source, error.cause, remedy) from error


def _tagged_source(tags: dict[str, str], result: Path, reference: Path) -> Path | None:
    """A bare name is looked for beside the result, one folder up and in the current folder."""
    if not (name := tags.get(SOURCE_TAG)):
        return None
    # A result in another folder often has its input's name.
    taken = result.resolve(), reference.resolve()
    places = (folder / name for folder in (result.parent, result.absolute().parent.parent, Path()))
    return next((p for p in places if os.access(p, os.R_OK) and p.resolve() not in taken), None)


def _open_reference(source: Input, given: Bands | None, wanted: list[Band]) -> Scene:
    """As Sentinel-2 where it is that, which settles its offset and clouds; or else as stored."""
    path, bands = name_of(source), given or "all"
    if (
        is_stac(source)
        or Path(path).is_dir()
        or ARCHIVE.search(path)
        or SENTINEL2_METADATA.search(path)
    ):
        return open_sentinel2(source, bands)
    raster = open_raster(source, given)
    names = [channel.name for channel in raster.pixels.channels]
    told = {name.band or _SENTINEL2_BANDS.get(name.number or 0) for name in names}
    has_visible = {"B02", "B03", "B04"} <= {name.text for name in names}
    is_named = has_visible or told >= {*CORE_BANDS} or told_instrument(names) is MSI
    is_whole_stack = raster.band_count == len(wanted) and wanted[:4] == [*CORE_BANDS]
    is_band_file = given is None and raster.band_count == 1 < len(wanted)
    if not raster.band_names and is_whole_stack and given is None and len(wanted) > 4:
        bands = wanted
    is_sentinel2 = is_named or is_band_file or (is_whole_stack and not raster.band_names)
    if not (wanted and is_sentinel2) or RESULT_TAG in raster.tags:
        return raster
    raster.close()
    return open_sentinel2(source, bands)


def _open_source(
    source: Input, given: Bands | None, known: tuple[Band, ...] | None, count: int
) -> Scene:
    usual = None if known == CORE_BANDS else known
    scene = open_scene(source, given or usual) if known else open_raster(source, given)
    if (own := len(scene.written_rows)) != count or (known and {*known} != {*(scene.chosen or ())}):
        scene.close()
        raise BandsError(source, f"its {own} bands are not the result's {count}")
    return replace(scene, chosen=known)
