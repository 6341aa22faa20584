import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
import torch
from affine import Affine
from PIL import Image
from products import (
    LANDSAT_TRANSFORM,
    SENTINEL2_NAMES,
    encode,
    landscape,
    pack,
    write_landsat,
    write_raster,
    write_sentinel2,
)
from typer.testing import CliRunner

from rsisr.cli.app import app
from rsisr.dataset import pairs
from rsisr.dataset.build import build_dataset
from rsisr.dataset.simulate import Sensor
from rsisr.dataset.store import SPLITS, Dataset
from rsisr.errors import InputError, OutputError, UsageError

# Landsat has 70 pixels a side: 4 × 4 patches of 16, from pixel 3 on.
GROUND = landscape(210, 210, seed=1).astype(np.float32) - np.float32(
    [[[0.04]], [[0]], [[0]], [[0]]]
)
ALIGNED = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)


def observe(fine):
    seen = Sensor().observe(torch.from_numpy(fine)[None], torch.Generator().manual_seed(0))
    return seen.pixels[0].numpy()


def landsat(root, fine=GROUND, date="20200615", **options):
    return write_landsat(root / "L8" / date, observe(fine), date=date, **options)


def sentinel(root, fine=GROUND, date="20200618", shift=(0, 0), form="bands", **options):
    options = {"transform": Affine.translation(*shift) @ ALIGNED, **options}
    return write_sentinel2(root / "S2" / date, 0.9 * fine + 0.04, date=date, form=form, **options)


def build(root, out="out", **options):
    options = {"patch_size": 16, **options}
    return build_dataset(root / out, landsat=root / "L8", sentinel2=root / "S2", **options)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def spot(row, column, scale=1):
    """A mask inside one patch."""
    mask = np.zeros((70, 70), bool)
    mask[8 + 16 * row : 14 + 16 * row, 8 + 16 * column : 14 + 16 * column] = True
    return mask.repeat(scale, 0).repeat(scale, 1)


@pytest.fixture
def root(tmp_path):
    landsat(tmp_path)
    sentinel(tmp_path)
    return tmp_path


@pytest.mark.parametrize("baseline", ["03.01", "05.09"])
def test_patches_are_aligned_matched_reflectance(tmp_path, baseline):
    landsat(tmp_path)
    safe = sentinel(tmp_path, shift=(13, -6), form="safe", baseline=baseline).folder
    pack(safe, safe.with_suffix(".zip"))
    shutil.rmtree(safe)
    summary = build(tmp_path)
    assert summary.splits == {"train": 12, "val": 2, "test": 2}
    assert summary.pairs[0].shift_m == pytest.approx((13, -6), abs=0.5)
    dataset, lowest = Dataset(tmp_path / "out"), 0
    for item in dataset.manifest.items:
        top, left = map(int, item.name.split("_")[-2:])
        high, low = (dataset.load(item, part) * dataset.manifest.unit for part in ("high", "low"))
        assert np.abs(high - GROUND[:, 3 * top :, 3 * left :][:, :48, :48]).mean() < 5e-4
        assert np.abs(low - observe(GROUND)[:, top:, left:][:, :16, :16]).max() < 1e-4
        lowest = min(lowest, low.min())
    assert lowest < -0.005


def test_pairs_keep_their_pan_band_and_swir(tmp_path):
    pan = Sensor().observe(torch.from_numpy(GROUND)[None], torch.Generator()).pan[0, 0].numpy()
    own, fine = (
        landsat(tmp_path, pan=pan[:-1, :-1] * 0.8 + 0.05),
        sentinel(tmp_path, shift=(13, -6)),
    )
    swir = GROUND[[3, 2]] + 0.05
    at_20_m = swir.reshape(2, 105, 2, 105, 2).mean((2, 4))
    for index, seen in enumerate(observe(np.concatenate([swir, swir]))[:2]):
        write_raster(own.folder / f"{own.id}_SR_B{6 + index}.TIF", encode(seen), nodata=0)
        write_raster(
            str(fine.bands[0]).replace("B02_10m", f"B{11 + index}_20m"),
            np.rint(at_20_m[index] * 11_000 + 1000).astype("uint16"),
            transform=Affine.translation(13, -6) @ ALIGNED @ Affine.scale(2),
        )
    summary = build(tmp_path, patch_size=22)
    assert summary.parts == dict.fromkeys(["high", "low", "swir", "low_swir", "pan"], 9)
    assert summary.pairs[0].pan == "kept"
    dataset = Dataset(tmp_path / "out")
    item = next(item for item in dataset.manifest.items if item.name.endswith("_24_24"))
    found = {part: dataset.load(item, part) * dataset.manifest.unit for part in item.parts}
    assert np.std(found["pan"] - pan[48:92, 48:92]) < 0.05 * pan.std()
    assert np.abs(found["low_swir"] - found["low"][[3, 2]] - 0.05).max() < 0.003
    expected = swir[:, 72:138, 72:138].reshape(2, 33, 2, 33, 2).mean((2, 4))
    assert np.abs(found["swir"] - expected).mean() < 0.002


def test_one_pair_of_10_km_without_quality_layers_is_enough(tmp_path):
    ground = landscape(999, 999).astype(np.float32)
    landsat(tmp_path, ground, qa=False)
    sentinel(tmp_path, ground, shift=(5, 5), scl=False)
    assert build(tmp_path, patch_size=80).splits == {"train": 12, "val": 2, "test": 2}


def test_each_rejection_is_counted_under_its_cause(tmp_path):
    earlier, later = GROUND.copy(), GROUND.copy()
    later[:, spot(0, 0, 3)] = np.nan
    later[:, spot(0, 1, 3)] += 0.4
    earlier[3, spot(0, 2, 3)] += 0.2
    landsat(tmp_path, earlier, cloud=spot(1, 0), shadow=spot(1, 1))
    sentinel(tmp_path, later, cloud=spot(2, 0, 3), shadow=spot(2, 1, 3))
    summary = build(tmp_path)
    assert summary.rejected == {"cloud": 3, "shadow": 2, "nodata": 1, "change": 1}
    assert summary.patches == summary.pairs[0].patches == 9


def test_no_place_is_in_two_splits_on_any_date(root):
    landsat(
        root,
        GROUND[:, 15:, 21:],
        "20200901",
        transform=LANDSAT_TRANSFORM @ Affine.translation(7, 5),
    )
    sentinel(root, date="20200902")
    summary = build(root)
    assert [pair.days_apart for pair in summary.pairs] == [3, 1]
    assert summary.rejected == {}
    dataset = Dataset(root / "out")
    series = [place for split in SPLITS for place in dataset.places(split) if len(place) > 1]
    assert [[item.date.month for item in place] for place in series] == [[6, 9]] * 9
    features = json.loads((root / "out/index.geojson").read_text())["features"]
    ground = {split: shapely.Polygon() for split in SPLITS}
    for feature in features:
        outline = shapely.geometry.shape(feature["geometry"])
        assert outline.exterior.is_ccw
        assert outline.centroid.coords[0] == pytest.approx((12.99, 48.27), abs=0.03)
        ground[feature["properties"]["split"]] |= outline
    assert len(features) == summary.patches == 25
    total = sum(part.area for part in ground.values())
    assert shapely.union_all(list(ground.values())).area == pytest.approx(total, rel=1e-3)


def test_pairs_across_hemispheres_and_without_a_date(tmp_path):
    landsat(tmp_path, transform=Affine.translation(0, -8e6) @ LANDSAT_TRANSFORM)
    place = {"transform": Affine.translation(4, 2e6) @ ALIGNED, "crs": "EPSG:32733"}
    write_raster(tmp_path / "S2/stack.tif", GROUND, names=SENTINEL2_NAMES, **place)
    summary = build(tmp_path)
    assert summary.pairs[0].shift_m == pytest.approx((4, 0), abs=0.5)
    assert summary.pairs[0].days_apart is None
    assert "has no date" in summary.warnings[0]


def test_broken_and_unmatched_products_are_warnings(root):
    (root / "L8/broken.tif").write_bytes(b"not a raster")
    sentinel(root, landscape(210, 210, seed=7), date="20200620")
    summary = build(root)
    assert [pair.patches for pair in summary.pairs] == [16, 0]
    assert "broken.tif" in summary.warnings[0]
    assert summary.warnings[1] == summary.pairs[1].error


@pytest.mark.parametrize(
    ("product", "options", "cause"),
    [
        ({"date": "20200801"}, {}, "47 days apart; pass --max-days 47"),
        ({"shift": (50_000, 0)}, {}, "no Landsat footprint"),
        ({"cloud": np.ones((210, 210), bool)}, {}, r"no patch is left \(rejected: 16 cloud\)"),
        ({}, {"patch_size": 80}, "1 too small.*--patch-size below 80"),
        ({}, {"patch_size": 40}, r"too few patches are left \(1\)"),
    ],
)
def test_says_why_there_is_no_dataset(tmp_path, product, options, cause):
    landsat(tmp_path)
    sentinel(tmp_path, **product)
    with pytest.raises(InputError, match=cause):
        build(tmp_path, **options)
    assert not (tmp_path / "out/dataset.json").exists()


def test_a_stopped_build_resumes_to_the_same_bytes(root, monkeypatch):
    sentinel(root, date="20200620")
    build(root, "whole")

    def stop(done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(root, progress=stop)
    measured, measure = [], pairs.measure_match
    monkeypatch.setattr(pairs, "measure_match", lambda *two: measured.append(1) or measure(*two))
    build(root)
    assert len(measured) == 1
    assert contents(root / "out") == contents(root / "whole")
    next((root / "out/shards").iterdir()).write_bytes(b"damaged")
    build(root)
    assert contents(root / "out") == contents(root / "whole")


def test_another_dataset_needs_overwrite_and_leaves_nothing_behind(root):
    build(root)
    (root / "out/notes.txt").write_text("mine")
    before = contents(root / "out")
    with pytest.raises(OutputError, match="--overwrite"):
        build(root, seed=1)
    with pytest.raises(InputError):
        build(root, patch_size=40, overwrite=True)
    assert before.items() <= contents(root / "out").items()
    build(root, patch_size=20, overwrite=True)
    build(root, "fresh", patch_size=20)
    (root / "out/notes.txt").unlink()
    assert contents(root / "out") == contents(root / "fresh")


def test_a_folder_of_something_else_is_never_touched(root):
    before = contents(root / "S2")
    with pytest.raises(OutputError, match="something other than a dataset"):
        build(root, "S2", overwrite=True)
    assert contents(root / "S2") == before


@pytest.mark.parametrize(
    "options",
    [{}, {"landsat": "a"}, {"images": "a"}, {"images": "a", "scale": 5},
     {"images": "a", "sentinel2": "b", "scale": 2}, {"sentinel2": "b", "scale": 2},
     {"sentinel2": "b", "patch_size": 4}],
)  # fmt: skip
def test_contradictory_options(tmp_path, options):
    with pytest.raises(UsageError):
        build_dataset(tmp_path, **options)


def test_the_command_reports_and_its_dataset_loads_without_rasterio(root):
    out = root / "[bold]out"
    arguments = ["--landsat", root / "L8", "--sentinel2", root / "S2", "--out", out]
    arguments = ["build-dataset", *map(str, arguments), "--patch-size", "16"]
    result = CliRunner().invoke(app, [*arguments, "--json"])
    (pair,) = json.loads(result.stdout)["pairs"]
    assert (pair["days_apart"], pair["patches"], len(pair["shift_m"])) == (3, 16, 2)
    assert (
        f"{out}: 16 patches (12 train, 2 val, 2 test)" in CliRunner().invoke(app, arguments).stdout
    )
    assert np.std(Image.open(out / "contact-sheet.png")) > 30
    script = (
        "import sys, pathlib; sys.modules['rasterio'] = None; from rsisr.dataset.store import *;"
        "d = Dataset(pathlib.Path(sys.argv[1])); d.load(d.items('val')[0], 'low')"
    )
    subprocess.run([sys.executable, "-c", script, out], check=True)


def test_a_build_that_keeps_nothing_leaves_nothing(tmp_path):
    landsat(tmp_path)
    sentinel(tmp_path)
    with pytest.raises(InputError, match="no patch"):
        build(tmp_path, "new/out", patch_size=500)
    assert not (tmp_path / "new").exists()
