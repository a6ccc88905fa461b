# ruff: noqa: E402
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from models.train.cpu import FastConvolutions, winograd

pytestmark = pytest.mark.usefixtures("one_thread")


def assert_same(found, expected, inputs):
    """The values, and the gradient of each input."""
    direction = torch.randn_like(expected)
    results = ([each, *torch.autograd.grad(each, inputs, direction)] for each in (found, expected))
    for ours, theirs in zip(*results, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@settings(max_examples=40)
@given(st.integers(1, 3), st.integers(1, 20), st.integers(2, 7))
def test_winograd_is_a_convolution(n, side, tile):
    torch.manual_seed(0)
    inputs = torch.randn(n, 3, side, side, requires_grad=True), torch.randn(5, 3, 3, 3, requires_grad=True)
    assert_same(winograd(*inputs, tile), torch.conv2d(*inputs, padding=1), inputs)


@pytest.mark.parametrize(
    ("width", "kernel", "options", "replaced"),
    [
        (32, 3, {"padding": 1}, True),
        (32, 3, {"padding": 1, "bias": False}, True),
        (256, 1, {}, True),
        (256, 1, {"stride": 2}, True),
        (32, 3, {}, False),
        (32, 3, {"padding": 1, "stride": 2}, False),
        (32, 3, {"padding": 1, "dilation": 2}, False),
        (64, 3, {"padding": 1, "groups": 2}, False),
    ],
)
def test_only_convolutions_that_stay_the_same_are_replaced(width, kernel, options, replaced):
    torch.manual_seed(0)
    layer, maps = torch.nn.Conv2d(width, width, kernel, **options), torch.randn(8, width, 7, 7, requires_grad=True)
    with FastConvolutions():
        found = layer(maps)
    assert ("Convolution" not in found.grad_fn.name()) == replaced
    assert_same(found, layer(maps), [maps, *layer.parameters()])
