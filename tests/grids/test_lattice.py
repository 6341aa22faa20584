import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from rsisr.errors import GridError
from rsisr.grids.grid import Grid
from rsisr.grids.lattice import pixel_mapping, sentinel2_lattice


def north_up(code, left, top, size=30, shape=(4, 5)):
    return Grid(CRS.from_epsg(code), Affine(size, 0, left, 0, -size, top), *shape)


def test_a_landsat_scene_grows_by_half_a_pixel_on_each_side():
    lattice = sentinel2_lattice(north_up(32633, 300015, -2400015))
    assert lattice == north_up(32633, 300010, -2400010, 10, (13, 16))


@pytest.mark.parametrize("noise", [-1e-6, 0, 1e-6])
def test_noise_in_an_aligned_grid_adds_no_pixel(noise):
    lattice = sentinel2_lattice(north_up(32633, 300000 + noise, 5400000 + noise))
    assert lattice == north_up(32633, 300000, 5400000, 10, (12, 15))


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1e5, 9e5), st.floats(-9e6, 9e6), st.floats(0, 360), st.integers(1, 9000))
def test_the_lattice_is_the_smallest_aligned_cover(x, y, angle, width):
    transform = Affine.translation(x, y) @ Affine.rotation(angle) @ Affine.scale(29.9, -29.9)
    grid = Grid(CRS.from_epsg(32633), transform, 77, width)
    bounds = np.array(sentinel2_lattice(grid).bounds)
    margins = (bounds - grid.bounds) * (-1, -1, 1, 1)
    assert (bounds % 10 == 0).all()
    assert ((margins > -0.002) & (margins < 10)).all()


def test_a_crs_in_feet_gets_pixels_of_ten_metres():
    assert sentinel2_lattice(north_up(2263, 1e6, 2e5, 98)).transform.a == pytest.approx(32.80833)


def test_degrees_have_no_lattice():
    with pytest.raises(GridError, match="--grid native"):
        sentinel2_lattice(north_up(4326, 10, 50, 0.000269))


def test_the_other_hemisphere_is_relabelled():
    scene, tile = north_up(32656, 300015, -3699975), north_up(32756, 300000, 6300040, 10)
    assert pixel_mapping(scene, tile) @ (3, 6) == pytest.approx((0.5, 1.5), abs=1e-12)
    assert pixel_mapping(tile, scene) @ (0.5, 1.5) == pytest.approx((3, 6), abs=1e-12)


@pytest.mark.parametrize(
    ("first", "second"), [(32633, 32634), (32633, 32734), (32633, 4326), (28356, 7856)]
)
def test_another_zone_or_datum_needs_a_warp(first, second):
    assert pixel_mapping(north_up(first, 0, 0), north_up(second, 0, 0)) is None
