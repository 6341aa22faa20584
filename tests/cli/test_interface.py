"""Help, completion and messages, in this process."""

import io
import json
import logging
import shlex
import sys
from inspect import signature
from types import SimpleNamespace

import pytest
from products import encode, landscape, write_stack
from running import read
from typer.main import get_command

import rsisr
from rsisr.cli.app import app, run
from rsisr.nets.catalog import model_names

COMMANDS = get_command(app).commands
URL = "https://me:hunter2@example.invalid/a.tif?sig=hunter2"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a line in an empty folder, with streams of the given encoding."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def call(line, encoding="utf-8"):
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            try:
                status = run(shlex.split(line)) or 0
            except SystemExit as end:
                status = end.code
        out, err = (stream.buffer.getvalue().decode(encoding) for stream in (out, err))
        return SimpleNamespace(status=status, out=out, err=err)

    yield call
    for name in ("rsisr", "rasterio", "py.warnings"):
        logger = logging.getLogger(name)
        logger.setLevel(logging.NOTSET)
        logger.handlers = [each for each in logger.handlers if type(each) is logging.NullHandler]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_ends_in_examples_that_parse(cli, name):
    shown = cli(f"{name} -h", "ascii")
    assert (shown.status, "\\x" in shown.out or "\\u" in shown.out) == (0, False)
    examples = shown.out.partition("Examples")[2].strip().splitlines()
    assert examples
    for program, command, *arguments in map(shlex.split, examples):
        assert (program, command) == ("rsisr", name)
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("name", "function"),
    [("upscale", "upscale"), ("upscale", "upscale_all"), ("inspect", "inspect")],
)
def test_a_command_offers_every_keyword_of_its_function(name, function):
    keywords = set(signature(getattr(rsisr, function)).parameters)
    offered = {parameter.name for parameter in COMMANDS[name].params}
    assert keywords - offered <= {"source", "sources", "progress"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("up", ["upscale"]),
        ("upscale --model ", model_names()),
        ("evaluate --model fast --model bi", ["bicubic"]),
        ("train --recipe pcfi-", ["pcfi-paper"]),
        ("upscale --units ", ["input", "reflectance", "sentinel2"]),
        ("upscale --grid ", ["sentinel2", "native"]),
        ("upscale --route m", ["margin"]),
        ("upscale --device c", ["cpu", "cuda"]),
        ("upscale --bands swir1,s", ["swir1,swir2"]),
        ("upscale --mgrs 1 --mgrs 2 --dry", ["--dry-run"]),
    ],
)
def test_the_shell_completes(cli, monkeypatch, line, offered):
    monkeypatch.setenv("_RSISR_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"rsisr {line}")
    monkeypatch.setenv("COMP_CWORD", str(line.count(" ") + 1))
    assert cli("").out.split() == offered


@pytest.mark.parametrize(
    "line",
    [
        URL,
        f"models {URL}",
        f"upscale a.tif -o b.tif --units {URL}",
        f"upscale a.tif -o b.tif --weights {URL} --verbose",
        f"upscale a.tif -o b.tif --aoi {URL} --json",
        f"upscale a.tif -o {URL} --json",
        f"upscale a.tif --out-dir {URL}",
        f"upscale --from-list {URL} --out-dir out --verbose",
    ],
)
def test_no_secret_is_printed(cli, tmp_path, line):
    write_stack(tmp_path / "a.tif")
    shown = cli(line)
    assert shown.status
    assert "example.invalid" in shown.err
    assert "hunter2" not in shown.out + shown.err


def test_an_ascii_locale_gets_plain_text_and_valid_json(cli, tmp_path):
    write_stack(tmp_path / "é.tif")
    assert " x " in cli("inspect é.tif", "ascii").out
    record = json.loads(cli("upscale é.tif -o b.tif --dry-run --json", "ascii").out)
    assert (record["input"], "×" in record["notes"]["grid"]) == ("é.tif", True)


def test_a_dry_run_says_which_scenes_lack_a_pan_band(cli, tmp_path):
    write_stack(tmp_path / "a.tif")
    notes = rsisr.upscale("a.tif", "b.tif", dry_run=True).notes
    assert f"pan    {notes['pan']}\n" in cli("upscale a.tif -o b.tif --dry-run").out


def test_quiet_prints_only_failures(cli, tmp_path):
    write_stack(tmp_path / "a.tif")
    shown = cli("upscale a.tif absent.tif --out-dir out --model bicubic --quiet")
    assert (shown.status, shown.out, shown.err.count("\n")) == (1, "", 1)
    assert (tmp_path / "out" / "a.tif").exists()


def test_a_warning_of_the_library_is_one_line(cli, monkeypatch):
    def warn(*_, **__):
        logging.getLogger("rsisr.nets.hardware").warning("using the CPU (%s)", "no\nkernel")
        return {}

    monkeypatch.setattr("rsisr.jobs.inspection.inspect", warn)
    assert cli("inspect a.tif --json").err == "rsisr: using the CPU (no kernel)\n"


@pytest.mark.parametrize(
    ("line", "broken"),
    [
        ("upscale a.tif -o b.tif", "rsisr.jobs.plan.check_scene"),
        ("inspect a.tif", "rsisr.jobs.inspection.inspect"),
    ],
)
def test_only_verbose_shows_a_traceback(cli, tmp_path, monkeypatch, line, broken):
    def fail_here(*_, **__):
        raise KeyError(URL)

    write_stack(tmp_path / "a.tif")
    monkeypatch.setattr(broken, fail_here)
    plain, verbose = cli(line), cli(f"{line} -v")
    assert (plain.status, plain.err.count("\n"), verbose.status) == (1, 1, 1)
    assert "unexpected KeyError" in plain.err
    assert "in fail_here" in verbose.err
    assert "hunter2" not in plain.err + verbose.err


def test_scale_and_offset_state_the_units(cli, tmp_path):
    write_stack(tmp_path / "a.tif", encode(landscape(16, 16)))
    units = "--scale 0.00002 --offset -0.1"
    facts = json.loads(cli(f"inspect a.tif {units} --json").out)
    assert facts["units"] == {"scales": [2e-5] * 4, "offsets": [-0.1] * 4}
    assert cli(f"upscale a.tif -o b.tif --model bicubic {units}").status == 0
    assert read("b.tif").offsets == (-0.1,) * 4


def test_band_names_with_spaces_are_a_slip(cli):
    assert "put commas between" in cli("upscale a.tif -o b.tif --bands nir, swir2").err
