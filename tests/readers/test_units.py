"""Units, fill and saturation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from products import LANDSAT_NAMES, encode, landscape, write_landsat, write_raster, write_stack
from running import upscaled

from rsisr.errors import InputError, UsageError
from rsisr.readers import open_scene

GROUND = landscape()
DN, SCALED, FLOATS = encode(GROUND), encode(GROUND, "hls"), GROUND.astype("float32")
STAC_NAMES = ("blue", "green", "red", "nir08")
DN_TAGS = {"scales": (2.75e-5,) * 4, "offsets": (-0.2,) * 4}


def reflectance(source, **options):
    with open_scene(source, **options) as scene:
        values = scene.read(scene.grid.box)[0]
        return (values.T * scene.scales + scene.offsets).T, scene.origins["units"]


@pytest.mark.parametrize("dtype", ["int16", "uint16", "float32"])
def test_band_files_that_were_rescaled_overrule_their_mtl(tmp_path, dtype):
    for path, band in zip(write_landsat(tmp_path).bands, SCALED, strict=True):
        path.unlink()
        write_raster(path, band.astype(dtype))
    found, origin = reflectance(tmp_path)
    assert_allclose(found, GROUND, atol=1e-4)
    assert "the pixels overrule the MTL" in origin


def test_collection_1_ard(tmp_path):
    name = "LC08_CU_003009_20200615_20200701_C01_V01"
    for number, band in enumerate(SCALED, 2):
        write_raster(tmp_path / f"{name}_SRB{number}.tif", band)
    write_raster(tmp_path / f"{name}_PIXELQA.tif", np.full(GROUND.shape[1:], 480, "uint16"))
    assert_allclose(reflectance(tmp_path)[0], GROUND, atol=1e-4)
    with open_scene(tmp_path) as scene:
        assert scene.qa.cloud(scene.grid.box).all()


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a", FLOATS, DN_TAGS),
        ("a", FLOATS, {"scales": (1e-4,) * 4}),
        ("a", SCALED, DN_TAGS),
        ("a", SCALED, {"scales": (10_000,) * 4, "names": STAC_NAMES}),
        ("a", DN, {"scales": (1e-4,) * 4}),
        ("a", FLOATS, {"names": STAC_NAMES}),
        ("LC08_L2SP_192026_20200615_02_T1", DN, {"names": STAC_NAMES}),
        ("LC08_L2SP_192026_20200615_20230824_02_T1_SR", DN, {"names": None}),
    ],
)
def test_the_values_overrule_an_impossible_clue(tmp_path, name, pixels, options):
    found, _ = reflectance(write_stack(tmp_path / f"{name}.tif", pixels, **options))
    assert_allclose(found, GROUND, atol=1e-4)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_snow_is_not_taken_for_digital_numbers(tmp_path, refusal, dtype):
    snow = (
        np.array([0.66, 0.65, 0.65, 0.58])[:, None, None]
        + (GROUND - GROUND.mean((1, 2), keepdims=True)) / 4
    )
    found, _ = reflectance(write_stack(tmp_path / "a.tif", (snow * 1e4).astype(dtype)))
    assert_allclose(found, snow, atol=1e-4)
    fresh = write_stack(tmp_path / "b.tif", (snow * 1e4 + 2500).astype(dtype))
    assert "--scale 0.0001" in refusal(fresh)
    assert_allclose(reflectance(fresh, scale=1e-4)[0], snow + 0.25, atol=1e-4)


def test_dark_water_keeps_its_digital_numbers(tmp_path):
    water = np.array([0.02, 0.04, 0.02, -0.008])[:, None, None] + GROUND / 100
    assert_allclose(
        reflectance(write_stack(tmp_path / "a.tif", encode(water)))[0], water, atol=1e-4
    )


def test_the_users_scale_outranks_every_clue_unless_it_is_absurd(tmp_path):
    write_landsat(tmp_path)
    assert_allclose(reflectance(tmp_path, scale=2e-5, offset=-0.1)[0], DN * 2e-5 - 0.1)
    assert_allclose(reflectance(tmp_path, offset=-0.1)[0], GROUND + 0.1, atol=1e-4)
    assert_allclose(reflectance(tmp_path, scale=2.75e-5)[0], GROUND, atol=1e-4)
    with pytest.raises(InputError, match="typical reflectance"):
        open_scene(tmp_path, scale=10_000)
    with pytest.raises(UsageError):
        open_scene(tmp_path, scale=0)


@pytest.mark.parametrize("fill", [-999, -1, 9999])
@pytest.mark.parametrize("rows", [1, 30])
def test_undeclared_fill_in_reflectance_is_nodata(tmp_path, fill, rows):
    pixels = FLOATS.copy()
    pixels[:, :rows] = fill
    with open_scene(write_stack(tmp_path / "a.tif", pixels, nodata=None)) as scene:
        assert scene.read(scene.grid.box)[1].all(axis=1).tolist() == [False] * rows + [True] * (
            48 - rows
        )
        assert scene.scales == (1,) * 4


@pytest.mark.parametrize("nodata", [9999, 32767])
def test_a_positive_nodata_tag_passes_in_silence(tmp_path, caplog, nodata):
    pixels = SCALED.copy()
    pixels[:, 9, 9] = nodata
    result = upscaled(write_stack(tmp_path / "a.tif", pixels, nodata=nodata), model="bicubic")
    assert not result.valid.all()
    assert not caplog.records


@pytest.mark.parametrize("kind", ["l8-c1-sr", "l8-l2", "l5-l2"])
def test_saturated_pixels_are_marked_in_their_own_band(tmp_path, kind):
    ground = GROUND.copy()
    ground[2, 5, 7] = 2 if kind == "l8-c1-sr" else 1.5
    product = write_landsat(tmp_path, ground, kind=kind)
    if kind != "l8-c1-sr":
        flags = np.zeros(GROUND.shape[1:], "uint16")
        flags[5, 7], flags[30, 30] = 8 if kind == "l8-l2" else 4, 64
        write_raster(tmp_path / f"{product.id}_QA_RADSAT.TIF", flags, nodata=0)
    with open_scene(tmp_path) as scene:
        whole = scene.grid.box
        values, valid = scene.read(whole)
        assert np.argwhere(scene.saturated(whole, values)).tolist() == [[2, 5, 7]]
        assert valid.all()
        rest = whole._replace(top=10)
        assert scene.saturated(rest, scene.read(rest)[0]) is None


@pytest.mark.parametrize(("unit", "dtype"), [(1, "float32"), (10_000, "int16")])
def test_a_rescaled_qa_band_is_not_trusted(tmp_path, unit, dtype):
    codes = np.full((1, *GROUND.shape[1:]), 21824 * 2.75e-5 - 0.2)
    pixels = (np.concatenate([GROUND, codes]) * unit + 0.5 * (unit > 1)).astype(dtype)
    with open_scene(
        write_stack(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, "QA_PIXEL"))
    ) as scene:
        assert (scene.qa, scene.lost_qa) == (None, "QA_PIXEL")
    product = write_landsat(tmp_path / "b")
    product.qa.unlink()
    write_raster(product.qa, pixels[4])
    with open_scene(product.folder) as scene, pytest.raises(InputError, match="rescaled"):
        scene.qa.cloud(scene.grid.box)
