"""A miniature place through time, as products and STAC items, and servers on loopback."""

import datetime
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import rasterio
from affine import Affine
from products import CRS, LANDSAT_TRANSFORM, encode, landscape, product_id, write_raster
from rasterio.warp import transform_bounds
from scipy import ndimage

SIDE = 288  # pixels of 10 m
TRANSFORM = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(-0.5, -0.5)
INNER = np.s_[..., 60:228, 60:228]
BOX = {"bbox": [350_620, 5_347_730, 352_300, 5_349_410], "bbox_crs": CRS}  # of INNER
COG = "image/tiff; application=geotiff; profile=cloud-optimized"
NAMES = "blue", "green", "red", "nir", "swir16", "swir22"


def ground(side=SIDE, seed=0):
    """Reflectance of six bands, as sharp as Sentinel-2 sees it."""
    core = ndimage.gaussian_filter(landscape(side, side, seed), (0, 0.6, 0.6))
    return np.concatenate([core, [0.5 * core[3] + core[2], 0.2 * core[3] + core[2]]])


def displaced(truth, east=0.0, north=0.0):
    """With every feature so many metres further east and north."""
    if not (east or north):
        return truth
    return ndimage.shift(truth, (0, -north / 10, east / 10), order=5, mode="reflect")


def landsat_item(
    folder, date, truth, *, row="026", rows=slice(None), cloud=None, processed="20230824",
    level=2, **options,
):  # fmt: skip
    """Level-2 as Planetary Computer describes it, or the pan band of Level-1 alone."""
    name = product_id("l8-l2" if level == 2 else "l8-l1", date.replace("-", ""))
    name = name.replace("026_", f"{row}_").replace("20230824", processed)
    blurred = ndimage.gaussian_filter(truth, (0, 1.2, 1.2))
    corners = (blurred[:, 1::3] + blurred[:, 2::3]) / 2
    seen = (corners[..., 1::3] + corners[..., 2::3]) / 2
    codes = np.full(seen.shape[1:], 21824, "uint16")
    if cloud is not None:
        seen[:, *cloud], codes[cloud] = 0.6, 22280
    place = LANDSAT_TRANSFORM @ Affine.translation(0, rows.start or 0)
    assets = {}
    for number, key, band in zip(range(2, 8), (*NAMES[:3], "nir08", *NAMES[4:]), seen, strict=True):
        if level == 2:
            path = folder / name / f"{name}_SR_B{number}.TIF"
            write_raster(path, encode(band[rows]), transform=place, nodata=0, **options)
            units = [{"nodata": 0, "scale": 2.75e-5, "offset": -0.2}]
            assets[key] = (
                path,
                {"eo:bands": [{"name": key, "common_name": key}], "raster:bands": units},
            )
    if level == 1:
        fine = np.tensordot((0.08, 0.5, 0.42), truth[:3], 1)
        at = 1.5 + 1.5 * np.arange(2 * len(codes) - 1)
        pan = ndimage.map_coordinates(fine, np.meshgrid(at, at, indexing="ij"), mode="nearest")
        half = place @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)
        path = folder / name / f"{name}_B8.TIF"
        assets["pan"] = write_raster(path, encode(pan, "l8-l1"), transform=half, nodata=0), {}
    path = folder / name / f"{name}_QA_PIXEL.TIF"
    assets["qa_pixel"] = write_raster(path, codes[rows], transform=place, nodata=1, **options), {}
    collection = "landsat-c2-l2" if level == 2 else "landsat-c2l1"
    facts = {"datetime": f"{date}T09:55:12Z", "platform": "landsat-8"}
    return _item(folder, name, collection, facts, assets)


def sentinel2_item(folder, date, truth, *, cloud=None, baseline="05.09", offset=None, **options):
    """Level-2A as Planetary Computer describes it. `cloud` is in pixels of 20 m."""
    day = date.replace("-", "")
    name = f"S2A_MSIL2A_{day}T100031_N{baseline.replace('.', '')}_R122_T33UUP_20230824T120000"
    offset = 1000 * (baseline >= "04.00") if offset is None else offset
    classes, truth = np.full(np.array(truth.shape[1:]) // 2, 4, "uint8"), truth.copy()
    if cloud is not None:
        classes[cloud] = 9
        truth[:, classes.repeat(2, 0).repeat(2, 1) == 9] = 0.6
    halves = truth[4:].reshape(2, len(classes), 2, -1, 2).mean((2, 4))
    bands = [(np.rint(band * 10_000) + offset).astype("uint16") for band in (*truth[:4], *halves)]
    assets = {}
    keys = "B02", "B03", "B04", "B08", "B11", "B12", "SCL"
    for key, common, band in zip(keys, (*NAMES, None), (*bands, classes), strict=True):
        step = truth.shape[1] // len(band)
        path = folder / name / f"T33UUP_{day}T100031_{key}_{10 * step}m.tif"
        write_raster(path, band, transform=TRANSFORM @ Affine.scale(step), nodata=0, **options)
        assets[key] = path, {"eo:bands": [{"name": key, "common_name": common}]} if common else {}
    facts = {
        "datetime": f"{date}T10:00:31Z",
        "platform": "Sentinel-2A",
        "s2:mgrs_tile": "33UUP",
        "s2:product_uri": f"{name}.SAFE",
        "s2:processing_baseline": baseline,
    }
    return _item(folder, name, "sentinel-2-l2a", facts, assets)


def _item(folder, name, collection, facts, assets):
    with rasterio.open(next(iter(assets.values()))[0]) as first:
        west, south, east, north = bounds = transform_bounds(CRS, "EPSG:4326", *first.bounds)
        facts |= {"proj:epsg": first.crs.to_epsg()}
    for path, fields in assets.values():
        with rasterio.open(path) as file:
            fields |= {"proj:shape": file.shape, "proj:transform": file.transform[:6]}
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": [
            f"https://stac-extensions.github.io/{extension}/v1.1.0/schema.json"
            for extension in ("eo", "projection", "raster")
        ],
        "id": name,
        "collection": collection,
        "bbox": list(bounds),
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": facts,
        "links": [],
        "assets": {
            key: {"href": path.relative_to(folder).as_posix(), "type": COG, **fields}
            for key, (path, fields) in assets.items()
        },
    }


def at(address, item):
    """The item with its assets under an address."""
    assets = {k: a | {"href": f"{address}/{a['href']}"} for k, a in item["assets"].items()}
    return item | {"assets": assets}


def save(path, content):
    """An item, or a list of them as an ItemCollection."""
    if isinstance(content, list):
        content = {"type": "FeatureCollection", "features": content}
    path.write_text(json.dumps(content))
    return path


@contextmanager
def file_server(root, latency=0.0):
    """A folder served with ranges, from its own process, as GDAL may hold the interpreter's lock.

    `fail(pattern, status, times)` injects faults, and `requests()` lists what was asked.
    Under /signed/, a file needs the latest token that /token/ gave.
    """
    log, faults, token = (root / f".{name}" for name in ("log", "faults", "token"))
    log.write_text("")
    faults.write_text("[]")
    token.write_text("0")

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            time.sleep(latency)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            name, _, query = unquote(self.path).partition("?")
            with log.open("a") as file:
                print(self.command, name, self.headers.get("Range", ""), file=file)
            for pattern, status, times, start in json.loads(faults.read_text()):
                lines = log.read_text().splitlines()[start:]
                asked = sum(bool(re.search(pattern, line.split()[1])) for line in lines)
                if re.search(pattern, name) and asked <= times:
                    return self.answer(status, b"")
            if name.startswith("/token/"):
                expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
                token.write_text(count := str(int(token.read_text()) + 1))
                signed = {"token": f"se=1&sig=secret{count}", "msft:expiry": expiry.isoformat()}
                return self.answer(200, json.dumps(signed).encode())
            if name.startswith("/signed/") and query != f"se=1&sig=secret{token.read_text()}":
                return self.answer(403, b"")
            path = root / name.removeprefix("/signed").lstrip("/")
            if not path.is_file():
                return self.answer(404, b"")
            if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                return self.answer(200, path.read_bytes())
            start, size = int(wanted[1]), path.stat().st_size
            with path.open("rb") as file:
                file.seek(start)
                part = file.read(int(wanted[2]) + 1 - start)
            return self.answer(206, part, f"bytes {start}-{start + len(part) - 1}/{size}")

        do_HEAD = do_POST = do_GET

        def answer(self, status, content, span=None):
            self.send_response(status)
            self.send_header("Content-Length", len(content))
            if span:
                self.send_header("Content-Range", span)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    def requests():
        return log.read_text().splitlines()

    def fail(pattern=None, status=503, times=10**6):
        faults.write_text(json.dumps([[pattern, status, times, len(requests())]] * bool(pattern)))

    with Server(("127.0.0.1", 0), Handler) as http:
        process = multiprocessing.get_context("fork").Process(target=http.serve_forever)
        process.start()
        try:
            url = f"http://127.0.0.1:{http.server_port}"
            yield SimpleNamespace(url=url, root=root, requests=requests, fail=fail)
        finally:
            process.terminate()
            process.join()


@contextmanager
def stac_api(items):
    """The address of a real STAC API that holds the items of a file."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    rustac = Path(sys.executable).with_name("rustac")
    line = [rustac, "serve", items, "--create-collections", "--addr", f"127.0.0.1:{port}"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
