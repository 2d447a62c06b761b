"""Expressions of the sizes that only a run knows. `str` gives the manifest's spelling."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

from ckconv_ort.ops import Dims

_NAME = re.compile(r"batch|rows|image_bytes|(in|out)_pixels|(in|out|pad)_[dhw]|[a-z]+\d*\.\d+")


@dataclass(frozen=True)
class Size:
    """A known factor, times terms that depend on the op's tensors."""

    factor: int = 1
    terms: "tuple[str | _Operation, ...]" = ()

    def __post_init__(self) -> None:
        if len(self.terms) > 1 and sum(_depth(term) > 1 for term in self.terms) > 1:
            raise ValueError(f"a manifest cannot nest the parentheses that {self.terms} need")

    @classmethod
    def named(cls, name: str) -> "Size":
        """One that the library provides, such as `rows`, or `y.1` for an axis of a tensor."""
        if not _NAME.fullmatch(name):
            raise ValueError(f"a launch has no size {name!r}")
        return cls(1, (name,))

    @property
    def fixed(self) -> int | None:
        return None if self.terms else self.factor

    def __mul__(self, other: "Size | int") -> "Size":
        if isinstance(other, int):
            return Size(self.factor * other, self.terms)
        return Size(self.factor * other.factor, self.terms + other.terms)

    def __add__(self, count: int) -> "Size":
        if count < 0:
            raise ValueError(f"a manifest cannot subtract {-count} from {self}")
        return Size(1, (_Operation(self, "+", count),)) if self.terms else Size(self.factor + count)

    def __floordiv__(self, divisor: int) -> "Size":
        if self.factor % divisor:
            raise ValueError(f"{divisor} may not divide {self}")
        return Size(self.factor // divisor, self.terms)

    def in_tiles(self, tile: int) -> "Size":
        """How many tiles cover this size."""
        if self.factor % tile == 0 or not self.terms:
            return Size(ceil_div(self.factor, tile), self.terms)
        return Size(1, (_Operation(self, "/", tile),))

    def __le__(self, limit: int) -> "Condition":
        return Condition(self, "<=", Size(limit))

    def __ge__(self, limit: int) -> "Condition":
        return Condition(Size(limit), "<=", self)

    def equals(self, other: "Size") -> "Condition":
        """In a run. `==` compares the expressions."""
        return Condition(self, "=", other)

    def __str__(self) -> str:
        terms = sorted(self.terms, key=lambda term: _depth(term) < 2)
        return "*".join(map(str, (*terms, self.factor))).removesuffix("*1")


@dataclass(frozen=True)
class _Operation:
    size: Size
    operator: Literal["/", "+"]  # A division rounds up.
    operand: int

    def __str__(self) -> str:
        if _depth(self) == 0:
            return f"{self.size}/{self.operand}"
        # Parentheses do not nest, so an outer operation leads its product and needs none.
        text = f"{self.size}*{self.operator}{self.operand}"
        return f"({text})" if _depth(self) == 1 else text


def _depth(term: str | _Operation) -> int:
    """Of the parentheses that it would need."""
    if isinstance(term, str):
        return 0
    first, *others = term.size.terms
    if isinstance(first, str) and not others and (term.size.factor, term.operator) == (1, "/"):
        return 0
    return 1 + max(map(_depth, term.size.terms))


@dataclass(frozen=True)
class Condition:
    left: Size
    relation: Literal["=", "<="]
    right: Size

    def __bool__(self) -> NoReturn:
        raise TypeError(f"only a run knows whether {self}")

    def __str__(self) -> str:
        return f"{self.left}{self.relation}{self.right}"


Grid = tuple[Size | int, Size | int, Size | int]

ONE = Size()
BATCH, ROWS, IN_PIXELS, IMAGE_BYTES = map(Size.named, ("batch", "rows", "in_pixels", "image_bytes"))
# Depth, height and width, in the forward direction.
IN_IMAGE, OUT_IMAGE, PADS = (
    tuple(Size.named(f"{prefix}_{axis}") for axis in "dhw") for prefix in ("in", "out", "pad")
)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def side_for(size: int | None, most: int) -> int:
    """A tile's side for an axis, whose size may be unknown."""
    return most if size is None else min(power_of_two(size), most)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def sizes_of(tensor: str, shape: Dims) -> list[Size]:
    return [Size.named(f"{tensor}.{axis}") if n < 0 else Size(n) for axis, n in enumerate(shape)]


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def around(sizes: Sequence[Size], axes: Dims) -> tuple[Size, Size, Size]:
    """The products of the sizes before, on and after some neighbouring axes."""
    first, end = axes[0], axes[-1] + 1
    return product(sizes[:first]), product(sizes[first:end]), product(sizes[end:])


def grid_of(*sizes_and_tiles: tuple[Size | int, int]) -> tuple[Size, int, int]:
    """A program for each tile, all along x, where a grid is longest."""
    return product((ONE * size).in_tiles(tile) for size, tile in sizes_and_tiles), 1, 1


def strides_of(sizes: Sequence[Size]) -> list[Size]:
    return [product(sizes[axis + 1 :]) for axis in range(len(sizes))]
