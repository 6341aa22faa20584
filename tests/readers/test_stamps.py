"""What tells one job's input from another's."""

import os
import shutil

import numpy as np
import rasterio.shutil
from products import CRS, LANDSAT_TRANSFORM, encode, landscape, pack, write_landsat, write_stack

from rsisr.readers import gdal, open_scene, result_tags_of, scene_from_array, stamps_of


def stamps(source):
    with open_scene(source) as scene:
        return scene.stamps()


def test_every_file_that_is_read_counts_and_its_folder_does_not(tmp_path):
    product = write_landsat(tmp_path / "a", pan=True)
    assert stamps(
        shutil.copytree(product.folder, tmp_path / "b", copy_function=shutil.copy)
    ) == stamps(product.folder)
    with open_scene(product.folder) as scene:
        for path in (*product.bands, product.metadata, product.qa, product.pan):
            before = scene.stamps()
            path.write_bytes(path.read_bytes() + b" ")
            assert scene.stamps() != before


def test_a_large_file_is_stamped_by_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(gdal, "MAX_HASHED_BYTES", 100)
    before = stamps(path := write_stack(tmp_path / "a.tif"))
    os.utime(path, (1, 1))
    assert stamps(path) != before


def test_members_of_one_archive_differ(tmp_path):
    for name in ("a.tif", "b.tif"):
        write_stack(tmp_path / "in" / name)
    zipped = pack(tmp_path / "in", tmp_path / "a.zip")
    assert stamps(f"/vsizip/{zipped}/in/a.tif") != stamps(f"/vsizip/{zipped}/in/b.tif")


def test_a_vrts_sources_and_their_sidecars_count(tmp_path):
    rasterio.shutil.copy(write_stack(tmp_path / "a.tif"), tmp_path / "a.vrt", driver="VRT")
    seen = []
    for path, text in ((None, ""), ("a.tif.aux.xml", "<PAMDataset/>")):
        if path:
            (tmp_path / path).write_text(text)
        seen += [stamps(tmp_path / "a.vrt"), stamps_of(tmp_path / "a.vrt")]
    write_stack(tmp_path / "a.tif", encode(landscape(seed=1)))
    seen += [stamps(tmp_path / "a.vrt"), stamps_of(tmp_path / "a.vrt")]
    assert len(set(map(tuple, seen))) == 6


def test_a_folder_is_stamped_by_all_but_our_results(tmp_path):
    for seed in (0, 1):
        write_landsat(tmp_path / str(seed) / "s2" / "deep", landscape(seed=seed))
    before = stamps_of(tmp_path / "0/s2")
    assert before != stamps_of(tmp_path / "1/s2")
    write_stack(tmp_path / "0/s2/out.tif", tags={"RSISR_VERSION": "1"})
    write_stack(tmp_path / "0/s2/.unfinished/out.tif")
    assert stamps_of(tmp_path / "0/s2") == before


def test_an_array_is_stamped_by_its_content():
    pixels = encode(landscape())
    scene = scene_from_array(pixels, transform=LANDSAT_TRANSFORM, crs=CRS)
    before = scene.stamps()
    pixels[3, -1, -1] += np.uint16(1)
    assert scene.stamps() != before


def test_only_a_whole_result_has_result_tags(tmp_path):
    path = write_stack(tmp_path / "a.tif", tags={"RSISR_VERSION": "1"}, driver="COG")
    assert result_tags_of(path)["RSISR_VERSION"] == "1"
    path.write_bytes(path.read_bytes()[:-500])
    for other in (path, write_stack(tmp_path / "b.tif"), tmp_path / "absent.tif", tmp_path):
        assert result_tags_of(other) is None
