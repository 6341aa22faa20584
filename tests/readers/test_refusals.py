import gzip
import tarfile

import numpy as np
import pytest
from products import encode, landscape, pack, write_landsat, write_raster, write_stack

from rsisr.errors import InputError
from rsisr.readers import archive, open_raster


@pytest.mark.parametrize("name", ["a.tif", "a_B2.TIF", "a.tar", "a.tar.gz", "a.zip"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>Log in</html>", "HTML page"),
        (b"just words" * 200, "truncated or not"),
    ],
    ids=["missing", "empty", "html", "text"],
)
def test_what_is_no_product_gets_one_line(tmp_path, refusal, capfd, name, content, cause):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content)
    message = refusal(path)
    assert message.startswith(f"{path}: ")
    assert cause in message.removeprefix(str(path))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("name", ["plain.tif", "cog.tif", "a.tar", "a.tar.gz", "a.zip"])
def test_a_cut_download_is_refused(tmp_path, refusal, capfd, name, share):
    path = tmp_path / name
    if name.endswith(".tif"):
        write_stack(path, names=None, driver="COG" if name == "cog.tif" else "GTiff")
    else:
        pack(write_landsat(tmp_path / "a", landscape(96, 96)).folder, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert refusal(path).startswith(f"{path}: is truncated")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "driver"), [("a.png", "PNG"), ("a.jpg", "JPEG")])
def test_a_cut_picture_is_refused(tmp_path, refusal, name, driver):
    path = write_raster(tmp_path / name, encode(landscape(96, 96)[:3], "l7-l1"), driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "truncated" in refusal(path, opener=open_raster)


def test_a_corrupt_block_fails_every_time(tmp_path):
    path = write_stack(tmp_path / "a.tif", names=None, compress="deflate")
    content = bytearray(path.read_bytes())
    content[5000:9000] = b"\xff" * 4000
    path.write_bytes(content)
    with open_raster(path) as scene:
        for _ in range(2):
            with pytest.raises(InputError, match="corrupt"):
                scene.read(scene.grid.box)


@pytest.mark.parametrize(("lack", "word"), [("crs", "no CRS"), ("transform", "no geotransform")])
def test_a_raster_must_lie_on_the_map(tmp_path, refusal, lack, word):
    assert word in refusal(write_stack(tmp_path / "a.tif", **{lack: None}))


def test_complex_numbers_are_refused(tmp_path, refusal):
    assert "amplitude" in refusal(write_raster(tmp_path / "a.tif", np.ones((4, 2, 2), "complex64")))


@pytest.mark.parametrize(("width", "height"), [(2_000_000_000, 1), (200_000, 200_000)])
def test_a_huge_raster_is_refused_from_its_header(tmp_path, refusal, width, height):
    (tmp_path / "a.vrt").write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">'
        '<VRTRasterBand dataType="UInt16"/></VRTDataset>'
    )
    assert "over the limit" in refusal(tmp_path / "a.vrt")


def test_huge_metadata_is_refused(tmp_path, refusal):
    product = write_landsat(tmp_path / "a")
    product.metadata.write_bytes(b" " * (archive.MAX_METADATA_BYTES + 1))
    for source in (product.folder, pack(product.folder, tmp_path / "a.tar")):
        assert "bytes for metadata" in refusal(source)


@pytest.mark.parametrize(
    ("count", "size", "kind", "cause"),
    [
        (archive.MAX_MEMBERS + 1, 0, tarfile.REGTYPE, "2,000 members"),
        (1, 2**40, tarfile.REGTYPE, "bytes unpacked"),
        (1, 2**40, tarfile.GNUTYPE_LONGNAME, "not an archive"),
    ],
)
def test_a_huge_archive_is_refused_from_its_headers(tmp_path, refusal, count, size, kind, cause):
    member = tarfile.TarInfo("a.tif")
    member.size, member.type = size, kind
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) * count))
    assert cause in refusal(tmp_path / "a.tar.gz")


def test_a_gzip_stream_with_a_wrong_checksum_is_refused(tmp_path, refusal):
    path = pack(write_landsat(tmp_path / "a").folder, tmp_path / "a.tar.gz")
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)
    assert "CRC" in refusal(path)
