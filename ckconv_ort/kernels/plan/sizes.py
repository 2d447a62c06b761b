"""Sizes that a model fixes in part, and that a manifest spells as products."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckconv_ort.kernels.plan.launch import Grid, ceil_div
from ckconv_ort.ops.problem import Dims


@dataclass(frozen=True)
class Size:
    """A known factor, times sizes of the op's tensors that only a run knows."""

    factor: int = 1
    names: tuple[str, ...] = ()

    @property
    def fixed(self) -> int | None:
        return None if self.names else self.factor

    def __mul__(self, other: "Size") -> "Size":
        return Size(self.factor * other.factor, self.names + other.names)

    def __floordiv__(self, divisor: int) -> "Size":
        assert self.factor % divisor == 0
        return Size(self.factor // divisor, self.names)

    def in_tiles(self, tile: int) -> "Size":
        """How many tiles cover this size. The result takes no further division."""
        if self.factor % tile == 0 or not self.names:
            return Size(ceil_div(self.factor, tile), self.names)
        return Size(1, (f"({self}*/{tile})",))

    def __str__(self) -> str:
        return "*".join((*self.names, str(self.factor))).removesuffix("*1")


ONE = Size()


def sizes_of(tensor: str, shape: Dims) -> list[Size]:
    return [Size(1, (f"{tensor}.{axis}",)) if n < 0 else Size(n) for axis, n in enumerate(shape)]


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def grid_of(*sizes_and_tiles: tuple[Size, int]) -> Grid:
    """A program for each tile, all along x, where a grid is longest."""
    return str(product(size.in_tiles(tile) for size, tile in sizes_and_tiles)), 1, 1


def strides_of(sizes: Sequence[Size]) -> list[Size]:
    return [product(sizes[axis + 1 :]) for axis in range(len(sizes))]
