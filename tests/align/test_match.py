import numpy as np
import pytest
from affine import Affine
from products import CRS, LANDSAT_TRANSFORM, encode, landscape, write_landsat, write_raster
from rasterio.warp import Resampling, calculate_default_transform, reproject

from rsisr.align.match import NoMatchError, measure_match
from rsisr.errors import InputError
from rsisr.grids.resampling import Regridded
from rsisr.readers import open_raster, open_scene

# Where the 10 m pixels lie from which `observe` makes pixels on LANDSAT_TRANSFORM.
ALIGNED = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)
GAINS, OFFSETS = np.array([0.9, 1.1, 1.0, 0.8]), np.array([0.02, -0.01, 0.0, 0.03])


def raster(path, values, transform=LANDSAT_TRANSFORM, **options):
    return open_raster(write_raster(path, np.float32(values), transform=transform, **options))


def reference(folder, fine, shift=(0, 0)):
    values = fine * GAINS[:, None, None] + OFFSETS[:, None, None]
    return raster(folder / "reference.tif", values, Affine.translation(*shift) @ ALIGNED)


def assert_found(match, shift, metres=0.5, gain=0.01):
    assert match.shift_m == pytest.approx(shift, abs=metres)
    assert match.gains == pytest.approx(GAINS, rel=gain)
    assert match.offsets == pytest.approx(OFFSETS, abs=0.3 * gain)


@pytest.mark.parametrize("shift", [(0, 0), (4.0, -7.5), (-15, 15), (-96.0, 71.0)])
def test_finds_shift_gains_and_offsets(tmp_path, ground, observe, shift):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0])
    match = measure_match(scene, reference(tmp_path, ground, shift))
    assert_found(match, shift)
    assert match.correlation > 0.95


def test_moved_grid_aligns_the_reference(tmp_path, ground, observe):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0])
    other = raster(tmp_path / "other.tif", ground, Affine.translation(23, -8) @ ALIGNED)
    grid = measure_match(scene, other).moved(scene.grid.refined(3).shifted(0.5, 0.5))
    aligned, _ = Regridded(other, grid).read(grid.box)
    assert np.abs(aligned - ground).mean() < 2e-4


@pytest.mark.parametrize("blur", [10.0, 19.0])
def test_another_blur_biases_neither(tmp_path, ground, observe, blur):
    scene = raster(tmp_path / "scene.tif", observe(ground, blur=(blur, blur))[0])
    assert_found(measure_match(scene, reference(tmp_path, ground, (6, 3))), (6, 3), gain=0.02)


def test_ignores_unflagged_cloud_shadow_change_and_gaps(tmp_path, ground, observe):
    earlier, later = ground.copy(), ground.copy()
    earlier[:, :90, :150] = 0.4 + landscape(90, 150, seed=2)
    later[:, 200:, :100] *= 0.4
    later[:, 100:, 210:] = landscape(200, 90, seed=3)
    pixels = observe(earlier)[0]
    pixels[:, 50::12] = np.nan
    match = measure_match(raster(tmp_path / "s.tif", pixels), reference(tmp_path, later, (12, 5)))
    assert_found(match, (12, 5), gain=0.02)


def test_flagged_cloud_is_left_out_and_units_are_the_files(tmp_path, ground, observe):
    pixels, cloud = observe(ground)[0], np.zeros((100, 100), bool)
    cloud[:70] = True
    pixels[:, :70] = np.roll(pixels, 2, axis=2)[:, :70]
    scene = open_scene(write_landsat(tmp_path / "scene", pixels, cloud=cloud).folder)
    match = measure_match(scene, reference(tmp_path, ground, (3, 3)))
    assert match.shift_m == pytest.approx((3, 3), abs=0.5)
    assert match.gains == pytest.approx(GAINS * 2.75e-5, rel=0.01)
    assert match.offsets == pytest.approx(OFFSETS - 0.2 * GAINS, abs=0.005)


def in_crs(path, values, transform, crs):
    height, width = values.shape[1:]
    (west, north), (east, south) = transform @ (0, 0), transform @ (width, height)
    target, *size = calculate_default_transform(CRS, crs, width, height, west, south, east, north)
    warped = np.full((4, *size[::-1]), np.nan, np.float32)
    reproject(
        values, warped, src_transform=transform, src_crs=CRS, dst_transform=target, dst_crs=crs,
        dst_nodata=np.nan, resampling=Resampling.lanczos,
    )  # fmt: skip
    return raster(path, warped, target, crs=crs)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32632"])
def test_reference_in_another_crs(tmp_path, ground, observe, crs):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0])
    other = in_crs(tmp_path / "other.tif", ground, Affine.translation(20, -9) @ ALIGNED, crs)
    assert measure_match(scene, other).shift_m == pytest.approx((20, -9), abs=1)


def test_scene_in_degrees(tmp_path, ground, observe):
    scene = in_crs(tmp_path / "scene.tif", observe(ground)[0], LANDSAT_TRANSFORM, "EPSG:4326")
    other = reference(tmp_path, ground, (20, -9))
    match = measure_match(scene, other)
    assert match.shift_m == pytest.approx((20, -9), abs=1.5)
    degrees = match.moved(scene.grid).transform.f - scene.grid.transform.f
    assert degrees * 111_195 == pytest.approx(match.shift_m[1], rel=1e-3)


def test_crop_of_thirty_pixels(tmp_path, ground, observe):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0][:, :30, :30])
    match = measure_match(scene, reference(tmp_path, ground[:, :90, :90], (11, -4)))
    assert_found(match, (11, -4), gain=0.02)


def test_reads_a_bounded_part_of_a_large_scene(tmp_path, ground, observe, monkeypatch):
    pixels = np.zeros((4, 1500, 1500), np.uint16)
    pixels[:, 700:800, 900:1000] = encode(observe(ground)[0])
    place = LANDSAT_TRANSFORM @ Affine.translation(-900, -700)
    scene = open_raster(write_raster(tmp_path / "scene.tif", pixels, transform=place))
    areas, read = [], scene.pixels.read
    monkeypatch.setattr(scene.pixels, "read", lambda box: areas.append(box.area) or read(box))
    match = measure_match(scene, reference(tmp_path, ground, (5, 5)))
    assert match.shift_m == pytest.approx((5, 5), abs=0.5)
    assert sum(areas) < 20_000


@pytest.mark.parametrize(
    ("fine", "shift", "cause"),
    [
        (landscape(300, 300, seed=1), (50_000, 0), "away from"),
        (landscape(300, 300, seed=9), (0, 0), "does not show the same ground"),
        (np.full((4, 300, 300), 0.1), (0, 0), "does not show the same ground"),
        (np.full((4, 300, 300), np.nan), (0, 0), "too little ground"),
    ],
)
def test_refuses_what_does_not_match(tmp_path, ground, observe, fine, shift, cause):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0])
    with pytest.raises(NoMatchError, match=cause):
        measure_match(scene, reference(tmp_path, fine, shift))


def test_refuses_another_band_count(tmp_path, ground, observe):
    scene = raster(tmp_path / "scene.tif", observe(ground)[0][:3])
    with pytest.raises(InputError, match="has 4 bands"):
        measure_match(scene, reference(tmp_path, ground))
