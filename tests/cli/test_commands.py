"""The command as a user meets it."""

import json
import os
import pty
import shlex
import subprocess
import sys

import pytest
from PIL import Image
from products import encode, landscape, write_landsat, write_stack
from running import command, read, upscaled

import rsisr
from rsisr.nets.catalog import model_names


def test_the_command_and_the_library_write_the_same(tmp_path):
    pixels = encode(landscape())
    scene = write_stack(tmp_path / "[bold]é 1.tif", pixels[[3, 0, 0, 1, 2]], names=None)
    done = command("upscale", scene, "--bands", "3,4,5,1", "--out", tmp_path / "[red] é.tif")
    assert (done.returncode, done.stderr) == (0, "")
    assert str(tmp_path / "[red] é.tif") in done.stdout
    assert (
        read(tmp_path / "[red] é.tif").pixels == upscaled(scene, bands=[3, 4, 5, 1]).pixels
    ).all()


def test_json_is_one_line_with_the_routes(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(16, 16)))
    done = command("upscale", scene, "--model", "pcfi", "--out", tmp_path / "out.tif", "--json")
    record = json.loads(done.stdout)
    assert (record["status"], record["input"], record["output"]) == (
        "done",
        str(scene),
        str(tmp_path / "out.tif"),
    )
    assert list(record["routes"]) == ["smooth", "margin", "texture"]
    assert record["seconds"] > 0


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tmp_path):
    scene = write_stack(tmp_path / "in.tif")
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "rsisr", "upscale", scene, "--out", tmp_path / "out.tif"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(line, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), open(ours, "rb", 0) as terminal:  # noqa: PTH123
            while chunk := terminal.read(4096):
                shown += chunk
    assert all(part in shown.decode() for part in ("━", "px/s", "left"))


BAD_INPUTS = {
    "missing": lambda path: None,
    "web page": lambda path: path.write_text("<html>403</html>"),
    "cut": lambda path: os.truncate(write_stack(path), 9000),
    "no CRS": lambda path: write_stack(path, crs=None),
    "unnamed": lambda path: write_stack(path, encode(landscape())[[0, 1, 2, 3, 3]], names=None),
}


@pytest.mark.parametrize("kind", BAD_INPUTS)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, kind):
    BAD_INPUTS[kind](tmp_path / "in.tif")
    done = command("upscale", tmp_path / "in.tif", "--out", tmp_path / "out.tif")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "in.tif" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"in.tif"}


@pytest.mark.parametrize(
    "options", [["--tile-size", "big"], ["--bbox", "1,2,x,4"], ["--colour"], ["--model", "best"]]
)
def test_wrong_usage_gets_one_line_and_status_2(tmp_path, options):
    done = command(
        "upscale", write_stack(tmp_path / "in.tif"), "--out", tmp_path / "o.tif", *options
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("upscale a.tif --out-dir --dry-run", "--out-dir: needs a value"),
        ("upscale a.tif -o b.tif --mgrs 33UUP --mgrs=32UQU", "--mgrs: given twice"),
        ("build-dataset -o a --out b", "--out: given twice"),
        ("upscale a.tif -out b.tif", "two dashes"),
        ("upscale a.tif -o b.tif --bbox -86.6 12.4 -86.5 12.5", "put commas between"),
        ("inspect a.tif --bands B2, B3, B4, B5", "put commas between"),
        ("upscale '' -o b.tif", "name is empty"),
    ],
)
def test_a_slip_is_named_and_nothing_is_made(tmp_path, line, cause):
    done = command(*shlex.split(line), cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.stderr


def test_a_result_names_its_precision_and_is_not_taken_for_another(tmp_path):
    scene, out = write_stack(tmp_path / "in.tif"), tmp_path / "out.tif"
    assert upscaled(scene, out, precision="float32").tags["RSISR_PRECISION"] == "float32"
    with pytest.raises(rsisr.RsisrError, match="--overwrite"):
        rsisr.upscale(scene, out)


def test_the_demo_draws_its_picture_and_can_be_run_again(tmp_path):
    assert [command("demo", cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
    assert read(tmp_path / "rsisr-demo" / "florida-fast.tif").tags["RSISR_PAN"].startswith("used")
    assert Image.open(tmp_path / "rsisr-demo" / "florida-fast.png").width > 900


def test_inspect_says_what_it_understood_and_from_where(tmp_path):
    cloud = landscape()[0] > 0.07
    product = write_landsat(tmp_path, cloud=cloud)
    facts = json.loads(command("inspect", product.bands[0], "--json").stdout)
    assert (facts["sensor"], facts["date"]) == ("Landsat 8", "2020-06-15")
    assert facts["mgrs"] == ["32UQU", "33UUP"]
    assert facts["units"]["scales"] == [2.75e-5] * 4
    assert facts["cloud_percent"] == pytest.approx(100 * cloud.mean(), abs=0.1)
    assert (facts["output"]["height"], facts["output"]["width"]) == upscaled(tmp_path).shape
    assert list(facts["estimated_seconds"]) == model_names()
    assert "the MTL" in command("inspect", tmp_path).stdout


def test_models_are_listed_with_their_measured_figures():
    rows = {line.split()[0]: line for line in command("models").stdout.splitlines() if line}
    assert all(" dB" in rows[name] and "×" in rows[name] for name in model_names())
