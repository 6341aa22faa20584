"""Run 200 small scenes, a tenth of them broken, once unbroken and once under random kills.

    python benchmarks/soak.py [--scenes 200] [--side 128] [--seed 0]

It needs the `test` extra, prints its figures as JSON, and stops at the first broken guarantee.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from products import encode, landscape, pack, write_landsat, write_stack

SIGNALS = signal.SIGKILL, signal.SIGINT, signal.SIGTERM
FAULTS = ("cut stack", "cut tar", "HTML", "empty", "noise", "absent", "no CRS", "two bands")


def write_scene(path: Path, reflectance: np.ndarray, fault: str | None) -> None:
    if path.suffix == ".tar":
        folder = write_landsat(path.with_suffix(""), reflectance).folder
        pack(folder, path)
        shutil.rmtree(folder)
    else:
        write_stack(path, encode(reflectance))
    match fault:
        case "cut stack" | "cut tar":
            os.truncate(path, path.stat().st_size // 2)
        case "HTML":
            path.write_text("<html>Sign in</html>")
        case "empty":
            path.write_bytes(b"")
        case "noise":
            path.write_bytes(random.Random(0).randbytes(50_000))
        case "absent":
            path.unlink()
        case "no CRS":
            write_stack(path, encode(reflectance), crs=None)
        case "two bands":
            write_stack(path, encode(reflectance)[:2], names=None)


def write_scenes(folder: Path, count: int, side: int) -> dict[Path, str | None]:
    """Stacks and tars in turn, each with its fault or None."""
    scenes = {}
    for number in range(count):
        fault = FAULTS[number // 10 % len(FAULTS)] if number % 10 == 5 else None
        is_tar = fault in ("cut tar", "HTML") if fault else number % 2
        path = folder / f"{number:03}.{'tar' if is_tar else 'tif'}"
        write_scene(path, landscape(side, side, number), fault)
        scenes[path] = fault
    return scenes


def start(sources: list[Path], out: Path) -> "subprocess.Popen[str]":
    line = [sys.executable, "-m", "rsisr", "upscale", *map(str, sources), "--json"]
    with out.with_suffix(".log").open("a") as log:
        return subprocess.Popen(
            [*line, "--out-dir", str(out)], stdout=subprocess.PIPE, stderr=log, text=True
        )


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_unbroken(scenes: dict[Path, str | None], out: Path) -> dict[str, object]:
    """Memory and open files are read as each scene's line arrives."""
    began, megabytes, files = time.perf_counter(), [], []
    with start(list(scenes), out) as process:
        assert process.stdout
        watched = psutil.Process(process.pid)
        for line, fault in zip(process.stdout, scenes.values(), strict=True):
            assert json.loads(line)["status"] == ("failed" if fault else "done"), line
            if len(files) < len(scenes) - 4:  # after that the process may be gone
                megabytes.append(round(watched.memory_info().rss / 1e6))
                files.append(watched.num_fds())
    quarter = len(files) // 4
    quarters = [slice(n * quarter, (n + 1) * quarter) for n in range(4)]
    return {
        "seconds": round(time.perf_counter() - began, 1),
        "median_megabytes_by_quarter": [median(megabytes[part]) for part in quarters],
        "most_open_files_by_quarter": [max(files[part]) for part in quarters],
    }


def run_with_kills(
    sources: list[Path], out: Path, whole: dict[str, bytes], chance: random.Random
) -> dict[str, int]:
    """Each run is hit a random moment after a random number of new results, until none is left."""
    sent = dict.fromkeys((number.name for number in SIGNALS), 0)
    while True:
        with start(sources, out) as process:
            assert process.stdout
            news = (line for line in process.stdout if json.loads(line)["status"] == "done")
            if not all(next(news, None) for _ in range(chance.randint(1, 15))):
                break
            time.sleep(chance.uniform(0, 0.1))
            process.send_signal(number := chance.choice(SIGNALS))
            process.stdout.read()
        sent[number.name] += 1
        found = contents(out)
        assert all(whole[name] == found[name] for name in found if not name.startswith("."))
    assert contents(out) == whole
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--scenes", 200), ("--side", 128), ("--seed", 0)):
        parser.add_argument(option, type=int, default=default)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenes = write_scenes(folder / "in", asked.scenes, asked.side)
        unbroken = run_unbroken(scenes, folder / "unbroken")
        whole = contents(folder / "unbroken")
        assert whole.keys() == {f"{path.stem}.tif" for path, fault in scenes.items() if not fault}
        sent = run_with_kills(list(scenes), folder / "killed", whole, random.Random(asked.seed))
        assert not any("Traceback" in log.read_text() for log in folder.glob("*.log"))
    print(json.dumps({"results": len(whole), "unbroken": unbroken, "signals": sent}, indent=2))


if __name__ == "__main__":
    main()
