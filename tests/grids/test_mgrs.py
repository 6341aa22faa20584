import pytest
from affine import Affine
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from rsisr.errors import UsageError
from rsisr.grids.box import Box
from rsisr.grids.footprint import overlaps
from rsisr.grids.grid import Grid
from rsisr.grids.mgrs import mgrs_tile, mgrs_tiles
from rsisr.grids.projection import LONLAT


def spot(longitude, latitude, degrees=0.001):
    return Grid(LONLAT, Affine(degrees, 0, longitude, 0, -degrees, latitude), 1, 1)


@pytest.mark.parametrize(
    ("name", "code", "left", "top"),
    [
        ("10SDG", 32610, 399960, 4200000),
        ("T33UUP", 32633, 300000, 5400000),
        ("56hlh", 32756, 300000, 6300040),
    ],
)
def test_a_tile_follows_from_its_name(name, code, left, top):
    expected = Grid(CRS.from_epsg(code), Affine(10, 0, left, 0, -10, top), 10980, 10980)
    assert mgrs_tile(name) == expected


@pytest.mark.parametrize("name", ["33UU", "61UUP", "00UUP", "33IUP", "33UAP", "33UUF", "33UUZ"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(UsageError, match=f"^{name}: "):
        mgrs_tile(name)


def test_a_square_in_two_bands_is_listed_once_and_found_under_both():
    assert mgrs_tiles(spot(-103.4, 31.96)) == ["13SFR"]
    assert mgrs_tile("13RFR") == mgrs_tile("13SFR")


@pytest.mark.parametrize(
    ("longitude", "latitude", "names"),
    [
        (1.44, 43.6, ["31TCJ"]),
        (12.3, 41.9, ["32TQM", "33TTG"]),
        (6.1, 45.5, ["31TGL"]),
        (151.2, -33.87, ["56HLH"]),
        (36.8, -0.04, ["37MBV", "37NBA"]),
        (179.9995, -17, ["01KAB", "60KZG"]),
        (4.5, 60.1, ["31VEG", "32VKM"]),
        (11.9, 78.9, ["31XFH", "33XVH"]),
        (0, -89, []),
    ],
)
def test_tiles_at_known_places(longitude, latitude, names):
    assert mgrs_tiles(spot(longitude, latitude)) == names


@pytest.mark.parametrize("name", ["31VEC", "31VEH", "31VFC", "31VFL", "31WGV", "33WUV", "37WCV"])
def test_tiles_at_the_rims_of_the_wider_zones(name):
    assert name in mgrs_tiles(mgrs_tile(name).cropped(Box(5000, 5000, 5010, 5010)))


def test_a_shared_edge_is_no_touch():
    below_the_overlap = mgrs_tile("33UVP").cropped(Box(978, 5000, 2000, 6000))
    assert mgrs_tiles(below_the_overlap) == ["33UVP"]
    assert mgrs_tiles(below_the_overlap.shifted(-1, 0)) == ["33UVP", "33UVQ"]


def test_an_antarctic_scene_spans_zones():
    scene = Grid(CRS.from_epsg(3031), Affine(30, 0, -115_000, 0, -30, -800_000), 7700, 7700)
    zones = {name[:3] for name in mgrs_tiles(scene)}
    assert zones == {"58C", "59C", "60C", "01C", "02C", "03C"}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.floats(-180, 180), st.floats(-83, 83))
@example(3.1, 56.05)
@example(3.1, 63.95)
@example(5.5, 64.05)
@example(9.1, 72.05)
@example(9.1, 71.95)
def test_every_place_has_tiles_that_hold_it(longitude, latitude):
    place = spot(longitude, latitude)
    names = mgrs_tiles(place)
    assert names
    assert len({name[:2] + name[3:] for name in names}) == len(names)
    assert all(overlaps(place, mgrs_tile(name)) for name in names)
