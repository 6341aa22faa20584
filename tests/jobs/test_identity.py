"""Which runs are the same job, for inputs on servers and references of many files."""

import json
import shutil
import traceback

import pytest
import rasterio
from catalogues import file_server
from products import (
    LANDSAT_TRANSFORM,
    SENTINEL2_NAMES,
    encode,
    landscape,
    seen_with_pan,
    write_landsat,
    write_raster,
    write_sentinel2,
    write_stack,
)
from running import upscaled

import rsisr
from rsisr.errors import FetchError, OutputError

FINE = landscape(144, 192)
FINE_TRANSFORM = LANDSAT_TRANSFORM @ LANDSAT_TRANSFORM.scale(1 / 3)
QUICK = {"model": "bicubic", "threads": 1}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    (tmp_path / "served").mkdir()
    with file_server(tmp_path / "served") as served:
        yield served


@pytest.fixture
def scene(tmp_path):
    coarse = FINE.reshape(4, 48, 3, 64, 3).mean((2, 4))
    return write_stack(tmp_path / "landsat_20200615.tif", encode(coarse))


def test_a_new_signature_is_the_same_job_and_another_query_is_not(tmp_path, server):
    write_stack(server.root / "a.tif")
    url, out = f"{server.url}/a.tif", tmp_path / "out.tif"
    first = rsisr.upscale(f"{url}?id=1&sig=secret1", out, **QUICK)
    assert "secret" not in json.dumps(first.as_json()) + str(out.read_bytes())
    assert rsisr.upscale(f"{url}?id=1&sig=secret2", out, **QUICK).status == "skipped"
    with pytest.raises(OutputError, match="--overwrite"):
        rsisr.upscale(f"{url}?id=2&sig=secret2", out, **QUICK)


def test_a_refused_pan_band_fails_the_scene_unless_it_is_turned_off(tmp_path, server):
    ground, pan = seen_with_pan()
    url = f"{server.url}/{write_landsat(server.root, ground, pan=pan).bands[0].name}"
    server.fail("_B8", 403)
    with pytest.raises(FetchError, match="_B8"):
        rsisr.upscale(url, tmp_path / "with.tif")
    assert rsisr.upscale(url, tmp_path / "without.tif", pan=False).status == "done"
    server.fail()
    assert rsisr.upscale(url, tmp_path / "with.tif").notes["pan"].startswith("used")


def test_a_lasting_fault_in_mid_scene_keeps_the_finished_tiles(tmp_path, server):
    blocks = {"tiled": True, "blockxsize": 64, "blockysize": 64}
    write_stack(server.root / "a.tif", encode(landscape(640, 448)), **blocks)
    url, out, shares = f"{server.url}/a.tif", tmp_path / "out.tif", []
    options = {"tile_size": 64, "co": ["BLOCKSIZE=64", "COMPRESS=NONE"], **QUICK}

    def break_server(done, total):
        if done > total / 4:
            server.fail("a.tif", 503)

    with pytest.raises(FetchError):
        rsisr.upscale(url, out, progress=break_server, **options)
    server.fail()
    rsisr.upscale(url, out, progress=lambda done, total: shares.append(done / total), **options)
    assert 0.1 < shares[0] < 1


@pytest.mark.parametrize("option", ["match", "guide"])
def test_one_band_file_of_a_reference_stands_for_all_of_them(tmp_path, scene, option):
    ours, other = (
        write_sentinel2(tmp_path / name, FINE * gain, form="bands", transform=FINE_TRANSFORM)
        for name, gain in (("ours", 1), ("other", 1.1))
    )
    options = {option: ours.bands[2], **QUICK}
    with pytest.raises(OutputError, match="part of the input"):
        rsisr.upscale(scene, ours.bands[0], overwrite=True, **options)
    rsisr.upscale(scene, tmp_path / "out.tif", **options)
    shutil.copy(other.bands[0], ours.bands[0])
    with pytest.raises(OutputError, match="--overwrite"):
        rsisr.upscale(scene, tmp_path / "out.tif", **options)


def test_results_in_a_references_folder_leave_the_job_the_same(tmp_path, scene):
    folder = write_sentinel2(tmp_path / "s2", FINE, form="bands", transform=FINE_TRANSFORM).folder
    options = {"match": folder, "preview": folder / "look.png", "stac_item": True, **QUICK}
    runs = [rsisr.upscale(scene, folder / "out.tif", **options).status for _ in range(2)]
    assert runs == ["done", "skipped"]


def test_a_folder_of_guides_may_hold_the_landsat_export_too(tmp_path, scene):
    write_sentinel2(tmp_path, FINE, transform=FINE_TRANSFORM)
    assert len(upscaled(scene, guide=tmp_path, **QUICK).result.guides) == 1


def test_a_match_needs_no_units_for_a_band_that_is_not_written(tmp_path):
    coarse = encode(FINE.reshape(4, 48, 3, 64, 3).mean((2, 4)))
    source = write_stack(tmp_path / "a_20200615.tif", coarse, names=None)
    visible = (FINE[:3] * 1e4).astype("uint16")
    reference = write_raster(
        tmp_path / "b_20200616.tif", visible, names=SENTINEL2_NAMES[:3], transform=FINE_TRANSFORM
    )
    result = upscaled(source, match=reference, bands="blue,green,red", **QUICK)
    assert result.values.mean((1, 2)) == pytest.approx(visible.mean((1, 2)), rel=0.01)


@pytest.mark.parametrize("option", ["match", "guide", "like"])
def test_a_reference_may_be_an_open_dataset(tmp_path, scene, option):
    pixels = (FINE * 1e4).astype("uint16")
    path = write_raster(tmp_path / "b.tif", pixels, names=SENTINEL2_NAMES, transform=FINE_TRANSFORM)
    with rasterio.open(path) as dataset:
        opened = upscaled(scene, **{"pan": None, "guide": None, option: dataset}, **QUICK)
    assert (opened.pixels == upscaled(scene, **{option: path}, **QUICK).pixels).all()


def test_a_traceback_shows_no_secret(tmp_path, server):
    (server.root / "a.tif").write_text("<html>Log in</html>")
    source = f"{server.url}/a.tif?sig=hunter2"
    with pytest.raises(FetchError) as caught:
        rsisr.upscale(source, tmp_path / "out.tif")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
