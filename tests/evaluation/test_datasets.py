import json
import re
from importlib import metadata

import huggingface_hub
import msgspec
import numpy as np
import pytest
import torch
from products import landscape
from typer.testing import CliRunner

from rsisr.cli.app import app
from rsisr.dataset.simulate import Sensor
from rsisr.dataset.store import MANIFEST, Dataset, Manifest, describe_item, encode_shard
from rsisr.errors import InputError, ModelError, OutputError, UsageError
from rsisr.evaluation import lpips, on_dataset
from rsisr.evaluation.evaluation import evaluate
from rsisr.nets.catalog import Header, shipped_weights
from rsisr.nets.recipe import Recipe
from rsisr.nets.weights import encode_weights, load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.training.validation import whole_images

HOSTILE = "<img src=x onerror=alert(1)>[bold]$title"


def write_dataset(folder, kind="simulated", bands=4, scale=3):
    arrays, items = {}, []
    pieces = ("a", "train", 180), ("b", "train", 180), ("c", "test", 96), (HOSTILE, "test", 72)
    for seed, (name, split, side) in enumerate(pieces):
        fine = landscape(side, side, seed).astype(np.float32)
        arrays[f"{name}/high"] = np.rint(fine[:bands] * 1e4).astype(np.uint16)
        if kind == "pairs":
            low = Sensor().observe(torch.from_numpy(fine)[None], torch.Generator().manual_seed(0))
            arrays[f"{name}/low"] = np.rint(low.pixels[0].numpy() * 1e4).astype(np.uint16)
        items.append(
            describe_item(
                name,
                split,
                "shard",
                {p: arrays[f"{name}/{p}"] for p in ("high", "low") if f"{name}/{p}" in arrays},
            )
        )
    folder.mkdir()
    (folder / "shard").write_bytes(encode_shard(arrays))
    manifest = Manifest(kind, bands, scale, 1e-4, "", items)
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return folder


@pytest.fixture
def simulated(tmp_path):
    return write_dataset(tmp_path / "simulated")


def run(*arguments):
    return (
        CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).stdout
    )


def test_a_gain_is_each_file_s_without_its_border_averaged(simulated):
    scores = evaluate(simulated).scores
    assert list(scores) == ["cubic", "linear", "fast", "linear + pan", "fast + pan"]
    model = load_network(shipped_weights("fast")).eval()
    images = list(whole_images(Dataset(simulated), "test", 1, 10**9, True))
    for method, guided in ("fast", False), ("fast + pan", True):
        gains = []
        for pixels, pan, target in images:
            results = model.cubic(pixels, (0.5, 0.5)), model(pixels, pan if guided else None)
            before, after = (
                (r - target)[..., 18:-18, 18:-18].square().mean().item() for r in results
            )
            gains.append(10 * np.log10(before / after))
        assert scores[method]["gain_db"] == pytest.approx(np.mean(gains), abs=0.05)
    assert scores["linear + pan"]["gain_db"] > scores["linear"]["gain_db"] > 0.5
    assert scores["linear"]["consistency"] < scores["cubic"]["consistency"] / 3


def test_a_file_cut_into_windows_scores_as_it_does_whole(simulated, monkeypatch):
    whole = evaluate(simulated, models=["bicubic"])
    monkeypatch.setattr(on_dataset, "_WINDOW_SIDE", 30)
    parts = evaluate(simulated, models=["bicubic"])
    assert parts.pixels == whole.pixels == 60**2 + 36**2
    for key in "psnr", "sam", "ergas", "consistency":
        assert parts.scores["linear"][key] == pytest.approx(whole.scores["linear"][key], rel=1e-4)


def test_pairs_have_no_pan_rows(tmp_path):
    scores = evaluate(write_dataset(tmp_path / "pairs", "pairs")).scores
    assert list(scores) == ["cubic", "linear", "fast"]
    assert scores["linear"]["gain_db"] > 0.5


def test_images_need_weights_of_their_own_bands_and_scale(tmp_path):
    images = write_dataset(tmp_path / "images", "images", bands=3, scale=2)
    with pytest.raises(ModelError, match="3 bands at ×2"):
        evaluate(images)
    recipe, weights = Recipe("own", bands=3, scale=2, phase=0, pan=False), tmp_path / "own.st"
    weights.write_bytes(encode_weights(Upscaler(recipe), Header(recipe, "", 1)))
    found = evaluate(images, weights=[weights])
    assert found.scores[str(weights)] == found.scores["cubic"]
    assert found.scores["linear"]["gain_db"] > 0
    assert set(found.unavailable) == {"ndvi_error", "lpips"}


def test_the_table_and_the_json_hold_the_same_figures(simulated):
    record = json.loads(run(simulated, "--model", "linear", "--json"))
    table = run(simulated, "--model", "linear")
    assert f"{record['scores']['shipped linear']['psnr']:.2f}" in table
    assert record["scores"]["cubic"]["lpips"] is None
    assert "LPIPS unavailable: no backbone in tests" in table


def test_the_report_stands_alone_and_escapes_names(simulated, tmp_path):
    report = tmp_path / "report.html"
    report.write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        evaluate(simulated, report=report)
    evaluate(simulated, report=report, overwrite=True)
    page = report.read_text("utf-8")
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.count('type="range"') == 2
    assert page.count("<svg") == 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"split": "val"}, InputError, "val split is empty"),
        ({"split": "all"}, UsageError, "use train, val, test"),
        ({"pan": "B8.TIF"}, UsageError, "--pan: has no meaning on a dataset"),
        ({"reference": "a.tif", "against_pan": True}, UsageError, "--reference: has no meaning"),
        ({"report": "scene.tif", "overwrite": True}, UsageError, "end its name in .html"),
    ],
)
def test_refusals(simulated, options, error, message):
    with pytest.raises(error, match=message):
        evaluate(simulated, **options)


def test_lpips_without_its_extra_names_the_extra(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    with pytest.raises(ModelError, match=r"extra \[lpips\]"):
        lpips.load_lpips(torch.device("cpu"))


def test_lpips_starts_no_download_where_the_hub_does_not_answer(monkeypatch):
    def silent(url, timeout):
        raise TimeoutError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *file: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", silent)
    with pytest.raises(ModelError, match="run once online"):
        lpips.load_vgg("vgg16")
