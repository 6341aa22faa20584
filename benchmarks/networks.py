"""NGSTGAN's generator beside spandrel's SwinIR of the same depth and width, on a CPU or a GPU.

python benchmarks/networks.py [--device cuda] [--no-peer]

It needs no rasterio.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import torch

from rsisr.cli.process import tune
from rsisr.nets import onednn
from rsisr.nets.catalog import shipped_weights
from rsisr.nets.hardware import (
    choose_device,
    choose_precision,
    own_settings,
    usable_cores,
    use_threads,
)
from rsisr.nets.linear import MARGIN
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


def own_rate(name, device, precision):
    """Useful pixels a second: the halo is paid for, and not counted."""
    integers = precision == "auto" and device.type == "cpu" and onednn.has_integers()
    network = load_network(shipped_weights(name))
    network.for_inference(device, choose_precision(precision, device), integers)
    tile = network.recipe.tile_size
    side = tile + 2 * network.halo(1)
    tiles = torch.rand(8 if device.type == "cuda" else 1, 4, side, side, device=device)
    return tile**2 * tiles_per_second(network, tiles)


def swinir_rate(device):
    """It gets no halo, and its best tile size."""
    peer, rates = swinir(device).eval(), []
    for size in (64, 128):
        batch = 8 * (256 // size) ** 2 if device.type == "cuda" else 1
        tiles = torch.rand(batch, 4, size, size, device=device)
        rates.append(size**2 * tiles_per_second(peer, tiles))
    return max(rates)


def training_rate(network, margin, device):
    """Pixels a second through a forward pass, a backward pass and AdamW."""
    batch, side = 32 if device.type == "cuda" else 4, 32 + 2 * margin
    optimizer = torch.optim.AdamW(network.parameters())
    image = torch.rand(batch, 4, side, side, device=device)

    def step():
        optimizer.zero_grad()
        network(image).abs().mean().backward()
        optimizer.step()

    return batch * 32**2 / seconds(step, device)


def ceiling(device):
    """Multiply-adds a second in a large float32 matrix product, which no network can beat."""
    left, right = torch.rand(2, 2048, 2048, device=device)
    layer = Dense(2048, 2048).eval().requires_grad_(False).to(device)
    return 2048**3 / min(
        seconds(work, device) for work in (lambda: left @ right, lambda: layer(left))
    )


def rows(device, has_peer):
    def row(title, ours, peer=None):
        beside = f"{peer:,.0f} px/s | {ours / peer:.2f}" if peer else "|"
        return f"| {title} | {ours:,.0f} px/s | {beside} |"

    yield f"| float32 matrix product | {ceiling(device) / 1e9:.0f} G/s | | |"
    peer = has_peer and swinir_rate(device)
    for precision in ("auto", "float32"):
        yield row(f"ngstgan, {precision}", own_rate("ngstgan", device, precision), peer)
        yield row(f"fast, {precision}", own_rate("fast", device, precision))
    ours = load_network(shipped_weights("ngstgan")).to(device)
    ours.precision = choose_precision("auto", device)
    peer = has_peer and training_rate(swinir(device), 0, device)
    yield row("ngstgan, a training step", training_rate(ours, MARGIN, device), peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    tune()
    for line in rows(choose_device(given.device), not given.no_peer):
        print(line, flush=True)
