"""Which band is which."""

import json

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from products import (
    KINDS,
    LANDSAT_TRANSFORM,
    countryside,
    encode,
    mtl_groups,
    mtl_text,
    product_id,
    write_landsat,
    write_raster,
)
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import BandsError
from rsisr.readers import find_products, open_scene

GROUND = countryside()
DN = encode(GROUND)
OLI_NAMES = [f"SR_B{n}" for n in range(1, 8)]


@pytest.mark.parametrize("name", ["landsat_5", "plot_LT5", "landsat7_8_9", "landsat_1"])
@pytest.mark.parametrize(("word", "count"), [("SR_B", 7), ("B", 7), ("SR_B", 5)])
def test_a_files_name_is_the_weakest_clue(tmp_path, name, word, count):
    names = [f"{word}{n + 1}" for n in range(count)]
    with open_scene(write_raster(tmp_path / f"{name}.tif", DN[:count], names=names)) as scene:
        assert_array_equal(scene.read(scene.grid.box)[0], DN[1:5])
        assert scene.sensor is None
        assert ("overrule" in scene.origins["bands"]) == (name[-1] == "5" and "SR_B6" not in names)


def test_bands_1_to_4_need_a_nir_band_among_them(tmp_path, read, refusal):
    path = write_raster(tmp_path / "oli.tif", DN[:4], names=OLI_NAMES[:4])
    assert "no NIR in SR_B4; give --bands blue=2,green=3,red=4 for" in refusal(path)
    assert_array_equal(read(path, ["blue=2", "green=3", "red=4"])[0], DN[1:4])
    assert_array_equal(
        read(write_raster(tmp_path / "tm.tif", DN[1:5], names=OLI_NAMES[:4]))[0], DN[1:5]
    )


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("order", [[1, 2, 3, 4], [3, 2, 1, 4], [4, 3, 2, 1]])
def test_the_order_of_unnamed_bands_is_held_against_the_pixels(tmp_path, read, order, tagged):
    path = write_raster(tmp_path / "a.tif", DN[order], **{"photometric": "RGB"} if tagged else {})
    assert_array_equal(read(path)[0], DN[1:5])


def test_colour_tags_stand_where_the_pixels_say_nothing(tmp_path, read):
    path = write_raster(tmp_path / "a.tif", DN[[3, 2, 1, 4], :3, :3], photometric="RGB")
    with rasterio.open(path) as dataset:
        assert dataset.colorinterp[0] == ColorInterp.red
    assert_array_equal(read(path)[0], DN[1:5, :3, :3])


@pytest.mark.parametrize(
    ("name", "pixels", "hint"),
    [
        ("LE07_a", DN[1:], "1,2,3,4"),
        ("LE07_a", DN[:, :2], "1,2,3,4"),
        ("LC08_a", DN[1:], "1,2,3,4"),
        ("a", DN, "2,3,4,5"),
    ],
)
def test_the_hint_fits_the_sensor_and_the_pixels(tmp_path, refusal, name, pixels, hint):
    assert refusal(write_raster(tmp_path / f"{name}.tif", pixels)).endswith(f"--bands {hint}")


def test_positions_are_checked_and_assignments_stand(tmp_path, read, refusal):
    path = write_raster(tmp_path / "a.tif", DN[1:])
    for wrong in ([2, 3, 4, 5], [3, 2, 1, 4], [3, 4]):
        assert "in bands 1,2,3,4" in refusal(path, wrong)
    with open_scene(path, [1, 2, 3, 4, 5, 6]) as scene:
        assert scene.chosen == tuple(Band)[1:]
    assert_array_equal(read(path, ["nir=4", "red=3"])[0], DN[3:5])


def test_a_subset_is_read_when_it_is_named(tmp_path, read, refusal):
    named = write_raster(tmp_path / "named.tif", DN[3:5], names=OLI_NAMES[3:5])
    bare = write_raster(tmp_path / "bare.tif", DN[3:5])
    for path in (named, bare):
        assert refusal(path).endswith("--bands red,nir")
        assert_array_equal(read(path, ["red", "nir"])[0], DN[3:5])
    picture = write_raster(tmp_path / "rgb.tif", DN[[3, 2, 1]])
    assert "other way round" in refusal(picture, ["blue", "green", "red"])
    assert_array_equal(read(picture, ["red", "green", "blue"])[0], DN[1:4])


def test_without_a_core_band_the_shortest_chosen_one_is_read(tmp_path):
    path = write_raster(tmp_path / "a.tif", DN[5:], names=["swir16", "swir22"])
    with open_scene(path, ["swir2", "swir1"]) as scene:
        assert (scene.bands, list(scene.further)) == (("swir1",), ["swir2"])


@pytest.mark.parametrize("kind", ["l8-l2", "l5-l2", "l7-l1", "l8-c1-sr", "hls"])
def test_every_reflective_band_keeps_its_identity_and_its_own_mask(tmp_path, kind):
    product, stored = write_landsat(tmp_path, GROUND[1:5], kind=kind), KINDS[kind]
    ground = GROUND.copy()
    ground[5, 3, 4] = np.nan
    is_tm = stored.numbers[0] == 1
    for row, number in ((5, 5), (6, 7), (0, 6)) if is_tm else ((5, 6), (6, 7), (0, 1)):
        name = product.id + stored.band.format(number)
        (tmp_path / name).unlink(missing_ok=True)  # or GDAL deletes the MTL with it
        write_raster(tmp_path / name, encode(ground[row], kind), nodata=stored.fill)
    with open_scene(tmp_path, "all") as scene:
        assert (scene.bands, scene.chosen) == (CORE_BANDS, tuple(Band)[is_tm:])
        assert scene.read(scene.grid.box)[1].all()
        assert scene.level == ("top of atmosphere" if kind == "l7-l1" else "surface")
        for band, part in scene.further.items():
            values, valid = part.read(part.grid.box)
            found = np.where(valid, values[0] * part.scales[0] + part.offsets[0], np.nan)
            assert_allclose(found, ground[list(Band).index(band)], atol=stored.scale)
    with open_scene(tmp_path, [7, "nir08"]) as scene:
        assert (scene.bands, scene.chosen) == (CORE_BANDS, ("swir2", "nir"))


@pytest.mark.parametrize("band", ["ST_B10", "QA_PIXEL", 8, 9, "thermal", "lwir11"])
def test_thermal_and_qa_bands_are_refused_by_name(tmp_path, band):
    path = write_raster(
        tmp_path / "a.tif", DN[[*range(7), 0, 0]], names=[*OLI_NAMES, "ST_B10", "QA_PIXEL"]
    )
    with pytest.raises(BandsError, match="not upscaled"):
        open_scene(path, ["red", band])


@pytest.mark.parametrize(
    "naming",
    [
        {"tags": {f"Band_{n}": word for n, word in enumerate(["NIR", "Blue", "Green", "Red"], 1)}},
        {"names": [f"Layer (Band 1:{product_id()}_SR_B{n}.TIF)" for n in (5, 2, 3, 4)]},
        {"names": ["Near Infrared (NIR)", "Band 2 - Blue", "Band 3 - Green", "Band 4 - Red"]},
    ],
)
def test_names_are_found_where_programs_put_them(tmp_path, read, naming):
    tiny = DN[:, :3, :3]
    assert_array_equal(
        read(write_raster(tmp_path / "a.tif", tiny[[4, 1, 2, 3]], **naming))[0], tiny[1:5]
    )


@pytest.mark.parametrize("folder", [".", "gap_mask"])
def test_gap_masks_are_no_product(tmp_path, read, folder):
    product = write_landsat(tmp_path, kind="l7-l1")
    for number in range(1, 6):
        write_raster(tmp_path / folder / f"{product.id}_GM_B{number}.TIF", product.pixels[0] // 255)
    assert find_products(tmp_path) == [str(tmp_path)]
    assert_array_equal(read(tmp_path)[0], product.pixels)


@pytest.mark.parametrize("key", ["BAND{}_FILE_NAME", "FILE_NAME_BAND_{}"])
def test_the_mtl_names_the_files_of_an_old_product(tmp_path, key):
    pixels, files = encode(GROUND, "l7-l1"), {}
    for row, number in enumerate((1, 2, 3, 4, 5, 7), 1):
        name = f"L7{1 + number // 7}192026_02620000615_B{number}0.TIF"
        files[key.format(number)] = write_raster(tmp_path / name, pixels[row]).name
    facts = {"SPACECRAFT_ID": "Landsat7", "ACQUISITION_DATE": "2000-06-15", **files}
    facts["SCENE_CENTER_SCAN_TIME"] = "09:51:02.5Z"
    (tmp_path / "L71192026_02620000615_MTL.txt").write_text(mtl_text({"PRODUCT_METADATA": facts}))
    for source in (tmp_path, tmp_path / name):
        with open_scene(source, "all") as scene:
            assert_array_equal(scene.read(scene.grid.box)[0], pixels[1:5])
            assert list(scene.further) == ["swir1", "swir2"]
            assert scene.time.isoformat() == "2000-06-15T09:51:02+00:00"
            assert "no reflectance gains" in scene.origins["units"]


def test_an_unnamed_stack_takes_its_gains_from_the_mtl(tmp_path):
    name = product_id("l8-l1")
    (tmp_path / f"{name}_MTL.txt").write_text(mtl_text(mtl_groups("l8-l1")))
    with open_scene(write_raster(tmp_path / f"{name}.tif", encode(GROUND[1:5], "l8-l1"))) as scene:
        assert scene.scales[0] == pytest.approx(KINDS["l8-l1"].scale)


@pytest.mark.parametrize(
    ("driver", "written", "given"),
    [("ENVI", "a.dat", "a.hdr"), ("ENVI", "a", "a.hdr"), ("RRASTER", "a.grd", "a.grd")],
)
def test_envi_and_r_files_are_read(tmp_path, read, driver, written, given):
    write_raster(tmp_path / written, DN, names=OLI_NAMES, driver=driver)
    assert_array_equal(read(tmp_path / given)[0], DN[1:5])


@pytest.mark.parametrize("south_up", [False, True])
def test_netcdf_variables_are_placed_by_their_coordinates(tmp_path, south_up):
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("rioxarray")
    x, y = (LANDSAT_TRANSFORM @ ((np.arange(n) + 0.5,) * 2) for n in (64, 48))
    names = dict(zip(["blue", "green", "red", "nir08"], GROUND[1:5].astype("float32"), strict=True))
    cube = xarray.Dataset(
        {name: (("y", "x"), band) for name, band in names.items()}, {"x": x[0], "y": y[1]}
    )
    cube = cube.rio.write_crs(32633).rio.write_transform().rio.write_coordinate_system()
    cube = cube.isel(x=slice(4, None), y=slice(2, None)).sortby("y", ascending=south_up)
    cube.to_netcdf(tmp_path / "a.nc", engine="scipy")
    with open_scene(*find_products(tmp_path)) as scene:
        assert scene.grid.transform @ (0, 0) == LANDSAT_TRANSFORM @ (4, 2)
        assert_allclose(scene.read(scene.grid.box)[0], GROUND[1:5, 2:, 4:], rtol=1e-6)


def test_a_zarr_store_is_one_raster(tmp_path):
    store = tmp_path / "a.zarr"
    left, top = LANDSAT_TRANSFORM @ (0.5, 0.5)
    arrays = dict(zip(["blue", "green", "red", "nir08"], DN[1:5], strict=True))
    for name, values in (
        arrays | {"x": left + 30.0 * np.arange(64), "y": top - 30.0 * np.arange(48)}
    ).items():
        (store / name).mkdir(parents=True)
        form = {"zarr_format": 2, "shape": values.shape, "chunks": values.shape, "order": "C"}
        form |= {"dtype": values.dtype.str, "compressor": None, "filters": None, "fill_value": None}
        place = {"_ARRAY_DIMENSIONS": ["y", "x"], "_CRS": {"wkt": CRS.from_epsg(32633).to_wkt()}}
        (store / name / ".zarray").write_text(json.dumps(form))
        (store / name / ".zattrs").write_text(
            json.dumps(place if name in arrays else {"_ARRAY_DIMENSIONS": [name]})
        )
        (store / name / ".".join("0" * values.ndim)).write_bytes(values.tobytes())
    (store / ".zgroup").write_text('{"zarr_format": 2}')
    with open_scene(*find_products(tmp_path)) as scene:
        assert scene.grid.transform == LANDSAT_TRANSFORM
        assert_array_equal(scene.read(scene.grid.box)[0], DN[1:5])


@pytest.mark.parametrize(("hemisphere", "code"), [("", 32633), ("+south", 32733)])
def test_an_unknown_datum_on_the_wgs_84_ellipsoid_is_its_utm_zone(tmp_path, hemisphere, code):
    crs = CRS.from_string(f"+proj=utm +zone=33 {hemisphere} +ellps=WGS84 +units=m")
    write_landsat(tmp_path, kind="hls", crs=crs)
    with open_scene(tmp_path) as scene:
        assert scene.grid.crs.to_epsg(confidence_threshold=100) == code


def test_an_order_that_the_pixels_only_suggest_is_refused(tmp_path, read, refusal):
    pixels = encode(GROUND[[3, 2, 3, 4]] * np.array([1, 1, 0.75, 1])[:, None, None])
    path = write_raster(tmp_path / "a.tif", pixels)
    assert "--bands 3,2,1,4" in refusal(path)
    assert_array_equal(read(path, [3, 2, 1, 4])[0], pixels[[2, 1, 0, 3]])


def test_haze_does_not_make_blue_pass_for_red(tmp_path, read):
    haze = np.array([0.8, 0.45, 0.25, 0.05])[:, None, None] * np.linspace(0, 1, 48)[:, None]
    pixels = encode(GROUND[1:5] + haze)
    assert_array_equal(read(write_raster(tmp_path / "a.tif", pixels))[0], pixels)


def test_over_muddy_water_red_does_not_pass_for_nir(tmp_path, read):
    silt, other = (countryside(seed=seed)[4] for seed in (1, 2))
    means = np.array([0.01, 0.024, 0.055, 0.04, 0.002, 0.001, 0.001])[:, None, None]
    pixels = encode(means + 0.02 * np.stack([silt, silt, 2 * silt, *[other] * 4]))
    assert_array_equal(read(write_raster(tmp_path / "a.tif", pixels), [2, 3, 4, 5])[0], pixels[1:5])
