"""What makes a step fast on a CPU: fewer multiplications in 3x3 convolutions, and no page faults."""

import ctypes
import functools
import math
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Where the polynomials are evaluated. With all eight, the relative error is 5e-5: a tenth of a GPU's TF32.
POINTS = 0, 1, -1, 0.5, -2, 2, -0.5, 0.75
FILTER_TILES = 90  # transforming the filters takes as long as multiplying this many tiles by them


def keep_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the kernel then clears gigabytes in every step."""
    if platform.libc_ver()[0] == "glibc":
        libc, m_trim_threshold, m_mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(m_trim_threshold, -1)
        libc.mallopt(m_mmap_max, 0)


class FastConvolutions(TorchFunctionMode):
    """Meanwhile, a float32 `conv2d` on a CPU becomes matrix products wherever those are faster."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7 and args[0].is_cpu and not torch.is_autocast_enabled("cpu"):
            maps, weight, bias, stride, padding, dilation, groups = args
            shape = weight.shape[2:], padding, dilation, groups
            if shape == ((1, 1), (0, 0), (1, 1), 1) and min(weight.shape[:2]) >= 256:
                cells = maps.permute(0, 2, 3, 1)[:, :: stride[0], :: stride[1]].contiguous()
                # Permuted, so that the gradient gets the channels-last strides which torchrun expects.
                return functional.linear(cells, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)
            if shape == ((3, 3), (1, 1), (1, 1), 1) and stride == (1, 1) and (tile := _tile(maps, weight)):
                result = winograd(maps, weight, tile)
                return result if bias is None else result + bias[:, None, None]
        return function(*args, **kwargs or {})


def winograd(maps: Tensor, weight: Tensor, tile: int) -> Tensor:
    """A padded 3x3 convolution of square maps, with (tile + 2)² products a tile instead of 9 tile².

    It is F(tile x tile, 3x3) of Lavin and Gray 2016. All of it is matrix products, which autograd differentiates.
    """
    n, before, side, _ = maps.shape
    after, points, tiles = len(weight), tile + 2, math.ceil(side / tile)
    into, filters, back = _transforms(side, tile)
    values = _along_both_sides(into, maps.permute(0, 2, 3, 1)).view(n, points, tiles, points, tiles, before)
    values = values.permute(1, 3, 0, 2, 4, 5).reshape(points**2, -1, before)
    values = values @ (filters @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, after, before).mT
    values = values.view(points, points, n, tiles, tiles, after).permute(2, 0, 3, 1, 4, 5)
    result = _along_both_sides(back, values.reshape(n, points * tiles, points * tiles, after))
    return result.permute(0, 3, 1, 2)


def _tile(maps: Tensor, weight: Tensor) -> int:
    """The cheapest tile size, or 0 for the direct convolution."""
    n, _, height, side = maps.shape
    if height != side or min(weight.shape[:2]) < max(side, 32):
        return 0  # with few channels, the transforms cost more than they save
    costs = {tile: (tile + 2) ** 2 * (n * math.ceil(side / tile) ** 2 + FILTER_TILES) for tile in range(2, 8)}
    costs[0] = 9 * n * side**2
    return min(costs, key=costs.__getitem__)


def _along_both_sides(matrix: Tensor, maps: Tensor) -> Tensor:
    """`maps` is (n, side, side, channels)."""
    n, side, _, channels = maps.shape
    rows = torch.bmm(matrix.expand(n, -1, -1), maps.flatten(2)).view(-1, side, channels)
    return torch.bmm(matrix.expand(len(rows), -1, -1), rows).view(n, len(matrix), len(matrix), channels)


@functools.cache
def _transforms(side: int, tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of inputs, filters and outputs. The first and last are banded, so they also pad, cut and join the tiles."""

    def powers(n: int) -> Tensor:  # the last row is the point at infinity
        return torch.cat([torch.tensor(POINTS[: tile + 1]).double()[:, None] ** torch.arange(n), torch.eye(n)[-1:]])

    def banded(block: Tensor) -> Tensor:
        starts = range(0, side, tile)
        rows = [functional.pad(block, (start, side - start)) for start in starts]
        return torch.stack(rows, 1).flatten(0, 1).float()

    into, back = banded(powers(tile + 2).inverse().T)[:, 1 : side + 1], banded(powers(tile))[:, :side].T
    return into.contiguous(), torch.kron(powers(3), powers(3)).float(), back.contiguous()
