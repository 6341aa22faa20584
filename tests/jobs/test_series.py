"""From sources, an area and dates to a cube."""

import datetime
import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import odc.stac
import pystac
import pytest
import rasterio
from affine import Affine
from catalogues import (
    BOX,
    INNER,
    TRANSFORM,
    at,
    displaced,
    file_server,
    ground,
    landsat_item,
    save,
    sentinel2_item,
    stac_api,
)
from products import CRS, LANDSAT_TRANSFORM, write_landsat
from running import read, rms
from skimage.registration import phase_cross_correlation

import rsisr
from rsisr.cli.app import run
from rsisr.errors import FetchError, InputError, OutputError, UsageError
from rsisr.jobs.series.granules import parse_period
from rsisr.readers import catalogue

TRUTH = ground()
GAIN, OFFSET = 0.92, 0.012  # of Landsat against Sentinel-2
LANDSAT = displaced(TRUTH, 7, -4) * GAIN + OFFSET
QUICK = {"model": "bicubic", "threads": 1, **BOX}
NAMES = "2020-06-10_sentinel2", "2020-06-15_landsat8", "2020-06-15_sentinel2"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    monkeypatch.setattr(catalogue, "RETRY_DELAY", 0.01)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    root = tmp_path_factory.mktemp("place")
    items = [
        sentinel2_item(root, "2020-06-10", displaced(TRUTH, -6, 5), baseline="02.14"),
        landsat_item(root, "2020-06-15", LANDSAT, cloud=np.s_[30:40, 30:40]),
        sentinel2_item(root, "2020-06-15", TRUTH),
        sentinel2_item(root, "2020-06-20", TRUTH, cloud=np.s_[20:120, 20:120]),
        landsat_item(root, "2020-07-01", LANDSAT),
        sentinel2_item(root, "2020-07-10", TRUTH),
        landsat_item(root, "2020-07-17", LANDSAT),
    ]
    with file_server(root) as server:
        served = [at(server.url, item) for item in items]
        local = save(root / "all.json", items)
        yield SimpleNamespace(root=root, items=items, served=served, server=server, local=local)


@pytest.fixture(scope="module")
def cube(place, tmp_path_factory):
    """The first half of June, through a real API whose answer has several pages."""
    folder = tmp_path_factory.mktemp("made") / "cube"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(catalogue, "PAGE_SIZE", 2)
        with stac_api(save(place.root / "served.json", place.served)) as api:
            before = len(place.server.requests())
            options = {"bands": "all", "uncertainty": True, "threads": 1, **BOX}
            made = rsisr.series(api, folder, dates="2020-06-01/2020-07-05", **options)
            requests = place.server.requests()[before:]
            with pytest.raises(InputError, match=r"no Landsat or Sentinel-2 over .* in 2019"):
                rsisr.series(api, folder.with_name("empty"), dates="2019", **BOX)
            with pytest.raises(InputError, match=r"no collection hls; .*--collection"):
                rsisr.series(api, folder.with_name("empty"), collection="hls", **BOX)
    assert not folder.with_name("empty").exists()
    return SimpleNamespace(folder=folder, made=made, options=options, requests=requests)


def statuses(made):
    return {date.name: date.status for date in made.dates}


def reflectance(path):
    raster = read(path)
    return np.where(raster.pixels == raster.nodata, np.nan, raster.values) * raster.scales[0]


def test_odc_stac_loads_a_10_m_cube_with_both_sensors_of_one_day(cube):
    loaded = odc.stac.load(pystac.ItemCollection.from_file(cube.made.items))
    assert {"blue", "green", "red", "nir", "swir1", "swir2"} <= {*loaded.data_vars}
    assert [str(day)[5:10] for day in loaded.time.values] == ["06-10", "06-15", "06-15", "07-01"]
    assert loaded.odc.geobox.transform == TRANSFORM @ TRANSFORM.translation(60, 60)
    assert loaded.red.shape == (4, 168, 168)
    # The reference is Sentinel-2 as it is.
    np.testing.assert_array_equal(loaded.nir[2], np.rint(TRUTH[3][INNER] * 10_000))
    assert (loaded.red_uncertainty[3] > 0).all()
    features = json.loads(cube.made.items.read_text())["features"]
    assert all(asset["href"][:2] == "./" for f in features for asset in f["assets"].values())


def test_no_step_between_sensors_and_no_jitter_between_dates(cube):
    truth = TRUTH[INNER]
    for name in ("2020-06-10_sentinel2", "2020-07-01_landsat8"):
        found = reflectance(cube.folder / f"{name}.tif")
        assert np.abs((found - truth).mean((1, 2))).max() < 5e-4
        assert np.abs(found.std((1, 2))[:4] / truth.std((1, 2))[:4] - 1).max() < 0.02
        shift = phase_cross_correlation(truth[3], found[3], upsample_factor=50)[0]
        assert np.abs(shift).max() < 0.1
    assert rms(LANDSAT[INNER] - truth) > 4 * rms(found - truth)


def test_crops_that_have_changed_move_no_date(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "offline_series.py")
    items = [example["sentinel2"](tmp_path, day).to_dict() for day in (0, 35, 100)]
    made = rsisr.series(save(tmp_path / "in.json", items), tmp_path / "cube", **QUICK)
    assert [date.notes["moved"] for date in made.dates] == ["0.0 m east, 0.0 m north"] * 3


def test_southern_landsat_lies_in_sentinel2s_zone(tmp_path):
    south = Affine.translation(0, -7_500_000) @ LANDSAT_TRANSFORM
    write_landsat(tmp_path / "scene", transform=south)
    box = {"bbox": [350_500, 7_849_000, 351_500, 7_849_800], "bbox_crs": "EPSG:32733"}
    (date,) = rsisr.series(tmp_path, tmp_path, **QUICK | box).dates
    result = read(date.outputs[0])
    assert (result.crs, list(result.bounds)) == ("EPSG:32733", box["bbox"]) and result.valid.all()
    # The cube lies in its own source, and is not taken for more scenes.
    assert statuses(rsisr.series(tmp_path, tmp_path, **QUICK | box)) == {date.name: "skipped"}


def test_cloud_is_judged_over_the_area_and_masked(cube):
    assert statuses(cube.made)["2020-06-20_sentinel2"] == "left out"
    asked = {line.split("_")[-2] for line in cube.requests if "20200620" in line}
    assert asked == {"SCL"}
    hidden = np.isnan(reflectance(cube.folder / "2020-06-15_landsat8.tif"))
    assert hidden[:, 32:58, 32:58].all() and 0.03 < hidden.mean() < 0.04
    rim = (reflectance(cube.folder / "2020-06-15_landsat8.tif") - TRUTH[INNER])[:3, 27:63, 27:63]
    assert np.nanmax(np.abs(rim)) < 0.03


def test_nothing_is_fetched_twice(cube):
    assert len(cube.requests) == len({*cube.requests}) > 30


def test_later_dates_add_only_those_and_the_ones_whose_guides_improve(cube, place, tmp_path):
    folder = shutil.copytree(cube.folder, tmp_path / "cube")
    record = json.loads((folder / "cube.json").read_text())
    source, before = save(tmp_path / "items.json", place.served), len(place.server.requests())
    again = rsisr.series(source, folder, dates="2020-06", **cube.options)
    assert {*statuses(again).values()} == {"skipped", "left out"}
    assert len(place.server.requests()) == before
    # Both Landsat dates get their first guide from after them.
    later = rsisr.series(source, folder, dates="2020-07-06/..", **cube.options)
    done = [name[5:] for name, status in statuses(later).items() if status == "done"]
    assert done == ["06-15_landsat8", "07-01_landsat8", "07-10_sentinel2", "07-17_landsat8"]
    now = json.loads((folder / "cube.json").read_text())
    assert (now["reference"], now["gains"]) == (record["reference"], record["gains"])
    assert len(odc.stac.load(pystac.ItemCollection.from_file(later.items)).time) == 6
    extra = save(tmp_path / "more.json", [sentinel2_item(tmp_path, "2020-07-30", TRUTH)])
    last = statuses(rsisr.series(extra, folder, **cube.options))
    assert [name[5:] for name in last if last[name] == "done"] == [
        "07-17_landsat8",
        "07-30_sentinel2",
    ]


def test_a_dry_run_lists_dates_guides_and_size_and_writes_nothing(place, tmp_path, capsys):
    box = ",".join(map(str, BOX["bbox"]))
    words = ["--bbox", box, "--bbox-crs", CRS, "--out-dir", str(tmp_path / "cube"), "--dry-run"]
    run(["series", str(place.local), *words])
    lines = capsys.readouterr().out.splitlines()
    row = next(line for line in lines if line.startswith("2020-07-01_landsat8"))
    assert "planned" in row and "2020-07-10_sentinel2, 2020-06-15_sentinel2" in row
    assert any("6 dates, 1.4 MB" in line for line in lines)
    assert not list(tmp_path.iterdir())


def test_one_bad_date_does_not_stop_the_rest_and_a_rerun_resumes(place, tmp_path):
    own = at(f"{place.server.url}/x", sentinel2_item(place.root / "x", "2020-06-10", TRUTH))
    source = save(tmp_path / "items.json", [own, *place.served[1:3]])
    place.server.fail("/x/.*B04", 503)
    made = rsisr.series(source, tmp_path / "cube", **QUICK)
    assert statuses(made) == dict(zip(NAMES, ("failed", "done", "done"), strict=True))
    assert isinstance(made.failures[0], FetchError)
    assert len(pystac.ItemCollection.from_file(made.items)) == 2
    place.server.fail("/x/.*B04", 429, times=2)
    assert statuses(rsisr.series(source, tmp_path / "cube", **QUICK))[NAMES[0]] == "done"


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_api_is_retried_and_then_reported(place, tmp_path, status):
    save(place.root / "search", place.served[:1])
    link = {"rel": "search", "href": f"{place.server.url}/search", "method": "POST"}
    save(place.root / "api", {"type": "Catalog", "links": [link]})
    options = {"dry_run": True, **QUICK}
    place.server.fail("/search", status, times=2)
    assert len(rsisr.series(f"{place.server.url}/api", tmp_path, **options).dates) == 1
    place.server.fail("/search", status)
    with pytest.raises(FetchError, match=f"answered {status}, also to retries; try again"):
        rsisr.series(f"{place.server.url}/api", tmp_path, **options)


def test_folders_give_what_their_items_do_and_polygons_mask(cube, place, tmp_path):
    west, south, east, north = BOX["bbox"]
    ring = [[west, south], [east, south], [west, north], [west, south]]
    aoi = {"type": "Polygon", "coordinates": [ring], "crs": {"properties": {"name": CRS}}}
    made = rsisr.series(
        [place.root / item["id"] for item in place.items[:5]],
        tmp_path / "cube",
        aoi=save(tmp_path / "aoi.geojson", aoi),
        bands="nir,red",
        units="reflectance",
        threads=1,
    )
    assert statuses(made) == statuses(cube.made)
    for name in ("2020-06-10_sentinel2.tif", "2020-07-01_landsat8.tif"):
        own, boxed = read(tmp_path / "cube" / name), reflectance(cube.folder / name)[[3, 2]]
        assert own.descriptions == ("nir", "red") and 0.5 < own.valid.mean() < 0.52
        assert np.nanmax(np.abs(own.values - boxed)) < 1.5e-3


def test_rows_are_mosaicked_without_a_seam_and_old_versions_dropped(tmp_path):
    flat = np.full_like(TRUTH, 0.2)
    items = [
        landsat_item(tmp_path, "2020-06-15", flat, rows=np.s_[:65]),
        landsat_item(tmp_path, "2020-06-15", flat + 0.01, row="027", rows=np.s_[30:]),
        landsat_item(tmp_path, "2020-06-15", flat + 0.3, processed="20200701"),
    ]
    items[2]["geometry"] = items[0]["geometry"]
    made = rsisr.series(save(tmp_path / "in.json", items), tmp_path / "cube", **QUICK)
    (date,) = made.dates
    assert {*date.sources} == {item["id"] for item in items[:2]}
    column = reflectance(date.outputs[0])[0, :, 84]
    assert column[[0, -1]] == pytest.approx([0.2, 0.21], abs=1e-4)
    assert np.abs(np.diff(column)).max() < 3e-4


def test_level_1_lends_its_pan_band_and_far_dates_get_no_gains(tmp_path):
    items = [landsat_item(tmp_path, "2020-06-15", LANDSAT, level=level) for level in (1, 2)]
    items.append(sentinel2_item(tmp_path, "2020-07-15", TRUTH))
    source, options = save(tmp_path / "in.json", items), {"threads": 1, **BOX}
    made = rsisr.series(source, tmp_path / "cube", **options)
    assert made.dates[0].notes["pan"].startswith("used")
    assert made.notes["gains"].startswith("none applied")
    means = reflectance(made.dates[0].outputs[0]).mean((1, 2))
    assert means == pytest.approx(TRUTH[:4][INNER].mean((1, 2)) * GAIN + OFFSET, abs=3e-4)
    # The first near pair removes the step from the dates that are there.
    save(source, [sentinel2_item(tmp_path, "2020-06-17", TRUTH)])
    means = reflectance(rsisr.series(source, tmp_path / "cube", **options).dates[0].outputs[0])
    assert means.mean((1, 2)) == pytest.approx(TRUTH[:4][INNER].mean((1, 2)), abs=3e-4)


def test_the_pan_band_is_found_in_another_folder(tmp_path):
    items = [landsat_item(tmp_path, "2020-06-15", TRUTH, level=level) for level in (1, 2)]
    folders = [(tmp_path / item["id"]).rename(tmp_path / item["id"][5:7]) for item in items]
    for out, sources in (("one", tmp_path), ("two", folders)):
        (date,) = rsisr.series(sources, tmp_path / out, threads=1, **BOX).dates
        assert date.notes["pan"].startswith("used")


def test_a_scene_of_the_next_zone_lands_on_the_areas_own_lattice(tmp_path):
    item = sentinel2_item(tmp_path, "2020-06-15", TRUTH)
    for asset in item["assets"].values():
        path = tmp_path / asset["href"]
        kind = rasterio.enums.Resampling["nearest" if "SCL" in path.name else "lanczos"]
        with rasterio.open(path) as file, rasterio.vrt.WarpedVRT(
            file, crs="EPSG:32632", resampling=kind, tolerance=1e-6
        ) as warped:  # fmt: skip
            rasterio.shutil.copy(warped, path.with_suffix(".new"), driver="GTiff")
        path.with_suffix(".new").replace(path)
    made = rsisr.series(save(tmp_path / "in.json", [item]), tmp_path / "cube", **QUICK)
    result = read(made.dates[0].outputs[0])
    assert (result.crs, result.transform) == (CRS, TRANSFORM @ TRANSFORM.translation(60, 60))
    assert rms(reflectance(result.path) - TRUTH[:4][INNER]) < 0.08 * TRUTH[:4].std((1, 2)).mean()


def test_assets_of_other_names_are_taken_by_option(place, tmp_path):
    item = at(str(place.root), place.items[0])
    assets = zip("wxyz", item["assets"].values(), strict=False)
    item["assets"] = {key: {"href": asset["href"]} for key, asset in assets}
    source = save(tmp_path / "in.json", [item])
    with pytest.raises(InputError, match=r"known as a band \(w, x, y, z\); .*--asset"):
        rsisr.series(source, tmp_path / "cube", **QUICK)
    keys = ["blue=w", "green=x", "red=y", "nir=z"]
    made = rsisr.series(source, tmp_path / "cube", asset=keys, **QUICK)
    assert "no QA band" in made.notes["warning"]
    assert rms(reflectance(made.dates[0].outputs[0]) - displaced(TRUTH, -6, 5)[:4][INNER]) < 1e-4


@pytest.mark.parametrize("name", ["items.json", "ndvi.png", "cube.json", f"{NAMES[0]}.tif"])
def test_nothing_of_the_users_is_replaced_unasked(place, tmp_path, name):
    (tmp_path / name).write_text("mine")
    options = {"dates": "2020-06-10", **QUICK}
    try:
        (error,) = rsisr.series(place.local, tmp_path, **options).failures
    except (InputError, OutputError) as refusal:
        error = refusal
    assert "--overwrite" in str(error) and (tmp_path / name).read_text() == "mine"


def test_other_options_need_overwrite_which_leaves_no_old_date(cube, place, tmp_path):
    folder, options = shutil.copytree(cube.folder, tmp_path / "cube"), {"dates": "2020-06-10"}
    with pytest.raises(OutputError, match="differs in bands and model"):
        rsisr.series(place.local, folder, **options, **QUICK)
    rsisr.series(place.local, folder, overwrite=True, **options, **QUICK)
    assert [path.name for path in folder.glob("*.tif")] == [f"{NAMES[0]}.tif"]


def test_a_cluster_gives_the_same_dates(cube, place, tmp_path):
    from distributed import LocalCluster

    settings = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, protocol="tcp", **settings) as cluster:
        options = {"dates": "2020-06", "scheduler": cluster.scheduler_address, **cube.options}
        made = rsisr.series(place.local, tmp_path, **options)
    assert not made.failures
    for name in NAMES:
        own, here = (reflectance(folder / f"{name}.tif") for folder in (tmp_path, cube.folder))
        np.testing.assert_allclose(own, here, atol=3e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dates": "last summer"}, "not a period"),
        ({"dates": "2021/2020"}, "ends before"),
        ({"max_cloud": 101}, "percentage"),
        ({"bands": "2,3,4"}, "by name"),
        ({"units": "input"}, "same units"),
        ({"bbox": None, "bbox_crs": None}, "no area"),
        ({"asset": "red"}, "BAND=KEY"),
    ],
)
def test_mistakes_are_refused_before_any_search(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        rsisr.series(tmp_path / "absent.json", tmp_path, **BOX | options)


def test_periods():
    day = datetime.date
    assert parse_period("2024-02") == (day(2024, 2, 1), day(2024, 2, 29))
    assert parse_period("2023/2024") == (day(2023, 1, 1), day(2024, 12, 31))
    assert parse_period((day(2024, 4, 1), None)) == (day(2024, 4, 1), None)


def test_a_date_is_scored_without_the_sentinel2_that_it_is_scored_against(cube, tmp_path):
    report = tmp_path / "report.html"
    found = rsisr.evaluate(cube.folder, lpips=False, threads=1, report=report)
    gains = {method: scores["gain_db"] for method, scores in found.scores.items()}
    assert gains["fast + guides"] > gains["fast"] + 3 > gains["cubic"] + 3
    assert list(found.file_gains) == [NAMES[1]] and "fast + guides" in report.read_text()
    # With that date as its only guide, nothing is left to guide it.
    items = [
        landsat_item(tmp_path, "2020-06-15", TRUTH),
        sentinel2_item(tmp_path, "2020-06-17", TRUTH),
    ]
    rsisr.series(save(tmp_path / "in.json", items), tmp_path / "cube", **QUICK)
    scores = rsisr.evaluate(tmp_path / "cube", lpips=False, threads=1).scores
    assert scores["bicubic + guides"] == scores["cubic"]


def test_a_dataset_comes_from_the_same_sources_area_and_dates(place, tmp_path):
    west, north = TRANSFORM.c + 40, TRANSFORM.f - 40
    source, out = save(tmp_path / "in.json", place.served), tmp_path / "pairs"
    options = {"bbox": [west, north - 2800, west + 2800, north], "bbox_crs": CRS, "threads": 1}
    options |= {"sources": source, "dates": "2020-06", "max_days": 3, "patch_size": 16}
    summary = rsisr.build_dataset(out, **options)
    assert [pair.days_apart for pair in summary.pairs] == [0] and summary.parts["swir"] > 10
    assert summary.pairs[0].shift_m == pytest.approx((-7, 4), abs=0.5)
    before = len(place.server.requests())
    assert rsisr.build_dataset(out, **options).patches == summary.patches
    assert len(place.server.requests()) == before
