"""What holds for any weights, trained or not."""

import copy

import pytest
import torch

from rsisr.nets import kernels
from rsisr.nets.orientation import ORIENTATIONS
from rsisr.nets.recipe import FastShape, NgstganShape, PcfiShape, Recipe
from rsisr.nets.wrapper import ConservingHead, Upscaler

SHAPES = [
    FastShape(8, 8, 3),
    NgstganShape(width=12, groups=2, layers=2, heads=2),
    PcfiShape(width=8, depths=(1, 1, 2)),
]


BASED = Recipe("based", network=SHAPES[1], base=SHAPES[0], base_views=8, grid_free=True)
RECIPES = [*(Recipe(type(shape).__name__, network=shape) for shape in SHAPES), BASED]


@pytest.fixture(params=RECIPES, ids=lambda recipe: recipe.name)
def network(request):
    return Upscaler(request.param)


@pytest.fixture
def wild(network, stirred):
    stirred(network.body), stirred(network.heads), stirred(network.base_heads)
    return network


def test_a_new_model_is_cubic(network):
    pixels = torch.rand(1, 4, 24, 24)
    # A mirrored view's last row and column wrap round.
    torch.testing.assert_close(
        *(x[..., :-1, :-1] for x in (network(pixels), network.cubic(pixels)))
    )


@pytest.mark.parametrize("orientation", ORIENTATIONS[1:])
def test_a_base_seen_in_all_orientations_favours_none(stirred, orientation):
    model, pixels, pan = Upscaler(BASED), torch.rand(1, 4, 32, 40), torch.rand(1, 1, 64, 80)
    stirred(model.base_heads)
    turned = orientation.turned_back(model(*orientation.turned(pixels, pan)))
    expected = kernels.trim(model(pixels, pan), 18)
    assert (expected - kernels.trim(model.cubic(pixels), 18)).std() > 0.005
    torch.testing.assert_close(kernels.trim(turned, 18), expected)


@pytest.mark.parametrize("grid_free", [False, True])
def test_level_features_paint_a_grid_unless_the_head_is_free_of_it(stirred, grid_free):
    head = stirred(ConservingHead(8, BASED, grid_free))
    painted = head(torch.rand(1, 8, 1, 1).expand(-1, -1, 5, 5))[..., 2, 2]
    assert (painted.abs().max() < 1e-5) == grid_free


def test_folding_changes_nothing(wild):
    pixels, pan = torch.rand(2, 4, 24, 40), torch.rand(2, 1, 48, 80)
    folded = copy.deepcopy(wild).for_inference(torch.device("cpu"), torch.float32)
    for guide in (None, pan):
        torch.testing.assert_close(
            folded(pixels, guide), wild.eval()(pixels, guide), atol=1e-4, rtol=1e-4
        )


def test_the_result_follows_any_gain_and_offsets(wild):
    pixels, offsets = torch.rand(1, 4, 24, 24), torch.tensor([5.0, 0, -3, 9]).view(4, 1, 1)
    expected = wild(pixels)
    torch.testing.assert_close(
        (wild(pixels * 40 + offsets) - offsets) / 40, expected, atol=1e-3, rtol=1e-3
    )


def test_no_weights_add_light_or_move_it(wild):
    pixels = torch.zeros(1, 4, 40, 40)
    pixels[..., 19:22, 18:22] = torch.rand(4, 3, 4)
    correction = (wild.eval()(pixels) - wild.cubic(pixels))[0].double()
    places = torch.arange(96.0) - 48
    for weights in (1, places / 10, places[:, None] / 10):
        assert (correction * weights).sum((1, 2)).abs().max() < 1e-5 * correction.abs().sum()


def test_the_fitted_filter_recovers_a_known_one():
    source, fitted = Upscaler(Recipe("source")), Upscaler(Recipe("fitted"))
    source.filters[0][:, 1, 2, 1:4] = torch.randn(36, 1) * torch.tensor([1.0, -2, 1])
    pixels = torch.rand(4, 4, 24, 24)
    fitted.fit_filter([(pixels, None, source(pixels))], 0)
    torch.testing.assert_close(fitted.filters[0], source.filters[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("stretch", [1, 2.5])
def test_lanczos_taps_keep_constants_and_ramps(stretch):
    offsets = torch.linspace(-0.5, 0.5, 11, dtype=torch.float64)
    taps = kernels.lanczos_taps(offsets, stretch)
    places = torch.arange(taps.shape[1]) - taps.shape[1] // 2
    torch.testing.assert_close(taps.sum(1), torch.ones_like(offsets))
    torch.testing.assert_close((taps * places).sum(1), offsets)
