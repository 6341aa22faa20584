import filecmp
from functools import partial

import numpy as np
import pytest
import torch
from farmland import farmland, write_guide, write_landsat_of, write_series_dataset
from running import read, upscaled
from safetensors.torch import load_file

import rsisr
from rsisr.dataset.store import Dataset
from rsisr.errors import TrainingError, UsageError
from rsisr.nets.catalog import read_header, shipped_weights
from rsisr.training import run_folder, stages
from rsisr.training.scenarios import SeriesSampler

train = partial(rsisr.train, threads=1, device="cpu", batch_size=1)

STAGES = ("fusion", "further", "uncertainty")
DATES = {"train": [1, 2, 3], "val": [1, 2]}
SHIPPED = shipped_weights("fast")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, size in {"_POOL": 2, "_VALIDATION_BATCHES": 2, "_FILTER_BATCHES": 3}.items():
        monkeypatch.setattr(stages, name, size)
    monkeypatch.setattr(run_folder.RunFolder, "write_log", lambda self, rows: None)


@pytest.fixture
def last_is_best(monkeypatch):
    """A few steps need not beat the shipped stages, and the tests want their weights anyway."""
    validate = stages.StageTrainer.validate

    def without_merit(trainer):
        trainer.guarded = []
        return validate(trainer)[0], None

    monkeypatch.setattr(stages.StageTrainer, "validate", without_merit)


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages") / "series"
    return write_series_dataset(folder, DATES, extra=["swir"], side=72)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """What each stage makes of one scene, with any weights."""
    folder = tmp_path_factory.mktemp("scene")
    scene = write_landsat_of(folder / "landsat.tif", farmland(0, 96)[:6])
    guide = write_guide(folder / "guide.tif", farmland(1, 96))

    def made(weights):
        options = {"bands": "all", "uncertainty": folder / "sigma.tif", "overwrite": True}
        result = upscaled(scene.path, weights=weights, guide=guide, threads=1, **options).values
        return dict(
            zip(STAGES, (result[:4], result[4:], read(folder / "sigma.tif").values), strict=True)
        )

    made.shipped = made(SHIPPED)
    return made


def changed_parts(before, after):
    """Among the model and the stages."""
    old, new = load_file(before), load_file(after)
    assert old.keys() == new.keys()
    names = (name for name in old if not torch.equal(old[name], new[name]))
    return {name.split(".")[1] if name.startswith("stages.") else "model" for name in names}


@pytest.mark.usefixtures("last_is_best")
@pytest.mark.parametrize("stage", STAGES)
def test_only_the_stage_changes_and_upscale_uses_it(series, outputs, tmp_path, stage):
    best = train(series, tmp_path / "run", stage=stage, steps=3)
    assert changed_parts(SHIPPED, best) == {stage}
    own, shipped = read_header(best), read_header(SHIPPED)
    assert (own.recipe, own.peaks) == (shipped.recipe, shipped.peaks)
    made, place = outputs(best), STAGES.index(stage)
    same = [np.array_equal(made[each], outputs.shipped[each], equal_nan=True) for each in STAGES]
    assert same[: place + 1] == [True] * place + [False]


@pytest.mark.usefixtures("last_is_best")
def test_fusion_learns_from_real_pairs_and_later_runs_carry_it_along(tmp_path):
    pairs = write_series_dataset(tmp_path / "pairs", DATES, "pairs", ["pan"], side=72)
    fused = train(pairs, tmp_path / "fusion", stage="fusion", steps=2)
    assert changed_parts(SHIPPED, fused) == {"fusion"}
    both = train(pairs, tmp_path / "sigma", stage="uncertainty", steps=2, init=fused)
    assert changed_parts(fused, both) == {"uncertainty"}
    tuned = train(pairs, tmp_path / "tuned", steps=1, init=both)
    assert changed_parts(both, tuned) <= {"model"}
    assert read_header(tuned).recipe.training.stage is None


def test_a_user_s_model_keeps_its_own_plan_and_gains_the_stages(series, recipe, tmp_path):
    own = train(series, tmp_path / "own", model=recipe(), steps=1)
    best = train(series, tmp_path / "stage", stage="uncertainty", steps=1, init=own)
    assert read_header(best).recipe == read_header(own).recipe
    assert (read_header(own).has_stages, read_header(best).has_stages) == (False, True)


def test_pairs_that_share_their_sentinel_2_do_not_guide_each_other(tmp_path):
    pairs = write_series_dataset(tmp_path / "pairs", {"train": [1, 1, 2]}, "pairs", side=48)
    others = SeriesSampler(Dataset(pairs), "train", 8).others.values()
    assert [[item.date.day for item in each] for each in others] == [[2], [2], [1, 1]]


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("stage", "init"), [("fusion", None), ("further", "none"), ("uncertainty", None)]
)
def test_a_resumed_run_ends_as_an_unbroken_one(series, tmp_path, monkeypatch, stage, init):
    def kill(step, _):
        if step == 4:
            raise Killed

    monkeypatch.setattr("rsisr.training.run._FEWEST_STEPS_BETWEEN", 3)
    options = {"stage": stage, "init": init, "steps": 6}
    train(series, tmp_path / "whole", **options)
    with pytest.raises(Killed):
        train(series, tmp_path / "broken", progress=kill, **options)
    train(series, tmp_path / "broken", resume=True)
    for name in ("best.safetensors", "checkpoint.safetensors"):
        assert filecmp.cmp(tmp_path / "whole" / name, tmp_path / "broken" / name, False), name


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_from_scratch_keeps_the_model_and_the_other_stages(series, tmp_path, stage):
    best = train(series, tmp_path / "run", stage=stage, steps=1, init="none")
    assert changed_parts(SHIPPED, best) == {stage}
    name = f"stages.{stage}.trunk.0.weight"
    old, new = (load_file(path)[name].float() for path in (SHIPPED, best))
    assert (new - old).std() > old.std() / 2


def test_refusals_come_before_any_file_is_written(series, dataset, tmp_path):
    refused = partial(train, out=tmp_path / "run", steps=1)
    with pytest.raises(TrainingError, match="train split has no SWIR"):
        refused(dataset(), stage="further")
    with pytest.raises(UsageError, match="--stage fusion: needs Sentinel-2"):
        refused(dataset("images", name="images"), stage="fusion")
    with pytest.raises(UsageError, match="use fusion, further, uncertainty, without --gan"):
        refused(series, stage="fusion", gan=True)
    assert not (tmp_path / "run").exists()
