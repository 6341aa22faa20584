import json

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from products import SENTINEL2_NAMES, SENTINEL2_TRANSFORM, landscape, write_raster, write_sentinel2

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
    assert shapes == [("train", 300), ("train", 301), ("val", 48), ("test", 64)]
    assert (dataset.load(found["wide_0_1"]) == wide[:, :, 300:]).all()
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
    assert np.abs(first - ground[:, :132, :132]).max() < 1e-4


def fill_splits(folder):
    for place, split in enumerate(["train", "val"], 1):
        stack(folder / f"{split}/{split}.tif", 48, 48, place)


@pytest.mark.parametrize("named", [True, False])
def test_stacked_swir_is_stored_at_its_own_resolution(tmp_path, named):
    fill_splits(tmp_path / "in")
    fine, swir = (
        np.rint(landscape(*shape) * 1e4).astype("uint16") for shape in [(601, 48), (301, 24)]
    )
    pixels = np.concatenate([fine, swir[2:].repeat(2, 1).repeat(2, 2)[:, :601]])
    names = [*SENTINEL2_NAMES, "B11", "B12"] if named else None
    for split in ["test"] if named else ["train", "val", "test"]:
        moved = Affine.translation(len(split) * 1e4 + 1e5, 0) @ SENTINEL2_TRANSFORM
        write_raster(tmp_path / f"in/{split}/{split}.tif", pixels, transform=moved, names=names)
    bands = None if named else "1,2,3,4,5,6"
    build_dataset(tmp_path / "out", sentinel2=tmp_path / "in", bands=bands, threads=1)
    dataset, found = items(tmp_path / "out")
    np.testing.assert_array_equal(dataset.load(found["test"], "swir"), swir[2:])
    if named:
        assert found["val"].parts == ("high",)
    else:
        np.testing.assert_array_equal(dataset.load(found["val_1_0"], "swir"), swir[2:, 150:])


def test_swir_copies_that_straddle_the_corner_keep_their_place(tmp_path):
    fill_splits(tmp_path / "in")
    ramp = np.tile(1000 + 40 * np.arange(33), (2, 32, 1)).repeat(2, 1).repeat(2, 2)[..., 1:-1]
    pixels = np.concatenate([landscape(64, 64) * 1e4, ramp]).astype("uint16")
    options = {"transform": SENTINEL2_TRANSFORM, "names": [*SENTINEL2_NAMES, "B11", "B12"]}
    write_raster(tmp_path / "in/test/a.tif", pixels, **options)
    build_dataset(tmp_path / "out", sentinel2=tmp_path / "in")
    dataset, found = items(tmp_path / "out")
    assert dataset.load(found["a"], "swir")[0, 9, 5:8].tolist() == [1220, 1260, 1300]


def test_dates_of_one_ground_form_a_series_but_chips_on_one_grid_do_not(tmp_path):
    fill_splits(tmp_path / "in")
    ground = landscape(96, 96) * 1e4
    files = {
        "b_20200601": ground,
        "a_20200901": 4000 - 0.7 * ground,
        "c": landscape(96, 96, 5) * 1e4,
    }
    for name, pixels in files.items():
        options = {"transform": SENTINEL2_TRANSFORM, "names": SENTINEL2_NAMES}
        write_raster(tmp_path / f"in/test/{name}.tif", pixels.astype("uint16"), **options)
    build_dataset(tmp_path / "out", sentinel2=tmp_path / "in")
    places = Dataset(tmp_path / "out").places("test")
    assert [[item.name for item in place] for place in places] == [
        ["b_20200601", "a_20200901"],
        ["c"],
    ]
    assert str(places[0][0].date) == "2020-06-01"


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
    assert (dataset.load(found["cube_1_0"]) == pixels[:, 64:, :64]).all()
    assert dataset.manifest.unit * np.abs(pixels).max() == pytest.approx(1)


def test_refuses_a_folder_without_images_and_pixels_of_30_m(tmp_path):
    with pytest.raises(InputError, match="holds no PNG"):
        build_dataset(tmp_path / "out", images=tmp_path, scale=2)
    write_raster(tmp_path / "coarse.tif", landscape().astype(np.float32))
    with pytest.raises(InputError, match="pixels of 30 m, not 10 m"):
        build_dataset(tmp_path / "out", sentinel2=tmp_path)
