import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.tiles import plan_tiles

seeded = settings(derandomize=True, database=None, deadline=None)
UTM = CRS.from_epsg(32633)


@st.composite
def grids(draw):
    pixel = draw(st.sampled_from([30, 29.9, 0.00026949458523585647]))
    phase = draw(st.sampled_from([0, 0.25, 1 / 3, 0.5, 0.75]))
    origin = [draw(st.integers(-300_000, 300_000)) + phase for _ in "xy"]
    transform = (
        Affine.rotation(draw(st.sampled_from([0, 0, 13, 90])))
        @ Affine.scale(pixel, draw(st.sampled_from([-pixel, pixel])))
        @ Affine.translation(*origin)
    )
    return Grid(UTM, transform, draw(st.integers(1, 200)), draw(st.integers(1, 200)))


@seeded
@given(grids(), st.sampled_from([1, 3, 8]), st.integers(4, 12))
def test_tiles_partition_the_scene_in_whole_multiples(grid, multiple, count):
    tiles = plan_tiles(grid, multiple * count, multiple)
    frame = grid.box.padded(multiple - 1)
    covered = np.zeros(frame.shape, int)
    for tile in tiles:
        assert tile & frame == tile
        assert all(side % multiple == 0 and 0 < side <= multiple * count for side in tile.shape)
        covered[tile.within(frame)] += 1
    assert (covered[grid.box.within(frame)] == 1).all()
    assert tiles == sorted(tiles)


@seeded
@given(grids(), st.integers(0, 199), st.integers(0, 199), st.floats(-1e-5, 1e-5))
def test_a_crop_has_the_tiles_of_the_whole_scene(grid, top, left, noise):
    box = Box(top % grid.height, left % grid.width, grid.height, grid.width)
    crop = grid.cropped(box).shifted(noise, -noise)
    of_crop = [tile.moved(box.top, box.left) for tile in plan_tiles(crop, 32, 8)]
    of_scene = [tile for tile in plan_tiles(grid, 32, 8) if (tile & box).area]
    assert [tile & box for tile in of_crop] == [tile & box for tile in of_scene]
    assert (of_crop[0].top - of_scene[0].top) % 8 == (of_crop[0].left - of_scene[0].left) % 8 == 0


def test_the_tile_size_must_be_a_multiple():
    with pytest.raises(ValueError, match="multiple of 8"):
        plan_tiles(Grid(UTM, Affine.scale(30, -30), 5, 5), 20, 8)
