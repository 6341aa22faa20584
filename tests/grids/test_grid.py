import pytest
from affine import Affine
from rasterio.crs import CRS

from rsisr.grids.box import Box
from rsisr.grids.grid import Grid

UTM = CRS.from_epsg(32633)


def test_bounds_of_south_up_and_rotated_grids():
    assert Grid(UTM, Affine(30, 0, 100, 0, 30, 200), 2, 3).bounds == (100, 200, 190, 260)
    assert Grid(UTM, Affine(3, 4, 0, 4, -3, 0), 10, 20).bounds == (0, -30, 100, 80)


@pytest.mark.parametrize(
    ("code", "transform", "metres"),
    [
        (32633, Affine(30, 0, 300015, 0, -30, 5400015), (30, 30)),
        (32633, Affine.rotation(20) @ Affine.scale(30, -15), (30, 15)),
        (4326, Affine(0.000269, 0, 10, 0, -0.000269, 60), (15, 30)),
        (2263, Affine(98.425, 0, 1e6, 0, -98.425, 2e5), (30, 30)),
        (3857, Affine(60, 0, 0, 0, -60, 8399738), (30, 30)),
    ],
)
def test_pixel_metres(code, transform, metres):
    assert Grid(CRS.from_epsg(code), transform, 4, 4).pixel_metres == pytest.approx(metres, 0.01)


def test_a_crop_of_a_refined_grid_is_the_refined_crop():
    grid, box = Grid(UTM, Affine(30, 0, 15, 0, -30, 45), 9, 7), Box(1, 2, 4, 7)
    assert grid.refined(3).cropped(box.scaled(3)) == grid.cropped(box).refined(3)
