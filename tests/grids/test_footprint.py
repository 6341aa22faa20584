import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import transform

from rsisr.errors import GridError
from rsisr.grids.footprint import describe, footprint, overlaps
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT


def square(code, left, top, side=230_000):
    return Grid(CRS.from_epsg(code), Affine(side / 100, 0, left, 0, -side / 100, top), 100, 100)


FIJI = square(32660, 700_000, -1_800_000)
SOUTH_POLE = square(3031, -100_000, 100_000)


def test_sides_bend():
    scene = square(32633, 385_000, 8_000_000)
    _, (middle_of_top,) = transform(scene.crs, LONLAT, [500_000], [8_000_000])
    assert footprint(scene, LONLAT).bounds[3] == pytest.approx(middle_of_top, abs=1e-6)


def test_the_antimeridian_cuts_a_footprint_in_two():
    lonlat = footprint(FIJI, LONLAT)
    assert len(lonlat.geoms) == 2
    assert 4 < lonlat.area < 5
    assert describe(FIJI) == "longitude 178.872 to -178.934, latitude -18.350 to -16.243"


def test_a_footprint_round_a_pole_holds_every_longitude():
    lonlat = footprint(SOUTH_POLE, LONLAT)
    assert shapely.intersects_xy(lonlat, range(-180, 181), -89.5).all()
    assert describe(SOUTH_POLE) == "longitude -180.000 to 180.000, latitude -90.000 to -88.308"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (FIJI, square(32701, 200_000, 8_100_000, 10_000), True),
        (FIJI, square(32760, 700_000, 8_100_000, 10_000), True),
        (FIJI, square(32660, 930_000, -1_800_000), False),
        (FIJI, square(4326, 180.2, -17, 0.1), True),
        (FIJI, square(4326, -179.8, -17, 0.1), True),
        (FIJI, square(4326, 0, -17, 1), False),
        (FIJI, square(32630, 700_000, -1_800_000), False),
        (FIJI, square(32645, 400_000, 100_000), False),
        (square(4326, 179.5, 0, 1), square(4326, -179.9, 0, 1), True),
        (SOUTH_POLE, square(4326, 100, -89.5, 0.2), True),
        (SOUTH_POLE, square(3976, -5000, 5000, 10_000), True),
        (SOUTH_POLE, square(3413, -100_000, 100_000), False),
    ],
)
def test_overlaps(first, second, expected):
    assert overlaps(first, second) == overlaps(second, first) == expected


def test_a_crs_off_the_earth_gets_one_line():
    local = Grid(CRS.from_wkt('LOCAL_CS["site",UNIT["metre",1]]'), Affine.scale(30, -30), 4, 4)
    with pytest.raises(GridError, match="in site have no place in WGS 84"):
        describe(local)
