from types import SimpleNamespace

import numpy as np
import pytest
import torch
from affine import Affine
from products import LANDSAT_TRANSFORM, SENTINEL2_NAMES, landscape, write_raster

from rsisr.dataset.simulate import Sensor
from rsisr.errors import ModelError
from rsisr.evaluation import evaluation


@pytest.fixture(autouse=True)
def no_backbone(monkeypatch):
    """No test may fetch VGG."""

    def refuse(device):
        raise ModelError(None, "no backbone in tests")

    monkeypatch.setattr(evaluation, "load_lpips", refuse)


@pytest.fixture(scope="session")
def ground():
    """Reflectance at 10 m, and the bands and pan band that Landsat sees of it."""
    fine = landscape(192, 192).astype(np.float32)
    seen = Sensor().observe(torch.from_numpy(fine)[None], torch.Generator().manual_seed(0))
    pixels, pan = seen.pixels[0].numpy(), seen.pan[0, 0].numpy()
    transform = LANDSAT_TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(0.5, 0.5)
    return SimpleNamespace(fine=fine, transform=transform, pixels=pixels, pan=pan)


@pytest.fixture
def write_fine(tmp_path, ground):
    def write(name, pixels, **options):
        names = SENTINEL2_NAMES if len(pixels) == 4 else None
        defaults = {"transform": ground.transform, "names": names}
        return write_raster(tmp_path / name, pixels, **defaults | options)

    return write
