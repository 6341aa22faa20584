import datetime
import shutil

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from products import (
    CLOUD_COVER,
    KINDS,
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    landscape,
    pack,
    write_landsat,
    write_raster,
    write_stack,
)

from rsisr.grids.box import Box
from rsisr.readers import open_scene

REFLECTANCE = landscape(12, 17)
REFLECTANCE[:, :2, :3] = np.nan
REFLECTANCE[1, 6] = np.nan  # a scan-line gap, in one band only
VALID = ~np.isnan(REFLECTANCE).any(axis=0)
CLOUD, SHADOW = np.zeros((2, 12, 17), bool)
CLOUD[3, 4:9] = SHADOW[9, 2:5] = True


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_its_reflectance(tmp_path, kind, tagged):
    product = write_landsat(tmp_path, REFLECTANCE, kind=kind, tagged=tagged)
    with open_scene(tmp_path) as scene:
        values, valid = scene.read(scene.grid.box)
    assert_array_equal(valid, VALID)
    reflectance = values[:, valid].T * scene.scales + scene.offsets
    assert_allclose(reflectance.T, REFLECTANCE[:, valid], atol=KINDS[kind].scale * 0.51)
    assert (scene.product_id, scene.date) == (product.id, datetime.date(2020, 6, 15))
    assert (scene.dtype, scene.nodata) == (KINDS[kind].dtype, KINDS[kind].fill)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_its_own_cloud_bits(tmp_path, kind):
    write_landsat(tmp_path, REFLECTANCE, kind=kind, cloud=CLOUD, shadow=SHADOW)
    shadow = SHADOW & (kind != "l8-pre")
    with open_scene(tmp_path) as scene:
        box = scene.grid.box
        assert_array_equal(scene.qa.cloud(box), CLOUD)
        assert_array_equal(scene.qa.shadow(box), shadow)
        assert_array_equal(scene.qa.unusable(box.padded(1)), np.pad(CLOUD | shadow, 1))


def test_the_qa_band_of_a_float_export_counts(tmp_path):
    codes = [21824, 21762, 54596, 22280, 23888, 30048, 21952]  # clear, 4 bad ones, snow, water
    pixels = np.concatenate([landscape(1, 7), [[codes]]]).astype("float32")
    path = write_stack(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, "QA_PIXEL"))
    with open_scene(path) as scene:
        assert scene.qa.unusable(scene.grid.box).tolist() == [[0, 1, 1, 1, 1, 0, 0]]


def test_every_form_gives_the_same_scene(tmp_path):
    root = tmp_path / "São [2020] #1, 50%?{x}!"
    product = write_landsat(root / "scene", REFLECTANCE, tagged=False)
    archives = [pack(product.folder, root / f"a.{end}") for end in ("tar", "tar.gz", "zip")]
    stack = write_stack(root / "stack.tif", product.pixels, nodata=None)
    inside = f"/vsitar/{pack(product.folder, tmp_path / 'b.tar')}/{product.bands[0].name}"
    before = set(tmp_path.rglob("*"))
    for form in (product.folder, product.metadata, *product.bands, product.qa, *archives, inside):
        with open_scene(form) as scene:
            assert_array_equal(scene.read(scene.grid.box)[0], product.pixels * VALID)
            assert (scene.source, scene.cloud_cover) == (str(form), CLOUD_COVER)
            assert scene.grid.transform == LANDSAT_TRANSFORM
            assert not scene.qa.unusable(scene.grid.box).any()
    with open_scene(stack) as scene:
        assert_array_equal(scene.read(scene.grid.box)[0], product.pixels * VALID)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("pattern", ["B{}.tif", "clip_{id}_SR_B{}.tif", "{id}_SR_B{}_clip.tif"])
def test_renamed_band_files_find_each_other(tmp_path, read, pattern):
    product = write_landsat(tmp_path / "original")
    for number, band in enumerate(product.bands, 2):
        last = shutil.copy(band, tmp_path / pattern.format(number, id=product.id))
    assert_array_equal(read(last)[0], product.pixels)


def test_float_band_files_that_were_rescaled_are_not_rescaled_again(tmp_path):
    product = write_landsat(tmp_path)
    for path, band in zip(product.bands, landscape(), strict=True):
        path.unlink()
        write_raster(path, band)
    with open_scene(tmp_path) as scene:
        assert (scene.scales[0], scene.offsets[0]) == (1, 0)


@pytest.mark.parametrize(("kind", "scale"), [("l8-l2", 2.75e-5), ("l8-l1", None)])
def test_without_an_mtl_only_level_2_has_units(tmp_path, kind, scale):
    write_landsat(tmp_path, kind=kind, mtl=None)
    with open_scene(tmp_path) as scene:
        assert (scene.scales and scene.scales[0], scene.sensor) == (scale, "Landsat 8")


def test_bands_of_a_product_are_chosen_by_number(tmp_path, read):
    product = write_landsat(tmp_path)
    with open_scene(tmp_path, [5, "red", "3", "sr_b2"]) as scene:
        assert scene.chosen == ("nir", "red", "green", "blue")
        assert_array_equal(scene.read(scene.grid.box)[0], product.pixels)


def test_a_missing_or_misplaced_band_is_named(tmp_path, refusal):
    product = write_landsat(tmp_path)
    product.bands[3].unlink()
    assert "SR_B5 (NIR)" in refusal(product.bands[0])
    moved = LANDSAT_TRANSFORM @ Affine.translation(0.5, 0)
    write_raster(product.bands[3], product.pixels[3], transform=moved)
    assert f"{product.bands[3]}: is not on the grid" in refusal(tmp_path)


def test_files_hold_the_whole_input_and_no_result(tmp_path):
    product = write_landsat(tmp_path / "scene", pan=True)
    (product.folder / f"{product.id}_ANG.txt").touch()
    inputs = set(map(str, product.folder.iterdir()))
    archive = pack(product.folder, tmp_path / "a.tar.gz")
    for ending in ("", "_B2", "_SR_B2_10m"):
        write_stack(product.folder / f"{product.id}{ending}.tif", tags={"RSISR_VERSION": "1"})
    with open_scene(product.folder) as loose, open_scene(archive) as packed:
        assert set(loose.files) == inputs
        assert packed.files == (str(archive),)


@pytest.mark.parametrize("kind", ["l8-l1", "l8-l2", "l9-l2"])
def test_the_pan_band_is_found_on_its_own_grid(tmp_path, kind):
    write_landsat(tmp_path, REFLECTANCE, kind=kind, pan=True)
    with open_scene(tmp_path) as scene:
        assert scene.pan.grid.box == Box(0, 0, 23, 33)
        assert scene.pan.grid.transform.c == LANDSAT_TRANSFORM.c + 7.5


def test_the_pan_band_is_found_in_a_level_1_archive(tmp_path):
    level_1 = write_landsat(tmp_path / "1", kind="l8-l1", pan=True)
    level_2 = write_landsat(tmp_path / "2")
    donor = pack(level_1.folder, tmp_path / f"{level_1.id}.tar")
    source = pack(level_2.folder, tmp_path / f"{level_2.id}.tar")
    with open_scene(source) as scene:
        assert scene.pan.read(scene.pan.grid.box)[1].all()
        assert str(donor) in scene.files
    donor.write_bytes(b"broken")
    with open_scene(source) as scene:
        assert scene.pan is None
        assert donor.name in scene.origins["pan"]


def test_other_pan_bands_are_left_out(tmp_path):
    write_landsat(tmp_path, kind="l8-l1", date="20200701", pan=True)
    for product, reason in (
        (write_landsat(tmp_path), "_B8"),
        (write_landsat(tmp_path, kind="l7-l1", pan=True), "includes NIR"),
    ):
        with open_scene(product.metadata) as scene:
            assert scene.pan is None
            assert reason in scene.origins["pan"]


def test_a_broken_pan_or_qa_band_matters_only_when_used(tmp_path, read):
    product = write_landsat(tmp_path, pan=True)
    product.pan.write_bytes(b"broken")
    product.qa.write_bytes(b"broken")
    assert_array_equal(read(tmp_path)[0], product.pixels)


def test_an_archive_downloaded_again_is_read_afresh(tmp_path, read):
    for seed in range(2):
        product = write_landsat(tmp_path / str(seed), landscape(200 + 90 * seed, 200, seed))
        assert_array_equal(read(pack(product.folder, tmp_path / "a.tar.gz"))[0], product.pixels)
