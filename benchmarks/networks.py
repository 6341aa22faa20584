"""NGSTGAN's generator beside spandrel's SwinIR of the same depth and width, on a CPU or a GPU.

python benchmarks/networks.py [--device cuda]
"""

import argparse
import statistics
import sys
import time
from unittest.mock import MagicMock

import torch

from rsisr.cli.process import tune
from rsisr.nets.catalog import shipped_weights
from rsisr.nets.hardware import choose_precision
from rsisr.nets.weights import load_model
from rsisr.pipeline.predictor import Predictor


def swinir(device):
    # spandrel imports torchvision for two other architectures.
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional"):
        sys.modules.setdefault(name, MagicMock())
    from spandrel.architectures.SwinIR import SwinIR

    shape = {"embed_dim": 96, "depths": [6] * 4, "num_heads": [6] * 4, "window_size": 8}
    return SwinIR(in_chans=4, upscale=3, upsampler="pixelshuffledirect", **shape).to(device)


def seconds(work, device, runs=3):
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


@torch.inference_mode()
def inference(predictor):
    """Useful pixels a second. Ours pays for its halo; SwinIR gets none, and its best tile size."""
    device, batch, tile = predictor.device, predictor.default_batch, predictor.recipe.tile_size
    side = tile + 2 * predictor.model.halo(1)
    tiles = torch.rand(batch, 4, side, side, device=device)
    ours = batch * tile**2 / seconds(lambda: predictor.model(tiles), device)
    peer, rates = swinir(device).eval(), []
    for size in (64, 128):
        image = torch.rand(
            batch * (256 // size) ** 2 if batch > 1 else 1, 4, size, size, device=device
        )
        rates.append(image[:, 0].numel() / seconds(lambda image=image: peer(image), device))
    return ours, max(rates)


def training(device, precision):
    """Pixels a second through a forward pass, a backward pass and AdamW."""
    ours = load_model(shipped_weights("ngstgan")).to(device)
    ours.precision = choose_precision(precision, device)
    batch, rates = 32 if device.type == "cuda" else 4, []
    for network, side in ((ours, 40), (swinir(device), 32)):
        optimizer = torch.optim.AdamW(network.parameters())
        image = torch.rand(batch, 4, side, side, device=device)

        def step(network=network, optimizer=optimizer, image=image):
            optimizer.zero_grad()
            network(image).abs().mean().backward()
            optimizer.step()

        rates.append(batch * 32**2 / seconds(step, device))
    return rates


def rows(device="auto"):
    for precision in ("auto", "float32"):
        predictor = Predictor.load("ngstgan", device=device, precision=precision)
        name = f"{predictor.device.type}, {str(predictor.model.precision).removeprefix('torch.')}"
        for work, (ours, peer) in (
            ("inference", inference(predictor)),
            ("training step", training(predictor.device, precision)),
        ):
            rates = f"{ours:,.0f} px/s | {peer:,.0f} px/s"
            yield f"| ngstgan {work}, {name} | {rates} | {ours / peer:.2f} |"
    predictor = Predictor.load("fast", device=device, precision="float32")
    with torch.inference_mode():
        side = 256 + 2 * predictor.model.halo(1)
        tiles = torch.rand(predictor.default_batch, 4, side, side, device=predictor.device)
        rate = len(tiles) * 256**2 / seconds(lambda: predictor.model(tiles), predictor.device, 9)
    yield f"| fast inference, {name} | {rate:,.0f} px/s | | |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    tune()
    for row in rows(parser.parse_args().device):
        print(row, flush=True)
