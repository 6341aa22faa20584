"""A batch, a guided batch and a series, each once unbroken and once under random kills.

    python benchmarks/soak.py [--scenes 200] [--dates 40] [--side 128] [--seed 0]

It needs the `test` extra, prints its figures as JSON, and stops at the first broken guarantee.
"""

import argparse
import datetime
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

from catalogues import TRANSFORM, ground, landsat_item, save, sentinel2_item
from products import CRS, encode, landscape, pack, write_landsat, write_stack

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


def write_dates(folder: Path, count: int, side: int) -> list[Path]:
    """STAC items of one place whose brightness drifts: Sentinel-2 and Landsat in turn."""
    truth, items = ground(3 * side), []
    for index in range(count):
        date = str(datetime.date(2020, 1, 1) + datetime.timedelta(4 * index))
        write = landsat_item if index % 2 else sentinel2_item
        items.append(save(folder / f"{date}.json", write(folder, date, truth * (1 + index / 200))))
    return items


def start(arguments: list[object], out: Path) -> "subprocess.Popen[str]":
    line = [sys.executable, "-m", "rsisr", *map(str, arguments), "--json"]
    with out.with_suffix(".log").open("a") as log:
        return subprocess.Popen(
            [*line, "--out-dir", str(out)], stdout=subprocess.PIPE, stderr=log, text=True
        )


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def run_unbroken(line: list[object], faults: list[str | None], out: Path) -> dict[str, object]:
    """Memory and open files are read as each scene's line arrives."""
    began, megabytes, files = time.perf_counter(), [], []
    with start(line, out) as process:
        assert process.stdout
        watched = psutil.Process(process.pid)
        for row, fault in zip(process.stdout, faults, strict=True):
            assert json.loads(row)["status"] == ("failed" if fault else "done"), row
            if len(files) < len(faults) - 3:  # after that the process may be gone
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
    line: list[object], out: Path, whole: dict[str, bytes], chance: random.Random
) -> dict[str, int]:
    """Each run is hit a random moment after a random number of new results, until none is left."""
    sent = dict.fromkeys((number.name for number in SIGNALS), 0)
    while True:
        with start(line, out) as process:
            assert process.stdout
            news = (row for row in process.stdout if json.loads(row)["status"] == "done")
            if not all(next(news, None) for _ in range(chance.randint(1, 2 + len(whole) // 14))):
                break
            time.sleep(chance.uniform(0, 0.1))
            process.send_signal(number := chance.choice(SIGNALS))
            process.stdout.read()
        sent[number.name] += 1
        found = contents(out)
        assert all(whole[name] == found[name] for name in found if not name.startswith("."))
    assert contents(out) == whole
    return sent


def soak_batch(
    scenes: dict[Path, str | None], options: list[object], folder: Path, chance: random.Random
) -> dict[str, object]:
    line = ["upscale", *scenes, *options]
    unbroken = run_unbroken(line, list(scenes.values()), folder / "unbroken")
    whole = contents(folder / "unbroken")
    assert len(whole) == list(scenes.values()).count(None)
    sent = run_with_kills(line, folder / "killed", whole, chance)
    return {"results": len(whole), "unbroken": unbroken, "signals": sent}


def soak_series(
    items: list[Path], side: int, folder: Path, chance: random.Random
) -> dict[str, object]:
    """It reports only at its end, so each run is hit a random share of the way through."""
    west, north = TRANSFORM.c + 300, TRANSFORM.f - 300
    bounds = west, north - 30 * side + 600, west + 30 * side - 600, north
    line = ["series", *items, "--bbox", ",".join(map(str, bounds)), "--bbox-crs", CRS]

    def rasters(out: Path) -> dict[str, bytes]:
        return {name: data for name, data in contents(out).items() if name.endswith(".tif")}

    began = time.perf_counter()
    with start(line, folder / "cube") as process:
        process.communicate()
    seconds, whole = time.perf_counter() - began, rasters(folder / "cube")
    assert process.returncode == 0
    assert len(whole) == len(items)
    sent = dict.fromkeys((number.name for number in SIGNALS), 0)
    while True:
        with start(line, folder / "killed-cube") as process:
            try:
                process.communicate(timeout=chance.uniform(0.1, 0.5) * seconds)
                break
            except subprocess.TimeoutExpired:
                process.send_signal(number := chance.choice(SIGNALS))
                process.communicate()
        sent[number.name] += 1
        assert rasters(folder / "killed-cube").items() <= whole.items()
    assert process.returncode == 0
    assert rasters(folder / "killed-cube") == whole
    assert contents(folder / "killed-cube").keys() == contents(folder / "cube").keys()
    return {"results": len(whole), "seconds": round(seconds, 1), "signals": sent}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--scenes", 200), ("--dates", 40), ("--side", 128), ("--seed", 0)):
        parser.add_argument(option, type=int, default=default)
    asked = parser.parse_args()
    chance = random.Random(asked.seed)
    with tempfile.TemporaryDirectory() as name:
        plain, guided = Path(name) / "plain", Path(name) / "guided"
        scenes = write_scenes(plain / "in", asked.scenes, asked.side)
        items = write_dates(guided / "in", asked.dates, asked.side)
        guides = [word for item in items[::2] for word in ("--guide", item)]
        figures = {
            "batch": soak_batch(scenes, [], plain, chance),
            "guided batch": soak_batch(dict.fromkeys(items[1::2]), guides, guided, chance),
            "series": soak_series(items, asked.side, guided, chance),
        }
        assert not any("Traceback" in log.read_text() for log in Path(name).glob("*/*.log"))
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
