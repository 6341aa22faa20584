"""A mistaken option is refused in words that name the right remedy."""

from contextlib import ExitStack

import numpy as np
import pytest
from products import LANDSAT_NAMES, encode, landscape, write_landsat, write_stack
from running import command

import rsisr
from rsisr.errors import RsisrError, UsageError
from rsisr.nets.recipe import Recipe
from rsisr.pipeline.guidance import find_guide
from rsisr.pipeline.options import Options
from rsisr.pipeline.plan import open_input


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_stack(tmp_path / "in.tif")


@pytest.mark.parametrize(
    ("out", "options", "remedy"),
    [
        ("up.png", {}, r"in \.tif"),
        ("new/", {}, "--out-dir"),
        ("up.tif", {"preview": "p.jpg"}, r"in \.png"),
        ("up.tif", {"weights": "."}, "best.safetensors"),
        ("up.tif", {"match": "in.tif"}, "give --match"),
        ("up.tif", {"co": ["PREDICTOR=3"]}, "PREDICTOR=2"),
    ],
)
def test_a_refusal_names_its_remedy_and_writes_nothing(scene, out, options, remedy):
    with pytest.raises(RsisrError, match=remedy):
        rsisr.upscale(scene, out, model="bicubic", **options)
    assert list(scene.parent.iterdir()) == [scene]


@pytest.mark.parametrize(
    "option", [{"tile_size": "64"}, {"bbox": "1,2,3,4"}, {"co": "LEVEL=9"}, {"bands": 4}]
)
def test_wrong_types_are_usage_errors(scene, option):
    with pytest.raises(UsageError, match=f"^{next(iter(option))}="):
        rsisr.upscale(scene, "up.tif", **option)


def test_bands_may_be_text_and_numbers_may_be_numpy_s(scene):
    assert Options(bands="2, 3,4,nir", tile_size=np.int64(64)).bands == [2, 3, 4, "nir"]
    assert rsisr.inspect(scene, "4,3,2,1")["bands"] == list(LANDSAT_NAMES[::-1])


def test_weights_for_images_take_no_folder(tmp_path):
    with pytest.raises(RsisrError, match="name its images"):
        open_input(tmp_path, Options(), Recipe("fast", metres=None))


def test_weights_without_a_pan_mode_are_not_called_by_their_recipe(scene):
    with pytest.raises(RsisrError, match=r"^b8\.tif: these weights"):
        find_guide(None, "b8.tif", Recipe("fast", pan=False), ExitStack())


def test_a_qa_band_in_bytes_is_not_called_missing(tmp_path):
    pixels = encode(landscape(), "l7-l1")[[0, 1, 2, 3, 3]]
    path = write_stack(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, "QA_PIXEL"))
    with pytest.raises(RsisrError, match="QA_PIXEL was squeezed to bytes"):
        open_input(path, Options(mask_clouds=True), Recipe("fast"))


def test_one_band_file_stands_for_its_product(tmp_path):
    done = command("upscale", *write_landsat(tmp_path).bands, "--out", tmp_path / "up.tif")
    assert "just one of them" in done.stderr


def test_inspect_says_none_once(scene):
    assert "none  (a stack has" in command("inspect", scene).stdout
