"""The area's NDVI through time, by sensor, over thumbnails of its dates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from rsisr import pictures
from rsisr.bands import Band
from rsisr.jobs.provenance import JOB_TAG, LAYER_TAG
from rsisr.jobs.series.crops import Crop
from rsisr.jobs.series.cube import Cube
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2
from rsisr.writers.publish import published
from rsisr.writers.sinks import IMAGE

_THUMBNAILS, _SIDE = 8, 256
_MOSTLY_CLEAR = 80  # percent of the area
_STYLES = {
    SENTINEL2: ("Sentinel-2", "#0072b2", "o", 8),
    LANDSAT: ("Landsat at 10 m", "#d55e00", "D", 5),
}


def draw_series(path: Path, cube: Cube, dates: Sequence[Crop], job: str) -> None:
    """Without red and NIR, it shows the first band instead."""
    bands = cube.record.options.bands
    has_ndvi = {Band.RED, Band.NIR} <= {*bands}
    points = np.array([_quartiles(_reduced(cube, crop), bands, has_ndvi) for crop in dates])
    days = np.array([crop.day for crop in dates], "datetime64[D]")
    is_clear = np.array([crop.clear >= _MOSTLY_CLEAR for crop in dates])
    figure = Figure((11, 5.6), dpi=100)
    axes = figure.add_axes((0.065, 0.4, 0.92, 0.5))
    low, middle, high = points[is_clear].T
    axes.fill_between(days[is_clear], low, high, color="0.92", label="middle half of the pixels")
    axes.plot(days[is_clear], middle, color="0.6", linewidth=1)
    for kind, (label, colour, marker, size) in _STYLES.items():
        own = np.array([crop.kind == kind for crop in dates])
        for chosen, fill, name in (
            (is_clear, colour, label),
            (~is_clear, "white", f"{label}, partly hidden"),
        ):
            if (shown := own & chosen).any():
                style: dict[str, Any] = {"color": colour, "markerfacecolor": fill, "label": name}
                axes.plot(days[shown], points[shown, 1], marker, markersize=size, **style)
    quantity = "NDVI" if has_ndvi else f"{bands[0]} reflectance"
    figure.suptitle(f"Median {quantity} of the area", x=0.065, ha="left")
    locator = AutoDateLocator(minticks=3)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, fontsize=9, ncols=5, loc=(0.06, 0.905))
    _add_thumbnails(figure, cube, dates)
    with published(path, overwrite=True) as partial:
        figure.savefig(partial, metadata={JOB_TAG: job, LAYER_TAG: "picture"})


def _reduced(cube: Cube, crop: Crop) -> Any:
    """Reflectance, with NaN for nodata."""
    with rasterio.open(cube.files(crop)[IMAGE]) as file:
        step = -(-max(file.shape) // _SIDE)
        shape = file.count, *(max(side // step, 1) for side in file.shape)
        values = file.read(out_shape=shape, out_dtype="float32")
        return np.where(values == file.nodata, np.nan, values) * file.scales[0]


def _quartiles(values: Any, bands: Sequence[Band], has_ndvi: bool) -> Any:
    figure = values[0]
    if has_ndvi:
        red, nir = (values[bands.index(band)] for band in (Band.RED, Band.NIR))
        figure = (nir - red) / np.where(nir + red > 0, nir + red, np.nan)
    known = figure[np.isfinite(figure)]
    return np.percentile(known, (25, 50, 75)) if known.size else np.full(3, np.nan)


def _add_thumbnails(figure: Figure, cube: Cube, dates: Sequence[Crop]) -> None:
    """From each stretch of the series its clearest date, by turns of each sensor; one stretch."""
    bands = cube.record.options.bands
    colours: list[Band] = [band for band in (Band.RED, Band.GREEN, Band.BLUE) if band in bands]
    ordered = [band for band in reversed(Band) if band in bands]
    colours = (
        colours if len(colours) == 3 else [ordered[0], ordered[len(ordered) // 2], ordered[-1]]
    )
    shown = []
    for turn, part in enumerate(np.array_split(range(len(dates)), min(len(dates), _THUMBNAILS))):
        kind = (SENTINEL2, LANDSAT)[turn % 2]
        shown.append(max((dates[i] for i in part), key=lambda c: c.clear + 25 * (c.kind == kind)))
    images = [_reduced(cube, crop)[[bands.index(band) for band in colours]] for crop in shown]
    together = np.concatenate(images, axis=1)
    limits = pictures.stretch_limits(together, np.isfinite(together).all(0))
    width = 0.92 / _THUMBNAILS
    for place, (crop, image) in enumerate(zip(shown, images, strict=True)):
        axes = figure.add_axes((0.065 + place * width, 0.02, width * 0.96, 0.23))
        rgb = pictures.to_rgb(image, limits)
        axes.imshow(np.where(np.isfinite(image).all(0)[..., None], rgb, 235))
        axes.set_title(f"{crop.day}\n{crop.sensor}", color=_STYLES[crop.kind][1], fontsize=9)
        axes.set_axis_off()
