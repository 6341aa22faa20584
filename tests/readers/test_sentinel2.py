import datetime

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from products import (
    SENTINEL2_NAMES,
    SENTINEL2_TRANSFORM,
    encode,
    landscape,
    pack,
    write_raster,
    write_sentinel2,
    write_stack,
)

from rsisr.grids.box import Box
from rsisr.readers import open_scene, open_sentinel2

REFLECTANCE = landscape(32, 40)


def reflectance_of(source):
    with open_sentinel2(source) as scene:
        assert scene.date == datetime.date(2020, 6, 15)
        assert scene.grid.transform == SENTINEL2_TRANSFORM
        return (scene.read(scene.grid.box)[0].T * scene.scales + scene.offsets).T


@pytest.mark.parametrize("baseline", ["02.12", "05.09"])
def test_every_form_and_baseline_gives_the_same_reflectance(tmp_path, baseline):
    safe = write_sentinel2(tmp_path, REFLECTANCE, baseline=baseline)
    loose = write_sentinel2(tmp_path / "loose", REFLECTANCE, baseline=baseline, form="bands")
    place = {"names": SENTINEL2_NAMES[::-1], "transform": SENTINEL2_TRANSFORM}
    stack = write_stack(tmp_path / "s2_2020-06-15.tif", safe.pixels[::-1], **place)
    floats = write_stack(tmp_path / "20200615.tif", REFLECTANCE[::-1], **place)
    zipped = pack(safe.folder, tmp_path / "a.zip")
    forms = (safe.folder, safe.metadata, safe.bands[1], zipped, loose.folder, loose.bands[3])
    for form in (*forms, stack, floats):
        assert_allclose(reflectance_of(form), REFLECTANCE, atol=6e-5, err_msg=str(form))


@pytest.mark.parametrize("form", ["safe", "bands"])
def test_an_old_desert_is_not_taken_for_an_offset(tmp_path, form):
    name = "S2A_MSIL2A_20200615T100031_N0212_R122_T33UUP_20200615T120000"
    product = write_sentinel2(tmp_path / name, REFLECTANCE + 0.2, baseline="02.12", form=form)
    assert_allclose(reflectance_of(product.folder), REFLECTANCE + 0.2, atol=6e-5)


def test_dark_pixels_outrank_metadata_that_a_mirror_kept(tmp_path):
    mirror = write_sentinel2(tmp_path / "mirror", REFLECTANCE, baseline="02.12", form="bands")
    write_sentinel2(tmp_path, REFLECTANCE).metadata.rename(mirror.folder / "MTD_MSIL2A.xml")
    assert_allclose(reflectance_of(mirror.folder), REFLECTANCE, atol=6e-5)


def test_the_scene_classes_are_served_at_10_m(tmp_path):
    cloud, shadow = np.zeros((2, 32, 40), bool)
    cloud[4:8, 10:16] = shadow[20:22, 0:4] = True
    product = write_sentinel2(tmp_path, REFLECTANCE, cloud=cloud, shadow=shadow)
    with open_sentinel2(product.folder) as scene:
        assert_array_equal(scene.qa.cloud(Box(3, 7, 30, 33)), cloud[3:30, 7:33])
        assert_array_equal(scene.qa.unusable(scene.grid.box.padded(3)), np.pad(cloud | shadow, 3))


def test_an_incomplete_product_says_what_it_lacks(tmp_path, refusal):
    product = write_sentinel2(tmp_path, REFLECTANCE)
    product.bands[3].unlink()
    assert "B08 (NIR)" in refusal(product.folder, opener=open_sentinel2)
    product.metadata.write_text("<cut")
    assert "MTD_MSIL2A.xml" in refusal(product.folder, opener=open_sentinel2)


def test_a_20_m_band_never_stands_in_for_the_10_m_one(tmp_path, refusal):
    product = write_sentinel2(tmp_path, REFLECTANCE)
    product.bands[0].unlink()
    assert "B02_20m" in refusal(product.folder, opener=open_sentinel2)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "name", ["s2.tif", "S2A_MSIL2A_20200615T100031_N0509_R122_T33UUP_20230824T120000.tif"]
)
def test_landsat_tells_whether_a_desert_has_the_offset(tmp_path, name, offset):
    desert = landscape(96, 96) / 4 + np.array([0.12, 0.2, 0.3, 0.32])[:, None, None]
    place = {"names": SENTINEL2_NAMES, "transform": SENTINEL2_TRANSFORM}
    path = write_stack(tmp_path / name, (desert * 1e4 + offset).astype("uint16"), **place)
    landsat = write_stack(tmp_path / "l8.tif", encode(desert[:, 1::3, 1::3]))
    with open_scene(landsat) as like, open_sentinel2(path, like=like) as scene:
        assert scene.offsets == (-offset / 1e4,) * 4
    with open_sentinel2(path) as alone:
        assert alone.offsets == (None if name == "s2.tif" else (-0.1,) * 4)


def test_swir_keeps_its_own_grid_and_the_offset_of_the_rest(tmp_path):
    product = write_sentinel2(tmp_path, REFLECTANCE, baseline="02.12", form="bands")
    coarse = SENTINEL2_TRANSFORM @ Affine.scale(2)
    name = product.bands[0].name.replace("B02_10m", "B11_20m")
    write_raster(tmp_path / name, product.pixels[3, ::2, ::2], transform=coarse)
    with open_sentinel2(tmp_path, "all") as scene:
        assert scene.chosen == ("blue", "green", "red", "nir", "swir1")
        assert (scene.further["swir1"].grid.transform, scene.further["swir1"].offsets) == (
            coarse,
            (0,),
        )
        assert scene.time.isoformat() == "2020-06-15T10:00:31+00:00"
