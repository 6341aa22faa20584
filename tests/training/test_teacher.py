import pytest
import torch
from running import rms

from rsisr.dataset.store import Dataset
from rsisr.nets.kernels import trim
from rsisr.training.batches import Sampler, random_for
from rsisr.training.teacher import Teacher


@pytest.mark.parametrize("guided", [False, True])
def test_every_orientation_lands_on_the_target(dataset, guided):
    batch = Sampler(Dataset(dataset()), 32, 1).draw(4, guided, random_for(0))
    teacher = Teacher("linear", torch.device("cpu"), torch.float32)
    first, *others = (trim(teacher.target(batch, turn), 3).numpy() for turn in range(8))
    one_pixel_off = rms(first[..., 1:] - first[..., :-1])
    assert all(0 < rms(other - first) < 0.25 * one_pixel_off for other in others)
