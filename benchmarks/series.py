"""A series over HTTP with latency, beside odc.stac.load fetching the same pixels.

python benchmarks/series.py [--dates 20 40] [--km 5] [--latency 0.05] [--model fast]

Half the dates are Landsat. Each run is a process of its own, timed after its imports and after
the model is loaded. It needs the extra [test].
"""

import argparse
import datetime
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from catalogues import TRANSFORM, at, file_server, ground, landsat_item, save, sentinel2_item
from products import CRS

MARGIN_KM = 3  # of scene around the area
ASSETS = {
    "landsat-c2-l2": ["blue", "green", "red", "nir08", "qa_pixel"],
    "sentinel-2-l2a": ["B02", "B03", "B04", "B08", "SCL"],
}


def write_items(folder, count, km):
    """COGs with the block sizes of Planetary Computer's."""
    truth, items = ground(6 * round((km + 2 * MARGIN_KM) * 100 / 6)), []
    for index in range(count):
        date = str(datetime.date(2020, 1, 1) + datetime.timedelta(4 * index))
        write, block = (landsat_item, 256) if index % 2 else (sentinel2_item, 512)
        items.append(write(folder, date, truth, driver="COG", blocksize=block, compress="deflate"))
    return items


def with_rsisr(items, bounds, out, model):
    import rsisr.jobs.series.picture
    import rsisr.jobs.series.writing
    from rsisr.jobs.request import Request
    from rsisr.jobs.weights import Weights
    from rsisr.readers.catalogue import read_document

    read_document(items)
    Weights.of(Request(model=model)).load()

    def work():
        made = rsisr.series(items, out, bbox=bounds, bbox_crs=CRS, model=model)
        assert {date.status for date in made.dates} == {"done"}, made.failures

    return work


def with_odc(items, bounds, threads):
    import odc.stac
    import pystac

    warnings.filterwarnings("ignore", module="rasterio")
    odc.stac.configure_rio(cloud_defaults=True)
    place = {"crs": CRS, "resolution": 10, "x": bounds[::2], "y": bounds[1::2]}

    def work():
        found = pystac.ItemCollection.from_file(items)
        for collection, bands in ASSETS.items():
            own = [item for item in found if item.collection_id == collection]
            resampling = {"*": "cubic", bands[-1]: "nearest"}
            cube = odc.stac.load(own, bands, resampling=resampling, pool=threads, **place)
            assert cube[bands[0]].values.all()

    return work


def timed(prepare, *arguments):
    work = prepare(*arguments)
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dates", type=int, nargs="+", default=[20, 40])
    parser.add_argument("--km", type=float, default=5)
    parser.add_argument("--latency", type=float, default=0.05)
    parser.add_argument("--model", default="fast")
    options = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    west, north = TRANSFORM.c + MARGIN_KM * 1000, TRANSFORM.f - MARGIN_KM * 1000
    bounds = west, north - options.km * 1000, west + options.km * 1000, north
    print("| dates | | seconds | CPU seconds | requests | peak MiB | rsisr's time over it |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as name, file_server(Path(name), options.latency) as server:
        items = write_items(server.root, max(options.dates), options.km)
        for count in options.dates:
            listed = save(server.root / "items.json", [at(server.url, i) for i in items[:count]])
            runs = {
                "rsisr series": (with_rsisr, server.root / f"cube{count}", options.model),
                "odc.stac.load": (with_odc, None),
                "odc.stac.load, pool=16": (with_odc, 16),
            }
            ours = None
            for title, (prepare, *more) in runs.items():
                before = len(server.requests())
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    wall, cpu, peak = pool.submit(timed, prepare, listed, bounds, *more).result()
                ours, requests = ours or wall, len(server.requests()) - before
                figures = f"{wall:.1f} | {cpu:.1f} | {requests} | {peak:.0f} | {ours / wall:.2f}"
                print(f"| {count} | {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
