import numpy as np
import pytest
import torch
from affine import Affine
from msgspec.structs import replace
from products import landscape
from rasterio.crs import CRS
from running import rms

from rsisr.bands import CORE_BANDS
from rsisr.dataset.simulate import Sensor
from rsisr.engine import Model, PanGuide
from rsisr.evaluation.methods import Method
from rsisr.evaluation.views import scene_of
from rsisr.grids.grid import Grid
from rsisr.nets import onednn
from rsisr.nets.catalog import read_header, shipped_weights
from rsisr.nets.integer import IntegerChain
from rsisr.nets.swin import SwinLayer
from rsisr.nets.weights import encode_weights, load_network

FAST = shipped_weights("fast")
on_x86 = pytest.mark.skipif(not onednn.has_integers(), reason="needs an x86 CPU")


def fields():
    return landscape(150, 150)


def glints():
    """Lone saturated points on calm water, which drive the contrast as far as it goes."""
    ground = np.full((4, 150, 150), 0.02)
    ground[:, 10::31, 10::29] = np.random.default_rng(0).uniform(0, 9, (4, 5, 5))
    return ground


@on_x86
@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("ground", [fields, glints])
@pytest.mark.parametrize("model", ["fast", "ngstgan"])
def test_integers_add_little_to_the_error(model, ground, guided):
    truth = ground().astype("float32")
    pixels, pan = Sensor().observe(torch.from_numpy(truth)[None], torch.Generator())
    grid = Grid(CRS(), Affine.identity(), *pixels.shape[-2:])
    scene = scene_of(pixels[0].numpy(), grid, CORE_BANDS)
    offered = {"pan": PanGuide(scene_of(pan[0].numpy(), grid.refined(2), 1), 1)}
    exact, rounded = (
        Method(
            Model.load(shipped_weights(model), "cpu", precision), guides=("pan",) * guided
        ).upscale(scene, offered)
        for precision in ("float32", "auto")
    )
    assert 0 < rms(rounded - exact) < 0.06 * rms(exact - truth)


@on_x86
@torch.no_grad()
@pytest.mark.parametrize("shifted", [False, True])
def test_a_swin_layer_does_the_same_in_integers(stirred, shifted):
    layer, image = stirred(SwinLayer(48, 3, 8, 4, shifted, 2)).eval(), torch.randn(2, 24, 32, 48)
    exact = layer(image.clone())
    layer.quantize()
    assert 0 < (layer(image.clone()) - exact).std() < 0.08 * (exact - image).std()


@on_x86
def test_only_auto_uses_integers_and_only_with_peaks(tmp_path):
    def is_integer(weights, precision):
        model = Model.load(weights, "cpu", precision).network
        return any(isinstance(part, IntegerChain) for part in model.modules())

    plain = tmp_path / "plain.safetensors"
    plain.write_bytes(encode_weights(load_network(FAST), replace(read_header(FAST), peaks=[])))
    assert is_integer(FAST, "auto")
    assert not is_integer(FAST, "float32")
    assert not is_integer(plain, "auto")


def test_peaks_must_fit_the_network():
    header = read_header(FAST)
    with pytest.raises(ValueError, match="peaks"):
        replace(header, peaks=header.peaks[:1])
