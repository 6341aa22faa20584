"""What the PCFI paper states."""

import pytest
import torch

from rsisr.nets.pcfi.classifier import MARGIN, SMOOTH, TEXTURE, PatchClassifier, classify
from rsisr.nets.pcfi.dtif import FusionModule, ImportanceAggregation, local_importance, soft_pool
from rsisr.nets.pcfi.network import PcfiBody
from rsisr.nets.recipe import PcfiShape


def test_margin_outranks_texture_and_texture_smooth():
    horizontal, vertical = [0.5, 0.5, 0.5, 3.0, 3.0, 1.0], [0.5, 1.5, 3.0, 1.5, 3.0, 2.0]
    classes = classify(torch.tensor([horizontal, vertical]), torch.tensor([1.0, 2.0]))
    assert classes.tolist() == [SMOOTH, MARGIN, TEXTURE, MARGIN, TEXTURE, MARGIN]


def test_a_measurement_sees_the_patch_and_its_next_neighbours_but_no_brightness():
    image = torch.zeros(1, 4, 64, 64)
    image[..., 32:48, 32:48] = torch.randn(4, 16, 16)
    variances = PatchClassifier(PcfiShape()).variances(image)[:, 0]
    assert variances[0].nonzero().tolist() == [[2, 1], [2, 2]]
    assert variances[1].nonzero().tolist() == [[1, 2], [2, 2]]
    assert variances[0, 2, 1] == pytest.approx(0.5**4 * variances[0, 2, 2])
    # Another instance draws the same matrix.
    torch.testing.assert_close(PatchClassifier(PcfiShape()).variances(image + 3)[:, 0], variances)


def test_soft_pooling_weights_by_the_exponential():
    values = torch.tensor([1.0, 2.0, 3.0, 4.0])
    assert soft_pool(values.view(1, 2, 2, 1)).item() == pytest.approx(3.4927, abs=1e-4)


def test_importance_sums_differences_to_the_neighbours():
    image = torch.zeros(1, 5, 5, 2)
    image[0, 2, 2] = 3
    assert local_importance(image)[0, 2, :, 0].tolist() == [0, 3, 24, 3, 0]


def test_aggregation_is_attention_between_the_channels_of_the_pooled_product(stirred):
    module, image = stirred(ImportanceAggregation(6)), torch.randn(2, 8, 4, 6)
    importance = local_importance(image)
    by_row, by_column = ((image * importance.softmax(a)).sum(a, keepdim=True) for a in (2, 1))
    query, key, value = module.qkv((by_row * by_column.sigmoid()).flatten(1, 2)).chunk(3, -1)
    expected = module.project(value @ (query.mT @ key / 32).softmax(-1).mT)
    torch.testing.assert_close(module(image), expected.view(image.shape))


def test_classes_take_three_six_and_nine_modules_in_shared_batches(stirred):
    body, sizes = stirred(PcfiBody(PcfiShape(width=8), [4])), []
    for module in body.chain:
        module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    routes = torch.tensor([[[SMOOTH, TEXTURE]], [[MARGIN, TEXTURE]]])
    body(torch.randn(2, 4, 16, 32), 0, routes)
    assert sizes == [4] * 3 + [3] * 3 + [2] * 3


@pytest.mark.parametrize("switches", [{}, {"nwib": False}, {"cwia": False}])
def test_every_part_of_a_module_takes_part_and_each_switch_removes_its_own(stirred, switches):
    module = stirred(FusionModule(PcfiShape(width=8, **switches)))
    module(torch.randn(2, 16, 16, 8)).square().mean().backward()
    idle = [name for name, weight in module.named_parameters() if weight.grad is None]
    # The coarsest level is one window, which leaves a shifted layer nothing to attend to.
    assert all(name.startswith("encoder.2.layers.1.attention") for name in idle)
    names = " ".join(name for name, _ in module.named_parameters())
    assert ("context" in names, "aggregation" in names) == (
        "nwib" not in switches,
        "cwia" not in switches,
    )
