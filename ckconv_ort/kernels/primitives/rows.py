"""How the kernels that go along rows share them out among threads: csrc/primitives/rows.h."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ckconv_ort.kernels.plan.launch import Integer, Tensor, Variant, tensors_of
from ckconv_ort.kernels.plan.long_rows import MOST_PARTS, whole_or_in_parts
from ckconv_ort.kernels.plan.sizes import (
    ONE,
    Grid,
    Size,
    around,
    ceil_div,
    grid_of,
    side_for,
    sizes_of,
)
from ckconv_ort.kernels.primitives.arguments import Field, in_vectors
from ckconv_ort.kernels.primitives.kernel import THREADS
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Dims, Problem

_COLUMNS = 32  # The least of a tile, so that loads across the rows are whole.
_SHORT_LENGTHS = 32, 256  # Rows of unknown length have a tile for each.
_STEPS_OVER_PARTS = 4


def unaligned(problem: Problem) -> list[Tensor]:
    """Its tensors, for a kernel that needs no alignment or looks at the addresses by itself."""
    return [in_vectors(tensor, 1) for tensor in tensors_of(problem)]


@dataclass(frozen=True)
class Rows:
    """The middle axis of [outer, length, inner]. A tile's rows, depth and columns lie on these."""

    outer: Size
    length: Size
    inner: Size
    width: int = 8  # The places that a thread takes in one step.
    longest: int | None = None  # What a length that only the run knows is at most.

    @classmethod
    def of(cls, shape: Dims, axes: Dims) -> Self:
        return cls(*around(sizes_of("x0", shape), axes))

    @property
    def count(self) -> Size:
        return self.outer * self.inner

    @property
    def depth(self) -> int:
        length = self.length.fixed or self.longest
        most = THREADS // side_for(self.inner.fixed, _COLUMNS)
        return side_for(length and ceil_div(length, self.width), most)

    @property
    def columns(self) -> int:
        return side_for(self.inner.fixed, THREADS // self.depth)

    @property
    def step(self) -> int:
        return self.depth * self.width

    def launched(self, parts: Size = ONE) -> tuple[Grid, Field]:
        """The grid, and the kernel's `Rows`."""
        depth, columns = self.depth, self.columns
        grid = grid_of(
            (self.outer, THREADS // (depth * columns)), (parts, 1), (self.inner, columns)
        )
        bits = depth.bit_length() - 1, columns.bit_length() - 1
        return grid, (self.outer, self.length, self.inner, Integer(parts), *bits)

    def variants(
        self,
        target: Target,
        whole: Callable[[Self], Variant],
        in_parts: Callable[[Size], Variant],
    ) -> list[Variant]:
        """A few long rows are cut into parts, given their number. `whole` takes all others."""
        lengths = (n for n in _SHORT_LENGTHS if self.length.fixed is None and n < self.step)
        short = (
            replace(whole(replace(self, longest=n)), conditions=(self.length <= n,))
            for n in lengths
        )
        programs = self.outer * self.inner.in_tiles(self.columns)
        most = min(_STEPS_OVER_PARTS * self.step, MOST_PARTS)
        long = whole_or_in_parts(
            target, self.length, programs, self.step, most, whole(self), in_parts
        )
        return [replace(variant, wide=True) for variant in (*short, *long)]
