"""`rsisr upscale` with many inputs, as a real process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from running import command

import rsisr
from rsisr.cli.options import read_list

EXAMPLES = Path(__file__).parents[2] / "examples"


def lines(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_one_line_a_scene_and_exit_1_if_any_failed(tmp_path, scenes):
    made, new, page = scenes("made", "é new", "page")
    page.write_text("<html>")
    rsisr.upscale(made, tmp_path / "made.tif")
    listed = f"{page}\n\n{new}\n"
    run = command(
        "upscale", made, "--from-list", "-", "--out-dir", tmp_path, "--json", input=listed
    )
    assert run.returncode == 1
    assert [(line["status"], line["input"], line["output"]) for line in lines(run)] == [
        ("skipped", str(made), str(tmp_path / made.name)),
        ("failed", str(page), None),
        ("done", str(new), str(tmp_path / new.name)),
    ]
    assert f"rsisr: {lines(run)[1]['error']}\n" in run.stderr
    assert run.stderr.endswith("3 scenes: 1 done, 1 failed, 1 skipped\n")


def test_a_single_scene_that_fails_has_its_line_too(tmp_path):
    absent = os.fsdecode(b"\xff.tar")
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    run = command("upscale", absent, "--out", "a.tif", "--json", cwd=tmp_path, env=strict)
    assert run.returncode == 1
    assert [(line["status"], line["input"]) for line in lines(run)] == [("failed", absent)]
    assert len(run.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("a.tif", 2, "either --out"),
        ("a.tif b.tif --out c.tif", 2, "use --out-dir"),
        ("--out-dir out", 2, "no input"),
        ("--from-list absent --out-dir out", 2, "absent"),
        ("a.tif b.tif --out-dir out --weights junk", 1, "junk: unreadable weights"),
    ],
)
def test_what_no_scene_is_to_blame_for_is_said_once(tmp_path, arguments, status, cause):
    (tmp_path / "junk").write_text("junk")
    run = command("upscale", *arguments.split(), "--json", cwd=tmp_path)
    assert (run.returncode, run.stdout) == (status, "")
    (line,) = run.stderr.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == [tmp_path / "junk"]


@pytest.mark.parametrize(
    ("stems", "flags", "said"),
    [("ab", [], ["Skipped"]), ("abc", ["--dry-run"], ["Skipped", "Would"])],
)
def test_skips_refusals_and_plans_need_no_torch(tmp_path, scenes, stems, flags, said):
    sources = scenes(*stems)
    rsisr.upscale(sources[0], tmp_path / "a.tif")
    (tmp_path / "b.tif").write_text("theirs")
    imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    run = command("upscale", *sources, "--out-dir", tmp_path, *flags, env=imports)
    assert [line.split()[0] for line in run.stdout.splitlines() if line[0] != " "] == said
    assert {"rasterio", "torch"} & set(run.stderr.split()) == {"rasterio"}


def test_a_closed_pipe_ends_the_batch_quietly(tmp_path, scenes):
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "rsisr", "upscale", *scenes(*"ab"), "--dry-run", "--out-dir", "."]
    run = subprocess.run(line, cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (run.returncode, run.stderr) == (1, b"")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_reads_the_same_from_any_editor(tmp_path, encoding):
    (tmp_path / "list").write_bytes("a.tar\r\n\r\n  \r\né b.tif \r\nc".encode(encoding))
    assert read_list(str(tmp_path / "list")) == ["a.tar", "é b.tif", "c"]


def test_the_slurm_example_shares_a_list_between_its_tasks(tmp_path, scenes):
    (tmp_path / "scenes.txt").write_text("".join(f"{path}\n" for path in scenes(*"abc")))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    planned = []
    for task in range(2):
        slurm = {"SLURM_ARRAY_TASK_ID": str(task), "SLURM_ARRAY_TASK_COUNT": "2", "PATH": path}
        run = subprocess.run(
            ["bash", EXAMPLES / "slurm-array.sh", "scenes.txt", "out", "--dry-run"],
            cwd=tmp_path, env=os.environ | slurm, capture_output=True, text=True, check=True,
        )  # fmt: skip
        planned.append([line["output"] for line in lines(run)])
    assert planned == [["out/a.tif", "out/c.tif"], ["out/b.tif"]]


def test_the_parallel_example_uses_only_documented_flags():
    _, _, line = (EXAMPLES / "gnu-parallel.sh").read_text().rpartition("rsisr upscale")
    flags = set(re.findall(r"--[\w-]+", line))
    assert flags
    assert flags <= set(command("upscale", "--help").stdout.split())
