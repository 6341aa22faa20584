import json

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from products import SENTINEL2_TRANSFORM, landscape, write_raster, write_sentinel2

from rsisr.dataset.build import build_dataset
from rsisr.dataset.store import Dataset
from rsisr.errors import InputError


def stack(path, height, width, place):
    pixels = np.rint(landscape(height, width, seed=place) * 1e4).astype(np.uint16)
    write_raster(path, pixels, transform=Affine.translation(place * 1e4, 0) @ SENTINEL2_TRANSFORM)
    return pixels


def picture(path, seed, mode="RGB", side=64):
    pixels = (landscape(side, side, seed)[:3] * 255 / 0.15).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.transpose(1, 2, 0)).convert(mode).save(path)
    return pixels


def items(folder):
    dataset = Dataset(folder)
    return dataset, {item.name: item for item in dataset.manifest.items}


def test_sentinel2_keeps_its_folders_and_small_files(tmp_path):
    wide = stack(tmp_path / "in/train/wide.tif", 60, 601, 0)
    stack(tmp_path / "in/val/small.tif", 48, 48, 1)
    stack(tmp_path / "in/test/small.tif", 64, 64, 2)
    stack(tmp_path / "in/train/speck.tif", 12, 12, 3)
    summary = build_dataset(tmp_path / "out", sentinel2=tmp_path / "in")
    dataset, found = items(tmp_path / "out")
    shapes = [(item.split, item.width) for item in found.values()]
    assert shapes == [("train", 301), ("train", 300), ("val", 48), ("test", 64)]
    assert (dataset.load(found["wide_0_1"]) == wide[:, :, 301:]).all()
    assert summary.rejected == {"too_small": 1}
    assert (dataset.manifest.kind, dataset.manifest.unit) == ("simulated", 1e-4)
    assert "contains modified Copernicus Sentinel data" in dataset.manifest.description


def test_a_missing_val_folder_is_drawn_from_train(tmp_path):
    for place, split in enumerate(["test"] + ["train"] * 9):
        stack(tmp_path / f"in/{split}/{place}.tif", 48, 48, place)
    summary = build_dataset(tmp_path / "out", sentinel2=tmp_path / "in")
    assert summary.splits == {"train": 8, "val": 1, "test": 1}
    assert items(tmp_path / "out")[1]["0"].split == "test"


def test_one_product_is_screened_split_and_freed_of_its_offset(tmp_path):
    ground, cloud = landscape(400, 400), np.zeros((400, 400), bool)
    cloud[-9:, -9:], ground[:, -9:, :9] = True, np.nan
    product = write_sentinel2(tmp_path / "in", ground, cloud=cloud, form="bands")
    summary = build_dataset(tmp_path / "out", sentinel2=product.folder)
    assert summary.splits == {"train": 5, "val": 1, "test": 1}
    assert summary.rejected == {"cloud": 1, "nodata": 1}
    dataset = Dataset(tmp_path / "out")
    first = dataset.load(dataset.manifest.items[0]) * dataset.manifest.unit
    assert np.abs(first - ground[:, :134, :134]).max() < 1e-4


def test_pictures_without_a_crs(tmp_path):
    pixels = picture(tmp_path / "a.png", 0)
    picture(tmp_path / "b.jpg", 1)
    picture(tmp_path / "more/a.tif", 2)
    picture(tmp_path / "opaque.png", 3, "RGBA")
    picture(tmp_path / "grey.png", 4, "L")
    picture(tmp_path / "palette.png", 5, "P")
    for _ in range(2):  # the second time, its own contact sheet lies among the images
        summary = build_dataset(tmp_path / "out", images=tmp_path, scale=4)
    assert summary.splits == {"train": 2, "val": 1, "test": 1}
    assert "palette indexes" in summary.warnings[0]
    assert "grey.png: has 1 band" in summary.warnings[1]
    dataset, found = items(tmp_path / "out")
    manifest = dataset.manifest
    assert (manifest.bands, manifest.scale, manifest.unit, manifest.phase) == (3, 4, 1 / 255, 0)
    assert (dataset.load(found["a"]) == pixels).all()
    index = json.loads((tmp_path / "out/index.geojson").read_text())
    assert [feature["geometry"] for feature in index["features"]] == [None] * 4


@pytest.mark.parametrize(("bands", "crs"), [(1, None), (2, "EPSG:32633"), (31, None)])
def test_one_image_of_any_bands_is_cut_to_fill_the_splits(tmp_path, bands, crs):
    pixels = np.random.default_rng(0).normal(-10, 3, (bands, 130, 130)).astype(np.float32)
    write_raster(tmp_path / "in/cube.tif", pixels, crs=crs)
    summary = build_dataset(tmp_path / "out", images=tmp_path / "in", scale=2)
    assert summary.splits == {"train": 2, "val": 1, "test": 1}
    dataset, found = items(tmp_path / "out")
    assert (dataset.load(found["cube_1_0"]) == pixels[:, 65:, :65]).all()
    assert dataset.manifest.unit * np.abs(pixels).max() == pytest.approx(1)


def test_refuses_a_folder_without_images_and_pixels_of_30_m(tmp_path):
    with pytest.raises(InputError, match="holds no PNG"):
        build_dataset(tmp_path / "out", images=tmp_path, scale=2)
    write_raster(tmp_path / "coarse.tif", landscape().astype(np.float32))
    with pytest.raises(InputError, match="pixels of 30 m, not 10 m"):
        build_dataset(tmp_path / "out", sentinel2=tmp_path)
