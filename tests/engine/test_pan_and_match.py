"""The pan band, and matching to Sentinel-2."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from affine import Affine
from products import (
    LANDSAT_TRANSFORM,
    SENTINEL2_NAMES,
    landscape,
    write_landsat,
    write_raster,
    write_stack,
)
from running import recipe, rms, upscaled

from rsisr.dataset.simulate import Sensor
from rsisr.errors import InputError, ModelError

TRUTH_TRANSFORM = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)
PAN_TRANSFORM = LANDSAT_TRANSFORM @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)


def observed(seed=0):
    truth = landscape(192, 192, seed)
    seen = Sensor(pan_noise=3e-4).observe(
        torch.from_numpy(truth)[None].float(), torch.Generator().manual_seed(0)
    )
    return SimpleNamespace(
        truth=truth, pixels=seen.pixels[0].numpy(), pan=seen.pan[0, 0, :-1, :-1].numpy()
    )


@pytest.fixture
def ground(tmp_path):
    seen = observed()
    seen.stack = write_stack(tmp_path / "in.tif", seen.pixels)
    seen.pan_file = write_raster(tmp_path / "pan.tif", seen.pan, transform=PAN_TRANSFORM)
    return seen


def error(result, truth):
    return rms((result.values[:, 1:, 1:] - truth)[:, 18:-18, 18:-18])


def test_pan_brings_every_model_nearer_the_truth(ground, model):
    if not recipe(model).pan:
        with pytest.raises(ModelError, match="no pan band"):
            upscaled(ground.stack, model=model, pan=ground.pan_file)
        return
    guided, plain = (
        upscaled(ground.stack, model=model, pan=pan) for pan in (ground.pan_file, True)
    )
    assert error(guided, ground.truth) < 0.95 * error(plain, ground.truth)
    assert (guided.tags["RSISR_PAN"], plain.tags["RSISR_PAN"]) == ("used: pan.tif", "not used")


def test_neither_pans_units_nor_tiles_matter(ground, tmp_path):
    counts = write_raster(tmp_path / "dn.tif", ground.pan * 40000 + 5000, transform=PAN_TRANSFORM)
    first = upscaled(ground.stack, pan=ground.pan_file, precision="float32")
    second = upscaled(ground.stack, pan=counts, tile_size=16, precision="float32")
    assert np.abs(first.values - second.values).max() < 2e-5


@pytest.mark.parametrize("kind", ["l8-l1", "l8-l2"])
def test_a_product_uses_its_own_unless_told_not_to(tmp_path, kind):
    seen = observed()
    product = write_landsat(tmp_path / "scene", seen.pixels, kind=kind, pan=seen.pan)
    stack = upscaled(write_stack(tmp_path / "stack.tif", product.pixels, names=None))
    assert (upscaled(product.folder, pan=False).pixels == stack.pixels).all()
    guided = upscaled(product.folder)
    assert guided.result.notes["pan"] == f"used: {product.pan.name}"
    assert (guided.pixels != stack.pixels).mean() > 0.5


def test_a_wrong_band_is_left_out_if_found_and_refused_if_named(tmp_path):
    product = write_landsat(tmp_path / "scene", observed().pixels, pan=observed(seed=5).pan)
    found = upscaled(product.folder)
    assert "another place or date" in found.result.notes["pan"]
    assert (found.pixels == upscaled(product.folder, pan=False).pixels).all()
    with pytest.raises(InputError, match="another place or date"):
        upscaled(product.folder, pan=product.pan)


def test_holes_fall_back_to_the_unguided_result_without_a_seam(ground, tmp_path):
    holed = ground.pan.copy()
    holed[:, 70:] = np.nan
    pan = write_raster(tmp_path / "holed.tif", holed, transform=PAN_TRANSFORM)
    mixed, plain = upscaled(ground.stack, pan=pan, tile_size=16), upscaled(ground.stack)
    assert mixed.valid.all()
    assert np.abs(mixed.values - plain.values)[:, :, 106:].max() < 1e-5
    by_column = [
        np.sqrt(((r.values[:, 1:, 1:] - ground.truth) ** 2).mean((0, 1))) for r in (mixed, plain)
    ]
    assert (by_column[0] < 1.05 * by_column[1])[18:-18].all()
    assert by_column[0][18:80].mean() < 0.95 * by_column[1][18:80].mean()


def test_a_match_takes_the_references_place_and_units(ground, tmp_path):
    gains = np.array([1.1, 0.9, 1.0, 0.95])[:, None, None]
    values = (1e4 * (ground.truth * gains + 0.01)).round().astype("uint16")
    place = Affine.translation(10, -20) @ TRUTH_TRANSFORM
    reference = write_raster(
        tmp_path / "s2.tif", values, transform=place, names=SENTINEL2_NAMES, nodata=0
    )
    matched = upscaled(ground.stack, match=reference, like=reference)
    shift = [float(part) for part in matched.tags["RSISR_MATCH_SHIFT_M"].split(",")]
    assert shift == pytest.approx([10, -20], abs=1)
    assert matched.pixels.dtype == "uint16"
    unmatched = error(upscaled(ground.stack), ground.truth)
    assert rms((matched.values - values)[:, 18:-18, 18:-18]) < 1.1 * 1e4 * unmatched
