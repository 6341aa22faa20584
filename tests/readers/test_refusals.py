import gzip
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import rasterio.shutil
from products import (
    CRS,
    LANDSAT_TRANSFORM,
    encode,
    landscape,
    pack,
    write_landsat,
    write_raster,
    write_stack,
)

from rsisr.errors import InputError
from rsisr.readers import archive, find_products, open_raster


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


@pytest.mark.parametrize("source", ["in/scene.tif", "a.tar", "a.zip"])
def test_a_vrt_in_disguise_is_refused(tmp_path, refusal, source):
    (tmp_path / "in").mkdir()
    rasterio.shutil.copy(write_stack(tmp_path / "own.tif"), tmp_path / "in/scene.tif", driver="VRT")
    for name in ("a.tar", "a.zip"):
        pack(tmp_path / "in", tmp_path / name)
    assert "is a VRT" in refusal(tmp_path / source)


def test_one_huge_strip_is_refused_from_its_header(tmp_path, refusal):
    layout = {"blockysize": 22_000, "compress": "deflate", "sparse_ok": True}
    size = 22_000, 22_000, 4, CRS, LANDSAT_TRANSFORM, "uint16"
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", *size, **layout).close()
    assert "rewrite it with tiles" in refusal(tmp_path / "a.tif")


def test_an_archive_that_unpacks_beyond_reason_is_refused_at_its_first_header(tmp_path, refusal):
    member = tarfile.TarInfo("a.tif")
    member.size = 2**30
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(2**20)))
    assert "bytes unpacked" in refusal(tmp_path / "a.tar.gz")


def test_a_pipe_is_never_opened(tmp_path, refusal):
    product = write_landsat(tmp_path)
    for name in ("pipe.tif", "pipe.tar", f"{product.id}_SR_B6.TIF"):
        os.mkfifo(tmp_path / name)
        assert "is a pipe" in refusal(tmp_path / name)
    assert find_products(tmp_path) == [str(tmp_path)]


def test_any_name_opens_in_an_ascii_locale(tmp_path):
    product = write_landsat(tmp_path / "São Paulo")
    sources = [product.folder, *(pack(product.folder, tmp_path / n) for n in ("é.zip", "é.tar"))]
    script = """
import sys
from rsisr.readers import open_scene
for source in sys.argv[1:]:
    with open_scene(source) as scene:
        assert scene.read(scene.grid.box)[1].all() and scene.files
        assert "unreadable" not in "".join(scene.stamps()).encode().decode()
"""
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script, *sources], env=os.environ | locale, check=True)
