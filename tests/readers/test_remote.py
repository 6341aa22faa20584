import multiprocessing
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
import rasterio.shutil
from numpy.testing import assert_array_equal
from products import CLOUD_COVER, pack, write_landsat, write_stack

from rsisr.errors import FetchError
from rsisr.grids.box import Box
from rsisr.readers import open_scene, source_stem, stamps_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A folder served on loopback with ranges and no listing, as object stores do."""
    root, forking = tmp_path_factory.mktemp("served"), multiprocessing.get_context("fork")
    sent = forking.Value("q")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, query = self.path.partition("?")
            path = root / unquote(name).lstrip("/")
            if not path.is_file() or ("signed" in name and query != "key=1"):
                return self.send_error(404)
            # Each word of `<name>.faults` is the status of one answer to come.
            faults = path.with_name(f"{path.name}.faults")
            if faults.exists() and (statuses := faults.read_text().split()):
                faults.write_text(" ".join(statuses[1:]))
                return self.send_error(int(statuses[0]))
            content = path.read_bytes()
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, end = (int(wanted[1]), int(wanted[2]) + 1) if wanted else (0, len(content))
            part = content[start:end]
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", len(part))
            if wanted:
                last = start + len(part) - 1
                self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
            self.end_headers()
            if self.command == "GET":
                sent.value += len(part)
                self.wfile.write(part)
            return None

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    # In its own process, because GDAL holds the interpreter's lock during some requests.
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
        process = forking.Process(target=http.serve_forever, daemon=True)
        process.start()
        yield root, f"http://127.0.0.1:{http.server_port}", sent
        process.terminate()
        process.join()


def test_only_the_windows_needed_are_fetched(server):
    root, url, sent = server
    pixels = np.random.default_rng(0).integers(8000, 20000, (4, 1024, 1024), dtype="uint16")
    path = write_stack(root / "big.tif", pixels, tiled=True, blockxsize=64, blockysize=64)
    before = sent.value
    with open_scene(f"{url}/big.tif") as scene:
        assert_array_equal(scene.read(Box(300, 300, 340, 340))[0], pixels[:, 300:340, 300:340])
        assert scene.files == ()
    assert sent.value - before < path.stat().st_size / 5


def test_a_product_on_a_server_finds_its_siblings(server):
    root, url, _ = server
    product = write_landsat(root / "signed", kind="l8-l1", pan=True)
    pack(product.folder, root / "signed" / f"{product.id}.tar")
    for name in (product.bands[2].name, product.metadata.name, f"{product.id}.tar"):
        source = f"{url}/signed/{name}?key=1"
        with open_scene(source) as scene:
            assert_array_equal(scene.read(scene.grid.box)[0], product.pixels)
            assert (scene.cloud_cover, source_stem(source)) == (CLOUD_COVER, product.id)
            assert scene.pan.grid.width == 2 * scene.grid.width - 1
            assert not scene.qa.unusable(scene.grid.box).any()


@pytest.mark.parametrize("name", ["absent.tif", "absent.tar", "absent_MTL.txt"])
def test_a_missing_address_gets_one_line(server, refusal, name):
    source = f"{server[1]}/{name}"
    assert refusal(source).startswith(f"{source}: ")


def fail(path, *statuses):
    path.with_name(f"{path.name}.faults").write_text(" ".join(map(str, statuses)))


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_passing_fault_is_retried_and_a_lasting_one_is_no_absence(server, status):
    root, url, _ = server
    product = write_landsat(root / f"f{status}", kind="l8-l1", pan=True)
    source = f"{url}/f{status}/{product.bands[0].name}"
    for path in (product.pan, product.metadata, product.qa):
        fail(path, *[status] * 50)
        with pytest.raises(FetchError, match=path.name):
            open_scene(source)
        fail(path, status)
    with open_scene(source) as scene:
        assert scene.pan and scene.qa and scene.scales


def test_a_fault_in_mid_scene_can_be_tried_again(server):
    root, url, _ = server
    pixels = np.random.default_rng(0).integers(8000, 20000, (4, 1024, 1024), dtype="uint16")
    path = write_stack(root / "mid.tif", pixels, tiled=True, blockxsize=64, blockysize=64)
    with open_scene(f"{url}/mid.tif") as scene:
        fail(path, *[503] * 50)
        with pytest.raises(FetchError):
            scene.read(Box(300, 300, 340, 340))
        fail(path, 503)
        assert_array_equal(scene.read(Box(300, 300, 340, 340))[0], pixels[:, 300:340, 300:340])


@pytest.mark.parametrize("mtl", ["txt", None])
def test_a_level_2_address_finds_the_level_1_pan_band(server, mtl):
    root, url, _ = server
    product = write_landsat(root / f"l2{mtl}", pan=True, mtl=mtl)
    with open_scene(f"{url}/l2{mtl}/{product.bands[0].name}") as scene:
        assert scene.pan.grid.width == 2 * scene.grid.width - 1


def test_an_address_is_stamped_without_its_secrets(server):
    root, url, _ = server
    write_stack(root / "q.tif")
    first = stamps_of(f"{url}/q.tif?id=1&X-Amz-Signature=abc&se=2030")
    assert first == stamps_of(f"{url.replace('//', '//me:word@')}/q.tif?id=1&sig=new")
    assert first != stamps_of(f"{url}/q.tif?id=2")
    write_stack(root / "q.tif", compress="deflate")
    assert first != stamps_of(f"{url}/q.tif?id=1")


def test_no_secret_is_printed(server, refusal):
    root, url, _ = server
    product = write_landsat(root / "secret")
    url = url.replace("//", "//me:hunter2@")
    with open_scene(f"{url}/secret/{product.bands[0].name}?token=hunter2") as scene:
        assert product.id.replace("L2SP", "L1TP") in scene.origins["pan"]
        assert "hunter2" not in str(scene.origins) + refusal(f"{url}/absent.tif?sig=hunter2")


def test_a_download_is_never_opened_as_a_vrt(server, refusal):
    root, url, _ = server
    for name in ("v.tif", "v.vrt"):
        rasterio.shutil.copy(write_stack(root / "own.tif"), root / name, driver="VRT")
        assert "is a VRT" in refusal(f"{url}/{name}")
