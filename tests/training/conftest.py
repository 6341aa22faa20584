import msgspec
import numpy as np
import pytest
import safetensors.torch
import torch

from rsisr.dataset import store
from rsisr.dataset.simulate import Sensor

TINY = """
name = "tiny"
{top}
[network]
{network}
[training]
steps = 30
batch_size = 4
patch_size = 16
discriminator_width = 4
{training}
"""


def write_dataset(folder, kind="simulated", bands=4, scale=3, pan=False):
    folder.mkdir()
    arrays, items = {}, []
    for seed, split in enumerate(["train", "train", "val"]):
        # Fields with sharp borders.
        rows, columns = np.indices((40 * scale,) * 2)
        random = np.random.default_rng(seed)
        y, x = random.uniform(0, 40 * scale, (2, 30, 1, 1))
        fields = np.hypot(rows - y, columns - x).argmin(0)
        high = random.uniform(0.02, 0.4, (bands, 30)).astype("float32")[:, fields]
        parts = {"high": high}
        if kind == "pairs":
            sensor = Sensor(noise=0, pan_noise=0)
            seen = sensor.observe(torch.from_numpy(high)[None], torch.Generator())
            parts["low"] = seen.pixels[0].numpy()
            if pan and seed:
                parts["pan"] = seen.pan[0].numpy()
        arrays |= {f"{seed}/{part}": array for part, array in parts.items()}
        items.append(store.describe_item(str(seed), split, "shard.safetensors", parts))
    (folder / "shard.safetensors").write_bytes(store.encode_shard(arrays))
    manifest = store.Manifest(kind, bands, scale, 1.0, "generated", items)
    (folder / store.MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return folder


@pytest.fixture
def dataset(tmp_path):
    return lambda *kind, name="data", **shape: write_dataset(tmp_path / name, *kind, **shape)


@pytest.fixture
def recipe(tmp_path):
    def write(network='kind = "fast"\nwidth = 16\npan_width = 16\ndepth = 2', training="", top=""):
        (tmp_path / "tiny.toml").write_text(
            TINY.format(network=network, training=training, top=top)
        )
        return tmp_path / "tiny.toml"

    return write


@pytest.fixture
def backbone(tmp_path):
    """A VGG of four channels, laid out as the real one is."""
    random, tensors = torch.Generator().manual_seed(0), {}
    for index in (0, 2, 5, 7, 10, 12, 14, 17):
        tensors[f"features.{index}.weight"] = (
            torch.randn(4, 4 if index else 3, 3, 3, generator=random) / 4
        )
        tensors[f"features.{index}.bias"] = torch.full((4,), 0.1)
    safetensors.torch.save_file(tensors, tmp_path / "vgg.safetensors")
    return str(tmp_path / "vgg.safetensors")
