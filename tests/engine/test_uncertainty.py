"""The expected error of each band."""

import numpy as np
import pytest
from farmland import PAN_TRANSFORM, farmland, on_truth, write_guide, write_landsat_of
from products import encode, write_raster, write_stack
from running import read, upscaled


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    found = write_landsat_of(tmp_path_factory.mktemp("sigma") / "landsat.tif", farmland())
    found.guide = write_guide(found.path.with_name("guide.tif"), farmland(1))
    return found


def with_sigma(source, folder, **options):
    result = upscaled(source, uncertainty=folder / "sigma.tif", overwrite=True, **options)
    return result, read(folder / "sigma.tif")


@pytest.mark.parametrize(
    ("model", "mode"),
    [("bicubic", ""), ("linear", "pan"), ("fast", ""), ("fast", "pan"), ("fast", "guide")],
)
def test_it_holds_most_errors_and_points_at_the_large_ones(scene, tmp_path, model, mode):
    options = {mode: getattr(scene, mode)} if mode else {}
    names = "blue,green,red,nir,swir1,swir2,coastal"
    result, sigma = with_sigma(scene.path, tmp_path, model=model, bands=names, **options)
    error, sigma = (x[:, 18:-18, 18:-18] for x in (on_truth(result) - scene.truth, on_truth(sigma)))
    held = (np.abs(error) < 1.645 * sigma).mean((1, 2))
    assert 0.75 < held.min() <= held.max() < 0.998
    largest = sigma > np.quantile(sigma, 0.9, axis=(1, 2), keepdims=True)
    assert (error[largest] ** 2).sum() > 0.2 * (error**2).sum()


def test_it_is_in_the_results_units_with_no_offset(scene, tmp_path):
    pixels = encode(scene.pixels[:4])
    pixels[:, :10] = 0
    stack = write_stack(tmp_path / "numbers.tif", pixels)
    (result, stored), (_, plain) = (
        with_sigma(stack, tmp_path, units=u) for u in ("input", "reflectance")
    )
    assert (stored.pixels.dtype, stored.scales, stored.offsets) == (
        "uint16",
        (2.75e-5,) * 4,
        (0,) * 4,
    )
    assert (stored.valid == result.valid).all()
    assert np.abs(stored.values * 2.75e-5 - plain.values)[:, result.valid].max() < 2.75e-5
    assert (result.pixels == upscaled(stack).pixels).all()


@pytest.mark.parametrize("missing", ["guide", "pan"])
def test_it_rises_where_a_guide_or_the_pan_band_fails(scene, tmp_path, missing):
    if missing == "guide":
        ground = farmland(1)
        ground[:, :, 108:] = farmland(place=5)[:, :, 108:]
        holed = write_guide(tmp_path / "holed.tif", ground)
    else:
        band = read(scene.pan).pixels
        band[:, :, 72:] = np.nan
        holed = write_raster(tmp_path / "holed.tif", band, transform=PAN_TRANSFORM)
    whole, part = (
        with_sigma(scene.path, tmp_path, **{missing: file})[1].values[:3]
        for file in (getattr(scene, missing), holed)
    )
    assert part[..., 130:].mean() > 1.3 * whole[..., 130:].mean()
    west = np.s_[:, 30:-30, 30:70]
    assert part[west].mean() == pytest.approx(whole[west].mean(), rel=0.1)
