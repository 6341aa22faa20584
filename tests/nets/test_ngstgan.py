"""What the NGSTGAN paper states."""

import pytest
import torch
from msgspec.structs import replace
from torch.nn import functional

from rsisr.nets.catalog import find_recipe
from rsisr.nets.ngstgan.discriminator import Discriminator
from rsisr.nets.ngstgan.isfe import DifferenceConv
from rsisr.nets.swin import NGramContext, SwinLayer, WindowAttention
from rsisr.nets.weights import count_parameters
from rsisr.nets.wrapper import Upscaler


def test_five_branches_fold_into_one_convolution():
    isfe, image = DifferenceConv(4, 8), torch.randn(2, 4, 9, 11)
    branches = [functional.conv2d(image, *branch, padding=1) for branch in isfe.branches()]
    assert len(branches) == 5
    torch.testing.assert_close(isfe.folded()(image), sum(branches))


def test_the_difference_branches_ignore_brightness():
    sums = [weight.sum((2, 3)).abs().max() for weight, _ in DifferenceConv(4, 8).branches()]
    assert max(sums[:4]) < 1e-6 < sums[4]


def test_unigrams_are_a_channel_reducing_group_convolution(stirred):
    context, image = stirred(NGramContext(12, 2, 4, 2)), torch.randn(2, 8, 12, 12)
    kernel = context.reduce.view(4, 4, 6, 2).permute(2, 3, 0, 1)
    expected = functional.conv2d(
        image.permute(0, 3, 1, 2), kernel, context.reduce_bias, 4, groups=6
    )
    torch.testing.assert_close(context.unigrams(image), expected.permute(0, 2, 3, 1))


def test_padding_repeats_the_neighbour_and_not_the_edge():
    context, numbers = NGramContext(4, 1, 4, 2), torch.arange(4.0).view(1, 1, 4, 1)
    assert context._pad(numbers, forward=True)[0, 0, :, 0].tolist() == [0, 1, 2, 3, 2]
    assert context._pad(numbers, forward=False)[0, 0, :, 0].tolist() == [1, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("ngram", "reached"),
    [(1, {(2, 2)}), (2, {(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (3, 3)})],
)
def test_the_context_reaches_forward_and_backward_neighbours(stirred, ngram, reached):
    layer, image = stirred(SwinLayer(12, 2, 4, 2, False, ngram)), torch.randn(1, 20, 20, 12)
    poked = image.clone()
    poked[0, 9, 10] += torch.randn(12)
    change = functional.max_pool2d((layer(poked) - layer(image)).abs().amax(-1), 4)[0]
    assert set(map(tuple, (change > 1e-6).nonzero().tolist())) == reached


def test_shifted_windows_straddle_plain_ones(stirred):
    layer, image = stirred(SwinLayer(12, 2, 4, 2, True, 1)), torch.randn(1, 12, 12, 12)
    poked = image.clone()
    poked[0, 3, 7] += torch.randn(12)
    rows, columns = ((layer(poked) - layer(image)).abs().amax(-1)[0] > 1e-6).nonzero().T
    assert (set(rows.tolist()), set(columns.tolist())) == ({2, 3, 4, 5}, {6, 7, 8, 9})


def test_fused_attention_equals_the_one_that_trains(stirred):
    attention, windows = stirred(WindowAttention(12, 2, 4)), torch.randn(3, 4, 4, 12)
    with torch.no_grad():
        fused = attention(windows)
    torch.testing.assert_close(fused, attention(windows))


@pytest.mark.parametrize("name", ["ngstgan", "ngstgan-paper"])
def test_the_size_is_near_the_published_one(name):
    recipe = replace(find_recipe(name), base=None, base_views=0)
    assert count_parameters(Upscaler(recipe)) == pytest.approx(3.77e6, rel=0.05)


@pytest.mark.parametrize("attention", [True, False])
def test_every_part_of_the_discriminator_scores_pixels(attention):
    discriminator = Discriminator(4, 8, attention)
    logits = discriminator(torch.randn(2, 4, 30, 42))
    logits.square().mean().backward()
    assert logits.shape == (2, 1, 30, 42)
    assert all(weight.grad is not None for weight in discriminator.parameters())
    assert bool(discriminator.gates) == attention
