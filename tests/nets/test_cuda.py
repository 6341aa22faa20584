"""The networks on a GPU. Nothing here needs rasterio, which a bare GPU machine may lack."""

import pytest
import torch

from rsisr.nets.catalog import shipped_weights
from rsisr.nets.hardware import own_settings
from rsisr.nets.weights import load_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def inputs(device, guided):
    ground = torch.rand(2, 4, 144, 144, generator=torch.Generator().manual_seed(0)) * 0.3
    pixels, pan = torch.nn.functional.avg_pool2d(ground, 2), ground[:, 1:3].mean(1, keepdim=True)
    return pixels.to(device), pan.to(device) if guided else None


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.03)]
)
def test_cuda_gives_the_cpus_result(model, guided, precision, tolerance):
    def result(device, precision):
        network = load_network(shipped_weights(model)).for_inference(
            torch.device(device), precision
        )
        pixels, pan = inputs(device, guided and network.recipe.pan)
        with own_settings(), torch.inference_mode():
            return network(pixels, pan, network.route(pixels, forced=1)).cpu()

    expected = result("cpu", torch.float32)
    assert (result("cuda", precision) - expected).std() < tolerance * expected.std()


@pytest.mark.parametrize("name", ["fast", "ngstgan", "pcfi"])
def test_cuda_finds_the_cpus_gradients(name):
    def gradient(device):
        network = load_network(shipped_weights(name)).to(device)
        with own_settings():
            network(*inputs(device, True)).square().mean().backward()
        return torch.cat(
            [w.grad.flatten() for w in network.parameters() if w.grad is not None]
        ).cpu()

    expected = gradient("cpu")
    assert (gradient("cuda") - expected).norm() < 0.01 * expected.norm()
