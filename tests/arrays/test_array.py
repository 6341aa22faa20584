"""`rsisr.upscale_array` gives what the file route gives."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from products import (
    CRS,
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    SENTINEL2_TRANSFORM,
    encode,
    landscape,
    seen_with_pan,
    write_landsat,
    write_raster,
    write_sentinel2,
    write_stack,
)
from running import read, upscaled

import rsisr

PLACE = {"transform": LANDSAT_TRANSFORM, "crs": CRS}


def holed():
    reflectance = landscape()
    reflectance[:, :9, :20] = np.nan
    return encode(reflectance)


def assert_same(result, file):
    assert (result.transform, result.crs) == (file.transform, file.crs)
    assert (result.pixels.dtype, result.names) == (file.pixels.dtype, file.descriptions)
    np.testing.assert_equal(result.nodata, file.nodata)
    np.testing.assert_array_equal(result.pixels, file.pixels)
    assert (result.scales, result.offsets) == (file.scales, file.offsets)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "bicubic", "grid": "native", "units": "sentinel2"},
        {"bands": "nir,red", "units": "reflectance", "tile_size": 32},
        {
            "scale": 2e-5,
            "offset": -0.1,
            "bbox": (350100, 5349000, 351000, 5349900),
            "bbox_crs": CRS,
        },
    ],
)
def test_the_values_are_those_of_the_file(tmp_path, options):
    result = rsisr.upscale_array(holed(), **PLACE, nodata=0, names=LANDSAT_NAMES, **options)
    assert_same(result, upscaled(write_stack(tmp_path / "in.tif", holed()), **options))
    assert {"bands", "units", "pan"} <= set(result.notes)


def test_a_pan_band_may_be_a_file_or_an_array(tmp_path):
    reflectance, fine = seen_with_pan()
    product = write_landsat(tmp_path / "scene", reflectance, pan=fine)
    file, pan = upscaled(product.folder), read(product.pan)
    assert file.tags["RSISR_PAN"].startswith("used")
    for given in (product.pan, (pan.pixels[0], pan.transform)):
        result = rsisr.upscale_array(product.pixels, **PLACE, names=LANDSAT_NAMES, pan=given)
        np.testing.assert_array_equal(result.pixels, file.pixels)


def test_a_qa_band_masks_clouds(tmp_path):
    product = write_landsat(tmp_path / "scene", cloud=landscape()[0] > 0.075)
    pixels = np.concatenate([product.pixels, read(product.qa).pixels])
    options = {"mask_clouds": True, "model": "bicubic"}
    result = rsisr.upscale_array(pixels, **PLACE, names=[*LANDSAT_NAMES, "qa_pixel"], **options)
    assert 0.02 < (result.pixels == 0).mean() < 0.5
    assert_same(result, upscaled(product.folder, **options))


def test_a_match_gives_the_reference_s_units(tmp_path):
    fine = landscape(192, 192)
    pixels = encode(fine.reshape(4, 64, 3, 64, 3).mean((2, 4)))
    options = {"match": write_sentinel2(tmp_path / "s2", fine, form="bands").folder}
    result = rsisr.upscale_array(pixels, **PLACE, names=LANDSAT_NAMES, **options)
    assert_same(result, upscaled(write_stack(tmp_path / "in.tif", pixels), **options))


def test_guides_and_uncertainty_are_those_of_the_file(tmp_path):
    fine = landscape(192, 192)
    pixels = encode(fine.reshape(4, 64, 3, 64, 3).mean((2, 4)))
    guide = write_sentinel2(tmp_path / "s2", fine, baseline="03.00", form="bands", scl=False)
    scene = write_stack(tmp_path / "in_20200610.tif", pixels)
    file = upscaled(scene, guide=guide.folder, uncertainty=tmp_path / "sigma.tif")
    for given in (guide.folder, (guide.pixels, SENTINEL2_TRANSFORM, "2020-06-15")):
        options = {"date": "2020-06-10", "guide": given, "uncertainty": True}
        result = rsisr.upscale_array(pixels, **PLACE, names=LANDSAT_NAMES, **options)
        assert "(5 days after) over" in result.notes["guides"]
        assert_same(result, file)
        np.testing.assert_array_equal(result.uncertainty, read(tmp_path / "sigma.tif").pixels)


def test_masked_and_south_up_arrays_are_the_same_scene():
    plain = rsisr.upscale_array(holed(), **PLACE, nodata=0).pixels
    masked = np.ma.masked_array(np.where(holed() == 0, 777, holed()), holed() == 0)
    np.testing.assert_array_equal(rsisr.upscale_array(masked, **PLACE).pixels, plain)
    flipped = LANDSAT_TRANSFORM @ Affine(1, 0, 0, 0, -1, 48)
    result = rsisr.upscale_array(holed()[:, ::-1], transform=flipped, crs=32633, nodata=0)
    np.testing.assert_array_equal(result.pixels, plain)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mgrs": "all"}, "one grid"),
        ({"pan": np.ones((95, 127))}, r"\(array, transform\)"),
        ({"crs": None}, "no CRS"),
        ({"mask_clouds": True}, "no QA band"),
        ({"units": "reflectance"}, "scale and offset are unknown"),
        ({"transform": LANDSAT_TRANSFORM @ Affine.scale(1 / 3)}, "pixels are 10 m"),
    ],
)
def test_what_cannot_be_done_is_refused(options, cause):
    with pytest.raises(rsisr.RsisrError, match=cause):
        rsisr.upscale_array(holed(), **PLACE | options)


def test_bands_last_is_refused():
    with pytest.raises(rsisr.RsisrError, match=r"\[bands, rows, columns\]"):
        rsisr.upscale_array(holed().transpose(1, 2, 0), **PLACE)


def test_an_open_dataset_is_an_input_and_stays_open(tmp_path):
    path = write_raster(tmp_path / "in.tif", holed(), nodata=0, names=LANDSAT_NAMES)
    with rasterio.open(path) as dataset:
        result = rsisr.upscale(dataset, tmp_path / "out.tif")
        assert not dataset.closed
    np.testing.assert_array_equal(read(result.output).pixels, upscaled(path).pixels)
