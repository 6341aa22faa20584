"""Each job beside its peer, as whole processes, in one run. See docs/performance.md for the set-up.

python benchmarks/speed.py [--only GROUP ...] [--runs 3] [--folder DIR]
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent.resolve()
RSISR = [sys.executable, "-m", "rsisr"]
WARP = shlex.split(
    "gdalwarp -q -overwrite -r cubic -tr 10 10 -tap -multi -wo NUM_THREADS=ALL_CPUS -of COG -co "
    "COMPRESS=DEFLATE -co LEVEL=1 -co PREDICTOR=YES -co NUM_THREADS=ALL_CPUS -co BIGTIFF=IF_SAFER"
)
PRODUCT = "LC08_L1TP_020039_20150804_20200908_02_T1"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(*commands):
    """The commands one after another, into an empty folder `out`."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    started, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                output.seek(0)
                sys.exit(f"{command} failed:\n{output.read().decode()}")
        peak = max(peak, usage.ru_maxrss / 1000)
    return Cost(time.perf_counter() - started, peak)


def scene(side, name="scene", suffix="tif", maker="write_scene", **options):
    """Made in another process, since a child's peak memory starts from its parent's."""
    path = f"{name}-{side}.{suffix}"
    code = f"import scenes; scenes.{maker}({path!r}, {side}, **{options!r})"
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": str(HERE)}
    )
    return path


def upscale(source, *options):
    return [*RSISR, "upscale", source, "--out", "out/result.tif", *options]


def race(title, ours, peer, runs):
    """Medians of runs taken in turn."""
    pairs = [(run(*ours).seconds, run(*peer).seconds) for _ in range(runs)]
    print_row(title, *map(statistics.median, zip(*pairs, strict=True)))


def print_row(title, own, other):
    print(f"| {title} | {own:.2f} s | {other:.2f} s | {other / own:.2f} |")


def full(_):
    source, facts = scene(7700), []
    for command in (upscale(source), [*WARP, source, "out/result.tif"]):
        facts.append((run(command), Path("out/result.tif").stat().st_size))
    (own, size), (peer, peer_size) = facts
    print_row("full scene", own.seconds, peer.seconds)
    print(f"file: {size / 1e9:.2f} GB, {size / peer_size:.2f} of the peer's")
    tenth = run(upscale(scene(2435)))
    print(f"memory: {own.megabytes:.0f} MB; a tenth of the area {tenth.megabytes:.0f} MB")


def stages(_):
    """Beside the plain run, on the ground of one Sentinel-2 tile."""
    side, guide = 3660, {"maker": "write_guide"}
    source, six = scene(side), scene(side, "six", swir=True)
    dates = [scene(side, f"S2-{date}", **guide) for date in ("20150730", "20150809")]
    jobs = {
        "four bands": upscale(source),
        "six bands": upscale(six, "--bands", "all"),
        "two guides": upscale(source, "--guide", dates[0], "--guide", dates[1]),
        "--uncertainty": upscale(source, "--uncertainty", "out/sigma.tif"),
        "gdalwarp, four bands": [*WARP, source, "out/a.tif"],
        "gdalwarp, six bands": [*WARP, six, "out/a.tif"],
    }
    costs = {name: run(command) for name, command in jobs.items()}
    for name, (seconds, megabytes) in costs.items():
        ratio = seconds / costs["four bands"].seconds
        print(f"| {name} | {seconds:.1f} s | {ratio:.2f} | {megabytes:.0f} MB |")


def peers(runs):
    source, pan = scene(2048), scene(2048, "pan", pan=True)
    race("2,048², gdalwarp", [upscale(source)], [[*WARP, source, "out/a.tif"]], runs)
    opensr = [sys.executable, HERE / "opensr_peer.py", source, "out/a.tif"]
    race("2,048², opensr-utils", [upscale(source)], [opensr], runs)
    sharpen = [
        "gdal_pansharpen.py",
        "-q",
        "-threads",
        "ALL_CPUS",
        "-nodata",
        "0",
        pan,
        source,
        "out/a.tif",
    ]
    race(
        "2,048² with pan",
        [upscale(source, "--pan", pan)],
        [sharpen, [*WARP, "out/a.tif", "out/b.tif"]],
        runs,
    )


def start(runs):
    bare = [[sys.executable, "-c", "import rasterio"]]
    race("--help", [[*RSISR, "--help"]], bare, 5 * runs)
    race("inspect", [[*RSISR, "inspect", scene(7700)]], bare, 5 * runs)


def networks(_):
    subprocess.run([sys.executable, HERE / "networks.py"], check=True)


def memory(_):
    """A whole scene would take `ngstgan` an hour, so it gets a strip of the full width."""
    strip = "--bbox", "0,3280000,1000000,3280300", "--bbox-crs", "EPSG:32616"
    for model, side, part in (("pcfi", 7700, ()), ("pcfi", 2435, ()), ("ngstgan", 7700, strip)):
        cost = run(upscale(scene(side), "--model", model, *part))
        print(f"{model}, {'a strip of ' if part else ''}{side}²: {cost.megabytes:.0f} MB")


def others(_):
    """What has no peer, on a small scene and on one of ten times the area."""
    rows = {}
    for side in (640, 2024):
        source, archive = scene(side), f"product-{side}.tar"
        with tarfile.open(archive, "w") as tar:
            for band in range(4):
                tar.add(scene(side, f"band{band}", bands=[band]), f"{PRODUCT}_B{band + 2}.TIF")
        reference, zone = scene(side, "S2", maker="write_guide"), f"zone-{side}.tif"
        run(
            [
                "gdalwarp",
                "-overwrite",
                "-of",
                "VRT",
                "-t_srs",
                "EPSG:32617",
                "-tr",
                "10",
                "10",
                source,
                zone,
            ]
        )
        west, north = 459075 + 15 * side, 3393255 - 15 * side
        box = "--bbox", f"{west},{north - 3000},{west + 3000},{north}", "--bbox-crs", "EPSG:32616"
        api = f"import rsisr; rsisr.upscale({source!r}, 'out/result.tif')"
        build = [
            *RSISR,
            "build-dataset",
            "--landsat",
            source,
            "--sentinel2",
            reference,
            "--overwrite",
        ]
        jobs = {
            "tiled stack": upscale(source),
            "the same from Python": [sys.executable, "-c", api],
            "striped stack": upscale(scene(side, "striped", tiled=False)),
            ".tar": upscale(archive),
            "--grid native": upscale(source, "--grid", "native"),
            "--like, another zone": upscale(source, "--like", zone),
            "--bbox of 3 km": upscale(source, *box),
            "six bands": upscale(scene(side, "six", swir=True), "--bands", "all"),
            "a COG guide": upscale(source, "--guide", reference),
            "a JPEG 2000 guide": upscale(
                source, "--guide", scene(side, "S2", "jp2", "write_guide", driver="JP2OpenJPEG")
            ),
            "--match": upscale(source, "--match", reference),
            "build-dataset": [*build, "--out", f"pairs-{side}"],
            "evaluate": [*RSISR, "evaluate", f"pairs-{side}", "--no-lpips"],
        }
        for name, command in jobs.items():
            rows.setdefault(name, []).append(f"{run(command).seconds:.1f} s")
    for name, times in rows.items():
        print(f"| {name} | {' | '.join(times)} |")
    crops = [shutil.copy(scene(128), f"crop{index}.tif") for index in range(100)]
    print(
        f"100 crops of 128²: {run([*RSISR, 'upscale', *crops, '--out-dir', 'out']).seconds:.1f} s"
    )


GROUPS = {group.__name__: group for group in (full, stages, peers, start, networks, memory, others)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="keeps the generated scenes between runs")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(given.folder or scratch)
        for group in given.only:
            GROUPS[group](given.runs)
