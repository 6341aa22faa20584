"""Results on other grids, and parts of them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from products import LANDSAT_TRANSFORM, encode, landscape, write_raster, write_stack
from rasterio.warp import transform, transform_bounds
from running import centres, part_of, read, upscaled

from rsisr.errors import GridError, InputError, UsageError
from rsisr.jobs import targets
from rsisr.readers import open_raster


def like(path, place, crs, shape=(200, 200)):
    return write_raster(path, np.ones(shape, "uint8"), transform=place, crs=crs)


def test_the_default_grid_is_the_lattice_around_the_input(tmp_path):
    result = upscaled(write_stack(tmp_path / "in.tif"))
    assert result.transform == Affine(10, 0, 350_020, 0, -10, 5_350_010)
    assert (result.shape, result.crs) == ((145, 193), "EPSG:32633")


def test_degrees_get_the_nested_grid(tmp_path):
    place = Affine(0.000269, 0, 13, 0, -0.000269, 62)
    result = upscaled(write_stack(tmp_path / "in.tif", transform=place, crs="EPSG:4326"))
    assert result.transform.almost_equals(place @ Affine.scale(1 / 3), 1e-12)
    assert result.shape == (144, 192)


@pytest.mark.parametrize("metres", [10, 500])
def test_other_pixel_sizes_are_refused(tmp_path, metres):
    scene = write_stack(tmp_path / "in.tif", transform=Affine(metres, 0, 35e4, 0, -metres, 535e4))
    with pytest.raises(InputError, match=f"{metres} m, but fast expects 30 m"):
        upscaled(scene)


def test_the_other_hemisphere_is_relabelled(tmp_path):
    scene = write_stack(tmp_path / "in.tif", transform=Affine(30, 0, 350_025, 0, -30, -2_000_025))
    own = upscaled(scene)
    assert (own.crs, own.transform) == ("EPSG:32733", Affine(10, 0, 350_020, 0, -10, 7_999_980))
    place = Affine.translation(0, -1e7) @ own.transform
    result = upscaled(scene, like=like(tmp_path / "usgs.tif", place, "EPSG:32633", own.shape))
    assert (result.crs, result.transform) == ("EPSG:32633", place)
    assert (result.pixels == own.pixels).all()
    assert upscaled(scene, grid="native", model="bicubic").crs == "EPSG:32633"


def test_a_box_takes_its_own_hemisphere(tmp_path):
    scene = write_stack(tmp_path / "in.tif", transform=Affine(30, 0, 350_025, 0, -30, 1005))
    whole = upscaled(scene, model="bicubic")
    box = {"bbox": (350_100, -300, 350_500, -100), "bbox_crs": "EPSG:32633"}
    part = upscaled(scene, model="bicubic", **box)
    assert (whole.crs, part.crs, part.bounds[3]) == ("EPSG:32633", "EPSG:32733", 9_999_900)
    assert (part.pixels == whole.pixels[:, 111:131, 8:48]).all()


def test_web_mercator_gives_ten_metres_on_the_ground(tmp_path):
    place = Affine(50, 0, 1_450_000, 0, -50, 6_980_000)
    scene = write_stack(tmp_path / "in.tif", transform=place, crs="EPSG:3857")
    result = upscaled(scene, model="bicubic")
    assert (result.crs, result.transform.a, result.transform.c % 10) == ("EPSG:32633", 10, 0)
    assert result.valid.sum() == pytest.approx(144 * 192, rel=0.04)


@pytest.mark.parametrize("latitude", [53, 68, -77])
def test_gdalwarps_pixels_in_degrees_are_taken_and_twice_their_size_is_not(tmp_path, latitude):
    size = 30 / 111_195 * np.sqrt((1 + np.cos(np.radians(latitude)) ** -2) / 2)
    fine, coarse = (
        write_stack(
            tmp_path / f"{n}.tif",
            transform=Affine(n * size, 0, 13, 0, -n * size, latitude),
            crs="EPSG:4326",
        )
        for n in (1, 2)
    )
    assert upscaled(fine, model="bicubic").shape == (144, 192)
    with pytest.raises(InputError, match="expects 30 m"):
        upscaled(coarse, model="bicubic")


@pytest.mark.parametrize(
    ("crs", "place"),
    [
        ("EPSG:3857", Affine(20, 0, 20_035_500, 0, -20, -1_938_500)),
        ("EPSG:3857", Affine(20, 0, -20_039_500, 0, -20, -1_938_500)),
        ("EPSG:4087", Affine(20, 0, 20_035_500, 0, -20, -1_909_500)),
    ],
)
def test_a_grid_that_runs_past_180_degrees_holds_the_whole_scene(tmp_path, crs, place):
    corner = Affine(30, 0, 818_025, 0, -30, -1_900_005)
    scene = write_stack(tmp_path / "in.tif", transform=corner, crs="EPSG:32660")
    result = upscaled(scene, model="bicubic", like=like(tmp_path / "a.tif", place, crs))
    assert result.valid[:, :100].any()
    assert result.valid[:, 101:].any()
    assert result.valid.sum() * 20**2 == pytest.approx(48 * 64 * 30**2 * 1.08, rel=0.06)


@pytest.mark.parametrize(
    ("crs", "corner", "other"),
    [
        ("EPSG:32633", (290_025, 5_350_005), "EPSG:32632"),
        ("EPSG:32660", (818_025, -1_900_005), "EPSG:32701"),
        ("EPSG:3031", (300_015, -1_300_005), "EPSG:32758"),
    ],
    ids=["next-zone", "antimeridian", "antarctic"],
)
def test_a_warp_keeps_a_ramp_and_ignores_the_window(tmp_path, crs, corner, other):
    place = Affine(30, 0, corner[0], 0, -30, corner[1])
    rows, columns = np.indices((60, 60))
    ramp = np.stack([1000.0 + 30 * columns, 1000.0 + 30 * rows] * 2).astype("float32")
    scene = write_stack(tmp_path / "in.tif", ramp, transform=place, crs=crs)
    (x,), (y,) = transform(crs, other, [corner[0] + 900], [corner[1] - 900])
    grid = Affine(10, 0, round(x, -1) - 1500, 0, -10, round(y, -1) + 1500)
    result = upscaled(scene, like=like(tmp_path / "a.tif", grid, other, (300, 300)), tile_size=32)
    assert (result.crs, result.transform, result.shape) == (other, grid, (300, 300))
    assert result.valid.sum() == pytest.approx(180**2, rel=0.05)
    middle = np.s_[125:175, 125:175]
    back = transform(other, crs, *(axis[middle].ravel() for axis in centres(result)))
    expected = 1000 + 30 * (np.array(~place @ np.array(back)) - 0.5)
    assert np.abs(result.values[:2, *middle].reshape(2, -1) - expected).max() < 0.3
    window = like(tmp_path / "b.tif", grid @ Affine.translation(131, 77), other, (90, 70))
    part = upscaled(scene, like=window, tile_size=32)
    assert np.abs(part.values - part_of(result, part))[:, part.valid].max() < 0.05


@pytest.mark.parametrize(
    "url",
    [
        "https://example.org/s2.tif?sig=a/secret",
        "https://me:secret@example.org/s2.tif",
        "/vsicurl/https://example.org/s2.tif?secret",
    ],
)
def test_a_grids_description_holds_no_secret(tmp_path, monkeypatch, url):
    scene = open_raster(write_stack(tmp_path / "in.tif"))
    monkeypatch.setattr(targets, "open_raster", lambda *_: replace(scene, source=url))
    (target,) = targets.find_targets(scene, recipe=None, like=url)
    assert target.description == "the grid of s2.tif"


def test_an_mgrs_tile_is_exact(tmp_path):
    scene = write_stack(tmp_path / "in.tif")
    tile, own = (
        upscaled(scene, mgrs="33UUP", bbox=(35e4, 5349e3, 351e3, 535e4), bbox_crs="EPSG:32633"),
        upscaled(scene),
    )
    assert tile.bounds == (35e4, 5349e3, 351e3, 535e4)
    assert (tile.pixels[:, :, 2:] == own.pixels[:, 1:101, :98]).all()


def test_all_tiles_leaves_out_those_that_only_the_frame_touches(tmp_path):
    import rasterio

    from rsisr import upscale

    # 33UUP ends at 409,800 m east, and 33UVP starts at 399,960 m.
    pixels = encode(landscape(8, 400))
    place = Affine(30, 0, 390_015, 0, -30, 5_350_005)
    both = upscale(
        write_stack(tmp_path / "a.tif", pixels, transform=place), tmp_path / "x.tif", mgrs="all"
    )
    assert [path.name for path in both.outputs] == ["x_33UUP.tif", "x_33UVP.tif"]
    with rasterio.open(both.outputs[0]) as tile:
        assert (tile.shape, tile.transform) == ((10980, 10980), Affine(10, 0, 3e5, 0, -10, 54e5))
    pixels[:, :, 300:] = 0
    one = upscale(
        write_stack(tmp_path / "b.tif", pixels, transform=place), tmp_path / "y.tif", mgrs="all"
    )
    assert [path.name for path in one.outputs] == ["y_33UUP.tif"]


def test_a_box_has_the_values_of_the_whole_scene(tmp_path, model):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(70, 70)))
    whole = upscaled(scene, model=model, tile_size=32)
    box = transform_bounds("EPSG:32633", "EPSG:4326", 350_700, 5_349_000, 351_200, 5_349_400)
    part = upscaled(scene, model=model, tile_size=32, bbox=box)
    assert max(part.shape) < 60
    assert np.abs(part.values - part_of(whole, part)).max() <= 1


def test_only_the_tiles_of_a_box_are_computed(tmp_path):
    from rsisr import upscale

    totals = []
    scene = write_stack(tmp_path / "in.tif", encode(landscape(128, 128)))
    box = {"bbox": (351_000, 5_348_000, 351_100, 5_348_100), "bbox_crs": "EPSG:32633"}
    upscale(
        scene, tmp_path / "out.tif", tile_size=16, progress=lambda _, n: totals.append(n), **box
    )
    assert 0 < totals[-1] <= 4 * 16 * 16


def test_an_aoi_masks_what_it_does_not_touch(tmp_path):
    ring = np.transpose(
        transform(
            "EPSG:32633",
            "EPSG:4326",
            [350_200, 351_200, 350_200, 350_200],
            [5_349_800, 5_349_800, 5_348_800, 5_349_800],
        )
    )
    aoi = tmp_path / "field.geojson"
    aoi.write_text(json.dumps({"type": "Polygon", "coordinates": [ring.tolist()]}), "utf-8-sig")
    scene = write_stack(tmp_path / "in.tif")
    part, whole = upscaled(scene, aoi=aoi), upscaled(scene)
    assert part.valid.mean() == pytest.approx(0.5, abs=0.03)
    assert (part.values == part_of(whole, part))[:, part.valid].all()


@pytest.mark.parametrize(
    "text", ["<html>", "[]", '{"type": "Point", "coordinates": [1, 2]}', "[" * 99999]
)
def test_a_bad_aoi_is_named(tmp_path, text):
    (tmp_path / "field.geojson").write_text(text)
    with pytest.raises(InputError, match=r"field\.geojson"):
        upscaled(write_stack(tmp_path / "in.tif"), aoi=tmp_path / "field.geojson")


@pytest.mark.parametrize("options", [{"mgrs": "10SDG"}, {"bbox": (1, 2, 3, 4)}])
def test_no_overlap_shows_both_footprints(tmp_path, options):
    with pytest.raises(GridError, match=r"longitude.*longitude"):
        upscaled(write_stack(tmp_path / "in.tif"), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize(
    "options",
    [
        {"grid": "native", "mgrs": "33UUP"},
        {"grid": "utm"},
        {"tile_size": 0},
        {"bbox": (1, 2)},
        {"route": "smooth"},
    ],
)
def test_wrong_options_are_usage_errors(tmp_path, options):
    with pytest.raises(UsageError):
        upscaled(write_stack(tmp_path / "in.tif"), **options)


def test_south_up_gives_the_same_file(tmp_path):
    pixels = encode(landscape())
    flipped = LANDSAT_TRANSFORM @ Affine(1, 0, 0, 0, -1, 48)
    south = upscaled(write_stack(tmp_path / "s.tif", pixels[:, ::-1], transform=flipped))
    north = read(upscaled(write_stack(tmp_path / "n.tif", pixels)).path)
    assert south.transform == north.transform
    assert (south.pixels == north.pixels).all()
