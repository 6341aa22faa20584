"""Every reflective band, and any subset of them."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from farmland import BANDS, FINE_TRANSFORM, farmland, gain, on_truth, write_landsat_of
from products import LANDSAT_TRANSFORM, encode, write_raster, write_stack
from running import centres, read, rms, upscaled

FLAT = np.array([9000, 10000, 11000, 20000, 16000, 13000, 8500], "uint16")[:, None, None]
ALL = {"bands": ",".join(BANDS)}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    found = write_landsat_of(tmp_path_factory.mktemp("bands") / "landsat.tif", farmland())
    found.result = upscaled(found.path, **ALL)
    return found


def stack(path, pixels, **options):
    return write_stack(path, pixels, names=BANDS, **options)


def test_each_further_band_beats_the_linear_filter_and_gains_from_the_pan_band(scene):
    for row, band in enumerate(BANDS[4:], 4):
        cubic, linear, fast, guided = (
            upscaled(scene.path, bands=band, **options)
            for options in ({"model": "bicubic"}, {"model": "linear"}, {}, {"pan": scene.pan})
        )
        pairs = (linear, cubic), (fast, linear), (guided, fast)
        gains = [gain(*pair, scene.truth[row:]) for pair in pairs]
        assert min(gains) > 0
        assert sum(gains) > 3


@pytest.mark.parametrize("model", ["fast", "pcfi"])
def test_a_band_does_not_depend_on_which_others_are_written(tmp_path, scene, model):
    pixels = encode(scene.pixels)
    pixels[4, 20:24], pixels[:4, :, 50:52] = 0, 0
    source = stack(tmp_path / "in.tif", pixels)
    whole = upscaled(source, model=model, **ALL)
    for rows in ([0, 1, 2, 3], [5, 3], [6]):
        part = upscaled(source, model=model, bands=[BANDS[row] for row in rows])
        assert (part.pixels == whole.pixels[rows]).all()
    assert not whole.pixels[4, 60:72].any()
    assert whole.pixels[[3, 5], 60:72, :150].all()


def test_all_is_by_wavelength_and_each_band_describes_itself(scene):
    with rasterio.open(upscaled(scene.path, bands="all", model="bicubic").path) as raster:
        assert raster.descriptions == ("coastal", *BANDS[:6])
        assert [colour.name for colour in raster.colorinterp][1:4] == ["blue", "green", "red"]
        assert raster.tags(7)["COMMON_NAME"] == "swir2"
        assert float(raster.tags(6, "IMAGERY")["CENTRAL_WAVELENGTH_UM"]) == 1.609


@pytest.mark.parametrize("rows", [slice(3), slice(2, 4), slice(4, 5)])
def test_an_input_with_few_bands_is_nearly_as_good(tmp_path, scene, rows):
    few = write_raster(tmp_path / "few.tif", scene.pixels[rows], names=BANDS[rows])
    full = upscaled(scene.path, bands=BANDS[rows])
    assert gain(upscaled(few, bands=BANDS[rows]), full, scene.truth[rows]) > -1


@pytest.mark.parametrize("place", [LANDSAT_TRANSFORM, LANDSAT_TRANSFORM @ Affine.rotation(12)])
@pytest.mark.parametrize("grid", [None, "native"])
def test_a_target_keeps_its_place_and_its_light_in_each_band(tmp_path, place, grid):
    rows, columns = np.indices((40, 40))
    bump = 20000 * np.exp(-((rows - 19) ** 2 + (columns - 21) ** 2) / 1.5)
    source = stack(tmp_path / "in.tif", (FLAT + bump).astype("float32"), transform=place)
    result = upscaled(source, grid=grid, **ALL)
    for light in (result.values - FLAT) * result.valid:
        centroid = [np.average(axis, weights=light) for axis in centres(result)]
        assert np.hypot(*np.subtract(centroid, place @ (21.5, 19.5))) < 0.5
        assert light.sum() == pytest.approx(9 * bump.sum(), rel=2e-3)


def test_a_flat_scene_stays_flat_up_to_its_nodata(tmp_path):
    rows, columns = np.indices((60, 70))
    valid = (abs(rows - 30) + abs(columns - 35) < 33) & (rows % 17 != 5)
    result = upscaled(stack(tmp_path / "in.tif", FLAT * valid), **ALL)
    assert (result.pixels[:, :-1, :-1] == FLAT * valid.repeat(3, 0).repeat(3, 1)).all()


def test_units_and_tile_size_change_nothing(tmp_path, scene):
    source, options = (
        stack(tmp_path / "in.tif", encode(scene.pixels)),
        {"precision": "float32", **ALL},
    )
    small, large = (upscaled(source, tile_size=size, **options) for size in (25, 256))
    assert np.abs(small.values - large.values).max() <= 1
    floats = upscaled(scene.path, **options)
    assert rms(large.values * 2.75e-5 - 0.2 - floats.values) < 1e-4


def test_no_band_has_negative_light(tmp_path):
    pixels = np.full((7, 40, 40), 0.002, "float32")
    pixels[:, 10:22, 8:20], pixels[4:6, 30, 30] = 0.35, 0.9
    assert upscaled(stack(tmp_path / "in.tif", pixels), **ALL).values.min() >= 0


def test_an_index_has_no_false_edge_at_a_coast(tmp_path):
    """Bands of unequal sharpness would push it past what it is on either side."""
    water = np.float32([0.04, 0.05, 0.03, 0.02, 0.012, 0.01, 0.04])[:, None, None]
    land = np.float32([0.08, 0.11, 0.14, 0.25, 0.32, 0.26, 0.07])[:, None, None]
    rows, columns = np.indices((120, 120))
    truth = water + (land - water) * ((columns - 0.3 * rows - 40) / 1.5).clip(0, 1).astype(
        "float32"
    )
    source = write_landsat_of(tmp_path / "coast.tif", truth).path

    def error(model):
        found, wanted = (
            (x[1] - x[4]) / (x[1] + x[4])
            for x in (on_truth(upscaled(source, model=model, **ALL)), truth)
        )
        return np.abs(found - wanted)[18:-18, 18:-18].mean()

    assert error("fast") < 0.75 * error("bicubic")


def test_a_match_converts_further_bands_too(tmp_path, scene):
    names, tags = ("B02", "B03", "B04", "B08", "B11", "B12"), {"ACQUISITION_DATE": "2020-06-17"}
    ground = (scene.truth[:6] * 1.05e4).astype("uint16")
    reference = write_raster(
        tmp_path / "s2.tif", ground, names=names, transform=FINE_TRANSFORM, tags=tags
    )
    result = upscaled(scene.path, bands="swir2,red", match=reference)
    assert result.values.mean((1, 2)) == pytest.approx(ground[[5, 2]].mean((1, 2)), rel=0.01)
    assert read(result.path).scales == (1e-4,) * 2


def test_a_saturated_pixel_keeps_its_value_and_leaves_its_neighbours_alone(tmp_path, scene):
    pixels, names = encode(scene.pixels[:4], "l8-c1-sr"), [f"sr_band{n}" for n in (2, 3, 4, 5)]
    clean = upscaled(write_stack(tmp_path / "a.tif", pixels, names=names, nodata=-9999))
    pixels[2, 30:32, 40] = 20000
    result = upscaled(write_stack(tmp_path / "b.tif", pixels, names=names, nodata=-9999))
    under = np.zeros(result.pixels.shape, bool)
    under[2, 90:96, 120:123] = True
    assert (result.pixels[under] == 20000).all()
    assert np.abs(result.values - clean.values)[~under].max() < 500


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_zero_in_a_further_band_is_a_measurement_where_the_others_have_one(tmp_path, dtype):
    pixels = np.tile(FLAT // 10, (1, 24, 24)).astype(dtype)
    pixels[5, 10:14], pixels[:, :, :4] = 0, 0
    result = upscaled(stack(tmp_path / "in.tif", pixels, nodata=None), grid="native", **ALL)
    assert (result.pixels[..., :12] == result.nodata).all()
    assert (result.pixels[..., 12:] != result.nodata).all()


def test_swir_alone_leaves_the_pan_band_out(tmp_path, scene):
    source = write_stack(tmp_path / "in.tif", encode(scene.pixels[4:6]), names=BANDS[4:6])
    result = upscaled(source, bands="all", pan=scene.pan)
    assert result.result.notes["pan"].startswith("not used: no visible band")
