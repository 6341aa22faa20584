import json
import sys

import pytest
import tripwire
from distributed import Client, LocalCluster
from running import command

import rsisr
from rsisr.errors import UsageError


def test_a_worker_killed_mid_scene_changes_no_byte(tmp_path, archive):
    for source in archive.sources:
        (tmp_path / source.name).symlink_to(source)
    names = ["c.tif", "absent.tif", "a.tif", "b.tif"]
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    # Without this the scheduler still serves its status pages, on every interface.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        client.run(tripwire.arm_worker, 20, tmp_path)
        flags = "--out-dir", "out", "--json", "--scheduler", cluster.scheduler_address
        # The workers have another working folder.
        run = command("upscale", *names, *flags, *archive.flags, cwd=tmp_path)
    assert (tmp_path / "killed").exists()
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert [(line["input"], line["status"], line["output"]) for line in lines] == [
        (name, "done", f"out/{name}") if name in archive.whole else (name, "failed", None)
        for name in names
    ]
    assert run.returncode == 1
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == archive.whole
    loads = (tmp_path / "loads").read_text().split()
    assert 1 <= len(loads) == len(set(loads))


def test_without_dask_there_is_a_hint(tmp_path, scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"extra \[cluster\]"):
        next(rsisr.upscale_all(scenes("a"), tmp_path, scheduler="unused"))
