import datetime

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_array_equal
from products import (
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    encode,
    landscape,
    product_id,
    write_landsat,
    write_raster,
    write_stack,
)
from rasterio.enums import ColorInterp

from rsisr.errors import UsageError
from rsisr.readers import open_layer, open_raster, open_scene

REFLECTANCE = landscape(9, 13)
DN = encode(REFLECTANCE)


def numbered(path, names, dtype="uint16", **options):
    """A stack in which every band holds its own position."""
    pixels = np.arange(1, len(names) + 1, dtype=dtype)[:, None, None] * np.ones((2, 3), dtype)
    return write_raster(path, pixels, names=names, **options)


@pytest.mark.parametrize(
    ("names", "positions"),
    [
        (["NIR", "Red", "green", "BLUE"], [4, 3, 2, 1]),
        (["sr_b5", "sr_b4", "sr_b3", "sr_b2"], [4, 3, 2, 1]),
        ([f"SR_B{n}" for n in range(1, 8)] + ["ST_B10", "QA_PIXEL"], [2, 3, 4, 5]),
        ([f"SR_B{n}" for n in (1, 2, 3, 4, 5, 7)] + ["ST_B6"], [1, 2, 3, 4]),
        ([f"B{n}" for n in (1, 2, 3, 4, 5, 7)], [1, 2, 3, 4]),
        ([f"B{n:02}" for n in range(1, 8)], [2, 3, 4, 5]),
        ([f"B{n}" for n in (1, 10, 11, 2, 3, 4, 5, 8)], [4, 5, 6, 7]),
        (["band 5", "band 2", "Band_3", "band 4"], [2, 3, 4, 1]),
        (["ultra blue", "blue", "green", "red", "red edge", "nir08"], [2, 3, 4, 6]),
        ([f"{product_id('l5-l2')}_SR_B{n}" for n in range(1, 6)], [1, 2, 3, 4]),
        (["Band 1", "Band 2", "Band 3", "Band 4"], [1, 2, 3, 4]),
    ],
)
def test_bands_are_found_by_name(tmp_path, read, names, positions):
    assert read(numbered(tmp_path / "a.tif", names))[0][:, 0, 0].tolist() == positions


@pytest.mark.parametrize(
    ("name", "tags"), [("LT05_export.tif", {}), ("a.tif", {"SPACECRAFT_ID": "LANDSAT_7"})]
)
def test_the_sensor_decides_what_numbers_mean(tmp_path, read, name, tags):
    path = numbered(tmp_path / name, [f"B{n}" for n in range(1, 8)], tags=tags)
    assert read(path)[0][:, 0, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("names", [None, [f"layer.{n}" for n in range(1, 5)]])
def test_four_unnamed_bands_keep_their_order_and_claim_no_names(tmp_path, names):
    with open_scene(write_stack(tmp_path / "a.tif", DN, names=names)) as scene:
        assert_array_equal(scene.read(scene.grid.box)[0], DN)
        assert scene.band_names is None
        assert "four unnamed bands" in scene.origins["bands"]


@pytest.mark.parametrize(
    "names", [[""] * 7, ["B2", "B3", "B4", "B6"], ["0_B2", "1_B2", "0_B3", "0_B4", "0_B5"]]
)
def test_bands_are_never_guessed(tmp_path, refusal, names):
    assert "--bands" in refusal(numbered(tmp_path / "a.tif", names))


@pytest.mark.parametrize("bands", [[5, 4, 3, 2], ["5", "sr_b4", "green", "B02"]])
def test_bands_are_chosen_by_position_or_name(tmp_path, bands):
    path = numbered(tmp_path / "a.tif", [f"SR_B{n}" for n in range(1, 8)])
    with open_scene(path, bands) as scene:
        assert scene.chosen == ("nir", "red", "green", "blue")
        assert scene.read(scene.grid.box)[0][:, 0, 0].tolist() == [2, 3, 4, 5]


def test_wrong_choices_of_bands_are_refused(tmp_path, refusal):
    path = write_stack(tmp_path / "a.tif", DN)
    assert "from 1 to 4" in refusal(path, [0, 1, 2, 3])
    assert "SR_B2" in refusal(path, ["swir", 2, 3, 4])
    for bands in ([1, 1, 2, 3], ["red", "SR_B4"]):
        with pytest.raises(UsageError, match="twice"):
            open_scene(path, bands)


@pytest.mark.parametrize(
    ("pixels", "names", "units", "per_unit"),
    [
        (DN, LANDSAT_NAMES, (2.75e-5, -0.2), 2.75e-5),
        (DN.astype("float64"), LANDSAT_NAMES, (2.75e-5, -0.2), 2.75e-5),
        (REFLECTANCE, LANDSAT_NAMES, (1, 0), 1),
        (encode(REFLECTANCE, "hls"), LANDSAT_NAMES, (1e-4, 0), 1e-4),
        (encode(REFLECTANCE, "l7-l1"), LANDSAT_NAMES, None, 2.5e-3),
        (DN, None, None, 2.75e-5),
        (REFLECTANCE, None, (1, 0), 1),
    ],
)
def test_names_give_units_only_where_the_values_fit(tmp_path, pixels, names, units, per_unit):
    with open_scene(write_stack(tmp_path / "a.tif", pixels, names=names)) as scene:
        assert (scene.scales and (scene.scales[0], scene.offsets[0])) == units
        assert scene.reflectance_per_unit == pytest.approx(per_unit)


def test_scale_tags_follow_their_bands(tmp_path):
    path = write_stack(
        tmp_path / "a.tif", DN, names=LANDSAT_NAMES[::-1], scales=(4e-5, 3e-5, 2e-5, 1e-5)
    )
    with open_scene(path) as scene:
        assert scene.scales == (1e-5, 2e-5, 3e-5, 4e-5)


def test_a_stack_takes_its_facts_from_the_mtl_beside_it(tmp_path):
    product = write_landsat(tmp_path, kind="l8-l1")
    names = ("B2", "B3", "B4", "B5")
    path = write_stack(tmp_path / f"{product.id}_stack.tif", product.pixels, names=names)
    with open_scene(path) as stack, open_scene(product.metadata) as whole:
        assert stack.scales == whole.scales
        assert stack.date == datetime.date(2020, 6, 15)
        assert str(product.metadata) in stack.files


def test_a_south_up_file_is_flipped_with_its_mask(tmp_path):
    mask = np.ones(DN.shape[1:], bool)
    mask[1, 2] = False
    transform = LANDSAT_TRANSFORM @ Affine(1, 0, 0, 0, -1, DN.shape[1])
    path = write_stack(tmp_path / "a.tif", DN[:, ::-1], transform=transform, mask=mask[::-1])
    with open_scene(path) as scene:
        pixels, valid = scene.read(scene.grid.box._replace(top=1, bottom=4))
        assert scene.grid.transform == LANDSAT_TRANSFORM
    assert_array_equal(valid, mask[1:4])
    assert_array_equal(pixels, (DN * mask)[:, 1:4])


def test_a_rotated_file_stays_rotated(tmp_path):
    transform = LANDSAT_TRANSFORM @ Affine.rotation(170)
    with open_scene(write_stack(tmp_path / "a.tif", DN, transform=transform)) as scene:
        assert scene.grid.transform.almost_equals(transform)


def test_nir_in_bytes_is_not_an_alpha_mask(tmp_path, read):
    pixels = encode(REFLECTANCE, "l7-l1")
    assert_array_equal(read(write_raster(tmp_path / "a.tif", pixels))[0], pixels)


def test_a_real_alpha_band_is_a_mask_and_not_a_band(tmp_path, read, refusal):
    alpha = np.full((1, *DN.shape[1:]), 255, "uint8")
    alpha[0, 0] = 0
    path = write_raster(tmp_path / "a.tif", np.concatenate([DN, alpha]))
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [*dataset.colorinterp[:4], ColorInterp.alpha]
    assert_array_equal(read(path)[1], alpha[0] > 0)
    picture = np.concatenate([encode(REFLECTANCE[:3], "l7-l1"), alpha])
    assert "3 bands" in refusal(write_raster(tmp_path / "rgba.tif", picture))


def test_a_vrt_is_named_by_its_sources_and_owns_them(tmp_path):
    product = write_landsat(tmp_path, REFLECTANCE)
    bands = "".join(
        f'<VRTRasterBand dataType="{dtype}"><SimpleSource><SourceFilename relativeToVRT="1">'
        f"{path.name}</SourceFilename></SimpleSource></VRTRasterBand>"
        for path, dtype in zip(product.bands[::-1], ["UInt16", "Float32"] * 2, strict=True)
    )
    transform = ",".join(map(str, LANDSAT_TRANSFORM.to_gdal()))
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="13" rasterYSize="9"><SRS>EPSG:32633</SRS>'
        f"<GeoTransform>{transform}</GeoTransform>{bands}</VRTDataset>"
    )
    with open_scene(tmp_path / "a.vrt") as scene:
        assert_array_equal(scene.read(scene.grid.box)[0], DN)
        assert set(map(str, product.bands)) < set(scene.files)


def test_a_picture_needs_no_crs_and_keeps_its_black(tmp_path, refusal):
    pixels = encode(REFLECTANCE[:3], "l7-l1")
    pixels[:, 0] = 0
    path = write_raster(tmp_path / "a.png", pixels, crs=None, transform=None, driver="PNG")
    with open_raster(path, need_crs=False) as picture:
        values, valid = picture.read(picture.grid.box)
        assert (bool(picture.grid.crs), picture.nodata, valid.all()) == (False, None, True)
    assert_array_equal(values, pixels)
    assert "no CRS" in refusal(path, opener=open_raster)


@pytest.mark.parametrize("name", ["QA_RADSAT", "CLOUD_MASK", "ST_DRAD"])
def test_zero_in_a_band_of_flags_does_not_empty_a_raster(tmp_path, read, name):
    pixels = np.concatenate([DN, DN[:1] * 0])
    path = write_stack(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, name))
    values, valid = read(path, opener=open_raster)
    assert_array_equal(values, pixels)
    assert valid.all()


def test_a_layer_is_one_band(tmp_path, read, refusal):
    assert_array_equal(read(write_raster(tmp_path / "a.tif", DN[0]), opener=open_layer)[0], DN[0])
    assert "4 bands" in refusal(write_stack(tmp_path / "b.tif", DN), opener=open_layer)


@pytest.mark.parametrize("count", [5, 6])
@pytest.mark.parametrize("word", ["Band ", "b"])
def test_a_count_does_not_name_five_or_six_bands(tmp_path, refusal, word, count):
    names = [f"{word}{n + 1}" for n in range(count)]
    assert "--bands" in refusal(numbered(tmp_path / "LC08_a.tif", names))


@pytest.mark.parametrize(
    ("names", "fields", "blue"),
    [
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5", [0, 0, 0, 1, 1], "SR_B1"),
        ("Band1 Band2 Band3 Band4 Band5 Band6 Band7", [0, 0, 0, 1, 1, 1, 2], "Band1"),
        ("B1 B2 B3 B4 B5 B7", [0, 0, 0, 0, 1, 1], "B2"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5", [0, 0, 0, 0, 1], "SR_B2"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5", [0, 1, 2, 3, 4], "SR_B2"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5", [0, 0, 0, 0, 0], None),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 ST_B6", [0, 0, 0, 0, 0, 2], "SR_B1"),
    ],
)
def test_the_break_before_nir_tells_the_sensor(tmp_path, refusal, names, fields, blue):
    pixels = np.random.default_rng(0).integers(8000, 20000, (5, 40, 40), "uint16")[fields]
    pixels[np.array(fields) > 0] += 2000
    path = write_stack(tmp_path / "a.tif", pixels, names=names.split())
    if blue is None:
        assert "--bands blue=2,green=3,red=4,nir=5" in refusal(path)
    else:
        with open_scene(path) as scene:
            assert scene.band_names[0] == blue


def test_four_names_are_colours_or_counters(tmp_path, read, refusal):
    assert read(numbered(tmp_path / "a.tif", list("NRGB")))[0][:, 0, 0].tolist() == [4, 3, 2, 1]
    for word in ("stack_", "lyr"):
        assert read(numbered(tmp_path / "b.tif", [f"{word}{n}" for n in range(1, 5)]))[1].all()
    message = refusal(numbered(tmp_path / "c.tif", ["NDVI", "EVI", "NDWI", "LST"]))
    assert "NDVI, EVI, NDWI, LST" in message
    assert "--bands" in message


@pytest.mark.parametrize(("unit", "dtype"), [(1, "float32"), (1, "float64"), (10_000, "int16")])
def test_rescaled_fill_in_all_bands_is_nodata(tmp_path, read, unit, dtype):
    pixels = REFLECTANCE.copy()
    pixels[:, 0, 0] = pixels[0, 1, 1] = -0.2
    path = write_stack(tmp_path / "a.tif", (pixels * unit).astype(dtype), nodata=None)
    assert np.argwhere(~read(path)[1]).tolist() == [[0, 0]]
