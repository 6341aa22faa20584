import json
import re
import shutil
from importlib import metadata

import huggingface_hub
import msgspec
import numpy as np
import pytest
import torch
from products import landscape
from typer.testing import CliRunner

from rsisr.cli.app import app
from rsisr.dataset.simulate import Sensor, one_step_up
from rsisr.dataset.store import MANIFEST, Dataset, Manifest, describe_item, encode_shard
from rsisr.errors import InputError, ModelError, OutputError, UsageError
from rsisr.evaluation import lpips
from rsisr.evaluation.evaluation import evaluate
from rsisr.nets.catalog import Header, shipped_weights
from rsisr.nets.linear import cubic
from rsisr.nets.recipe import Recipe
from rsisr.nets.weights import encode_weights, load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import random_for
from rsisr.training.validation import whole_images

HOSTILE = "<img src=x onerror=alert(1)>[bold]$title"


def write_dataset(folder, kind="simulated", bands=4, scale=3, extra=(), has_series=False):
    """In the test split, only "c" has the `extra` parts. In a series, "d" is its other date."""
    arrays, items = {}, []
    pieces = [("a", "train", 180), ("b", "train", 180), ("c", "test", 96), ("d", "test", 96)]
    for seed, (name, split, side) in enumerate([*pieces, (HOSTILE, "test", 72)]):
        fine = torch.from_numpy(landscape(side, side, seed)[[0, 1, 2, 3, 3, 2]]).float()
        low, pan = (seen[0] for seen in Sensor().observe(fine[None], torch.Generator()))
        parts = {"high": fine[:bands], **({"low": low[:4]} if kind == "pairs" else {})}
        further = {"pan": pan, "swir": one_step_up(fine[4:], fine[:0]), "low_swir": low[4:]}
        parts |= {part: further[part] for part in extra if name in "ac"}
        parts = {
            part: np.rint(values.numpy() * 1e4).astype("int16") for part, values in parts.items()
        }
        arrays |= {f"{name}/{part}": values for part, values in parts.items()}
        item = describe_item(name, split, "shard", parts)
        items.append(
            msgspec.structs.replace(item, place=name.replace("d", "c") if has_series else name)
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


def test_gains_are_averaged_over_a_place_s_files_and_then_over_places(tmp_path):
    simulated = write_dataset(tmp_path / "series", has_series=True)
    found = evaluate(simulated)
    scores = found.scores
    assert list(scores) == ["cubic", "linear", "fast", "linear + pan", "fast + pan"]
    model = load_network(shipped_weights("fast")).eval()
    images = list(whole_images(Dataset(simulated), "test", 1, 10**9, True))
    for method, guided in ("fast", False), ("fast + pan", True):
        gains = []
        for pixels, pan, target in images:
            results = model.cubic(pixels), model(pixels, pan if guided else None)
            before, after = (
                (r - target)[..., 18:-18, 18:-18].square().mean().item() for r in results
            )
            gains.append(10 * np.log10(before / after))
        assert [file[method] for file in found.file_gains.values()] == pytest.approx(
            gains, abs=0.05
        )
        c, d, other = (file[method] for file in found.file_gains.values())
        assert scores[method]["gain_db"] == pytest.approx(((c + d) / 2 + other) / 2)
    assert scores["linear + pan"]["gain_db"] > scores["linear"]["gain_db"] > 0.5
    assert scores["linear"]["consistency"] < scores["cubic"]["consistency"] / 3


def test_swir_is_measured_one_step_up(tmp_path):
    folder = write_dataset(tmp_path / "six", extra=["swir"])
    found, dataset = evaluate(folder, threads=1).sections["swir"], Dataset(folder)
    high, swir = (
        torch.from_numpy(dataset.load(dataset.items("test")[0], p) / 1e4) for p in ("high", "swir")
    )
    truth = one_step_up(high.float(), swir.float())[None]
    seen = Sensor().observe(truth, random_for(0)).pixels
    error = cubic(seen, 3, (0.5, 0.5))[0, 4:, :] - truth[0, 4:, 12:-12, 12:-12]
    assert (found.files, found.pixels) == (1, (48 - 18) ** 2)
    assert found.scores["cubic"]["rmse"] == pytest.approx(
        error.square().mean().item() ** 0.5, rel=0.1
    )
    assert list(found.scores) == ["cubic", "linear", "fast", "linear + pan", "fast + pan"]
    assert found.rows()[0][-5:-2] == ["NBR", "NDMI", "MNDWI"]


def test_pairs_without_pan_score_that_mode_on_simulated_landsat(tmp_path):
    found = evaluate(write_dataset(tmp_path / "pairs", "pairs"))
    assert list(found.scores) == ["cubic", "linear", "fast"]
    assert found.scores["linear"]["gain_db"] > 0.5
    assert list(found.sections["simulated_pan"].scores) == ["cubic", "linear + pan", "fast + pan"]


def test_tuned_weights_stand_beside_their_start_in_each_mode(tmp_path):
    pairs = write_dataset(tmp_path / "pairs", "pairs", extra=["pan", "swir", "low_swir"])
    tuned = shutil.copy(shipped_weights("fast"), tmp_path / "tuned")
    found = evaluate(pairs, weights=[tuned], report=tmp_path / "report.html")
    for table in (found, found.sections["swir"]):
        for mode in ("", " + pan"):
            assert table.scores[f"fast{mode}"] == table.scores[f"{tuned}{mode}"]
        assert table.scores["linear"]["gain_db"] > 0.5
    assert found.scores["fast + pan"]["gain_db"] == found.file_gains["c"]["fast + pan"] > 1
    assert "fast + pan" not in found.file_gains["d"]
    assert "MNDWI" in (tmp_path / "report.html").read_text()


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
    assert not found.calibration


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
    assert page.count('type="range"') == 3
    assert page.count("image/svg+xml") == 2 * 3 + 1
    assert page.count("<figcaption>fast + pan: σ") == 3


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
