"""How the kernels that go along rows cut a tensor into tiles, and a few long rows into parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ckconv_ort.kernels.plan.launch import Tensor, Variant
from ckconv_ort.kernels.plan.long_rows import MOST_PARTS, whole_or_in_parts
from ckconv_ort.kernels.plan.sizes import ONE, Grid, Size, around, grid_of, side_for, sizes_of
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Argument
from ckconv_ort.kernels.triton.vectors import with_divisor
from ckconv_ort.ops import Dims

_COLUMNS = 32
_SMALLEST_TILE, _PART_TILE = 1024, 4096


@dataclass(frozen=True)
class Rows:
    """The middle axis of [outer, length, inner]. A tile's rows, depth and columns lie on these."""

    outer: Size
    length: Size
    inner: Size

    @classmethod
    def of(cls, shape: Dims, axes: Dims) -> Self:
        return cls(*around(sizes_of("x0", shape), axes))

    @property
    def columns(self) -> int:
        return side_for(self.inner.fixed, _COLUMNS)

    @property
    def count(self) -> Size:
        return self.outer * self.inner

    def sizes(self, x: Tensor) -> tuple[Argument, ...]:
        """As a kernel's arguments. The length matters to vectors only on the last axis."""
        length = with_divisor(self.length, x) if self.inner == ONE else self.length
        return self.outer, length, with_divisor(self.inner, x)

    def tile(self, depth: int) -> Tile:
        elements = depth * self.columns
        warps = 8 if elements > 2048 else 4
        return Tile(max(_SMALLEST_TILE // elements, 1), self.columns, depth, warps)

    @property
    def looping_tile(self) -> Tile:
        """For a kernel that loops over rows of any length."""
        most = _PART_TILE if self.length.fixed else _SMALLEST_TILE
        return self.tile(side_for(self.length.fixed or None, most // self.columns))

    @property
    def part_tile(self) -> Tile:
        return self.tile(_PART_TILE // self.columns)

    @property
    def most_parts(self) -> int:
        """A program reads the results of all parts in one load."""
        return min(self.part_tile.depth, MOST_PARTS)

    def grid(self, tile: Tile, parts: Size = ONE) -> Grid:
        return grid_of((self.outer, tile.rows), (parts, 1), (self.inner, tile.columns))

    def variants(
        self, target: Target, whole: Variant, in_parts: Callable[[Size], Variant]
    ) -> list[Variant]:
        """A few long rows are cut into parts, given their number. `whole` takes all others."""
        programs, depth = self.outer * self.inner.in_tiles(self.columns), self.part_tile.depth
        return whole_or_in_parts(
            target, self.length, programs, depth, self.most_parts, whole, in_parts
        )
