"""What the launches of the kernels that walk their result vector by vector have in common."""

import math
import struct
from collections.abc import Sequence

from ckconv_ort.kernels.plan.launch import Tensor, tensors_of
from ckconv_ort.kernels.plan.sizes import Size, grid_of, product
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Argument, Fixed, Multiple
from ckconv_ort.ops import Problem, Requantizing

_VECTOR_BYTES = 16
_MOST_ELEMENTS = 8  # Each takes a register, however small it is in memory.
MOST_MOVED = 16  # Of a kernel that holds one vector at a time.


class Vectors:
    """Runs of `width` elements on the last axis, which a lane loads and stores at once."""

    def __init__(self, problem: Problem, *lengths: int, most: int = _MOST_ELEMENTS) -> None:
        """The widest that the result's type allows, and that divide the lengths."""
        self._widest = min(_VECTOR_BYTES // tensors_of(problem)[-1].dtype.size, most)
        self.width = math.gcd(self._widest, *lengths)
        self.tensors = tensors_of(problem, self.width)
        self.tile = Tile(max(1024 // self.width, 256), self.width)

    def counted(self, sizes: Sequence[Size]) -> list[Size]:
        """The sizes, with the last in vectors."""
        return [*sizes[:-1], sizes[-1] // self.width]

    def grid(self, sizes: Sequence[Size]) -> tuple[Size, int, int]:
        return grid_of((product(self.counted(sizes)), self.tile.rows))

    def walk(self, sizes: Sequence[Size]) -> tuple[Size, tuple[Argument, ...]]:
        """A kernel's `count` and `inner_sizes`.

        Layers share a kernel that divides by its arguments, and memory hides the divisions.
        Narrow vectors need too many for that, and get constants.
        """
        counted, narrow = self.counted(sizes), self.width < self._widest
        return product(counted), tuple(_compiled_in(n) if narrow else n for n in counted[1:])


def _compiled_in(size: Size) -> Argument:
    """A constant, where the size is a fixed one that a kernel can divide by."""
    return Fixed(size.fixed) if size.fixed and size.fixed < 2**31 else size


def with_divisor(size: Size, tensor: Tensor) -> Argument:
    """A size of which a kernel knows no more than it needs to use vectors of `tensor`."""
    if size.fixed == 1:
        return Fixed(1)
    return Multiple(size, math.gcd(_VECTOR_BYTES // tensor.dtype.size, size.factor))


def requantizations(problem: Problem) -> list[Argument]:
    """Each input's, for `requantized` in source/requantizing.py. None, if the op has no scales."""
    each = problem.requantizations if isinstance(problem, Requantizing) else []
    return [tuple(map(float_bits, numbers)) for numbers in each]


def float_bits(value: float) -> int:
    """How a manifest passes an fp32 value."""
    return int.from_bytes(struct.pack(">f", value), signed=True, byteorder="big")
