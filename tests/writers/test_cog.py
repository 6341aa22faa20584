from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rio_cogeo.cogeo import cog_validate

from rsisr.errors import FetchError, OutputError
from rsisr.grids.box import Box
from rsisr.writers.cog import tiff as layout
from rsisr.writers.cog.tiff import BlockCodec


def overview_of(pixels, spec):
    """The mean of the valid values under each pixel of a grid of half the size."""
    if spec.categorical:
        return pixels[::2, ::2]

    def overlaps(size):
        edges, pixel = np.linspace(0, size, (size + 1) // 2 + 1)[:, None], np.arange(size)
        return (np.minimum(edges[1:], pixel + 1) - np.maximum(edges[:-1], pixel)).clip(0)

    down, across = map(overlaps, pixels.shape[:2])
    valid = ~spec.missing(pixels)
    totals, weights = (
        (down @ layer.transpose(2, 0, 1) @ across.T).transpose(1, 2, 0)
        for layer in (np.where(valid, pixels, 0), valid)
    )
    return np.where(weights > 0, totals / weights.clip(1e-9), float(spec.nodata or 0))


def assert_sound(job):
    assert cog_validate(job.path, strict=True, quiet=True) == (True, [], [])
    assert_array_equal(job.read(), job.pixels, strict=True)
    with rasterio.open(job.path) as result:
        assert result.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (result.crs, result.transform) == (job.spec.grid.crs, job.spec.grid.transform)
        assert_array_equal(result.nodata, job.spec.nodata)
        overviews = len(result.overviews(1))
    expected = job.pixels
    for level in range(overviews):
        expected = overview_of(expected, job.spec)
        found = job.read(overview_level=level)
        rounding = 1e-4 if found.dtype.kind == "f" else 0.501
        assert_allclose(found, expected, rtol=0, atol=rounding)
        expected = found
    assert job.folder() == [job.path.name]
    return overviews


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("uint8", None),
        ("uint16", 0),
        ("int16", -9999),
        ("uint32", 2**32 - 1),
        ("int64", -1),
        ("float32", np.nan),
        ("float32", -3.4028234663852886e38),
        ("float64", 0),
    ],
)
def test_every_type(make_job, dtype, nodata):
    job = make_job(dtype=dtype, nodata=nodata)
    job.run()
    assert assert_sound(job) == 3


@pytest.mark.parametrize("bands", [1, 3, 4])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (3, 4), (1, 600), (300, 1), (128, 64)])
def test_every_shape(make_job, shape, bands):
    job = make_job(shape, bands)
    job.run()
    assert_sound(job)


@pytest.mark.parametrize(
    ("option", "attribute", "value"),
    [
        ("COMPRESS=ZSTD", "compression", 50000),
        ("COMPRESS=LZW", "compression", 5),
        ("COMPRESS=LZMA", "compression", 34925),
        ("COMPRESS=NONE", "compression", 1),
        ("PREDICTOR=NO", "predictor", 1),
        ("BLOCKXSIZE=80", "tile", (64, 80)),
        ("BLOCKSIZE=1024", "tile", (1024, 1024)),
    ],
)
def test_every_option(make_job, option, attribute, value):
    job = make_job((70, 530))
    job.run(option)
    assert assert_sound(job)
    with tifffile.TiffFile(job.path) as tiff:
        assert getattr(tiff.pages.first, attribute) == value
        assert_array_equal(tiff.pages.first.asarray(), job.pixels)


@pytest.mark.parametrize("shape", [(70, 2050), (1027, 66), (259, 513)])
def test_overviews_lie_where_gdal_puts_them(make_job, tmp_path, shape):
    job = make_job(shape, bands=2, dtype="float32", nodata=None)
    job.pixels[:] = np.indices(shape).transpose(1, 2, 0)
    job.run()
    twin = tmp_path / "gdal.tif"
    rasterio.shutil.copy(job.path, twin)
    with rasterio.open(twin, "r+") as other:
        other.build_overviews([2, 4, 8], Resampling.average)
    for level in range(3):
        with rasterio.open(twin, overview_level=level) as other:
            expected = other.read().transpose(1, 2, 0)
        assert_allclose(job.read(overview_level=level), expected, atol=0.01)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_an_overview_never_averages_to_nodata(make_job, dtype):
    job = make_job((2, 128), 1, dtype)
    job.pixels[0], job.pixels[1] = -1, 1
    job.run()
    means = job.read(overview_level=0)
    assert ((means > 0) & (means <= 1)).all()


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("uint16", 0), ("int32", -1)])
def test_overviews_of_large_values_and_scattered_nodata(make_job, dtype, nodata):
    job = make_job((131, 259), 3, dtype, nodata)
    random = np.random.default_rng(0)
    job.pixels[:] = np.iinfo(dtype).max - random.integers(1, 9, job.pixels.shape)
    job.pixels[random.random(job.pixels.shape) < 0.6] = nodata
    job.run()
    expected = overview_of(job.pixels, job.spec)
    assert_allclose(job.read(overview_level=0), expected, rtol=0, atol=0.52)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    "colours",
    [
        ["nir"],
        ["undefined", "red"],
        ["red", "green", "blue"],
        ["red", "green", "blue", "nir"],
        ["red", "green", "blue", "undefined"],
        ["coastal", "blue", "green", "red", "nir", "swir", "swir"],
    ],
)
def test_each_band_is_described(make_job, dtype, colours):
    tags = [{"COMMON_NAME": f"{colour} <é>"} for colour in colours]
    wavelengths = [0.5 + band / 8 for band in range(len(colours))]
    job = make_job(
        (8, 8), len(colours), dtype, None, colours=colours, band_tags=tags, wavelengths=wavelengths
    )
    job.run()
    with rasterio.open(job.path) as result:
        assert [colour.name for colour in result.colorinterp] == colours
        assert [result.tags(band) for band in result.indexes] == tags
        imagery = [result.tags(band, ns="IMAGERY") for band in result.indexes]
        assert [float(band["CENTRAL_WAVELENGTH_UM"]) for band in imagery] == wavelengths
        assert result.mask_flag_enums[0] == [MaskFlags.all_valid]


def test_a_failed_server_leaves_the_finished_blocks_for_the_rerun(job):
    with pytest.raises(FetchError), job.writer() as writer:
        job.feed(writer, writer.pending[:-1])
        raise FetchError("https://example.org/scene.tif", "503")
    with job.writer() as writer:
        assert 0 < len(writer.pending) < len(job.pieces) / 2
        job.feed(writer, writer.pending)
        writer.finish()
    assert_sound(job)


def test_overviews_can_be_left_out(job):
    job.run("OVERVIEWS=NONE")
    assert assert_sound(job) == 0


def test_bigtiff_only_when_needed_or_asked(job, monkeypatch):
    classic = job.run()
    assert job.run("BIGTIFF=YES", overwrite=True)[:3] == b"II+"
    monkeypatch.setattr(layout, "CLASSIC_TIFF_BYTES", len(classic))
    assert job.run(overwrite=True)[:3] == b"II*"
    monkeypatch.setattr(layout, "CLASSIC_TIFF_BYTES", len(classic) - 1)
    assert job.run(overwrite=True)[:3] == b"II+"
    with pytest.raises(OutputError, match="BIGTIFF=NO"):
        job.run("BIGTIFF=NO", overwrite=True)
    assert_sound(job)


def test_metadata_arrives_and_nir_is_no_alpha(make_job):
    names, scales, offsets = ("blue", "grün", "red", "NIR"), (2.75e-5,) * 4, (-0.2,) * 4
    tags = {"SOURCE": 'São Tomé 地図 <&> "a=b"', "LATIN_1": "caf\udce9"}
    job = make_job(
        dtype="uint8", nodata=None, band_names=names, scales=scales, offsets=offsets, tags=tags
    )
    job.run()
    with rasterio.open(job.path) as result:
        assert (result.descriptions, result.scales, result.offsets) == (names, scales, offsets)
        assert result.tags()["SOURCE"] == tags["SOURCE"]
        assert result.tags()["LATIN_1"] == r"caf\udce9"
        assert ColorInterp.alpha not in result.colorinterp
        assert result.mask_flag_enums[0] == [MaskFlags.all_valid]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_colour_table(make_job, dtype):
    job = make_job(bands=1, dtype=dtype, colormap={1: (10, 20, 255, 255)}, categorical=True)
    job.run()
    assert_sound(job)
    with rasterio.open(job.path) as result:
        assert result.colormap(1)[1] == (10, 20, 255, 255)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("+proj=aea +lat_1=10 +lat_2=33 +lon_0=7 +datum=WGS84", Affine(8, 6, 5, 6, -8, 9)),
        ("EPSG:4326", Affine(0.0001, 0, 179.99, 0, 0.0001, -17)),
    ],
)
def test_any_crs_and_transform(job, crs, transform):
    grid = replace(job.spec.grid, crs=CRS.from_user_input(crs), transform=transform)
    job.spec = replace(job.spec, grid=grid)
    job.run()
    assert_sound(job)


def test_a_crs_that_would_be_lost_is_refused(job):
    rotated_pole = CRS.from_proj4("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +R=6371229")
    job.spec = replace(job.spec, grid=replace(job.spec.grid, crs=rotated_pole))
    with pytest.raises(OutputError, match="cannot hold this CRS"):
        job.run()


def test_bytes_do_not_depend_on_order_or_threads(job):
    in_order = job.run()
    shuffled = np.random.default_rng(1).permutation(len(job.pieces)).tolist()
    with job.writer(overwrite=True) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: job.feed(writer, [index]), shuffled))
        writer.finish()
    assert job.path.read_bytes() == in_order


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_masked_pieces_overlap_and_the_rest_is_nodata(job, order):
    job.pieces = [Box(10, 10, 100, 100), Box(50, 50, 140, 140), Box(0, 0, 190, 190)]
    triangle, reused = np.tri(90, dtype=bool), np.empty((90, 90, 4), "uint16")
    with job.writer() as writer:
        for index in order:
            reused[:] = index + 1
            if index == 2:
                writer.skip(index)
            else:
                writer.write(index, reused, triangle if index else None)
        writer.finish()
    job.pixels[:] = 0
    job.pixels[10:100, 10:100] = 1
    job.pixels[50:140, 50:140][triangle] = 2
    assert_sound(job)


def test_nodata_is_compressed_once_for_all_blocks(job, monkeypatch):
    calls, encode = [], BlockCodec.encode
    monkeypatch.setattr(BlockCodec, "encode", lambda *both: calls.append(1) or encode(*both))
    job.pixels[:] = 0
    job.run()
    assert len(calls) == 1
    assert_sound(job)


def test_misuse_gives_no_result(job):
    with job.writer() as writer:
        with pytest.raises(ValueError, match="float32"):
            writer.write(0, np.zeros((*job.pieces[0].shape, 4), "float32"))
        job.feed(writer, writer.pending[1:])
        with pytest.raises(ValueError, match=r"\[0\] were neither"):
            writer.finish()
    assert job.folder() == []
