"""Arrays, open datasets and files that a catalogue describes."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_array_equal
from products import (
    CRS,
    LANDSAT_NAMES,
    LANDSAT_TRANSFORM,
    encode,
    landscape,
    write_raster,
    write_stack,
)
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from rsisr.errors import InputError
from rsisr.grids.box import Box
from rsisr.readers import layer_from_array, open_scene, scene_from_array, sentinel2_from_array
from rsisr.readers.archive import Entry
from rsisr.readers.assembly import Contents, landsat_scene
from rsisr.readers.identity import identify_tags
from rsisr.readers.pixels import Channel
from rsisr.readers.sensors import parse_band

DN = encode(landscape())
PLACE = {"transform": LANDSAT_TRANSFORM, "crs": CRS}


def test_an_array_is_read_as_its_file_is(tmp_path):
    pixels = np.concatenate([DN[::-1], np.full_like(DN[:1], 22280)])
    pixels[:, 2, 3], names = 0, (*LANDSAT_NAMES[::-1], "QA_PIXEL")
    array = scene_from_array(pixels, names=names, **PLACE)
    with open_scene(write_stack(tmp_path / "a.tif", pixels, names=names, nodata=None)) as file:
        box = file.grid.box.padded(2)
        for mine, theirs in zip(array.read(box), file.read(box), strict=True):
            assert_array_equal(mine, theirs)
        assert_array_equal(array.qa.cloud(box), file.qa.cloud(box))
        assert (array.grid, array.scales, array.origins) == (file.grid, file.scales, file.origins)


def test_masks_and_south_up_arrays():
    masked = np.ma.masked_array(DN, np.zeros(DN.shape, bool))
    masked[1, 2, 3] = np.ma.masked
    flipped = LANDSAT_TRANSFORM @ Affine(1, 0, 0, 0, -1, DN.shape[1])
    scene = scene_from_array(masked[:, ::-1], transform=flipped, crs=CRS)
    values, valid = scene.read(Box(1, 0, 9, 9))
    assert np.argwhere(~valid).tolist() == [[1, 3]]
    assert_array_equal(values, DN[:, 1:9, :9] * valid)
    assert_array_equal(layer_from_array(DN[0], **PLACE).read(scene.grid.box)[0], DN[0])


def test_a_lazy_array_is_only_read_in_windows():
    class Lazy:
        shape, dtype = (4, 100_000, 100_000), "uint16"

        def __getitem__(self, place):
            band, rows, columns = place
            return np.full((rows.stop - rows.start, columns.stop - columns.start), 500 + band)

    assert sentinel2_from_array(Lazy(), **PLACE).read(Box(5, 5, 6, 6))[0].ravel().tolist() == [
        500,
        501,
        502,
        503,
    ]


@pytest.mark.parametrize(
    "wrong", [{"pixels": DN[None]}, {"names": ["red"]}, {"crs": None}, {"crs": "mars"}]
)
def test_a_malformed_array_is_refused(wrong):
    with pytest.raises(InputError, match="the array"):
        scene_from_array(**{"pixels": DN, **PLACE, **wrong})


def test_an_open_dataset_is_borrowed(tmp_path, read):
    path = write_stack(tmp_path / "a.tif", DN)
    with (
        rasterio.open(path) as file,
        MemoryFile(path.read_bytes()) as memory,
        memory.open() as held,
        WarpedVRT(file) as warped,
    ):
        for dataset in (file, held, warped):
            with open_scene(dataset) as scene:
                assert_array_equal(scene.read(scene.grid.box)[0], DN)
                assert scene.stamps() == scene.stamps()
            assert not dataset.closed
    with pytest.raises(InputError, match="closed"):
        read(file)


def test_a_catalogue_supplies_what_the_files_do_not_say(tmp_path):
    assets = dict(
        zip(["nir08", "red", "qa_pixel"], [DN[3], DN[2], np.full_like(DN[0], 22280)], strict=True)
    )
    channels = [
        Channel(
            parse_band(name),
            Entry.at(str(write_raster(tmp_path / f"{i}.tif", band))),
            scaling=(2.75e-5, -0.2),
            nodata=0,
        )
        for i, (name, band) in enumerate(assets.items())
    ]
    identity = identify_tags({"platform": "landsat-9", "datetime": "2022-06-15T10:00:31Z"}, "STAC")
    with landsat_scene(Contents("item", channels, identity), "all") as scene:
        assert_array_equal(scene.read(scene.grid.box)[0], DN[2:])
        assert (scene.sensor, scene.time.hour, scene.offsets) == ("Landsat 9", 10, (-0.2, -0.2))
        assert scene.qa.cloud(scene.grid.box).all()
