"""Each job beside its peer, as whole processes, in one run. See docs/performance.md for the set-up.

python benchmarks/speed.py [--only GROUP ...] [--runs 3]
    [--side 7700] [--crops PATH ...] [--folder DIR]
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


def in_python(function, *arguments, **options):
    return [sys.executable, "-c", f"import rsisr; rsisr.{function}(*{arguments!r}, **{options!r})"]


def race(title, ours, peer, runs):
    """Medians of runs taken in turn."""
    pairs = [(run(*ours).seconds, run(*peer).seconds) for _ in range(runs)]
    print_row(title, *map(statistics.median, zip(*pairs, strict=True)))


def print_row(title, own, other):
    print(f"| {title} | {own:.2f} s | {other:.2f} s | {other / own:.2f} |")


def full(given):
    """One run of each, on whole scenes. The guided runs' peer does no fusion at all."""
    side = given.side
    inland, six = scene(side), scene(side, "six", swir=True)
    dates = [scene(side, f"S2-{date}", maker="write_guide") for date in ("20150730", "20150809")]
    jobs = {
        inland: {"inland": (), "two guides": ("--guide", dates[0], "--guide", dates[1])},
        scene(side, "coast", coast=True): {"coastal": ()},
        six: {"six bands": ("--bands", "all")},
    }
    for source, variants in jobs.items():
        peer = run([*WARP, source, "out/result.tif"]).seconds
        peer_size = Path("out/result.tif").stat().st_size
        for title, options in variants.items():
            own, size = run(upscale(source, *options)), Path("out/result.tif").stat().st_size
            print_row(f"{side}², {title}", own.seconds, peer)
            print(
                f"{own.megabytes:.0f} MB; {size / 1e9:.2f} GB, {size / peer_size:.2f} of its file"
            )


def crops(given):
    for crop in given.crops:
        source = scene(2048, crop.name, maker="write_mirrored", crop=str(crop))
        race(
            f"2,048² of {crop.name}", [upscale(source)], [[*WARP, source, "out/a.tif"]], given.runs
        )


def models(_):
    """Each model beside `fast`, inland and on the coast."""
    for name, source in (("inland", scene(1536)), ("coastal", scene(1536, "coast", coast=True))):
        costs = {m: run(upscale(source, "--model", m)) for m in ("fast", "pcfi", "ngstgan")}
        for model, (seconds, megabytes) in costs.items():
            ratio = seconds / costs["fast"].seconds
            print(f"| {model}, {name} | {seconds:.1f} s | {ratio:.1f} | {megabytes:.0f} MB |")


def peers(given):
    source, pan, runs = scene(2048), scene(2048, "pan", pan=True), given.runs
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


def start(given):
    bare, runs = [[sys.executable, "-c", "import rasterio"]], given.runs
    race("--help", [[*RSISR, "--help"]], bare, 5 * runs)
    race("inspect", [[*RSISR, "inspect", scene(7700)]], bare, 5 * runs)


def networks(_):
    subprocess.run([sys.executable, HERE / "networks.py"], check=True)


def memory(given):
    """On a whole coastal scene, whose tiles come in the most shapes."""
    for model in ("pcfi", "ngstgan"):
        cost = run(upscale(scene(given.side, "coast", coast=True), "--model", model))
        print(f"{model}, {given.side}²: {cost.megabytes:.0f} MB, {cost.seconds:.0f} s")


def others(_):
    """What has no peer, on a small scene and on one of ten times the area."""
    rows = {}
    for side in (640, 2024):
        source, archive = scene(side), f"product-{side}.tar"
        with tarfile.open(archive, "w") as tar:
            for band in range(4):
                tar.add(scene(side, f"band{band}", bands=[band]), f"{PRODUCT}_B{band + 2}.TIF")
        reference, zone = scene(side, "S2", maker="write_guide"), f"zone-{side}.vrt"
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
        six = scene(side, "six", swir=True)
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
            "the same from Python": in_python("upscale", source, "out/a.tif"),
            "striped stack": upscale(scene(side, "striped", tiled=False)),
            ".tar": upscale(archive),
            "--grid native": upscale(source, "--grid", "native"),
            "--like, another zone": upscale(source, "--like", zone),
            "--bbox of 3 km": upscale(source, *box),
            "six bands": upscale(six, "--bands", "all"),
            "six bands from Python": in_python("upscale", six, "out/a.tif", bands="all"),
            "--uncertainty": upscale(source, "--uncertainty", "out/sigma.tif"),
            "--stac-item": upscale(archive, "--stac-item"),
            "a COG guide from Python": in_python("upscale", source, "out/a.tif", guide=reference),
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
    small = [shutil.copy(scene(128), f"crop{index}.tif") for index in range(100)]
    print(
        f"100 crops of 128²: {run([*RSISR, 'upscale', *small, '--out-dir', 'out']).seconds:.1f} s"
    )


GROUPS = {
    group.__name__: group for group in (full, peers, crops, models, start, networks, memory, others)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--side", type=int, default=7700, help="of a whole scene")
    parser.add_argument("--crops", nargs="+", default=[], type=lambda path: Path(path).resolve())
    parser.add_argument("--folder", help="keeps the generated scenes between runs")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(given.folder or scratch)
        for group in given.only:
            GROUPS[group](given)
