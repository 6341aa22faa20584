"""Fields and roads at 10 m on any date, and the Landsat scene and the guides that show them."""

import datetime
from types import SimpleNamespace

import msgspec
import numpy as np
import torch
from affine import Affine
from products import LANDSAT_TRANSFORM, landscape, write_raster
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from rsisr.dataset import store
from rsisr.dataset.simulate import Sensor, one_step_up

FINE_TRANSFORM = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)
PAN_TRANSFORM = LANDSAT_TRANSFORM @ Affine(0.5, 0, 0.25, 0, 0.5, 0.25)
BANDS = ("blue", "green", "red", "nir", "swir1", "swir2", "coastal")
_SOIL = np.array([0.08, 0.11, 0.14, 0.22, 0.32, 0.26, 0.07])
_CROP = np.array([0.025, 0.055, 0.03, 0.42, 0.18, 0.08, 0.025])
_ROAD = np.array([0.13, 0.14, 0.15, 0.19, 0.22, 0.2, 0.12])


def farmland(date=0, side=216, place=0):
    """Reflectance of `BANDS`. From date to date the crops change, and the edges stay."""
    random = np.random.default_rng(place)
    seeds = random.uniform(0, side, (side**2 // 250, 2))
    distances, fields = KDTree(seeds).query(np.indices((side, side)).transpose(1, 2, 0), 2)
    cover = random.uniform(size=len(seeds))
    cover += np.random.default_rng([place, date]).normal(0, 0.1, len(seeds))
    green = cover.clip(0, 1)[fields[..., 0]]
    ground = _SOIL[:, None, None] * (1 - green) + _CROP[:, None, None] * green
    is_road = (np.diff(distances)[..., 0] < 1) & (fields.sum(-1) % 3 == 0)
    ground = np.where(is_road, _ROAD[:, None, None], ground) * (
        0.8 + landscape(side, side, place)[3]
    )
    return gaussian_filter(ground, (0, 0.6, 0.6)).astype("float32")


def write_landsat_of(path, truth, date="2020-06-15"):
    """What Landsat would measure of it, as a stack in reflectance, and its pan band."""
    seen = Sensor().observe(torch.from_numpy(truth)[None], torch.Generator().manual_seed(0))
    pixels, tags = seen.pixels[0].numpy(), {"ACQUISITION_DATE": date}
    stack = write_raster(path, pixels, names=BANDS[: len(truth)], tags=tags)
    pan = write_raster(path.with_name("pan.tif"), seen.pan[0].numpy(), transform=PAN_TRANSFORM)
    return SimpleNamespace(path=stack, pan=pan, pixels=pixels, truth=truth)


def write_guide(path, ground, date="2020-06-20", transform=FINE_TRANSFORM, **options):
    names, tags = ("B02", "B03", "B04", "B08"), {"ACQUISITION_DATE": date}
    return write_raster(path, ground[:4], names=names, transform=transform, tags=tags, **options)


def write_series_dataset(folder, dates, kind="simulated", extra=(), side=144, ground=farmland):
    """One place for each split, on the days that `dates` gives it. `extra` are further parts."""
    arrays, items = {}, []
    for place, (split, days) in enumerate(dates.items()):
        for number, day in enumerate(days):
            fine, name = torch.from_numpy(ground(day, side, place)[:6]), f"{split}{number}"
            low, pan = (seen[0] for seen in Sensor().observe(fine[None], torch.Generator()))
            parts = {"high": fine[:4], **({"low": low[:4]} if kind == "pairs" else {})}
            further = {"pan": pan, "swir": one_step_up(fine[4:], fine[:0]), "low_swir": low[4:]}
            parts |= {part: further[part] for part in extra}
            parts = {part: values.numpy() for part, values in parts.items()}
            arrays |= {f"{name}/{part}": values for part, values in parts.items()}
            item, date = (
                store.describe_item(name, split, "shard", parts),
                datetime.date(2020, 6, day),
            )
            items.append(msgspec.structs.replace(item, place=split, date=date))
    folder.mkdir()
    (folder / "shard").write_bytes(store.encode_shard(arrays))
    manifest = store.Manifest(kind, 4, 3, 1.0, "farmland", items)
    (folder / store.MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return folder


def on_truth(result):
    """The lattice starts half a pixel before the truth."""
    return result.values[:, 1:, 1:]


def gain(result, other, truth):
    """In dB, away from the border."""
    errors = (
        (on_truth(each) - truth[: len(each.values)])[:, 18:-18, 18:-18] for each in (other, result)
    )
    before, after = (np.mean(error**2) for error in errors)
    return 10 * np.log10(before / after)
