"""Guides and σ, scored on datasets and against a reference."""

import numpy as np
import pytest
from farmland import (
    farmland,
    gain,
    on_truth,
    write_guide,
    write_landsat_of,
    write_series_dataset,
)
from products import encode, write_raster, write_stack
from running import read, upscaled

import rsisr
from rsisr.dataset.store import Dataset
from rsisr.errors import InputError
from rsisr.evaluation import on_dataset
from rsisr.evaluation.guides import other_dates

KINDS = ("near guide", "far guide", "two guides")


def gains(found):
    return {method: scores["gain_db"] for method, scores in found.scores.items()}


def evaluate(*arguments, **options):
    return rsisr.evaluate(*arguments, lpips=False, threads=1, **options)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides") / "series"
    return evaluate(write_series_dataset(folder, {"test": [1, 2, 3]}, extra=["swir"]))


def test_each_kind_of_guide_stands_beside_its_baselines(found):
    table = gains(found.sections["guides"])
    for kind in KINDS:
        assert table[f"high-pass + {kind}"] > table["fast"]
        for mode in ("", " + pan"):
            for row in (f"fast + {kind}{mode}", f"formula on fast + {kind}{mode}"):
                assert table[row] > table[f"fast{mode}"] + 1
    assert len(table) == 1 + 3 + 6 + 8
    assert table["fast + pan"] == gains(found)["fast + pan"]
    by_file = found.sections["guides"].file_gains.values()
    assert ["fast + two guides" in file for file in by_file] == [False, True, False]


def test_swir_is_scored_with_guides_too(found):
    table = gains(found.sections["guides_swir"])
    assert table["fast"] == gains(found.sections["swir"])["fast"]
    assert min(table["fast + near guide"], table["formula on fast + near guide"]) > table["fast"]
    assert not any(row.startswith("high-pass") for row in table)


def test_the_figures_are_those_of_the_product(found, tmp_path):
    scene = write_landsat_of(tmp_path / "landsat.tif", farmland(1, 144)[:4])
    guide, sigma = write_guide(tmp_path / "guide.tif", farmland(2, 144)), tmp_path / "sigma.tif"
    result = upscaled(scene.path, guide=guide, uncertainty=sigma)
    expected = gain(result, upscaled(scene.path, model="bicubic"), scene.truth)
    table = found.sections["guides"]
    assert table.file_gains["test0"]["fast + near guide"] == pytest.approx(expected, abs=0.15)
    within = np.abs(on_truth(result) - scene.truth) < 1.645 * on_truth(read(sigma))
    coverage = table.scores["fast + near guide"]["coverage"]
    assert coverage == pytest.approx(within[:, 18:-18, 18:-18].mean(), abs=0.04)


def test_every_model_and_mode_has_its_sigma_checked(found):
    for table in (found, *found.sections.values()):
        rows = [row for row in table.scores if not row.startswith(("high-pass", "formula"))]
        assert list(table.calibration) == rows
        for row in rows:
            assert table.scores[row]["coverage"] == table.calibration[row]["0.9"] > 0.6
    assert min(scores["top_tenth"] for scores in found.scores.values()) > 0.15
    assert found.sections["guides"].rows()[2][-2:] == ["-", "-"]


def test_real_pairs_are_guided_by_registered_dates(tmp_path, monkeypatch):
    def misplaced(day, side, place):
        return np.roll(farmland(day, side, place), 2 * day, 2)

    monkeypatch.setattr(on_dataset, "_GUIDED_FILES", 1)
    dates, extra = {"test": [1, 2]}, ["swir", "low_swir"]
    pairs = write_series_dataset(tmp_path / "pairs", dates, "pairs", extra, ground=misplaced)
    sections = evaluate(pairs).sections
    for table in (sections["guides"], sections["guides_swir"]):
        for row in ("fast + near guide", "formula on fast + near guide"):
            assert gains(table)[row] > gains(table)["fast"] + 1
        assert table.files == 1
        assert not any("pan" in row or "two" in row for row in table.scores)
    assert not sections["guides_swir"].calibration


def test_a_date_never_guides_itself(tmp_path):
    dates = {"test": [1, 2, 2, 3, 4], "val": [5, 5]}
    dataset = Dataset(write_series_dataset(tmp_path / "pairs", dates, "pairs", side=48))
    (series,), (alone,) = dataset.places("test"), dataset.places("val")
    days = [{r: i.date.day for r, i in other_dates(series, item).items()} for item in series]
    assert days[0] == {"near": 2, "far": 3}
    assert days[1] == days[2] == {"near": 3, "far": 4, "before": 1, "after": 3}
    assert days[4] == {"near": 3, "far": 2}
    assert not other_dates(alone, alone[0])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A result in digital numbers, its σ, its reference with another gain, and the true errors."""
    folder = tmp_path_factory.mktemp("sigma")
    scene = write_landsat_of(folder / "landsat.tif", farmland()[:4])
    stack = write_stack(folder / "numbers.tif", encode(scene.pixels))
    result = upscaled(stack, uncertainty=folder / "sigma.tif")
    errors = on_truth(result) * result.scales[0] + result.offsets[0] - scene.truth
    return (
        result,
        read(folder / "sigma.tif"),
        write_guide(folder / "s2.tif", scene.truth * 1.3),
        errors,
    )


def test_a_result_s_sigma_is_checked_against_the_reference(files, tmp_path):
    result, sigma, reference, errors = files
    within = np.abs(errors) < 1.645 * on_truth(sigma) * sigma.scales[0]
    report = tmp_path / "report.html"
    found = evaluate(result.path, reference, uncertainty=sigma.path, bands="nir,red", report=report)
    expected = within[2:, 18:-18, 18:-18].mean()
    assert found.scores["result"]["coverage"] == pytest.approx(expected, abs=0.02)
    assert list(found.calibration) == ["result"]
    assert "coverage" not in found.unavailable
    assert "result: σ" in report.read_text("utf-8")


def test_another_file_than_the_result_s_sigma_is_refused(files, tmp_path):
    result, sigma, reference, _ = files
    place = {"transform": sigma.transform}
    wrong = {
        "holds no uncertainty": result.path,
        "another grid": reference,
        "other bands": write_raster(tmp_path / "one.tif", sigma.pixels[:1], **place),
        "another run": write_raster(
            tmp_path / "b.tif", sigma.pixels, **place, tags={"RSISR_JOB": "b"}
        ),
    }
    for cause, file in wrong.items():
        with pytest.raises(InputError, match=cause):
            evaluate(result.path, reference, uncertainty=file)
