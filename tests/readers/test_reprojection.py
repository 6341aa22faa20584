"""Exports that were reprojected by nearest neighbour."""

import numpy as np
import pytest
import torch
from affine import Affine
from products import (
    CRS,
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    countryside,
    encode,
    landscape,
    write_raster,
    write_stack,
)
from rasterio.warp import Resampling, calculate_default_transform, reproject
from running import rms, upscaled

from rsisr.dataset.simulate import Sensor
from rsisr.readers import open_scene
from rsisr.readers.reprojection import undo_resampling

TRUTH = landscape(288, 288)
DEGREE = 0.00026949458523585647  # Earth Engine's 30 m


def measured():
    seen = Sensor().observe(torch.from_numpy(TRUTH)[None].float(), torch.Generator().manual_seed(0))
    return encode(seen.pixels[0].numpy())


def export(
    path,
    pixels,
    source=LANDSAT_TRANSFORM,
    resampling=Resampling.nearest,
    names=LANDSAT_NAMES,
    crs="EPSG:4326",
    size=DEGREE,
):
    """The inner part of a scene, reprojected."""
    bounds = (*(source @ (6, 90)), *(source @ (90, 6)))
    place, width, height = calculate_default_transform(CRS, crs, 84, 84, *bounds, resolution=size)
    warped = np.zeros((len(pixels), height, width), pixels.dtype)
    reproject(
        pixels,
        warped,
        src_transform=source,
        src_crs=CRS,
        dst_transform=place,
        dst_crs=crs,
        resampling=resampling,
    )
    return write_stack(path, warped, transform=place, crs=crs, names=names)


def error(scene, source=LANDSAT_TRANSFORM, **options):
    place = source @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)
    like = write_raster(scene.with_name("like.tif"), np.ones((288, 288), "uint8"), transform=place)
    result = upscaled(scene, like=like, **options)
    return rms((result.values - encode(TRUTH))[:, 45:-45, 45:-45]), result.result.notes.get(
        "resampled"
    )


def test_an_export_is_put_back_and_does_as_well_as_the_original(tmp_path):
    original, _ = error(write_stack(tmp_path / "usgs.tif", measured()))
    restored, note = error(export(tmp_path / "export.tif", measured()))
    assert "EPSG:32633" in note
    assert restored == pytest.approx(original, rel=0.02)


def test_its_own_grid_is_kept_whole_and_its_qa_follows(tmp_path):
    qa = np.full((1, 96, 96), 21824, "uint16")
    qa[:, 40:50, 40:50] = 22280
    names = (*LANDSAT_NAMES, "QA_PIXEL")
    scene = export(tmp_path / "export.tif", np.concatenate([measured(), qa]), names=names)
    plain, masked, cubic = (
        upscaled(scene),
        upscaled(scene, mask_clouds=True),
        upscaled(scene, model="bicubic", mask_clouds=True),
    )
    assert (plain.crs, plain.transform, plain.shape) == (cubic.crs, cubic.transform, cubic.shape)
    assert plain.valid.all()
    assert (masked.valid != cubic.valid).sum() < 0.15 * (~cubic.valid).sum()


def test_one_from_an_unknown_grid_is_still_no_worse_than_cubic(tmp_path):
    source = Affine.translation(11, 13) @ LANDSAT_TRANSFORM
    scene = export(tmp_path / "export.tif", measured(), source)
    found, note = error(scene, source)
    assert "unknown grid" in note
    assert found < error(scene, source, model="bicubic")[0]


def test_an_interpolated_export_is_sharpened_more_unless_it_may_only_be_shifted(tmp_path):
    warped = export(tmp_path / "a.tif", measured(), resampling=Resampling.cubic)
    assert "sharpened more" in error(warped)[1]
    utm = {"crs": "EPSG:32632", "size": 30, "resampling": Resampling.cubic}
    assert error(export(tmp_path / "b.tif", measured(), **utm))[1] is None


@pytest.mark.parametrize(
    ("crs", "size"), [("EPSG:32632", 30), ("EPSG:3035", 30), ("EPSG:4326", 1.3 * DEGREE)]
)
def test_turned_and_coarser_exports_beat_cubic(tmp_path, crs, size):
    scene = export(tmp_path / "export.tif", measured(), crs=crs, size=size)
    found, note = error(scene)
    assert ("undone" in note, "lost" in note) == (True, size < 1)
    assert found < 0.95 * error(scene, model="bicubic")[0]


@pytest.mark.parametrize("resampling", [Resampling.bilinear, Resampling.cubic])
@pytest.mark.parametrize("gain", [60, 200, 3000], ids=["coarse", "dim", "saturated"])
def test_bytes_that_repeat_by_chance_are_not_taken_for_nearest_neighbour(
    tmp_path, resampling, gain
):
    pixels = np.clip(landscape(96, 96)[[0, 1, 2, 1]] * gain, 1, 255).astype("uint8")
    with open_scene(export(tmp_path / "a.tif", pixels, resampling=resampling)) as scene:
        restored, strength, _ = undo_resampling(scene)
    assert restored is scene
    assert strength >= 1


def test_further_bands_and_saturation_are_put_back_too(tmp_path):
    pixels = np.concatenate(
        [measured(), encode(countryside(96, 96)[5:6]), np.zeros((1, 96, 96), "uint16")]
    )
    pixels[5, 40, 50] = 0b110000  # bands 5 and 6
    path = export(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, "SR_B6", "QA_RADSAT"))
    with open_scene(path, "all") as scene:
        restored = undo_resampling(scene)[0]
        left, top = ~restored.grid.transform @ (LANDSAT_TRANSFORM @ (40, 30))
        box = restored.grid.box._replace(bottom=20, right=20).moved(round(top), round(left))
        for part, row in ((restored, 3), (restored.further["swir1"], 0)):
            values = part.read(box)[0]
            assert np.argwhere(part.saturated(box, values)).tolist() == [[row, 10, 10]]
        assert (values[0] == pixels[4, 30:50, 40:60]).mean() > 0.95


def test_landsats_own_pixels_on_a_parallel_grid_are_not_sharpened_more(tmp_path):
    # Zone 33's projection under another name, so that no pixel was interpolated.
    crs = "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500010 +datum=WGS84"
    moved = Affine.translation(10, 0) @ LANDSAT_TRANSFORM
    with open_scene(write_stack(tmp_path / "a.tif", transform=moved, crs=crs)) as scene:
        assert undo_resampling(scene) == (scene, 1, None)
