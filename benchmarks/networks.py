"""NGSTGAN's generator beside spandrel's SwinIR of the same depth and width, on a CPU or a GPU.

python benchmarks/networks.py [--device cuda]
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import torch

from rsisr.cli.process import tune
from rsisr.engine import Model
from rsisr.nets.catalog import shipped_weights
from rsisr.nets.hardware import (
    choose_device,
    choose_precision,
    own_settings,
    usable_cores,
    use_threads,
)
from rsisr.nets.swin import Dense
from rsisr.nets.weights import load_network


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


def tiles_per_second(network, tiles):
    """On a CPU, the better of all cores on one batch, and a batch on each as `upscale` runs."""
    work, device = torch.inference_mode()(lambda _=None: network(tiles)), tiles.device
    rate = len(tiles) / seconds(work, device)
    if device.type == "cuda":
        return rate
    cores = usable_cores()
    with own_settings(), ThreadPoolExecutor(cores, initializer=use_threads, initargs=[1]) as pool:
        apart = seconds(lambda: list(pool.map(work, range(cores))), device)
    return max(rate, cores * len(tiles) / apart)


def own_rate(model):
    """Useful pixels a second: the halo is paid for, and not counted."""
    tile = model.recipe.tile_size
    side = tile + 2 * model.network.halo(1)
    tiles = torch.rand(model.default_batch, 4, side, side, device=model.device)
    return tile**2 * tiles_per_second(model.network, tiles)


def swinir_rate(device):
    """It gets no halo, and its best tile size."""
    peer, rates = swinir(device).eval(), []
    for size in (64, 128):
        batch = 8 * (256 // size) ** 2 if device.type == "cuda" else 1
        tiles = torch.rand(batch, 4, size, size, device=device)
        rates.append(size**2 * tiles_per_second(peer, tiles))
    return max(rates)


def training(device, precision):
    """Pixels a second through a forward pass, a backward pass and AdamW."""
    ours = load_network(shipped_weights("ngstgan")).to(device)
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


def ceiling(device):
    """Multiply-adds a second in a large float32 matrix product, which no network can beat."""
    left, right = torch.rand(2, 2048, 2048, device=device)
    layer = Dense(2048, 2048).eval().requires_grad_(False).to(device)
    return 2048**3 / min(
        seconds(work, device) for work in (lambda: left @ right, lambda: layer(left))
    )


def rows(device="auto"):
    yield f"| float32 matrix product | {ceiling(choose_device(device)) / 1e9:.0f} G/s | | |"
    for precision in ("auto", "float32"):
        model = Model.load(shipped_weights("ngstgan"), device=device, precision=precision)
        name = f"{model.device.type}, {str(model.network.precision).removeprefix('torch.')}"
        for work, (ours, peer) in (
            ("inference", (own_rate(model), swinir_rate(model.device))),
            ("training step", training(model.device, precision)),
        ):
            rates = f"{ours:,.0f} px/s | {peer:,.0f} px/s"
            yield f"| ngstgan {work}, {name} | {rates} | {ours / peer:.2f} |"
        fast = Model.load(shipped_weights("fast"), device=device, precision=precision)
        yield f"| fast inference, --precision {precision} | {own_rate(fast):,.0f} px/s | | |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    tune()
    for row in rows(parser.parse_args().device):
        print(row, flush=True)
