import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from rsisr.grids.grid import Grid
from rsisr.grids.lattice import pixel_mapping, sentinel2_lattice
from rsisr.grids.mapping import PixelMap
from rsisr.grids.projection import LONLAT, project


def north_up(code, left, top, size=30, shape=(4, 5)):
    return Grid(CRS.from_epsg(code), Affine(size, 0, left, 0, -size, top), *shape)


def test_a_landsat_scene_grows_by_half_a_pixel_on_each_side():
    lattice = sentinel2_lattice(north_up(32633, 300015, -2400015))
    assert lattice == north_up(32733, 300010, 7599990, 10, (13, 16))


@pytest.mark.parametrize("noise", [-1e-6, 0, 1e-6])
def test_noise_in_an_aligned_grid_adds_no_pixel(noise):
    lattice = sentinel2_lattice(north_up(32633, 300000 + noise, 5400000 + noise))
    assert lattice == north_up(32633, 300000, 5400000, 10, (12, 15))


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1e5, 9e5), st.floats(3e5, 9e6), st.floats(0, 360), st.integers(1, 9000))
def test_the_lattice_is_the_smallest_aligned_cover(x, y, angle, width):
    transform = Affine.translation(x, y) @ Affine.rotation(angle) @ Affine.scale(29.9, -29.9)
    grid = Grid(CRS.from_epsg(32633), transform, 77, width)
    bounds = np.array(sentinel2_lattice(grid).bounds)
    margins = (bounds - grid.bounds) * (-1, -1, 1, 1)
    assert (bounds % 10 == 0).all()
    assert ((margins > -0.002) & (margins < 10)).all()


def test_a_crs_in_feet_gets_pixels_of_ten_metres():
    assert sentinel2_lattice(north_up(2263, 1e6, 2e5, 98)).transform.a == pytest.approx(32.80833)


@pytest.mark.parametrize(
    ("code", "top", "expected", "new_top"),
    [
        (32637, 30, 32737, 10_000_030),
        (32637, 90, 32637, 90),
        (32737, 10_000_090, 32637, 90),
        (32737, 9_000_000, 32737, 9_000_000),
        (31972, -300, 31972, -300),
    ],
)
def test_the_centre_decides_the_hemisphere(code, top, expected, new_top):
    lattice = sentinel2_lattice(north_up(code, 300_000, top))
    assert lattice == north_up(expected, 300_000, new_top, 10, (12, 15))


@pytest.mark.parametrize(
    ("crs", "place", "size", "expected"),
    [
        ("EPSG:3857", (13, 53), 50, "EPSG:32633"),
        ("EPSG:3857", (37, -1), 30, "EPSG:32737"),
        ("EPSG:3857", (179.99, -17), 30, "EPSG:32701"),
        ("EPSG:6933", (13, 53), 30, "EPSG:32633"),
        ("ESRI:54008", (140, 36), 30, "EPSG:32654"),
        ("EPSG:4326", (10, 50), 0.000269, "EPSG:32632"),
        ("EPSG:5070", (-100, 40), 30, "EPSG:5070"),
        ("EPSG:3031", (160, -78), 30, "EPSG:3031"),
    ],
)
def test_a_map_that_is_not_true_to_scale_gives_way_to_utm(crs, place, size, expected):
    crs = CRS.from_user_input(crs)
    x, y = project(*place, LONLAT, crs)
    scene = Grid(crs, Affine(size, 0, x, 0, -size, y), 100, 100)
    lattice = sentinel2_lattice(scene)
    assert (lattice.crs, lattice.pixel_metres) == (expected, (10, 10))
    assert PixelMap(scene, lattice).target_box(scene.box) == lattice.box


@pytest.mark.parametrize(("code", "width", "size"), [(4326, 360, 1e-3), (3857, 40075016.6856, 30)])
def test_a_map_repeats_past_the_antimeridian(code, width, size):
    western, past = north_up(code, -width / 2, 0, size), north_up(code, width / 2, 0, size)
    assert pixel_mapping(western, past) @ (1, 2) == pytest.approx((1, 2), abs=1e-4)


def test_the_other_hemisphere_is_relabelled():
    scene, tile = north_up(32656, 300015, -3699975), north_up(32756, 300000, 6300040, 10)
    assert pixel_mapping(scene, tile) @ (3, 6) == pytest.approx((0.5, 1.5), abs=1e-12)
    assert pixel_mapping(tile, scene) @ (0.5, 1.5) == pytest.approx((3, 6), abs=1e-12)


@pytest.mark.parametrize(
    ("first", "second"), [(32633, 32634), (32633, 32734), (32633, 4326), (28356, 7856)]
)
def test_another_zone_or_datum_needs_a_warp(first, second):
    assert pixel_mapping(north_up(first, 0, 0), north_up(second, 0, 0)) is None
