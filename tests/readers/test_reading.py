import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from products import encode, landscape, write_landsat, write_raster, write_stack

from rsisr.grids.box import Box
from rsisr.readers import gdal, open_scene

DN = encode(landscape(64, 80))
TILES = [Box(0, 0, 16, 16).moved(r, c) for r in range(0, 64, 16) for c in range(0, 80, 16)]
LOWEST = float(np.finfo("float32").min)


@pytest.mark.parametrize(
    ("dtype", "tag", "fills", "nodata"),
    [
        ("uint16", None, [0], 0),
        ("uint16", 65535, [65535, 0], 65535),
        ("int16", None, [-9999], -9999),
        ("int16", None, [0], 0),
        ("int32", None, [-(2**31)], -(2**31)),
        ("float32", None, [0, np.nan], np.nan),
        ("float32", None, [np.inf, -np.inf], np.nan),
        ("float32", None, [LOWEST], LOWEST),
        ("float32", -9999, [-9999, np.nan], -9999),
        ("float64", -0.1, [-0.1], -0.1),
        ("float64", -1.7e308, [-1.7e308], -1.7e308),
    ],
)
def test_fill_is_invalid_and_reads_as_zero(tmp_path, dtype, tag, fills, nodata):
    pixels, expected = DN.astype(dtype), np.ones(DN.shape[1:], bool)
    for row, fill in enumerate(fills):
        pixels[:, row, 3], expected[row, 3] = fill, False
    with open_scene(write_stack(tmp_path / "a.tif", pixels, nodata=tag)) as scene:
        values, valid = scene.read(scene.grid.box)
        assert_equal(scene.nodata, nodata)
    assert_array_equal(valid, expected)
    assert_array_equal(values, DN * expected)


@pytest.mark.parametrize(
    ("pixels", "value", "stays_valid"),
    [
        (landscape(), 0, True),
        (landscape(), np.nan, False),
        (encode(landscape(), "hls"), 0, True),
        (encode(landscape(), "hls").astype("uint16"), 0, True),
        (encode(landscape(), "l7-l1"), 0, False),
        (DN, 0, False),
    ],
)
def test_zero_in_one_band_is_a_gap_only_in_digital_numbers(
    tmp_path, read, pixels, value, stays_valid
):
    pixels = pixels.copy()
    pixels[2, 5, 7] = value
    valid = read(write_stack(tmp_path / "a.tif", pixels, nodata=None))[1]
    assert valid[5, 7] == stays_valid
    assert (~valid).sum() == (not stays_valid)


def test_a_small_footprint_in_a_large_frame_is_sampled(tmp_path):
    pixels = np.full((4, 600, 600), np.nan, "float32")
    pixels[:, 100:164, 100:180] = DN
    with open_scene(write_stack(tmp_path / "a.tif", pixels, nodata=None)) as scene:
        assert scene.scales[0] == 2.75e-5


def test_any_box_is_a_window_on_the_padded_raster(tmp_path):
    padded = np.pad(DN, ((0, 0), (200, 200), (200, 200)))
    corners, sides = st.integers(-40, 100), st.integers(0, 100)

    @settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @given(corners, corners, sides, sides)
    def check(top, left, height, width):
        box = Box(top, left, top + height, left + width)
        expected = padded[:, *box.within(Box(-200, -200, 0, 0))]
        values, valid = scene.read(box)
        assert_array_equal(values, expected.astype("float32"), strict=True)
        assert_array_equal(valid, expected[0] > 0)

    with open_scene(write_stack(tmp_path / "a.tif", DN)) as scene:
        check()


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_threads_share_a_scene_and_closing_frees_every_handle(tmp_path, monkeypatch, layout):
    path = write_stack(tmp_path / "a.tif", DN, compress="deflate", **layout)
    opened, real_open = [], gdal.open_dataset
    monkeypatch.setattr(gdal, "open_dataset", lambda *a: opened.append(real_open(*a)) or opened[-1])
    with open_scene(path) as scene, ThreadPoolExecutor(4) as pool:
        for box, (values, _) in zip(TILES * 5, pool.map(scene.read, TILES * 5), strict=True):
            assert_array_equal(values, DN[:, *box.within(scene.grid.box)])
    assert len(opened) <= 5
    assert all(dataset.closed for dataset in opened)


def test_strips_too_large_for_the_cache_are_decoded_once_a_row_of_tiles(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_CACHEMAX", "128")
    monkeypatch.setattr(gdal, "CACHE_BYTES", 4096)
    with open_scene(write_stack(tmp_path / "a.tif", DN)) as scene:
        windows, real_read = [], rasterio.io.DatasetReader.read

        def counted(dataset, *bands, window, out):
            windows.append(window)
            return real_read(dataset, *bands, window=window, out=out)

        monkeypatch.setattr(rasterio.io.DatasetReader, "read", counted)
        for box in TILES:
            assert_array_equal(scene.read(box)[0], DN[:, *box.within(scene.grid.box)])
    assert len(windows) == 4


def test_a_fresh_process_is_light_quiet_and_bounded(tmp_path):
    product = write_landsat(tmp_path)
    picture = write_raster(tmp_path / "plain.tif", DN, crs=None, transform=None)
    script = f"""
import sys
from rasterio.env import get_gdal_config
from rsisr.readers import open_raster, open_scene
open_raster({str(picture)!r}, need_crs=False)
open_scene({str(product.metadata)!r})
heavy = {{"torch", "scipy", "pyproj", "shapely"}} & set(sys.modules)
print(get_gdal_config("GDAL_CACHEMAX"), *heavy)
"""
    environment = {key: value for key, value in os.environ.items() if key != "GDAL_CACHEMAX"}
    run = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        env=environment,
        cwd=Path(__file__).parents[2],
    )
    assert (run.stdout, run.stderr) == (f"{128 * 2**20}\n", "")
