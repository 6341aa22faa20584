import datetime
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from products import CRS, LANDSAT_TRANSFORM, encode, landscape, write_landsat, write_raster
from rasterio.warp import Resampling, calculate_default_transform, reproject

from rsisr.align.match import NoMatchError, match_scene, measure_match, measure_shift
from rsisr.bands import CORE_BANDS, Band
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


@pytest.mark.parametrize("blur", [9.0, 17.0])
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


def stored(path, reflectance, units, day, bands=CORE_BANDS, transform=LANDSAT_TRANSFORM, **fields):
    """A scene whose values × units[0] + units[1] are `reflectance`, of a day of 2020."""
    scale, offset = units
    return replace(
        raster(path, (reflectance - offset) / scale, transform),
        bands=bands,
        scales=(scale,) * len(bands),
        offsets=(offset,) * len(bands),
        date=day and datetime.date(2020, 1, 1) + datetime.timedelta(day),
        **fields,
    )


LANDSAT, SENTINEL = (2.75e-5, -0.2), (1e-4, -0.1)
BY_UNITS = 0.275, -1000
SHIFTED = Affine.translation(9, -12) @ ALIGNED


@pytest.fixture
def scene(tmp_path, ground, observe):
    return stored(tmp_path / "scene.tif", observe(ground)[0], LANDSAT, 100)


@pytest.fixture
def sentinel(tmp_path):
    def sentinel(fine, day, bands=CORE_BANDS, **fields):
        return stored(tmp_path / "sentinel.tif", fine, SENTINEL, day, bands, SHIFTED, **fields)

    return sentinel


def greener(ground):
    """Less red, and NIR whose contrast is inverted."""
    return np.stack([ground[0], ground[1], 0.5 * ground[2], 0.8 - ground[3]])


@pytest.mark.parametrize("day", [85, 100, 115])
def test_a_near_date_gives_gains(scene, sentinel, ground, day):
    match = match_scene(scene, sentinel(1.1 * ground, day))
    assert match.gains == pytest.approx([1.1 * 0.275] * 4, rel=0.01)
    assert f"gains and offsets fitted ({abs(day - 100)} days apart)" in match.summary


@pytest.mark.parametrize("day", [2, 116])
def test_a_far_date_gives_only_the_shift(scene, sentinel, ground, day):
    match = match_scene(scene, sentinel(greener(ground), day))
    assert match.shift_m == pytest.approx((9, -12), abs=0.5)
    assert [match.conversion(band) for band in CORE_BANDS] == [pytest.approx(BY_UNITS)] * 4
    assert f"converted by units alone ({abs(day - 100)} days apart)" in match.summary


def test_a_far_date_needs_units(scene, sentinel, ground):
    with pytest.raises(InputError, match="--scale and --offset"):
        match_scene(replace(scene, scales=None, offsets=None), sentinel(ground, 200))


@pytest.mark.parametrize(
    ("gains", "offsets"),
    [
        ((1.05, 0.95, 1.04, 0.97), (0.005, 0, 0, 0)),
        ((0.75, 0.82, 0.87, 0.93), (0.08, 0.045, 0.03, 0.01)),
    ],
    ids=["calibration", "top of atmosphere"],
)
def test_without_a_date_calibration_is_fitted(scene, sentinel, ground, gains, offsets):
    fine = (ground.T * gains + offsets).T
    match = match_scene(scene, sentinel(fine, None))
    assert match.gains == pytest.approx(0.275 * np.array(gains), rel=0.01)
    assert "a date is unknown" in match.summary


@pytest.mark.parametrize(
    ("gains", "offsets"), [((1, 1, 0.6, 1.4), 0), (1, (0, 0, 0, 0.1)), (1, (0, 0.02, 0.06, 0))]
)
def test_without_a_date_another_season_is_refused(scene, sentinel, ground, gains, offsets):
    with pytest.raises(NoMatchError, match=r"more than calibration.*sentinel\.tif has no date"):
        match_scene(scene, sentinel((ground.T * gains + offsets).T, None))


def test_bands_are_matched_by_identity(tmp_path, sentinel, ground, observe):
    pixels = observe(ground)[0]
    further = {
        band: stored(tmp_path / f"{band}.tif", pixels[3:], LANDSAT, 100, (band,))
        for band in (Band.COASTAL, Band.SWIR1)
    }
    bands = Band.RED, Band.NIR
    scene = stored(tmp_path / "scene.tif", pixels[2:], LANDSAT, 100, bands, further=further)
    swir = 0.9 * ground[3:].reshape(1, 150, 2, 150, 2).mean((2, 4))
    swir = stored(tmp_path / "b11.tif", swir, (1, 0), 105, (Band.SWIR1,), SHIFTED @ Affine.scale(2))
    fine = (ground[:3].T * (0.9, 1, 1.1)).T
    match = match_scene(scene, sentinel(fine, 105, CORE_BANDS[:3], further={Band.SWIR1: swir}))
    for band, factor in (Band.RED, 1.1), (Band.NIR, 1), (Band.SWIR1, 0.9), (Band.COASTAL, 1):
        gain, offset = match.conversion(band)
        assert gain == pytest.approx(0.275 * factor, rel=0.02)
        assert gain * 0.4 / 2.75e-5 + offset == pytest.approx(2000 * factor + 1000, abs=15)
    assert match.summary.endswith("nir, coastal converted by units alone")


def test_the_shift_alone_from_another_season(scene, sentinel, ground):
    assert measure_shift(scene, sentinel(greener(ground), 250)) == pytest.approx((9, -12), abs=0.5)


def test_no_shift_from_other_ground(scene, sentinel):
    assert measure_shift(scene, sentinel(landscape(300, 300, seed=9), 250)) is None
