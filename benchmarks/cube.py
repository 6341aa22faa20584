"""A lazy cube through `upscale_xarray`, beside the same dates through `upscale_all`.

python benchmarks/cube.py [--side 2048] [--dates 10] [--runs 3]

Both read the same files in one warm process. The files end as COGs, and the cube ends in memory.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
import rioxarray
import xarray as xr
from scenes import write_scene

import rsisr
from rsisr.cli.process import tune


def as_files(paths, folder):
    return [result.output for result in rsisr.upscale_all(paths, folder, overwrite=True)]


def as_cube(paths, _):
    dates = [rioxarray.open_rasterio(path, chunks=1024, lock=False) for path in paths]
    return rsisr.upscale_xarray(xr.concat(dates, "time")).compute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--dates", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    tune()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [write_scene(folder / f"{date}.tif", options.side) for date in range(options.dates)]
        # This also loads the model and the libraries, so that neither route pays for them.
        with rasterio.open(as_files(paths[:1], folder / "out")[0]) as raster:
            np.testing.assert_array_equal(as_cube(paths[:1], None)[0], raster.read())
        costs = {as_files: [], as_cube: []}
        for _ in range(options.runs):
            for route, runs in costs.items():
                started = time.perf_counter(), time.process_time()
                route(paths, folder / "out")
                runs.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    files, cube = ([*map(statistics.median, zip(*runs, strict=True))] for runs in costs.values())
    print(f"{options.dates} dates of {options.side} × {options.side} pixels")
    for clock, theirs, ours in zip(("elapsed", "processor"), files, cube, strict=True):
        print(f"{clock}: files {theirs:.1f} s, cube {ours:.1f} s, {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
