"""Sentinel-2 of other dates lends its detail, and never its date."""

import numpy as np
import pytest
import torch
from affine import Affine
from farmland import FINE_TRANSFORM, farmland, gain, on_truth, write_guide, write_landsat_of
from products import encode, write_sentinel2, write_stack
from rasterio.warp import Resampling, calculate_default_transform, reproject
from running import read, rms, upscaled

import rsisr
from rsisr.dataset.simulate import Sensor
from rsisr.errors import InputError, OutputError
from rsisr.writers.cog import CogWriter

TRUTH, OTHER = farmland()[:4], farmland(1)[:4]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    found = write_landsat_of(tmp_path_factory.mktemp("guides") / "landsat.tif", TRUTH)
    found.guide = write_guide(found.path.with_name("guide.tif"), OTHER)
    found.alone, found.guided = upscaled(found.path), upscaled(found.path, guide=found.guide)
    return found


def test_each_guide_brings_the_result_nearer_the_truth(scene, tmp_path):
    before = write_guide(tmp_path / "before.tif", farmland(2), "2020-06-01")
    both = upscaled(scene.path, guide=[scene.guide, before])
    assert gain(scene.guided, scene.alone, TRUTH) > 3
    assert gain(both, scene.guided, TRUTH) > 0.3
    assert [(g["name"], g["days"], g["share"]) for g in both.result.as_json()["guides"]] == [
        ("guide.tif", 5, pytest.approx(1, abs=0.1)),
        ("before.tif", -14, pytest.approx(1, abs=0.1)),
    ]
    assert "before.tif (14 days before) over" in both.result.notes["guides"]
    assert both.tags["RSISR_GUIDES"] == both.result.notes["guides"]


@pytest.mark.parametrize(("model", "pan"), [("bicubic", False), ("fast", True), ("pcfi", False)])
def test_any_model_gains_with_or_without_the_pan_band(scene, model, pan):
    options = {"model": model, "pan": pan and scene.pan}
    guided = upscaled(scene.path, guide=scene.guide, **options)
    assert gain(guided, upscaled(scene.path, **options), TRUTH) > 1


@pytest.mark.parametrize("model", ["bicubic", "fast"])
def test_further_bands_gain_too(tmp_path, scene, model):
    stack = write_landsat_of(tmp_path / "all.tif", farmland())
    alone, guided = (
        upscaled(stack.path, model=model, bands="swir1,swir2", guide=g) for g in ((), scene.guide)
    )
    assert gain(guided, alone, stack.truth[4:]) > 2


def test_it_agrees_with_landsat_as_well_as_an_unguided_result(scene):
    def misfit(result):
        image = torch.from_numpy(on_truth(result)).float()[None]
        seen = Sensor(noise=0).observe(image, torch.Generator()).pixels[0].numpy()
        return rms((seen - scene.pixels)[:, 6:-6, 6:-6])

    assert misfit(scene.guided) < 1.1 * misfit(scene.alone)
    region = np.s_[:, 40:130, 60:150]
    means = (result.values[region].mean((1, 2)) for result in (scene.guided, scene.alone))
    assert next(means) == pytest.approx(next(means), abs=1e-4)


@pytest.mark.parametrize(
    "cover",
    [(0.03, 0.035, 0.04, 0.06), (0.05, 0.06, 0.04, 0.015), (0.11, 0.15, 0.2, 0.3)],
    ids=["burn", "flood", "harvest"],
)
def test_what_only_landsat_saw_keeps_its_contrast_and_area(tmp_path, scene, cover):
    distance, cover = np.hypot(*np.indices((216, 216)) - 108), np.float32(cover)[:, None, None]
    truth = np.where(distance < 45, cover, TRUTH)
    stack = write_landsat_of(tmp_path / "event.tif", truth)
    result = on_truth(upscaled(stack.path, guide=scene.guide))
    inside = distance < 39
    assert result[:, inside].mean(1) == pytest.approx(cover.ravel(), abs=3e-4)
    assert (result[:, inside].std(1) < 0.04 * OTHER[:, inside].std(1) + 4e-4).all()
    is_cover = (np.abs(image - cover).sum(0) < 0.06 for image in (result, truth))
    assert next(is_cover).sum() == pytest.approx(next(is_cover).sum(), rel=0.06)


@pytest.mark.parametrize("contrast", [0.1, 0.4])
@pytest.mark.parametrize("on_water", [False, True], ids=["roofs", "ships"])
def test_what_only_the_guide_has_leaves_under_a_tenth(tmp_path, contrast, on_water):
    truth, other, marks = TRUTH.copy(), OTHER.copy(), np.zeros((216, 216), bool)
    if on_water:
        truth[:, :, 100:] = other[:, :, 100:] = 0.03
    for step in range(4):
        marks[30 + 46 * step :][:2, 120 + 19 * step :][:, :2] = True
    stack = write_landsat_of(tmp_path / "landsat.tif", truth)
    clean, marked = (
        on_truth(upscaled(stack.path, guide=write_guide(tmp_path / f"{i}.tif", ground)))
        for i, ground in enumerate((other, other + np.float32(contrast) * marks))
    )
    assert np.abs((marked - clean)[:, marks].reshape(4, 4, 4).mean(2)).max() < 0.1 * contrast


@pytest.mark.parametrize("fault", ["nodata", "flagged", "cloud", "shadow", "haze"])
def test_a_fault_in_the_guide_fades_to_the_result_without_it(tmp_path, scene, fault):
    distance = np.hypot(*np.indices((216, 216)) - 108)
    share = ((55 - distance) / 10).clip(0, 1)
    cloud = 0.3 + farmland(place=9)[3]
    ground = {
        "nodata": np.where(share > 0, np.nan, OTHER),
        "flagged": np.where(share > 0, farmland(place=9)[:4], OTHER),
        "cloud": OTHER + share * (cloud - OTHER),
        "shadow": OTHER * (1 - 0.8 * share),
        "haze": OTHER + 0.3 * share * (cloud - OTHER),
    }[fault].astype("float32")
    guide = write_guide(tmp_path / "guide.tif", ground)
    if fault == "flagged":
        place = {"transform": FINE_TRANSFORM, "cloud": share > 0, "date": "20200620"}
        guide = write_sentinel2(tmp_path / "s2", ground, form="bands", **place).folder
    result, alone = on_truth(upscaled(scene.path, guide=guide)), on_truth(scene.alone)
    for inner in range(0, 80, 8):  # no ring, the edge's included, is worse than without a guide
        ring = (distance >= inner) & (distance < inner + 8)
        assert rms((result - TRUTH)[:, ring]) < 1.06 * rms((alone - TRUTH)[:, ring])
    if fault in ("nodata", "flagged", "cloud"):
        assert np.abs(result - alone)[:, distance < 40].max() < 1e-4


@pytest.mark.parametrize("difference", ["register", "band-pass", "numbers"])
def test_a_guide_of_another_kind_costs_under_half_a_decibel(tmp_path, scene, difference):
    mixing = np.float32(
        [[1.1, 0.1, 0, 0], [0.05, 0.8, 0.05, 0], [0, 0.1, 1.2, 0], [0, 0, 0.1, 0.85]]
    )
    ground, place = {
        "register": (OTHER, Affine.translation(12, -9) @ FINE_TRANSFORM),
        "band-pass": (np.tensordot(mixing, OTHER, 1) + 0.03, FINE_TRANSFORM),
        "numbers": ((OTHER * 1e4 + 1000).astype("uint16"), FINE_TRANSFORM),
    }[difference]
    guide = write_guide(tmp_path / "guide.tif", ground, transform=place)
    assert gain(upscaled(scene.path, guide=guide), scene.guided, TRUTH) > -0.5


def test_a_guide_in_another_zone_works(tmp_path, scene):
    bounds = read(scene.guide).bounds
    place, width, height = calculate_default_transform(
        "EPSG:32633", "EPSG:32632", 216, 216, *bounds, resolution=10
    )
    ground = np.full((4, height, width), np.nan, "float32")
    crs = {"src_crs": "EPSG:32633", "dst_crs": "EPSG:32632", "dst_nodata": np.nan}
    places = {"src_transform": FINE_TRANSFORM, "dst_transform": place}
    reproject(OTHER, ground, resampling=Resampling.lanczos, **crs, **places)
    guide = write_guide(tmp_path / "guide.tif", ground, transform=place, crs="EPSG:32632")
    assert gain(upscaled(scene.path, guide=guide), scene.alone, TRUTH) > 2.5


def test_landsats_units_do_not_matter(tmp_path, scene):
    numbers = write_stack(tmp_path / "numbers.tif", encode(scene.pixels))
    result = upscaled(numbers, guide=scene.guide, units="reflectance")
    assert rms(result.values - scene.guided.values) < 2e-4


def test_a_folder_gives_each_part_its_nearest_clear_date_with_no_edge(tmp_path, scene):
    folder, cloudy = tmp_path / "s2", OTHER.copy()
    write_guide(folder / "west.tif", OTHER[:, :, :140])
    write_guide(
        folder / "east.tif", OTHER[:, :, 80:], transform=FINE_TRANSFORM @ Affine.translation(80, 0)
    )
    tiled = upscaled(scene.path, guide=folder)
    assert gain(tiled, scene.guided, TRUTH) > -0.1
    cloudy[:, :100] = np.nan
    write_guide(folder / "nearer.tif", cloudy, "2020-06-16")
    write_guide(folder / "earlier.tif", farmland(2), "2020-06-05")
    write_guide(
        folder / "away.tif", OTHER, "2020-06-15", FINE_TRANSFORM @ Affine.translation(900, 0)
    )
    shares = {g["name"]: g["share"] for g in upscaled(scene.path, guide=folder).result.guides}
    assert shares.keys() == {"nearer.tif", "west.tif", "east.tif", "earlier.tif"}
    assert shares["nearer.tif"] == pytest.approx(0.48, abs=0.06)
    assert shares["west.tif"] + shares["east.tif"] == pytest.approx(0.5, abs=0.08)


def test_further_dates_of_a_frame_are_not_used_behind_a_clear_one(tmp_path, scene):
    west = OTHER[:, :, :140]
    dates = [write_guide(tmp_path / f"{day}.tif", west, f"2020-07-0{day}") for day in (1, 2, 3, 4)]
    used = upscaled(scene.path, guide=dates).result.guides
    assert [guide["name"] for guide in used] == ["1.tif", "2.tif"]


def test_tiles_leave_no_seam(tmp_path, scene):
    partial = farmland(2)
    partial[:, :, :130] = np.nan
    guides = [write_guide(tmp_path / "part.tif", partial, "2020-06-14"), scene.guide]
    options = {"guide": guides, "precision": "float32"}
    small, large = (upscaled(scene.path, tile_size=size, **options) for size in (25, 256))
    assert np.abs(small.values - large.values).max() < 2e-4


def test_a_guide_of_another_place_is_refused_and_one_of_other_ground_left_out(tmp_path, scene):
    away = write_guide(
        tmp_path / "a.tif", OTHER, transform=FINE_TRANSFORM @ Affine.translation(900, 0)
    )
    with pytest.raises(InputError, match="another place"):
        upscaled(scene.path, guide=away)
    with pytest.raises(InputError, match="10 m bands"):
        upscaled(scene.path, guide=scene.path)
    result = upscaled(scene.path, guide=write_guide(tmp_path / "b.tif", farmland(place=3)))
    assert result.result.notes["guides"].startswith("not used")
    assert np.abs(result.values - scene.alone.values).max() < 1e-4


def test_a_stopped_run_resumes_to_the_same_bytes_and_a_new_guide_is_a_new_job(
    tmp_path, scene, monkeypatch
):
    options = {"guide": scene.guide, "tile_size": 40, "threads": 1, "co": ["BLOCKSIZE=64"]}
    whole, write, calls = upscaled(scene.path, **options), CogWriter.write, []

    def interrupted(*given):
        if len(calls) == 3:
            raise KeyboardInterrupt
        calls.append(write(*given))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CogWriter, "write", interrupted)
        rsisr.upscale(scene.path, tmp_path / "out.tif", **options)
    rsisr.upscale(scene.path, tmp_path / "out.tif", **options)
    assert (tmp_path / "out.tif").read_bytes() == whole.path.read_bytes()
    with pytest.raises(OutputError, match="--overwrite"):
        rsisr.upscale(
            scene.path, tmp_path / "out.tif", guide=write_guide(tmp_path / "guide.tif", TRUTH)
        )
