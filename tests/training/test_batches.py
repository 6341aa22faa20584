import math

import pytest
import torch
from running import rms

from rsisr.dataset.simulate import Sensor
from rsisr.dataset.store import Dataset
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.training import losses
from rsisr.training.batches import Sampler, Teacher, random_for


def test_the_sensor_samples_at_pixel_corners_with_the_stated_blur():
    x = torch.arange(60.0) * 10 + 5  # metres
    sensor = Sensor(noise=0, pan_noise=0)
    ramp = sensor.observe(x.expand(1, 4, 60, 60), random_for(0))
    assert ramp.pixels[0, 0, 5, 5:8].tolist() == pytest.approx([160, 190, 220], abs=0.01)
    assert ramp.pan[0, 0, 9, 10:13].tolist() == pytest.approx([160, 175, 190], abs=0.01)
    bowl = sensor.observe((x - 160).square().expand(1, 4, 60, 60), random_for(0))
    assert bowl.pixels[0, 0, 5, 5].sqrt() == pytest.approx(12, abs=0.01)


def test_turned_and_mirrored_pairs_stay_registered(dataset):
    batch = Sampler(Dataset(dataset("pairs")), 24, 1).draw(32, False, random_for(1))
    expected = Sensor(noise=0).observe(batch.target, random_for(0)).pixels
    torch.testing.assert_close(trim(batch.pixels, MARGIN + 3), trim(expected, 3), atol=1e-5, rtol=0)


def test_a_real_pan_band_stays_registered_too(dataset):
    batch = Sampler(Dataset(dataset("pairs", pan=True)), 24, 1).draw(32, True, random_for(1))
    pixels, pan = Sensor(noise=0, pan_noise=0).observe(batch.target, random_for(0))
    torch.testing.assert_close(trim(batch.pixels, MARGIN + 3), trim(pixels, 3), atol=1e-5, rtol=0)
    torch.testing.assert_close(trim(batch.pan, 2 * MARGIN + 6), trim(pan, 6), atol=1e-5, rtol=0)


def test_a_batch_depends_on_its_key_alone(dataset):
    sampler = Sampler(Dataset(dataset()), 16, 1)
    first, other, again = (sampler.draw(4, True, random_for(7, step)) for step in (0, 1, 0))
    assert all(map(torch.equal, first, again))
    assert not torch.equal(first.pixels, other.pixels)


def test_the_spectral_angle_ignores_brightness_and_has_a_gradient_at_zero():
    red, yellow = (torch.tensor(bands).view(1, 2, 1, 1) for bands in ([1.0, 0], [3.0, 3]))
    assert losses.spectral_angle(red, yellow) == pytest.approx(math.pi / 4)
    losses.spectral_angle(red.requires_grad_(), red.detach() * 2).backward()
    assert red.grad.isfinite().all()


@pytest.mark.parametrize("guided", [False, True])
def test_every_orientation_of_the_teacher_lands_on_the_target(dataset, guided):
    batch = Sampler(Dataset(dataset()), 32, 1).draw(4, guided, random_for(0))
    teacher = Teacher("linear", torch.device("cpu"), torch.float32)
    first, *others = (trim(teacher.target(batch, turn), 3).numpy() for turn in range(8))
    one_pixel_off = rms(first[..., 1:] - first[..., :-1])
    assert all(0 < rms(other - first) < 0.25 * one_pixel_off for other in others)
