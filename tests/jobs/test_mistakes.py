"""A mistaken option is refused in words that name the right remedy."""

import numpy as np
import pytest
from products import LANDSAT_NAMES, encode, landscape, write_landsat, write_stack
from running import command

import rsisr
from rsisr.errors import RsisrError
from rsisr.nets.catalog import Header
from rsisr.nets.recipe import Recipe
from rsisr.nets.weights import encode_weights
from rsisr.nets.wrapper import Upscaler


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


def test_bands_may_be_text_and_numbers_may_be_numpy_s(scene):
    result = rsisr.upscale(scene, "up.tif", bands="1, 2,3,nir", tile_size=np.int64(64))
    assert result.notes["bands"].startswith(", ".join(LANDSAT_NAMES))


def test_weights_for_images_take_no_folder(tmp_path):
    recipe, weights = Recipe("own", metres=None), tmp_path / "own.safetensors"
    weights.write_bytes(encode_weights(Upscaler(recipe), Header(recipe, "nothing", 0)))
    with pytest.raises(RsisrError, match="name its images"):
        rsisr.upscale(tmp_path, tmp_path / "up.tif", weights=weights)


def test_weights_without_a_pan_mode_refuse_a_pan_band(scene):
    with pytest.raises(RsisrError, match=r"^b8\.tif: these weights"):
        rsisr.upscale(scene, "up.tif", model="bicubic", pan="b8.tif")


def test_a_qa_band_in_bytes_is_not_called_missing(tmp_path):
    pixels = encode(landscape(), "l7-l1")[[0, 1, 2, 3, 3]]
    path = write_stack(tmp_path / "a.tif", pixels, names=(*LANDSAT_NAMES, "QA_PIXEL"))
    with pytest.raises(RsisrError, match="QA_PIXEL was rescaled or squeezed to bytes"):
        rsisr.upscale(path, tmp_path / "up.tif", mask_clouds=True)


def test_one_band_file_stands_for_its_product(tmp_path):
    done = command("upscale", *write_landsat(tmp_path).bands, "--out", tmp_path / "up.tif")
    assert "just one of them" in done.stderr


def test_inspect_says_none_once(scene):
    assert "none  (a stack has" in command("inspect", scene).stdout
