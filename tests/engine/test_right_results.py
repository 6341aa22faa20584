"""What users measure from the pixels, for every shipped model."""

import numpy as np
import pytest
from affine import Affine
from products import LANDSAT_TRANSFORM, encode, landscape, write_raster, write_stack
from rasterio.warp import Resampling, reproject, transform
from running import centres, part_of, recipe, rms, upscaled

from rsisr.grids.tiles import occupied_part

FLAT = np.array([9000, 10000, 11000, 20000], "uint16")[:, None, None]


def flat(height, width):
    return np.broadcast_to(FLAT, (4, height, width)).copy()


def centroid(raster):
    weights = (raster.values - FLAT).sum(0) * raster.valid
    return [float((weights * axis).sum() / weights.sum()) for axis in centres(raster)]


def target_scene(path, place=LANDSAT_TRANSFORM):
    rows, columns = np.indices((40, 40))
    bump = 20000 * np.exp(-((rows - 19) ** 2 + (columns - 21) ** 2) / 1.5)
    write_stack(path, (flat(40, 40) + bump).round().astype("uint16"), transform=place)
    return place @ (21.5, 19.5)


@pytest.mark.parametrize(
    ("place", "grid"),
    [
        (LANDSAT_TRANSFORM, None),
        (LANDSAT_TRANSFORM, "native"),
        (Affine(30, 0, 350_022.5, 0, -30, 5_350_007.5), None),
        (Affine(29.9, 0, 350_001, 0, -29.9, 5_350_003), None),
        (LANDSAT_TRANSFORM @ Affine.rotation(12), None),
    ],
    ids=["usgs", "native", "quarter-phase", "29.9m", "rotated"],
)
def test_a_target_keeps_its_place(tmp_path, model, place, grid):
    expected = target_scene(tmp_path / "in.tif", place)
    result = upscaled(tmp_path / "in.tif", model=model, grid=grid)
    assert np.hypot(*np.subtract(centroid(result), expected)) < 0.5


@pytest.mark.parametrize("size", [10, 20, 60])
def test_a_target_keeps_its_place_in_another_zone(tmp_path, size):
    x, y = target_scene(tmp_path / "in.tif")
    (x,), (y,) = transform("EPSG:32633", "EPSG:32632", [x], [y])
    place = Affine(size, 0, round(x) - 900, 0, -size, round(y) + 900)
    blank = np.ones((1800 // size,) * 2, "uint8")
    like = write_raster(tmp_path / "like.tif", blank, transform=place, crs="EPSG:32632")
    result = upscaled(tmp_path / "in.tif", like=like)
    assert np.hypot(*np.subtract(centroid(result), (x, y))) < 0.5


def test_a_flat_scene_stays_flat_up_to_its_nodata(tmp_path, model):
    rows, columns = np.indices((60, 70))
    valid = (abs(rows - 30) + abs(columns - 35) < 33) & (rows % 17 != 5)
    result = upscaled(write_stack(tmp_path / "in.tif", flat(60, 70) * valid), model=model)
    assert (result.pixels[:, result.valid] == FLAT[:, 0]).all()
    assert (result.pixels[:, ~result.valid] == 0).all()
    assert (result.valid[:-1, :-1] == valid.repeat(3, 0).repeat(3, 1)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_value_stays_one_hole(tmp_path, model, bad):
    pixels = landscape().astype("float32")
    clean = upscaled(write_stack(tmp_path / "a.tif", pixels, nodata=None), model=model)
    pixels[2, 20, 30] = bad
    holed = upscaled(write_stack(tmp_path / "b.tif", pixels, nodata=None), model=model)
    hole = np.zeros(clean.shape, bool)
    hole[60:63, 90:93] = True
    assert (np.isnan(holed.pixels) == hole).all()
    assert rms((holed.values - clean.values)[:, ~hole]) < 0.01 * clean.values[3].std()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 5e-3)])
def test_units_do_not_change_the_result(tmp_path, model, precision, tolerance):
    numbers = encode(landscape(32, 32)).astype("float32")
    results = []
    for index, (gain, offset) in enumerate([(1, 0), (2.75e-5, -0.2), (0.275, -2000)]):
        scene = write_stack(tmp_path / f"{index}.tif", numbers * gain + offset)
        results.append((upscaled(scene, model=model, precision=precision).values - offset) / gain)
    for other in results[1:]:
        assert rms(other - results[0]) < tolerance * numbers[3].std()


@pytest.mark.parametrize("shape", [(197, 311), (5, 3), (1, 1)])
def test_any_shape_is_covered_with_its_axes_in_place(tmp_path, model, shape):
    rows, columns = np.indices(shape)
    ramp = (flat(*shape) + 30 * rows + 6 * columns).astype("uint16")
    result = upscaled(write_stack(tmp_path / "in.tif", ramp), model=model)
    assert result.shape == (3 * shape[0] + 1, 3 * shape[1] + 1)
    assert result.valid.all()
    x, y = ~LANDSAT_TRANSFORM @ centres(result)
    error = np.abs(result.values - (FLAT + 30 * (y - 0.5) + 6 * (x - 0.5)))
    assert error.max() < 45  # about one step of the ramp, which ends before the scene's edge
    assert error[:, 30:-30, 30:-30].max(initial=0) <= 1


def test_tile_size_leaves_no_seam(tmp_path, model):
    reflectance = landscape(110, 130)
    reflectance[:, 40:75, 50:70] = np.nan
    scene = write_stack(tmp_path / "in.tif", encode(reflectance))
    small, large = (upscaled(scene, model=model, tile_size=size) for size in (64, 512))
    change = (small.values - large.values)[:, large.valid]
    assert (small.valid == large.valid).all()
    assert rms(change) < 0.01 * large.values[:, large.valid].std(1).mean()
    if model in ("bicubic", "linear", "fast"):
        assert np.abs(change).max() <= 1


@pytest.mark.parametrize("options", [{}, {"grid": "native"}, {"mgrs": "33UUP"}])
def test_skipping_a_tiles_empty_part_changes_nothing(tmp_path, monkeypatch, options):
    reflectance = np.full((4, 200, 220), np.nan)
    reflectance[:, 70:150, 75:140] = landscape(80, 65)
    scene, parts = write_stack(tmp_path / "in.tif", encode(reflectance)), []
    options = options | {"bbox": (350_000, 5_344_000, 357_000, 5_350_000), "bbox_crs": "EPSG:32633"}

    def whole(box, *arguments):
        parts.append(occupied_part(box, *arguments).area / box.area)
        return box

    cropped = upscaled(scene, **options)
    monkeypatch.setattr("rsisr.engine.runner.occupied_part", whole)
    assert np.abs(cropped.values - upscaled(scene, **options).values).max() <= 1
    assert min(parts) < 0.5


def test_batches_and_threads_change_only_rounding(tmp_path, model):
    scene = write_stack(tmp_path / "in.tif")
    one, many = (
        upscaled(scene, model=model, tile_size=32, batch_size=n, threads=n, precision="float32")
        for n in (1, 3)
    )
    assert np.abs(one.values - many.values).max() <= 1


def test_a_crop_agrees_with_its_scene(tmp_path, model):
    pixels = encode(landscape(112, 112))
    whole = upscaled(write_stack(tmp_path / "whole.tif", pixels), model=model)
    place = LANDSAT_TRANSFORM @ Affine.translation(11, 5)
    crop = upscaled(
        write_stack(tmp_path / "crop.tif", pixels[:, 5:, 11:], transform=place), model=model
    )
    change = (crop.values - part_of(whole, crop))[:, 120:, 120:]
    assert rms(change) < 0.001 * pixels[3].std()


def test_extremes_neither_wrap_nor_become_nodata(tmp_path, model):
    pixels = np.ones((4, 24, 24), "uint16")
    pixels[:, :, 12:] = 65535
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), model=model)
    assert result.pixels.min() == 1
    assert result.pixels[:, :, :30].max() < 20000 < 45000 < result.pixels[:, :, 42:].min()


def test_no_model_changes_the_mean(tmp_path, model):
    pixels = flat(64, 64).astype("float32")
    pixels[:, 24:40, 24:40] = encode(landscape(16, 16))
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), model=model, grid="native")
    assert result.values.mean((1, 2)) == pytest.approx(pixels.mean((1, 2), dtype=float), abs=0.2)


@pytest.mark.parametrize("grid", ["sentinel2", "native"])
def test_bicubic_is_gdals_cubic(tmp_path, grid):
    pixels = encode(landscape()).astype("float32")
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), model="bicubic", grid=grid)
    gdal = np.zeros_like(result.pixels)
    places = {"src_transform": LANDSAT_TRANSFORM, "dst_transform": result.transform}
    reproject(
        pixels, gdal, src_crs=result.crs, dst_crs=result.crs, resampling=Resampling.cubic, **places
    )
    assert np.abs(gdal - result.pixels)[:, 8:-8, 8:-8].max() < 0.1


def test_every_learned_model_beats_cubic(tmp_path, model):
    import torch

    from rsisr.dataset.simulate import Sensor

    truth = landscape(144, 144)
    seen = Sensor().observe(torch.from_numpy(truth)[None].float(), torch.Generator().manual_seed(0))
    scene = write_stack(tmp_path / "in.tif", seen.pixels[0].numpy())
    error, cubic = (
        rms((upscaled(scene, model=name).values[:, 1:, 1:] - truth)[:, 18:-18, 18:-18])
        for name in (model, "bicubic")
    )
    faithful = model != "bicubic" and not recipe(model).training.losses.adversarial
    assert error < (0.95 if faithful else 1.3) * cubic


def test_a_single_bright_pixel_keeps_its_place(tmp_path, model):
    pixels = flat(40, 40)
    pixels[:, 19, 21] += 20000
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), model=model)
    assert np.hypot(*np.subtract(centroid(result), LANDSAT_TRANSFORM @ (21.5, 19.5))) < 0.5


def test_networks_do_not_ring_at_a_coast_as_a_filter_does(tmp_path, model):
    rows, columns = np.indices((40, 40))
    land = (1 + np.tanh((columns - 0.3 * rows - 14) / 0.5)) / 2
    scene = write_stack(tmp_path / "in.tif", (flat(40, 40) + 10000 * land).astype("uint16"))
    dip = (FLAT - upscaled(scene, model=model).values).max() / 10000
    assert dip > 0.08 if model == "linear" else dip < 0.04  # cubic's is 0.025


def harbour():
    """Reflectance of dark water, with a bright coast and brighter ships."""
    rows, columns = np.indices((56, 56))
    pixels = np.full((4, 56, 56), 0.002, "float32")
    pixels += 0.4 * (np.hypot(rows - 28, columns - 24) < 9)
    pixels[:, 20, 38] = pixels[:, 36:38, 37] = 0.9
    return pixels


@pytest.mark.parametrize("kind", ["reflectance", "numbers"])
@pytest.mark.parametrize("place", [LANDSAT_TRANSFORM, LANDSAT_TRANSFORM @ Affine.rotation(12)])
@pytest.mark.parametrize("model", ["linear", "fast", "pcfi"])
def test_no_light_is_negative_where_the_input_has_none(tmp_path, model, place, kind):
    pixels = harbour() if kind == "reflectance" else encode(harbour())
    scene = write_stack(tmp_path / "in.tif", pixels, transform=place)
    result, cubic = (upscaled(scene, model=m, units="reflectance") for m in (model, "bicubic"))
    assert np.nanmin(cubic.values) < -0.02
    assert np.nanmin(result.values) >= 0


@pytest.mark.parametrize("model", ["linear", "fast"])
def test_lifting_negative_light_keeps_the_mean_and_the_centroid(tmp_path, model):
    scene = write_stack(tmp_path / "in.tif", harbour())
    result, cubic = (upscaled(scene, model=name) for name in (model, "bicubic"))
    light, wanted = (raster.values[3] - 0.002 for raster in (result, cubic))
    assert light.sum() == pytest.approx(wanted.sum(), rel=1e-3)
    for axis in centres(result):
        assert np.average(axis, weights=light) == pytest.approx(
            np.average(axis, weights=wanted), abs=0.3
        )


def test_negative_water_is_not_clipped(tmp_path):
    result = upscaled(write_stack(tmp_path / "in.tif", harbour() - 0.012))
    assert np.median(result.values) == pytest.approx(-0.01, abs=1e-5)
