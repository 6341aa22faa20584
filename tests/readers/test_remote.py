import multiprocessing
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import CLOUD_COVER, pack, write_landsat, write_stack

from rsisr.grids.box import Box
from rsisr.readers import open_scene, source_stem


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
