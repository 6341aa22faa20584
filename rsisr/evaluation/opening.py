"""A result, its reference and its input, opened with the same bands."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rsisr.arguments import Source
from rsisr.bands import CORE_BANDS
from rsisr.errors import BandsError, InputError
from rsisr.jobs.provenance import SOURCE_TAG
from rsisr.readers import Scene, open_raster, open_scene, open_sentinel2
from rsisr.readers.archive import ARCHIVE, SENTINEL2_METADATA
from rsisr.readers.bands import Bands, find_band
from rsisr.readers.pixels import Pixels
from rsisr.readers.sensors import COLOURS, MSI

_SENTINEL2_BANDS = {number: band for band, number in MSI.numbers.items()}


@dataclass(frozen=True)
class Rasters:
    result: Scene  # only the bands that are compared, like `reference`
    reference: Scene
    source: Scene | None  # with all its bands, which the linear filter mixes
    source_places: Sequence[int]  # of the compared bands
    band_names: tuple[str, ...]
    tags: dict[str, str]


def open_rasters(
    closing: ExitStack,
    result: Source,
    reference: Source,
    source: Source | None,
    bands: Bands | None,
    reference_bands: Bands | None,
    source_bands: Bands | None,
) -> Rasters:
    whole = closing.enter_context(open_raster(result))
    stored, count = [channel.name for channel in whole.pixels.channels], whole.band_count
    places = [find_band(stored, band, whole.source) for band in bands or range(1, count + 1)]
    with _bands_option("--reference-bands"):
        truth = closing.enter_context(_open_reference(reference, reference_bands, count))
    if reference_bands is None and truth.band_count == count:
        truth = picked(truth, places)
    if truth.band_count != len(places):
        raise InputError(
            reference,
            f"gives {truth.band_count} bands to compare with {len(places)} of {result}",
            "name the same bands of each with --bands and --reference-bands",
        )
    tags = whole.tags
    source = source or _tagged_source(tags, Path(result), Path(reference))
    scene = None
    if source is not None:
        scene = closing.enter_context(_open_source(source, source_bands, count))
    names = COLOURS if count == len(COLOURS) else tuple(str(band + 1) for band in range(count))
    chosen = tuple(names[place] for place in places)
    return Rasters(picked(whole, places), truth, scene, places, chosen, tags)


def picked(scene: Scene, places: Sequence[int]) -> Scene:
    if list(places) == list(range(scene.band_count)):
        return scene
    whole = scene.pixels
    return replace(
        scene,
        pixels=Pixels([whole.channels[place] for place in places], whole.zero, whole.bounds),
        band_names=None,
        bands=scene.bands and tuple(scene.bands[place] for place in places),
        scales=scene.scales and tuple(scene.scales[place] for place in places),
        offsets=scene.offsets and tuple(scene.offsets[place] for place in places),
    )


@contextmanager
def _bands_option(option: str) -> Iterator[None]:
    """The readers advise --bands, which here belongs to the result."""
    try:
        yield
    except BandsError as error:
        remedy = f"name its blue, green, red and NIR with {option}"
        raise BandsError(error.source, error.cause, remedy) from error


def _tagged_source(tags: dict[str, str], result: Path, reference: Path) -> Path | None:
    """A bare name is looked for beside the result, one folder up and in the current folder."""
    if not (name := tags.get(SOURCE_TAG)):
        return None
    # A result in another folder often has its input's name.
    taken = result.resolve(), reference.resolve()
    places = (folder / name for folder in (result.parent, result.absolute().parent.parent, Path()))
    return next((p for p in places if os.access(p, os.R_OK) and p.resolve() not in taken), None)


def _open_reference(source: Source, bands: Bands | None, result_count: int) -> Scene:
    """As Sentinel-2, which settles its offset and clouds, where it has the four colours."""
    name = os.fspath(source)
    if Path(name).is_dir() or ARCHIVE.search(name) or SENTINEL2_METADATA.search(name):
        return open_sentinel2(source, bands)
    raster = open_raster(source, bands)
    if raster.band_count == len(COLOURS):
        # Another result has the four colours too, but under Landsat's names.
        names = [channel.name for channel in raster.pixels.channels]
        told = {name.band or _SENTINEL2_BANDS.get(name.number or 0) for name in names}
        is_sentinel2 = not raster.band_names or told == set(CORE_BANDS)
    else:
        # One band file of a product stands for all of them.
        is_sentinel2 = bands is None and raster.band_count not in (2, 3)
    if result_count != len(COLOURS) or not is_sentinel2:
        return raster
    raster.close()
    return open_sentinel2(source, bands)


def _open_source(source: Source, bands: Bands | None, result_count: int) -> Scene:
    with _bands_option("--input-bands"):
        scene = (open_scene if result_count == len(COLOURS) else open_raster)(source, bands)
    if scene.band_count != result_count:
        scene.close()
        raise InputError(
            source,
            f"has {scene.band_count} bands and the result {result_count}",
            "name the result's bands with --input-bands",
        )
    return scene
