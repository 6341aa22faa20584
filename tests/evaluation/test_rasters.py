import numpy as np
import pytest
import torch
from affine import Affine
from products import (
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    SENTINEL2_NAMES,
    encode,
    write_landsat,
    write_raster,
    write_sentinel2,
)
from rasterio.crs import CRS

import rsisr
from rsisr.dataset.simulate import Sensor, one_step_up
from rsisr.engine import Model
from rsisr.errors import InputError, UsageError
from rsisr.evaluation.evaluation import evaluate
from rsisr.evaluation.methods import Method
from rsisr.evaluation.views import Blurred, scene_of
from rsisr.grids.grid import Grid
from rsisr.nets.catalog import shipped_weights
from rsisr.readers import scene_from_array


@pytest.fixture
def landsat(tmp_path, ground):
    return write_landsat(tmp_path / "landsat", ground.pixels, pan=ground.pan[:-1, :-1]).folder


@pytest.fixture(scope="module")
def sharpened(ground):
    scene = scene_from_array(ground.pixels, transform=LANDSAT_TRANSFORM, crs="EPSG:32633")
    return Method(Model.load(shipped_weights("linear"))).upscale(scene)


@pytest.fixture
def result(write_fine, sharpened, landsat):
    return write_fine(
        "result.tif", sharpened, names=LANDSAT_NAMES, tags={"RSISR_SOURCE": landsat.name}
    )


@pytest.fixture
def reference(write_fine, ground):
    return write_fine("reference.tif", ground.fine)


def gains(found):
    return {method: scores["gain_db"] for method, scores in found.scores.items()}


def test_a_raster_against_itself_is_perfect(result):
    perfect = {"psnr": 140, "rmse": 0, "ssim": 1, "fsim": 1, "sam": 0, "ergas": 0, "lsd_error": 0}
    scores = evaluate(result, result).scores["result"]
    assert {key: scores[key] for key in perfect} == pytest.approx(perfect)


def test_a_result_in_other_units_than_its_input_ties_with_the_same_filter(result, reference):
    found = evaluate(result, reference)
    assert not any("of its own" in note for note in found.notes)
    for key in "rmse", "sam", "consistency":
        assert found.scores["result"][key] == pytest.approx(found.scores["linear"][key], rel=0.01)
    assert gains(found)["result"] > 0.5
    assert found.pixels == (192 - 2 * 18) ** 2


def test_the_fit_removes_the_reference_s_shift_gain_and_offset(result, reference, ground, tmp_path):
    moved = Affine.translation(20, -10) @ ground.transform
    product = write_sentinel2(
        tmp_path / "s2", ground.fine * 1.2 + 0.01, form="bands", transform=moved
    )
    found = evaluate(result, product.folder)
    assert found.fit.shift_m == pytest.approx((20, -10), abs=1)
    assert gains(found) == pytest.approx(gains(evaluate(result, reference)), abs=0.1)


def test_a_misplaced_result_is_not_forgiven_unless_it_was_matched(
    write_fine, sharpened, ground, reference, landsat
):
    moved = Affine.translation(10, 0) @ ground.transform
    misplaced = write_fine("misplaced.tif", sharpened, transform=moved)
    matched = write_fine("matched.tif", sharpened, transform=moved, tags={"RSISR_MATCH": "s2"})
    assert gains(evaluate(misplaced, reference, input=landsat))["result"] < 0
    assert gains(evaluate(matched, reference, input=landsat))["result"] > 0.5


def test_without_its_input_the_baselines_start_from_the_result(write_fine, sharpened, reference):
    # The tag leads to the result itself, which is no input.
    found = evaluate(write_fine("a.tif", sharpened, tags={"RSISR_SOURCE": "a.tif"}), reference)
    assert "blurred back" in found.notes[0]
    assert "--input" in found.unavailable["consistency"]
    assert gains(found)["linear"] == pytest.approx(gains(found)["result"], abs=0.2)


def test_nodata_and_clouds_are_left_out(write_fine, sharpened, ground, landsat, tmp_path):
    cloud, holed = np.zeros((192, 192), bool), sharpened.copy()
    cloud[120:150, 120:150], holed[:, 30:60, 30:60] = True, np.nan
    cloudy = np.where(cloud, 0.9, ground.fine)
    product = write_sentinel2(
        tmp_path / "s2", cloudy, form="bands", cloud=cloud, transform=ground.transform
    )
    found = evaluate(write_fine("holed.tif", holed), product.folder, input=landsat)
    assert found.pixels == (192 - 2 * 18) ** 2 - 2 * 30**2
    assert gains(found)["result"] == pytest.approx(gains(found)["linear"], abs=0.05)


def test_three_visible_bands_against_a_picture(result, write_fine, ground):
    picture = write_fine("rgb.tif", np.rint(ground.fine[2::-1] * 1500).astype(np.uint8))
    with pytest.raises(InputError, match="--reference-bands"):
        evaluate(result, picture)
    found = evaluate(result, picture, bands=[1, 2, 3], reference_bands=[3, 2, 1])
    assert gains(found)["result"] == pytest.approx(gains(found)["linear"], abs=0.02)
    assert gains(found)["result"] > 0.5
    assert found.scores["result"]["ndvi_error"] is None


def test_a_reference_of_three_named_bands_needs_no_options(result, write_fine, ground):
    visible = write_fine("visible.tif", ground.fine[2::-1], names=["B04", "B03", "B02"])
    found = evaluate(result, visible)
    assert gains(found)["result"] > 0.5
    assert any(note.endswith(": nir.") for note in found.notes)


def test_a_result_of_three_bands_gets_baselines_too(write_fine, sharpened, ground, tmp_path):
    source = write_raster(tmp_path / "input.tif", ground.pixels[:3])
    three = write_fine("three.tif", sharpened[:3]), write_fine("truth.tif", ground.fine[:3])
    assert gains(evaluate(*three, input=source))["linear"] > 0.5


@pytest.fixture
def six_bands(tmp_path, ground, write_fine):
    """A Landsat stack with SWIR, and Sentinel-2's, whose 20 m pixels are repeated."""
    fine = torch.from_numpy(np.concatenate([ground.fine, ground.fine[[3, 2]] * 0.8 + 0.03]))
    seen = Sensor().observe(fine[None], torch.Generator()).pixels[0].numpy()
    names = [*LANDSAT_NAMES, "SR_B6", "SR_B7"]
    swir = one_step_up(fine[4:], fine[:0]).numpy().repeat(2, 1).repeat(2, 2)
    stack = np.concatenate([ground.fine, swir * 1.1])
    return (
        write_raster(tmp_path / "six.tif", encode(seen), names=names, nodata=0),
        write_fine("s2.tif", stack, names=[*SENTINEL2_NAMES, "B11", "B12"]),
    )


@pytest.mark.parametrize(
    ("bands", "indices"),
    [("all", {"nbr", "ndmi", "mndwi"}), ("swir2,nir", {"nbr"}), ("swir1", set())],
)
def test_swir_is_scored_at_20_m_with_the_indices_that_it_allows(
    tmp_path, six_bands, bands, indices
):
    rsisr.upscale(six_bands[0], tmp_path / "out.tif", bands=bands, model="linear")
    found = evaluate(tmp_path / "out.tif", six_bands[1])
    swir = found if bands == "swir1" else found.sections["swir"]
    assert swir.pixels == pytest.approx((96 - 2 * 9) ** 2, rel=0.03)
    for table in (found, swir):
        assert gains(table)["result"] == pytest.approx(gains(table)["linear"], abs=0.1)
        assert gains(table)["result"] > 0.5
    errors = {key for key in swir.scores["result"] if key.endswith("_error")}
    assert errors == {f"{index}_error" for index in indices}


def test_bands_that_the_reference_lacks_are_named(tmp_path, six_bands, reference):
    rsisr.upscale(six_bands[0], tmp_path / "out.tif", bands="red,swir1", model="bicubic")
    found = evaluate(tmp_path / "out.tif", reference)
    assert any(note.endswith(": swir1.") for note in found.notes)
    assert gains(found)["result"] == pytest.approx(0, abs=0.02)
    with pytest.raises(InputError, match="has no swir1"):
        evaluate(tmp_path / "out.tif", reference, bands="SR_B6")


def test_the_pan_band_s_blur_is_alike_at_pixel_centres_and_corners():
    grid = Grid(CRS.from_epsg(32633), Affine.scale(10, -10), 60, 60)
    wave = np.cos(np.arange(60, dtype="float32") * 0.9) * np.ones((1, 60, 1), "float32")
    pan_grid = Grid(grid.crs, Affine(15, 0, -2.5, 0, -15, 0), 40, 40)
    seen = Blurred(scene_of(wave, grid, 1), pan_grid, 12**0.5 / 15).read(pan_grid.box)[0][0, 20]
    expected = np.cos(np.arange(40) * 1.5 * 0.9) * (0.88 + 0.12 * np.cos(0.9))
    assert seen[5:-5] == pytest.approx(expected[5:-5], abs=0.03)


def test_a_result_alone_is_refused(result):
    with pytest.raises(UsageError, match="--reference FILE or --against-pan"):
        evaluate(result)


def test_sharper_results_are_closer_to_the_pan_band(landsat):
    found = evaluate(landsat, against_pan=True)
    assert list(found.scores) == ["cubic", "linear", "fast"]
    assert gains(found)["linear"] > 1
    assert found.fit.gains == pytest.approx([1 / 2.61e-5], rel=0.03)


def test_clouds_in_the_pan_band_are_masked_by_qa(landsat, ground, tmp_path):
    cloud, pan = np.zeros((64, 64), bool), ground.pan[:-1, :-1].copy()
    cloud[20:32, 20:32], pan[48:56, 48:56] = True, 0.8
    cloudy = write_landsat(tmp_path / "cloudy", ground.pixels, pan=pan, cloud=cloud).folder
    found, clear = (evaluate(scene, against_pan=True) for scene in (cloudy, landsat))
    assert found.pixels < clear.pixels
    assert gains(found)["linear"] == pytest.approx(gains(clear)["linear"], abs=0.2)


def test_a_stack_needs_its_pan_band_named(landsat, ground, tmp_path):
    stack = write_raster(tmp_path / "stack.tif", encode(ground.pixels))
    with pytest.raises(InputError, match="--pan"):
        evaluate(stack, against_pan=True)
    found = evaluate(stack, against_pan=True, pan=next(landsat.glob("*_B8.TIF")))
    assert gains(found)["linear"] > 1


def test_a_result_must_be_finer_than_landsat_and_its_input(result, reference, ground, tmp_path):
    raw = write_raster(tmp_path / "raw.tif", ground.pixels)
    with pytest.raises(InputError, match="as coarse as Landsat"):
        evaluate(raw, reference)
    with pytest.raises(InputError, match="as coarse as those of its input"):
        evaluate(result, reference, input=reference)
    assert evaluate(raw, raw, lpips=False).scores["result"]["rmse"] == 0


def test_a_wrong_input_is_not_blamed_on_the_reference(result, reference, ground, tmp_path):
    other = write_raster(tmp_path / "other.tif", ground.pixels[:, ::-1, ::-1])
    with pytest.raises(InputError, match=r"other\.tif: .*--input"):
        evaluate(result, reference, input=other)
