import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import transform

from rsisr.errors import InputError, UsageError
from rsisr.grids.area import Area
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT, project
from rsisr.grids.tiles import plan_tiles

UTM = Grid(CRS.from_epsg(32633), Affine(10, 0, 500_000, 0, -10, 5_400_000), 60, 80)
DEGREES = Grid(CRS.from_epsg(4326), Affine(1, 0, 0, 0, -1, 10), 10, 10)


def ring(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def feature(geometry):
    return {"type": "Feature", "properties": {}, "geometry": geometry}


def test_a_box_takes_the_pixels_it_touches_and_no_more():
    area = Area.from_bbox(500_020, 5_399_895, 500_051, 5_500_000, "EPSG:32633")
    assert area.is_box
    assert area.box_on(UTM) == Box(0, 2, 11, 6)


def test_the_whole_world_covers_a_scene_and_the_far_side_misses_it():
    assert Area.from_bbox(-180, -90, 180, 90).box_on(UTM) == UTM.box
    far = Area.from_bbox(-170, -60, -70, 60)
    assert far.box_on(UTM).is_empty
    assert not far.touches(UTM)
    assert not far.mask_on(UTM).any()


def test_a_box_across_the_antimeridian():
    area = Area.from_bbox(179, -18, -178, -16)
    assert area.describe() == "longitude 179.000 to -178.000, latitude -18.000 to -16.000"
    assert area.box_on(Grid(DEGREES.crs, Affine(1, 0, 175, 0, -1, -10), 10, 10)) == Box(6, 4, 8, 7)
    fiji = Grid(CRS.from_epsg(32760), Affine(100, 0, 800_000, 0, -100, 8_130_000), 300, 400)
    assert area.mask_on(fiji).all()
    assert not area.touches(UTM)


def test_a_polar_cap_on_an_antarctic_scene():
    scene = Grid(CRS.from_epsg(3031), Affine(1e4, 0, -2e5, 0, -1e4, 2e5), 40, 40)
    cap = Area.from_bbox(-180, -90, 180, -89)
    assert cap.box_on(scene) == Box(9, 9, 31, 31)
    assert cap.mask_on(scene)[13:27, 13:27].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((500_000, 5_300_000, 510_000, 5_400_000), "--bbox-crs"),
        ((10, 50, 11, 49), "WEST,SOUTH,EAST,NORTH"),
        ((2, 0, 1, 1, "EPSG:32633"), "no area"),
        ((0, 0, np.inf, 1, "EPSG:32633"), "on no map"),
        ((0, 0, 1, 1, "EPSG:99"), "not a known CRS"),
    ],
)
def test_bad_boxes(arguments, message, capfd):
    with pytest.raises(UsageError, match=message):
        Area.from_bbox(*arguments)
    assert capfd.readouterr().err == ""


def test_a_collection_with_a_hole_heights_and_stray_features():
    raised = [[x, y, 250.0] for x, y in ring(7, 8, 9, 9)]
    members = [polygon(ring(1, 1, 5, 5), ring(2, 2, 4, 4)), polygon(raised), None]
    members.append({"type": "Point", "coordinates": [0.5, 0.5]})
    area = Area.from_geojson({"type": "FeatureCollection", "features": [*map(feature, members)]})
    expected = np.zeros((10, 10), bool)
    expected[5:9, 1:5], expected[6:8, 2:4], expected[1, 7:9] = True, False, True
    assert not area.is_box
    assert (area.mask_on(DEGREES) == expected).all()


def test_a_ring_that_crosses_itself_keeps_both_lobes():
    area = Area.from_geojson(polygon([[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]))
    mask = area.mask_on(DEGREES)
    assert mask[5, 1] and mask[5, 8] and not mask[1, 5]


@pytest.mark.parametrize(
    ("name", "corners", "grid"),
    [
        ("urn:ogc:def:crs:EPSG::32633", (500_010, 5_399_950, 500_040, 5_399_980), UTM),
        ("urn:ogc:def:crs:OGC:1.3:CRS84", (1, 5, 4, 8), DEGREES),
    ],
)
def test_the_crs_member_that_qgis_writes(name, corners, grid):
    document = feature(polygon(ring(*corners)))
    document["crs"] = {"type": "name", "properties": {"name": name}}
    assert Area.from_geojson(document).box_on(grid) == Box(2, 1, 5, 4)


def test_masks_of_tiles_join_into_the_mask_of_the_scene():
    xs, ys = [500_033, 500_771, 500_302], [5_399_968, 5_399_811, 5_399_427]
    area = Area.from_geojson(polygon([*zip(*transform(UTM.crs, DEGREES.crs, xs, ys), strict=True)]))
    whole = area.mask_on(UTM)
    assert 0.35 < whole.mean() < 0.42
    for tile in plan_tiles(UTM, 16, 1):
        assert (area.mask_on(UTM.cropped(tile)) == whole[tile.within(UTM.box)]).all()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"type": "Point", "coordinates": [1, 2]}, "no polygon"),
        ({"type": "FeatureCollection", "features": []}, "no polygon"),
        (polygon(), "no polygon"),
        (polygon(ring(5e5, 5e6, 6e5, 6e6)), "EPSG:4326"),
        (polygon([[0, 0], ["a", 1], [1, 1]]), "not valid GeoJSON"),
        ({"type": "Topology"}, "not valid GeoJSON"),
        ([1, 2], "not valid GeoJSON"),
    ],
)
def test_bad_geojson(document, message):
    with pytest.raises(InputError, match=message):
        Area.from_geojson(document)


def test_swapped_west_and_east_do_not_circle_the_globe():
    with pytest.raises(UsageError, match="swapped"):
        Area.from_bbox(-44.12, -20.15, -44.15, -20.12)


def test_thousands_of_fields_that_overlap_are_all_masked():
    grid = Grid(CRS.from_epsg(32633), Affine(10, 0, 350_000, 0, -10, 5_350_000), 200, 200)
    expected, fields = np.zeros((200, 200), bool), []
    for top, left in np.random.default_rng(0).integers(0, 197, (2000, 2)):
        expected[top : top + 3, left : left + 3] = True
        corners = np.array([[0.2, 2.8, 2.8, 0.2, 0.2], [0.2, 0.2, 2.8, 2.8, 0.2]])
        ring = project(*grid.transform @ (corners[0] + left, corners[1] + top), grid.crs, LONLAT)
        fields.append({"type": "Polygon", "coordinates": [ring.T.tolist()]})
    area = Area.from_geojson({"type": "GeometryCollection", "geometries": fields})
    assert (area.mask_on(grid) == expected).all()


@pytest.mark.parametrize("number", [10**400, 1e300, float("inf")], ids=["int", "float", "inf"])
def test_a_coordinate_that_is_on_no_map(number):
    ring = [[0, 0], [number, 0], [1, 1], [0, 0]]
    with pytest.raises(InputError, match=r"^a coordinate is on no map; export the area again$"):
        Area.from_geojson({"type": "Polygon", "coordinates": [ring]})
    with pytest.raises(UsageError, match="on no map"):
        Area.from_bbox(0, 0, number, 1, "EPSG:32633")


def test_threads_that_mask_leave_the_callers_warning_filters_alone():
    area, before = Area.from_geojson(polygon(ring(2.5, 2.5, 6, 6))), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(mask.any() for mask in pool.map(area.mask_on, [DEGREES] * 300))
    assert warnings.filters == before
