"""Miniatures of the products that users hold, made from one array of reflectance.

Every writer takes `reflectance` [4, h, w] (blue, green, red, NIR; NaN where there is no data)
and stores it as the real product would.
"""

import json
import math
import tarfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from scipy.ndimage import gaussian_filter

CRS = "EPSG:32633"
# Landsat's edges lie at 15 mod 30, and Sentinel-2's on multiples of 10; both are in tile 33UUP.
LANDSAT_TRANSFORM = Affine(30, 0, 350_025, 0, -30, 5_350_005)
SENTINEL2_TRANSFORM = Affine(10, 0, 350_020, 0, -10, 5_350_000)
LANDSAT_NAMES = ("SR_B2", "SR_B3", "SR_B4", "SR_B5")
SENTINEL2_NAMES = ("B02", "B03", "B04", "B08")
DATE = "20200615"
SUN_ELEVATION = 50.0
CLOUD_COVER = 12.5
_SUN = math.sin(math.radians(SUN_ELEVATION))


@dataclass(frozen=True)
class Kind:
    id: str
    band: str
    numbers: tuple[int, ...]
    dtype: str
    fill: int
    scale: float
    offset: float
    qa: str
    codes: tuple[int, int, int, int]  # fill, clear, cloud, shadow
    level: int | None  # of its MTL


_OLI, _TM = (2, 3, 4, 5), (1, 2, 3, 4)
_C2_LEVEL_2, _C1_LEVEL_2 = ("uint16", 0, 2.75e-5, -0.2), ("int16", -9999, 1e-4, 0)
_OLI_LEVEL_1, _TM_LEVEL_1 = ("uint16", 0, 2e-5 / _SUN, -0.1 / _SUN), ("uint8", 0, 2e-3 / _SUN, 0)
_QA_PIXEL = "_QA_PIXEL.TIF", (1, 21824, 22280, 23888)
_BQA = "_BQA.TIF", (1, 2720, 2800, 2976)
_OLD_BQA = "_BQA.TIF", (1, 20480, 53248, 20480)
_PIXEL_QA = "_pixel_qa.tif", (1, 322, 480, 328)
_FMASK = ".Fmask.tif", (255, 64, 66, 72)
_C2, _C1 = "_192026_{date}_20230824_02_T1", "_192026_{date}_20170226_01_T1"
KINDS = {
    "l8-l2": Kind("LC08_L2SP" + _C2, "_SR_B{}.TIF", _OLI, *_C2_LEVEL_2, *_QA_PIXEL, 2),
    "l9-l2": Kind("LC09_L2SP" + _C2, "_SR_B{}.TIF", _OLI, *_C2_LEVEL_2, *_QA_PIXEL, 2),
    "l5-l2": Kind("LT05_L2SP" + _C2, "_SR_B{}.TIF", _TM, *_C2_LEVEL_2, *_QA_PIXEL, 2),
    "l8-l1": Kind("LC08_L1TP" + _C2, "_B{}.TIF", _OLI, *_OLI_LEVEL_1, *_QA_PIXEL, 1),
    "l7-l1": Kind("LE07_L1TP" + _C2, "_B{}.TIF", _TM, *_TM_LEVEL_1, *_QA_PIXEL, 1),
    "l8-c1": Kind("LC08_L1TP" + _C1, "_b{}.tif", _OLI, *_OLI_LEVEL_1, *_BQA, 1),
    "l8-c1-sr": Kind("LC08_L1TP" + _C1, "_sr_band{}.tif", _OLI, *_C1_LEVEL_2, *_PIXEL_QA, 1),
    "l8-pre": Kind("LC8192026{day}LGN00", "_B{}.TIF", _OLI, *_OLI_LEVEL_1, *_OLD_BQA, 1),
    "hls": Kind("HLS.L30.T33UUP.{day}T095512.v2.0", ".B0{}.tif", _OLI, *_C1_LEVEL_2, *_FMASK, None),
}


@dataclass(frozen=True)
class Product:
    id: str
    folder: Path
    bands: tuple[Path, ...]  # blue, green, red, NIR
    pixels: np.ndarray  # as stored, [4, h, w]
    metadata: Path | None = None
    qa: Path | None = None
    pan: Path | None = None


def landscape(height=48, width=64, seed=0):
    """Reflectance [4, h, w] between 0.02 and 0.45, with detail at several scales."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width))
    noise = random.normal(size=(5, height, width))
    fields = np.fft.ifft2(np.fft.fft2(noise) / (frequency + 0.02) ** 1.5).real
    texture = np.tanh((fields[:4] * 0.4 + fields[4]) / (2 * fields.std()))
    means = np.array([0.06, 0.09, 0.08, 0.28])[:, None, None]
    return means * (1 + 0.6 * texture)


def seen_with_pan(height=48, width=64, seed=0):
    """Reflectance [4, h, w], and a pan band [2h - 1, 2w - 1] that holds finer detail of it."""
    fine = landscape(2 * height, 2 * width, seed)
    coarse = gaussian_filter(fine, (0, 0.8, 0.8))[:, ::2, ::2]
    return coarse, np.tensordot((0.08, 0.5, 0.42), fine[:3], 1)[:-1, :-1]


def countryside(height=48, width=64, seed=0):
    """Reflectance [7, h, w], coastal to SWIR2, of plants and soil mixed under uneven light."""
    cover, light = (landscape(height, width, seed + i)[3] / 0.28 - 1 for i in (0, 1))
    plants = np.array([0.02, 0.025, 0.06, 0.03, 0.42, 0.17, 0.07])[:, None, None]
    soil = np.array([0.08, 0.1, 0.14, 0.19, 0.26, 0.35, 0.3])[:, None, None]
    share = np.clip(0.5 + 1.5 * cover, 0, 1)
    return (share * plants + (1 - share) * soil) * (1 + 0.5 * light)


def encode(reflectance, kind="l8-l2"):
    """Reflectance as the stored values of a kind of product."""
    stored = KINDS[kind]
    values = np.rint((reflectance - stored.offset) / stored.scale)
    return np.where(np.isnan(values), stored.fill, values).astype(stored.dtype)


def write_raster(
    path, pixels, *, transform=LANDSAT_TRANSFORM, crs=CRS, nodata=None, names=None, scales=None,
    offsets=None, tags=None, mask=None, driver="GTiff", **options,
):  # fmt: skip
    """Write [h, w] or [bands, h, w] as it is. `options` are the driver's creation options."""
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    count, height, width = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(
            path, "w", driver, width, height, count, crs, transform, pixels.dtype, nodata, **options
        ) as dataset,
    ):
        dataset.write(pixels)
        dataset.update_tags(**tags or {})
        for field, value in (("descriptions", names), ("scales", scales), ("offsets", offsets)):
            if value is not None:
                setattr(dataset, field, value)
        if mask is not None:
            dataset.write_mask(mask)
    return Path(path)


def write_stack(path, pixels=None, *, names=LANDSAT_NAMES, nodata=0, **options):
    """A four-band export of a Level-2 scene; `pixels` are stored values."""
    pixels = encode(landscape()) if pixels is None else pixels
    return write_raster(path, pixels, names=names, nodata=nodata, **options)


def write_landsat(
    folder, reflectance=None, *, kind="l8-l2", date=DATE, transform=LANDSAT_TRANSFORM, crs=CRS,
    mtl="txt", qa=True, cloud=None, shadow=None, pan=None, tagged=True, **options,
):  # fmt: skip
    """One file a band, with a decoy band beside the four.

    `cloud` and `shadow` are masks [h, w] for the QA band. `pan` is True, or reflectance
    [2h - 1, 2w - 1]; a Level-2 product gets it as the Level-1 `_B8` beside it.
    """
    folder, stored = Path(folder), KINDS[kind]
    reflectance = landscape() if reflectance is None else reflectance
    pixels, name = encode(reflectance, kind), product_id(kind, date)
    place = {"transform": transform, "crs": crs, **options}
    fill = stored.fill if tagged else None
    decoy = ({1, 5} - set(stored.numbers)).pop()
    bands = [
        write_raster(folder / (name + stored.band.format(number)), band, nodata=fill, **place)
        for number, band in zip((*stored.numbers, decoy), (*pixels, pixels[3, ::-1]), strict=True)
    ]
    qa_file = mtl_file = pan_file = None
    if qa:
        codes = _classes(np.isnan(reflectance).any(axis=0), cloud, shadow, stored.codes)
        codes = codes.astype("uint8" if kind == "hls" else "uint16")
        qa_file = write_raster(folder / (name + stored.qa), codes, nodata=stored.codes[0], **place)
    if mtl and stored.level:
        mtl_file = folder / f"{name}_MTL.{mtl}"
        mtl_file.write_text(mtl_text(mtl_groups(kind, date), mtl))
    if pan is not None and pan is not False:
        pan = _pan_from(reflectance) if pan is True else pan
        pan_file = write_raster(
            folder / f"{name.replace('L2SP', 'L1TP')}_B8.TIF",
            encode(pan, "l7-l1" if stored.dtype == "uint8" else "l8-l1"),
            transform=transform @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25),
            crs=crs,
            nodata=0,
        )
    return Product(name, folder, tuple(bands[:4]), pixels, mtl_file, qa_file, pan_file)


def product_id(kind="l8-l2", date=DATE):
    day = np.datetime64(f"{date[:4]}-{date[4:6]}-{date[6:]}").item().strftime("%Y%j")
    return KINDS[kind].id.format(date=date, day=day)


def mtl_groups(kind="l8-l2", date=DATE):
    """A Level-2 MTL repeats its id and rescaling further down, for Level-1, as real ones do."""
    stored, name = KINDS[kind], product_id(kind, date)

    def rescaling(scale, offset):
        terms = {"MULT": scale, "ADD": offset}
        return {f"REFLECTANCE_{t}_BAND_{n}": repr(v) for t, v in terms.items() for n in range(1, 8)}

    groups = {
        "PRODUCT_CONTENTS": {"LANDSAT_PRODUCT_ID": name},
        "IMAGE_ATTRIBUTES": {
            "SPACECRAFT_ID": f"LANDSAT_{name[2:4].lstrip('0')[0]}",
            "DATE_ACQUIRED": f"{date[:4]}-{date[4:6]}-{date[6:]}",
            "CLOUD_COVER": str(CLOUD_COVER),
            "SUN_ELEVATION": str(SUN_ELEVATION),
        },
    }
    if stored.level == 2:
        groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"] = rescaling(stored.scale, stored.offset)
        groups["LEVEL1_PROCESSING_RECORD"] = {"LANDSAT_PRODUCT_ID": name.replace("L2SP", "L1TP")}
    level_1 = (2e-3, 0) if stored.dtype == "uint8" else (2e-5, -0.1)
    return groups | {"LEVEL1_RADIOMETRIC_RESCALING": rescaling(*level_1)}


def mtl_text(groups, syntax="txt"):
    root = "LANDSAT_METADATA_FILE"
    if syntax == "json":
        return json.dumps({root: groups})
    group, item = {
        "txt": ("GROUP = {0}\n{1}END_GROUP = {0}\n", '  {0} = "{1}"\n'),
        "xml": ("<{0}>\n{1}</{0}>\n", "  <{0}>{1}</{0}>\n"),
    }[syntax]
    body = "".join(
        group.format(name, "".join(item.format(*pair) for pair in values.items()))
        for name, values in groups.items()
    )
    return group.format(root, body) + ("END\n" if syntax == "txt" else "")


def write_sentinel2(
    folder, reflectance=None, *, baseline="05.09", form="safe", date=DATE,
    transform=SENTINEL2_TRANSFORM, crs=CRS, scl=True, cloud=None, shadow=None,
):  # fmt: skip
    """A Level-2A product: `form` "safe" (JPEG 2000, in `folder`/<id>.SAFE) or "bands" (GeoTIFF).

    `cloud` and `shadow` are masks [h, w] at 10 m. Only "safe" has metadata.
    """
    reflectance = landscape(144, 192) if reflectance is None else reflectance
    offset, empty = 1000 * (baseline >= "04.00"), np.isnan(reflectance)
    pixels = np.where(empty, 0, np.rint(reflectance * 10_000) + offset).astype("uint16")
    name = f"S2A_MSIL2A_{date}T100031_N{baseline.replace('.', '')}_R122_T33UUP_20230824T120000"
    safe = form == "safe"
    folder = Path(folder) / f"{name}.SAFE" if safe else Path(folder)

    def write(band, values, metres):
        where = folder / f"GRANULE/L2A_T33UUP/IMG_DATA/R{metres}m" if safe else folder
        path = where / f"T33UUP_{date}T100031_{band}_{metres}m.{'jp2' if safe else 'tif'}"
        options = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100} if safe else {}
        step = metres // 10
        place = {"transform": transform @ Affine.scale(step), "crs": crs}
        return write_raster(path, values[::step, ::step], **place, **options)

    bands = tuple(write(band, pixels[i], 10) for i, band in enumerate(SENTINEL2_NAMES))
    classes = _classes(empty.any(axis=0), cloud, shadow, (0, 4, 9, 3)).astype("uint8")
    qa, metadata = write("SCL", classes, 20) if scl else None, None
    if safe:
        write("B02", pixels[0], 20)
        metadata = folder / "MTD_MSIL2A.xml"
        offsets = '<BOA_ADD_OFFSET band_id="1">-1000</BOA_ADD_OFFSET>' * bool(offset)
        metadata.write_text(
            f'<n1:Level-2A_User_Product xmlns:n1="urn:l2a"><PRODUCT_URI>{name}.SAFE</PRODUCT_URI>'
            f"<PRODUCT_START_TIME>{date[:4]}-{date[4:6]}-{date[6:]}T10:00:31Z</PRODUCT_START_TIME>"
            f"<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>{offsets}"
            f"<Cloud_Coverage_Assessment>{CLOUD_COVER}</Cloud_Coverage_Assessment>"
            "</n1:Level-2A_User_Product>"
        )
    return Product(name, folder, bands, pixels, metadata, qa)


def pack(folder, archive):
    """A folder as a flat .tar or .tar.gz, or as a .zip that keeps the folder's name."""
    folder, archive = Path(folder), Path(archive)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    archive.parent.mkdir(parents=True, exist_ok=True)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            for path in files:
                zipped.write(path, path.relative_to(folder.parent))
    else:
        with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
            for path in files:
                tar.add(path, path.relative_to(folder))
    return archive


def _classes(empty, cloud, shadow, codes):
    masks = [np.zeros_like(empty) if mask is None else mask for mask in (empty, cloud, shadow)]
    return np.select(masks, (codes[0], *codes[2:]), codes[1])


def _pan_from(reflectance):
    pan = np.tensordot((0.08, 0.5, 0.42), reflectance[:3], 1).repeat(2, 0).repeat(2, 1)
    return (pan[1:, 1:] + pan[:-1, 1:] + pan[1:, :-1] + pan[:-1, :-1]) / 4
