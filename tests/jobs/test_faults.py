"""After any fault no partial file has a final name, and a rerun leaves only results."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
import tripwire
from running import command

import rsisr
from rsisr.engine import Model
from rsisr.writers.publish import claimed

RSISR = [sys.executable, "-m", "rsisr"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def named(folder):
    return {name: content for name, content in contents(folder).items() if name[0] != "."}


def arguments(archive, out):
    return ["upscale", *archive.sources, "--out-dir", out, "--json", *archive.flags]


def rerun(archive, out):
    """Finish the batch, and return how many tiles that took."""
    assert named(out).items() <= archive.whole.items()
    tiles, predict = [], Model.in_batches
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "in_batches", lambda *given: tiles.append(1) or predict(*given))
        assert not any(r.error for r in rsisr.upscale_all(archive.sources, out, **archive.options))
    assert contents(out) == archive.whole
    return len(tiles)


@pytest.fixture(scope="module")
def tiles(archive, tmp_path_factory):
    """In one scene."""
    return rerun(archive, tmp_path_factory.mktemp("counted")) // len(archive.sources)


def tripped(archive, out, *trip):
    line = [sys.executable, tripwire.__file__, *map(str, trip), *arguments(archive, out)]
    return subprocess.run(line, **PIPES, timeout=300, check=False)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_signal_among_the_tiles_keeps_those_finished(tmp_path, archive, tiles, number, status):
    nth = tiles + random.Random(number).randrange(tiles // 2, tiles - 3)
    run = tripped(archive, tmp_path, tripwire.WRITE, nth, int(number))
    assert (run.returncode, "Traceback" in run.stderr) == (status, False)
    assert (tmp_path / ".b.tif.spool").exists()
    if number != signal.SIGKILL:
        assert contents(tmp_path).keys() == {".b.tif.spool", "a.tif"}
    first = 0 if (tmp_path / "a.tif").exists() else tiles
    assert tiles < rerun(archive, tmp_path) < first + 2 * tiles


@pytest.mark.parametrize(
    "point", ["rsisr.writers.publish.move_into_place", "rsisr.writers.cog.spool:Spool.discard"]
)
def test_a_kill_around_the_rename_loses_no_tile(tmp_path, archive, point):
    for name in ("a.tif", "b.tif"):
        (tmp_path / name).write_bytes(archive.whole[name])
    assert tripped(archive, tmp_path, point, 1, int(signal.SIGKILL)).returncode == -9
    assert {".c.tif.lock", ".c.tif.spool"} <= contents(tmp_path).keys()
    assert rerun(archive, tmp_path) == 0


@pytest.mark.parametrize("module", ["numpy._core", "torch._C"])
def test_ctrl_c_during_imports(tmp_path, archive, module):
    program = (
        "import os, signal, sys\n"
        "def hook(event, details):\n"
        f"    if event == 'import' and details[0] == {module!r} and not sent:\n"
        "        sent.append(1), os.kill(os.getpid(), signal.SIGINT)\n"
        "sent = []\n"
        "sys.addaudithook(hook)\n"
        "import rsisr.cli; rsisr.cli.main()"
    )
    line = [sys.executable, "-c", program, *arguments(archive, tmp_path)]
    run = subprocess.run(line, **PIPES, timeout=300, check=False)
    assert (run.returncode, run.stdout, run.stderr) == (130, "", "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_a_random_moment(tmp_path, archive, number):
    with subprocess.Popen([*RSISR, *arguments(archive, tmp_path)], **PIPES) as process:
        while process.poll() is None and not any(tmp_path.iterdir()):
            time.sleep(0.005)
        time.sleep(random.Random(number).uniform(0, 0.5))
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=300)[1]
    rerun(archive, tmp_path)


def test_closing_the_generator_stops_the_work(tmp_path, archive):
    sources = [shutil.copy(archive.sources[0], tmp_path / f"{n}.tif") for n in range(8)]
    results = rsisr.upscale_all(sources, tmp_path / "out", **archive.options)
    next(results)
    results.close()
    assert 1 <= len(named(tmp_path / "out")) <= 3
    assert not list((tmp_path / "out").glob(".*.lock"))


def test_two_runs_at_once_never_share_an_output(tmp_path, archive):
    with claimed(tmp_path / "b.tif", overwrite=False):
        run = command(*arguments(archive, tmp_path))
        assert (tmp_path / ".b.tif.lock").exists()
    first, second, third = map(json.loads, run.stdout.splitlines())
    assert (first["status"], third["status"]) == ("done", "done")
    assert "another run is writing it" in second["error"]
    rerun(archive, tmp_path)


def test_a_skipping_run_leaves_a_live_runs_files_alone(tmp_path, archive):
    rerun(archive, tmp_path)
    with claimed(tmp_path / "a.tif", overwrite=True):
        (tmp_path / ".a.tif.spool").touch()
        assert next(rsisr.upscale_all(archive.sources, tmp_path, **archive.options)).error is None
        assert {".a.tif.lock", ".a.tif.spool"} <= contents(tmp_path).keys()


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, check=False, **PIPES).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def assert_all_failed(run, cause):
    errors = [json.loads(line).get("error", "") for line in run.stdout.splitlines()]
    assert run.returncode == 1
    assert [cause in error for error in errors] == [True] * 3


# The spool is as large as the result and ends with the overviews; the copy then doubles it.
@pytest.mark.parametrize("room", [0.3, 0.97, 1.5], ids=["tiles", "overviews", "copy"])
def test_a_disk_that_fills(small_disk, archive, room):
    (out := small_disk / "out").mkdir()
    (out / "a.tif").write_bytes(older := archive.whole["a.tif"])
    free = shutil.disk_usage(small_disk).free
    (small_disk / "ballast").write_bytes(bytes(free - int(room * len(older))))
    assert_all_failed(command(*arguments(archive, out), "--overwrite"), "free some space")
    assert contents(out) == {"a.tif": older}
    (small_disk / "ballast").unlink()
    rerun(archive, out)


def test_a_limit_on_file_size(tmp_path, archive):
    size = len(archive.whole["a.tif"]) // 2
    run = command(
        *arguments(archive, tmp_path),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert_all_failed(run, "File too large")
    assert not contents(tmp_path)


def test_a_read_only_folder(tmp_path, archive):
    # Root writes anywhere unless it gives up that capability.
    mortal = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    line = [*(mortal if os.geteuid() == 0 else ()), *RSISR, *arguments(archive, tmp_path)]
    tmp_path.chmod(0o555)
    run = subprocess.run(line, **PIPES, timeout=300, check=False)
    tmp_path.chmod(0o755)
    assert_all_failed(run, "cannot write: Permission denied")
    assert not contents(tmp_path)
