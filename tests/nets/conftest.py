import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def stirred():
    """Gives a module random weights, since a new one starts as the identity."""

    def stir(module):
        for weight in module.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        return module

    return stir
