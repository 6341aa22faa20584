from dataclasses import replace

import numpy as np
import pytest
import torch
from affine import Affine
from products import LANDSAT_TRANSFORM, encode, landscape, product_id, write_raster, write_stack
from rasterio.warp import Resampling, reproject
from scipy.ndimage import gaussian_filter

from rsisr.align.pan import fit_pan
from rsisr.bands import CORE_BANDS
from rsisr.errors import InputError
from rsisr.readers import open_layer, open_raster, open_scene

PAN_TRANSFORM = LANDSAT_TRANSFORM @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)
GAIN = 2e-5 / 2.75e-5


@pytest.fixture
def fit(tmp_path):
    """Fit a Level-1 pan band to a Level-2 scene; gives the fit and its shift in metres."""

    def fit(pixels, pan, transform=PAN_TRANSFORM, name="pan"):
        scene = open_scene(write_stack(tmp_path / f"{product_id()}.tif", encode(pixels)))
        path = write_raster(tmp_path / f"{name}.tif", (pan + 0.1) / 2e-5, transform=transform)
        if not (found := fit_pan(scene, open_layer(path))):
            return None
        corner = np.array(found.grid.transform @ (0, 0))
        return found, tuple(corner - PAN_TRANSFORM @ (0, 0))

    return fit


def test_a_band_in_place_keeps_its_grid(fit, ground, observe):
    found, shift = fit(*observe(ground, pan_shift=(0.4, 0.4)))
    assert found.gain == pytest.approx(GAIN, rel=0.01)
    assert shift == (0, 0)
    assert found.grid.box.shape == (200, 200)


def test_a_misplaced_band_moves_the_grid(fit, ground, observe):
    found, shift = fit(*observe(ground), Affine.translation(-7.5, 22) @ PAN_TRANSFORM)
    assert shift == pytest.approx((-7.5, 22), abs=0.5)
    assert found.gain == pytest.approx(GAIN, rel=0.01)


def test_the_ground_decides_under_displaced_clouds(fit, ground, observe):
    clouds = 2 * landscape(300, 300, seed=4)[3] * (np.arange(300) < 210)[:, None]
    pixels, pan = observe(ground + clouds)[0], observe(ground + np.roll(clouds, 4, axis=1))[1]
    found, shift = fit(pixels, pan)
    assert shift == (0, 0)
    assert found.gain == pytest.approx(GAIN, rel=0.03)


def test_the_shift_never_follows_cloud_that_hides_all_the_ground(fit, observe):
    clouds = 0.3 + np.repeat(landscape(300, 300, seed=4)[3:], 4, 0)
    pixels, pan = observe(clouds)[0], observe(np.roll(clouds, 4, axis=1))[1]
    assert fit(pixels, pan)[1] == (0, 0)
    assert fit(pixels, pan, Affine.translation(4, 4) @ PAN_TRANSFORM) is None


@pytest.mark.parametrize("rows", [[0, 1, 2], [2, 3], [1], [3]])
def test_some_core_bands_are_enough_if_one_is_visible(tmp_path, ground, observe, rows):
    ground = 0.5 * ground + 0.5 * ground[:3].mean(0)  # visible bands are alike on real ground
    pixels, pan = observe(ground)
    scene = open_raster(write_raster(tmp_path / "scene.tif", pixels[rows]))
    scene = replace(scene, bands=tuple(CORE_BANDS[row] for row in rows))
    place = Affine.translation(6, -9) @ PAN_TRANSFORM
    found = fit_pan(scene, open_layer(write_raster(tmp_path / "pan.tif", pan, transform=place)))
    if rows == [3]:
        assert found is None
    else:
        assert found.grid.transform @ (0, 0) == pytest.approx(place @ (0, 0), abs=1)
        assert found.gain == pytest.approx(1, abs=0.25)


def test_an_undated_band_over_mostly_changed_ground_is_refused(fit, ground, observe):
    changed = ground.copy()
    changed[:, 90:] = landscape(210, 300, seed=5)
    with pytest.raises(InputError, match="another place or date"):
        fit(observe(ground)[0], observe(changed)[1])


def test_a_smooth_scene_is_not_taken_for_a_resampled_one(fit, ground, observe):
    assert fit(*observe(gaussian_filter(ground, (0, 4, 4)), noise=0.0, pan_noise=0.0))


@pytest.mark.parametrize("kernel", ["nearest", "bilinear", "cubic"])
@pytest.mark.parametrize("target", [PAN_TRANSFORM, LANDSAT_TRANSFORM @ Affine.scale(0.5)])
def test_refuses_a_band_resampled_from_30_m(fit, ground, observe, kernel, target):
    pixels, pan = observe(ground)
    reproject(
        np.tensordot((0.08, 0.5, 0.42), pixels[:3], 1), pan, src_transform=LANDSAT_TRANSFORM,
        dst_transform=target, src_crs="EPSG:32633", dst_crs="EPSG:32633",
        resampling=Resampling[kernel],
    )  # fmt: skip
    with pytest.raises(InputError, match="resampled from 30 m"):
        fit(pixels, np.round(pan / 2e-5) * 2e-5, target)


def test_refuses_30_m_pixels(fit, ground, observe):
    pixels, pan = observe(ground)
    with pytest.raises(InputError, match="pixels of 30 m"):
        fit(pixels, pan[::2, ::2], LANDSAT_TRANSFORM)


def test_refuses_a_band_that_includes_nir(fit, ground, observe):
    with pytest.raises(InputError, match="includes NIR"):
        fit(*observe(ground, pan_mix=torch.tensor([0, 0.2, 0.3, 0.5])))


@pytest.mark.parametrize("changed", [0.5, 1.0])
def test_refuses_other_ground(fit, ground, observe, changed):
    other = (1 - changed) * ground + changed * landscape(300, 300, seed=5)
    with pytest.raises(InputError, match="another place or date"):
        fit(observe(ground)[0], observe(other)[1])


def test_refuses_a_band_that_lies_elsewhere(fit, ground, observe):
    with pytest.raises(InputError, match="does not overlap"):
        fit(*observe(ground), Affine.translation(9000, 0) @ PAN_TRANSFORM)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (product_id("l8-l1", "20200701"), "another date"),
        (product_id("l8-l1").replace("192026", "193026"), "another place"),
        (product_id("l7-l1"), "Landsat 7"),
    ],
)
def test_refuses_by_name(fit, ground, observe, name, cause):
    with pytest.raises(InputError, match=cause):
        fit(*observe(ground), name=f"{name}_B8")


def test_the_date_of_an_export_is_not_held_against_it(fit, ground, observe):
    assert fit(*observe(ground), name="pan_2024-03-01")


def test_cannot_tell_on_open_water_or_a_few_pixels(fit, ground, observe):
    assert fit(*observe(np.full((4, 300, 300), 0.03))) is None
    assert fit(*observe(ground[:, :36, :36])) is None
