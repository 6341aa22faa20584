"""Calm water is left to cubic, and nothing else is."""

import numpy as np
import pytest
from products import encode, landscape, write_landsat, write_stack
from running import rms, upscaled

from rsisr.engine import water
from rsisr.nets.wrapper import Upscaler

SHAPE, SHORE, BOAT = (96, 224), 170, (50, 70)
OPEN_SEA, LAND = np.s_[:, :, : 3 * 55], np.s_[:, :, 3 * (SHORE - 4) :]
NEAR_BOAT = np.s_[:, 3 * 36 : 3 * 65, 3 * 56 : 3 * 85]


def coast(sea=(0.05, 0.04, 0.025, 0.01), waves=3e-4):
    ground = np.random.default_rng(0).normal(np.reshape(sea, (4, 1, 1)), waves, (4, *SHAPE))
    ground[:, :, SHORE:] = landscape(*SHAPE)[:, :, SHORE:]
    ground[:, *BOAT] += 0.1
    return ground


@pytest.fixture
def everywhere(monkeypatch):
    """A run in which the network sees every pixel."""

    def run(source, **options):
        with monkeypatch.context() as patch:
            patch.setattr(water, "network_weight", lambda *_: None)
            return upscaled(source, **options).values

    return run


@pytest.mark.parametrize("model", ["fast", "pcfi"])
@pytest.mark.parametrize("pan", [None, True])
def test_the_sea_is_cubic_and_boats_and_land_are_the_models(tmp_path, everywhere, model, pan):
    scene = write_landsat(tmp_path / "in", coast(), pan=pan).folder
    found, cubic = (upscaled(scene, model=name).values for name in (model, "bicubic"))
    whole = everywhere(scene, model=model)
    assert np.abs(found - cubic)[OPEN_SEA].max() <= 1 < rms((whole - cubic)[OPEN_SEA])
    assert np.abs(found - whole)[LAND].max() <= 2
    assert found[NEAR_BOAT].max((1, 2)) == pytest.approx(whole[NEAR_BOAT].max((1, 2)), abs=2)
    boat_light = 9 * 0.1 / 2.75e-5
    assert np.abs((found - cubic)[NEAR_BOAT].sum((1, 2))).max() < 0.02 * boat_light


@pytest.mark.parametrize("options", [{"waves": 0.004}, {"sea": (0.2, 0.25, 0.3, 0.35)}])
def test_rough_water_and_smooth_land_stay_with_the_model(tmp_path, everywhere, options):
    scene = write_stack(tmp_path / "in.tif", encode(coast(**options)))
    assert (upscaled(scene).values == everywhere(scene)).all()


def test_no_tile_size_or_unit_changes_it(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(coast()))
    real = write_stack(tmp_path / "real.tif", (encode(coast()) * 2.75e-5 - 0.2).astype("float32"))
    whole = upscaled(scene, precision="float32").values
    assert np.abs(upscaled(scene, precision="float32", tile_size=40).values - whole).max() <= 1
    in_numbers = (upscaled(real, precision="float32").values + 0.2) / 2.75e-5
    assert np.abs(in_numbers - whole).max() <= 1


def test_the_network_is_not_shown_the_open_sea(tmp_path, monkeypatch, everywhere):
    scene, shown, forward = write_stack(tmp_path / "in.tif", encode(coast())), [], Upscaler.forward

    def counted(self, pixels, *others):
        shown.append(pixels[0, 0].numel())
        return forward(self, pixels, *others)

    monkeypatch.setattr(Upscaler, "forward", counted)
    upscaled(scene)
    routed = sum(shown)
    everywhere(scene)
    assert routed < 0.7 * (sum(shown) - routed)


@pytest.mark.parametrize("seed", range(20))
def test_parts_cover_what_is_wanted_once(seed):
    random, rim = np.random.default_rng(seed), 5
    shape = random.integers(1, 90, 2)
    wanted = random.random(shape + 2 * rim) < 10 ** random.uniform(-3.5, -1)
    covered = np.zeros(shape, int)
    for top, left, bottom, right in water.covering_parts(wanted, rim, 16):
        covered[top:bottom, left:right] += 1
    assert covered.max() <= 1
    assert np.pad(covered, rim, "edge")[wanted].all()
