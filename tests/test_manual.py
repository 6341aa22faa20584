"""The tutorials' commands and Python, run as written on miniature inputs of the same names."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from catalogues import BOX, INNER, SIDE, ground, landsat_item, sentinel2_item
from products import CRS, pack
from rasterio.warp import transform_geom
from running import read

from rsisr.cli.app import run
from rsisr.nets.catalog import digest

ROOT = Path(__file__).parents[1]
TUTORIALS = ROOT / "docs" / "tutorials"
# In place of a page's own values.
QUICKER = {
    "build-dataset": {"--patch-size": ["24"]},
    "train": {"--steps": ["2"], "--batch-size": ["2"]},
    "evaluate": {"--no-lpips": []},
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def rsisr(command, *words):
    words = [*map(str, words)]
    for option, values in QUICKER.get(command, {}).items():
        at = words.index(option) if option in words else len(words)
        words[at : at + 1 + len(values)] = option, *values
    run([command, *words, "--threads", "1"])


def follow(page):
    """Run a page's blocks in order, and return the names that its Python defined."""
    names = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", (TUTORIALS / page).read_text(), re.S):
        if language == "python":
            exec(block, names)
            continue
        for program, *words in map(shlex.split, block.replace("\\\n", "").splitlines()):
            assert (language, program) == ("sh", "rsisr")
            rsisr(*words)
    return names


def write_outline(name):
    Path(name).write_text(json.dumps(transform_geom(CRS, "EPSG:4326", shapely.box(*BOX["bbox"]))))


def write_archive(name, date, truth):
    folder = Path("unpacked")
    pack(folder / landsat_item(folder, date, truth)["id"], name)


def test_crop_series(capsys):
    def crop(date):
        growth = {"05": 0.8, "06": 1.3, "07": 1.0}[date[5:7]]
        return ground() * np.array([1, 1, 1, growth, 1, 1])[:, None, None]

    dates = "2024-05-10", "2024-05-11", "2024-06-12", "2024-07-20"
    writers = (sentinel2_item, "sentinel2"), (landsat_item, "landsat")
    for date, which in zip(dates, (0, 1, 1, 0), strict=True):
        write, folder = writers[which]
        write(Path(folder), date, crop(date))
    write_outline("farm.geojson")

    season = follow("crop-series.md")["season"]

    red, nir = np.stack([crop(date)[INNER][2:4] for date in dates], 1)
    assert season.values == pytest.approx(np.median((nir - red) / (nir + red), (1, 2)), abs=0.01)
    assert "fast + guides" in capsys.readouterr().out
    assert Path("cube/ndvi.png").is_file() and Path("report.html").is_file()


def test_burn():
    before = ground()
    scar = np.hypot(*np.indices((SIDE, SIDE)) - SIDE / 2) < 50
    after = before * np.where(scar, np.array([1, 0.8, 0.9, 0.6, 1, 1.2])[:, None, None], 1)
    write_archive("before.tar", "2024-07-01", before)
    write_archive("after.tar", "2024-07-17", after)
    sentinel2_item(Path("sentinel2"), "2024-06-28", before)
    write_outline("fire.geojson")

    found = follow("burn.md")

    assert found["hectares"] == pytest.approx(scar.sum() / 100, rel=0.05)
    assert 0 < found["in_doubt"] < found["hectares"]
    assert "20240628" in read("after.tif").tags["RSISR_GUIDES"]


def test_fine_tuning(capsys):
    landsat_item(Path("landsat"), "2024-06-12", ground())
    landsat_item(Path("landsat"), "2024-06-12", ground(), level=1)
    sentinel2_item(Path("sentinel2"), "2024-06-14", ground())
    write_archive("scene.tar", "2024-07-14", ground(96, seed=1))

    follow("fine-tuning.md")

    assert read("tile.tif").tags["RSISR_WEIGHTS_SHA256"] == digest(Path("run/best.safetensors"))
    assert "fast + pan" in capsys.readouterr().out
    for named in ("pairs/contact-sheet.png", "run/curves.png", "report.html"):
        assert Path(named).is_file()


def test_the_offline_series_example(tmp_path):
    main = runpy.run_path(ROOT / "examples" / "offline_series.py")["main"]
    main.__globals__["rsisr"] = rsisr  # in this process
    main(tmp_path)
    assert len(list(tmp_path.glob("cube/*_landsat8.tif"))) == 6
    assert json.loads(Path("pairs/dataset.json").read_text())["items"]


@pytest.mark.parametrize("page", sorted(TUTORIALS.glob("*.md")), ids=lambda page: page.stem)
def test_links_and_pictures_exist(page):
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text())
    assert any(target.endswith(".png") for target, _ in links)
    for target, anchor in links:
        assert (TUTORIALS / target).is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (TUTORIALS / target).read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
