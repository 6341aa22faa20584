import pytest
from products import (
    encode,
    landscape,
    pack,
    product_id,
    write_landsat,
    write_raster,
    write_sentinel2,
    write_stack,
)

from rsisr.errors import InputError
from rsisr.readers import find_products, find_sentinel2, open_scene, source_stem

ID = product_id()


def test_each_product_is_listed_once_and_broken_ones_too(tmp_path):
    alone = write_landsat(tmp_path / "deep" / "alone", pan=True)
    write_raster(alone.folder / f"{ID}_browse.tif", encode(landscape()[:3], "l7-l1"))
    write_stack(alone.folder / f"{ID}.tif", tags={"RSISR_VERSION": "1"})
    first = write_landsat(tmp_path, date="20200701")
    second = write_landsat(tmp_path, date="20200717", mtl=None)
    pack(alone.folder, tmp_path / f"{first.id}.tar")
    good = [alone.folder, first.metadata, tmp_path / f"{second.id}_QA_PIXEL.TIF"]
    good += [pack(alone.folder, tmp_path / "a.tar.gz"), write_stack(tmp_path / "stack.tif")]
    broken = [tmp_path / "broken.tar", tmp_path / "broken.tif"]
    for path in (*broken, tmp_path / "._stack.tif", tmp_path / "notes.txt", tmp_path / "aoi.zip"):
        path.write_bytes(b"junk")
    write_raster(tmp_path / "dem.tif", landscape()[0])
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert find_products(tmp_path) == sorted(map(str, good + broken))
    for source in good:
        open_scene(source).close()


def test_the_two_missions_are_told_apart(tmp_path):
    landsat, sentinel2 = write_landsat(tmp_path / "l"), write_sentinel2(tmp_path)
    zipped = pack(sentinel2.folder, tmp_path / "zips" / f"{sentinel2.id}.zip")
    assert find_products(tmp_path) == find_products(landsat.folder) == [str(landsat.folder)]
    assert find_sentinel2(tmp_path) == [str(sentinel2.folder), str(zipped)]
    assert find_sentinel2(sentinel2.folder) == [str(sentinel2.folder)]
    assert find_sentinel2(zipped) == [str(zipped)]


def test_a_folder_must_hold_one_product(tmp_path, refusal):
    assert "no Landsat product" in refusal(tmp_path)
    ids = [write_landsat(tmp_path, date=date).id for date in ("20200615", "20200701")]
    message = refusal(tmp_path)
    assert all(part in message for part in ("2 products", *ids))


def test_a_folder_with_one_archive_opens_as_that(tmp_path):
    pack(write_landsat(tmp_path / "a").folder, tmp_path / "b" / "scene.tar")
    with open_scene(tmp_path / "b") as scene:
        assert scene.product_id == ID


def test_a_missing_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        find_products(tmp_path / "absent")


@pytest.mark.parametrize(
    ("source", "stem"),
    [
        ("a/X.tar.gz", "X"),
        ("a/X.v2.tar", "X.v2"),
        (f"a/{ID}_MTL.xml", ID),
        (f"a/{ID}_SR_B4.TIF", ID),
        ("scene/B4.tif", "scene"),
        ("a/my.stack.tif", "my.stack"),
        ("/vsimem/a/stack.vrt", "stack"),
    ],
)
def test_stems(source, stem):
    assert source_stem(source) == stem


def test_folders_and_stacks_keep_their_whole_names(tmp_path):
    stack = write_stack(tmp_path / "v1.2" / "nile_red_b2.tif")
    assert (source_stem(stack), source_stem(f"{stack.parent}/")) == ("nile_red_b2", "v1.2")
