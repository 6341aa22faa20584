import csv
import filecmp
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from products import landscape, write_raster, write_stack
from running import upscaled
from safetensors.torch import load_file

import rsisr
from rsisr.errors import ModelError, TrainingError, UsageError
from rsisr.nets import onednn
from rsisr.nets.catalog import read_header
from rsisr.nets.weights import load_network

# Networks this small gain nothing from a second thread, and crawl if its core is busy.
train = partial(rsisr.train, threads=1, device="cpu")

PCFI = 'kind = "pcfi"\nwidth = 8\ndepths = [1, 1, 2]'
NGSTGAN = 'kind = "ngstgan"\nwidth = 12\nheads = 2\ngroups = 2\nlayers = 2'


def log_of(folder):
    with (folder / "log.csv").open() as file:
        return [
            {key: float(value) for key, value in row.items() if value}
            for row in csv.DictReader(file)
        ]


class Killed(BaseException):
    pass


def test_training_improves_on_cubic_and_keeps_the_best(tmp_path, dataset, recipe):
    best = train(dataset(), tmp_path / "run", model=recipe(top="linear = false"), steps=60)
    log, header = log_of(best.parent), read_header(best)
    merits = [row["val"] + row["val_pan"] for row in log]
    assert abs(log[0]["val"]) < 1e-3 < 0.05 < header.scores["val"]
    assert header.steps == log[np.argmax(merits)]["step"]
    assert all(Image.open(best.parent / f"{name}.png").getbbox() for name in ("curves", "samples"))
    result = upscaled(write_stack(tmp_path / "in.tif"), weights=best)
    assert result.tags["RSISR_MODEL"] == "tiny"


@pytest.mark.parametrize("case", ["fast", "growing", "routed", "gan"])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, dataset, recipe, backbone, case):
    model = {
        "growing": lambda: recipe(NGSTGAN, 'growth = [[0.7, 0.25]]\nteacher = "fast"'),
        "routed": lambda: recipe(PCFI),
    }.get(case, recipe)()
    data, options = (
        dataset(),
        {
            "model": model,
            "gan": case == "gan",
            "backbone": backbone if case == "gan" else None,
            "steps": 14,
        },
    )

    def kill(step, _):
        if step == 11:
            raise Killed

    train(data, tmp_path / "whole", **options)
    with pytest.raises(Killed):
        train(data, tmp_path / "broken", progress=kill, **options)
    train(data, tmp_path / "broken", resume=True)
    for name in ("best.safetensors", "checkpoint.safetensors", "log.csv"):
        assert filecmp.cmp(tmp_path / "whole" / name, tmp_path / "broken" / name, False), name


def test_an_earlier_run_is_neither_replaced_nor_resumed_as_another(tmp_path, dataset, recipe):
    data, out = dataset(), tmp_path / "run"
    train(data, out, model=recipe(), steps=2)
    with pytest.raises(TrainingError, match="--resume"):
        train(data, out, model=recipe())
    with pytest.raises(TrainingError, match="another --seed"):
        train(data, out, resume=True, seed=4)
    train(data, out, resume=True, steps=4)
    assert log_of(out)[-1]["step"] == 4


def test_the_shipped_weights_are_the_default_start(tmp_path, dataset):
    data = dataset("pairs")
    tuned = train(data, tmp_path / "tuned", steps=1, batch_size=2)
    scratch = train(data, tmp_path / "scratch", steps=1, batch_size=2, init="none")
    assert "started from fast" in read_header(tuned).data
    assert "started" not in read_header(scratch).data
    assert (
        load_network(tuned).heads[0].conv.weight.std()
        > 10 * load_network(scratch).heads[0].conv.weight.std()
    )
    with pytest.raises(TrainingError, match="another network"):
        train(data, tmp_path / "other", model="pcfi", init="fast")


def test_pairs_without_pan_leave_the_pan_mode_of_fast_as_it_was(tmp_path, dataset):
    best = train(dataset("pairs"), tmp_path / "run", steps=3, batch_size=2)
    first, last = log_of(best.parent)
    assert last["val_pan"] == first["val_pan"] > first["val"] != last["val"]
    assert read_header(best).recipe.pan


@pytest.mark.parametrize("pan", [False, True])
def test_pairs_train_the_pan_mode_of_a_shared_network(tmp_path, dataset, recipe, pan):
    model = recipe(NGSTGAN, top="linear = false")
    start = train(dataset(name="simulated"), tmp_path / "start", model=model, steps=1)
    best = train(dataset("pairs", pan=pan), tmp_path / "run", init=start, model=model, steps=10)
    first, last = log_of(best.parent)
    assert last["val_pan"] > first["val_pan"] + 0.01


def test_weights_that_gain_in_one_mode_at_the_others_cost_are_not_the_best(
    tmp_path, dataset, recipe, monkeypatch
):
    scores = iter([(1, 4), (1.2, 4), (3, 3.8)])

    def scripted(*_):
        return dict(zip(("val", "val_pan"), next(scores), strict=True))

    monkeypatch.setattr("rsisr.training.trainer.gains", scripted)
    assert read_header(train(dataset(), tmp_path / "run", model=recipe(), steps=20)).steps == 10


def test_a_run_leaves_the_callers_torch_settings(tmp_path, dataset, recipe):
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    train(dataset(), tmp_path / "run", model=recipe(), steps=1, threads=before[0] + 1)
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before


def test_a_diverging_run_stops_and_keeps_its_last_good_weights(tmp_path, dataset, recipe):
    with pytest.raises(TrainingError, match="diverged"):
        train(dataset(), tmp_path / "run", model=recipe(training="learning_rate = 1e4"))
    best = tmp_path / "run" / "best.safetensors"
    assert read_header(best).scores["val"] > 0.5
    assert load_network(best)(torch.rand(1, 4, 16, 16)).isfinite().all()


def test_the_gan_logs_every_loss_and_teaches_the_discriminator(tmp_path, dataset, recipe, backbone):
    best = train(dataset(), tmp_path / "run", model=recipe(), gan=True, backbone=backbone)
    log = log_of(best.parent)
    last = log[-1]
    assert last["loss"] == pytest.approx(
        last["l1"] + 0.5 * last["perceptual"] + 0.9 * last["adversarial"], rel=1e-3
    )
    assert last["discriminator"] < log[1]["discriminator"]
    assert (read_header(best).recipe.name, read_header(best).steps > 0) == ("tiny-gan", True)


def test_frozen_layers_stay_while_a_picture_loss_teaches_the_rest(
    tmp_path, dataset, recipe, backbone
):
    def run(name, frozen, steps):
        plan = f'frozen = ["{frozen}"]\nperceptual_distance = "picture"'
        options = {"steps": steps, "gan": True, "backbone": backbone, "init": "none"}
        return load_file(train(data, tmp_path / name, model=recipe(NGSTGAN, plan), **options))

    data = dataset()
    short, long = (run(f"{steps}", "body.groups.0", steps) for steps in (2, 4))
    changed = {name for name in short if (short[name] != long[name]).any()}
    assert "body.groups.1.conv.weight" in changed
    assert not any(name.startswith("body.groups.0") for name in changed)
    for frozen, cause in (("body.group.0", "no layer 'body.group.0'"), ("", "every layer")):
        with pytest.raises(TrainingError, match=cause):
            run("wrong", frozen, 2)


def test_a_run_resumes_under_its_models_name_whatever_shape_now_ships(tmp_path, dataset, recipe):
    data, model = dataset(), recipe(PCFI)
    model.write_text(model.read_text().replace('"tiny"', '"pcfi"'))
    train(data, tmp_path / "run", model=model, steps=1)
    train(data, tmp_path / "run", model="pcfi", steps=2, resume=True)
    assert log_of(tmp_path / "run")[-1]["step"] == 2


def test_a_backbone_that_cannot_be_had_is_an_error(tmp_path, dataset, recipe, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match=r"vgg16\.tv_in1k: cannot be fetched"):
        train(dataset(), tmp_path / "run", model=recipe(), gan=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("routing", ["gain-per-cost", "two-sigma"])
def test_thresholds_are_calibrated_and_stored(tmp_path, dataset, recipe, routing):
    best = train(
        dataset(), tmp_path / "run", model=recipe(f'{PCFI}\nrouting = "{routing}"'), steps=2
    )
    lower, upper = load_network(best).classifier.thresholds
    assert 0 < lower < upper


@pytest.mark.parametrize(("bands", "scale", "crs"), [(1, 2, "EPSG:32633"), (3, 8, None)])
def test_weights_of_other_images_work_at_their_own_scale(
    tmp_path, dataset, recipe, bands, scale, crs
):
    best = train(
        dataset("images", bands=bands, scale=scale), tmp_path / "run", model=recipe(), steps=2
    )
    image = write_raster(
        tmp_path / "in.tif", (landscape(20, 30)[:bands] * 500).astype("uint8"), crs=crs
    )
    assert upscaled(image, weights=best).pixels.shape == (bands, 20 * scale, 30 * scale)


def test_a_plain_form_trains_and_runs(tmp_path, dataset, recipe):
    model = recipe(
        NGSTGAN,
        'optimizer = "adamw"\n[training.losses]\nlog_mse = 0\nl1 = 1',
        "wrapper = false\npan = false",
    )
    best = train(dataset(), tmp_path / "run", model=model)
    log = log_of(best.parent)
    assert log[-1]["val"] > log[0]["val"] + 3
    pixels = landscape().astype("float32")
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), weights=best)
    assert result.values.mean() == pytest.approx(pixels.mean(), rel=0.3)


def test_two_ranks_match_one_process(tmp_path, dataset, recipe):
    data, model = dataset(), recipe()
    options = ["--model", model, "--steps", "12", "--precision", "float32", "--device", "cpu"]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [*launch, "-m", "rsisr", "train", data, "--out", tmp_path / "two", *options]
    subprocess.run(command, check=True, timeout=300, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    train(data, tmp_path / "one", model=model, steps=12, precision="float32", device="cpu")
    one, two = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("one", "two"))
    # The heads start at zero, so they are all that has been learned; only rounding may differ.
    for name in ("model/heads.0.conv.weight", "model/heads.1.conv.weight"):
        assert (two[name] - one[name]).norm() < 0.02 * one[name].norm()
    assert log_of(tmp_path / "two")[-1] == pytest.approx(log_of(tmp_path / "one")[-1], abs=1e-3)


def test_training_imports_without_rasterio():
    code = "import sys; sys.modules['rasterio'] = None; import rsisr.cli, rsisr.training.run"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("option", [{"backbone": "vgg19"}, {"threads": 0}])
def test_options_that_would_do_nothing_are_refused(tmp_path, dataset, recipe, option):
    with pytest.raises(UsageError, match=f"--{next(iter(option))}"):
        train(dataset(), tmp_path / "run", model=recipe(), **option)


def test_a_run_says_where_it_starts_and_when_that_stays_the_best(tmp_path, dataset, recipe):
    notes, model = [], recipe(training="learning_rate = 1e-30")
    train(dataset(), tmp_path / "run", model=model, steps=1, on_note=notes.append)
    assert "tiny, starting from scratch" in notes[0]
    assert "stay the best" in notes[1]


def test_a_wider_network_starts_as_the_narrow_one(tmp_path, dataset, recipe):
    data = dataset()
    narrow = train(data, tmp_path / "narrow", model=recipe())
    wider = recipe('kind = "fast"\nwidth = 24\npan_width = 32\ndepth = 2')
    start = log_of(train(data, tmp_path / "wide", model=wider, init=narrow, steps=1).parent)[0]
    assert start == pytest.approx({"step": 0, **read_header(narrow).scores}, abs=2e-3)
    with pytest.raises(TrainingError, match="another network"):
        train(data, tmp_path / "back", model=recipe(), init=tmp_path / "wide/best.safetensors")


@pytest.mark.skipif(not onednn.has_integers(), reason="needs an x86 CPU")
def test_weights_get_peaks_only_if_integers_keep_their_gain(tmp_path, dataset, recipe, monkeypatch):
    data, model = dataset(), recipe(top="linear = false")
    assert read_header(train(data, tmp_path / "fine", model=model, steps=60)).peaks
    monkeypatch.setattr("rsisr.nets.integer._LEAST_RANGE", 1e4)  # every feature rounds to 0
    assert not read_header(train(data, tmp_path / "coarse", model=model, steps=60)).peaks
