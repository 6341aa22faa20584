import numpy as np
import pytest
import torch
from products import landscape

from rsisr.dataset.simulate import Sensor


@pytest.fixture(scope="session")
def ground():
    """Reflectance at 10 m."""
    return landscape(300, 300, seed=1).astype(np.float32)


@pytest.fixture(scope="session")
def observe():
    """Landsat's four bands and pan band of 10 m reflectance, as arrays."""

    def observe(fine, **sensor):
        fine = torch.from_numpy(np.array(fine, np.float32))[None]
        seen = Sensor(**sensor).observe(fine, torch.Generator().manual_seed(0))
        return seen.pixels[0].numpy(), seen.pan[0, 0].numpy()

    return observe
