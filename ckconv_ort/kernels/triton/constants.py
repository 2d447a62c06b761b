"""What a Triton kernel knows when it is compiled."""

import math
from dataclasses import dataclass, replace

from ckconv_ort.expression import Expression
from ckconv_ort.kernels.launch import three_axes
from ckconv_ort.problem import Dims, Window


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int = 1  # Of a matrix product's reduction.
    warps: int = 4
    stages: int = 1


@dataclass(frozen=True)
class Constants:
    """A kernel's parameter OP. Each kernel reads the fields that concern it."""

    tile_rows: int = 1
    tile_columns: int = 1
    tile_depth: int = 1
    wide: bool = False  # Offsets have 64 bits.

    groups: int = 1
    C: int = 1  # Input and output channels of a group, in the forward direction.
    K: int = 1
    rank: int = 0
    filter: Dims = (1, 1, 1)
    taps: int = 1
    strides: Dims = (1, 1, 1)
    dilations: Dims = (1, 1, 1)
    tap_steps: Dims = (1, 1, 1)  # How far apart the taps are that reach the same input pixel.
    padded: tuple[bool, ...] = (False, False, False)

    epilogue: bool = False
    residual: bool = False
    operators: tuple[str, ...] = ()  # Of an expression's steps.
    arguments: tuple[Dims, ...] = ()
    is_full: tuple[bool, ...] = ()  # The kind of each operand that an epilogue reads.
    tf32: bool = False
    result_size: int = 0  # Of a gradient that sums over the batch.
    atomics: bool = False
    pool_kind: str = ""
    to_channels_last: bool = False

    def with_expression(self, expression: Expression) -> "Constants":
        operators = tuple(step.operator.name for step in expression)
        return replace(self, operators=operators, arguments=tuple(s.arguments for s in expression))

    def with_window(self, window: Window) -> "Constants":
        pads = zip(window.pads_begin, window.pads_end, strict=True)
        padded = tuple(window.auto_pad != "NOTSET" or begin + end > 0 for begin, end in pads)
        steps = (s // math.gcd(s, d) for s, d in zip(window.strides, window.dilations, strict=True))
        return replace(
            self,
            rank=window.rank,
            filter=three_axes(window.filter),
            taps=window.taps,
            strides=three_axes(window.strides),
            dilations=three_axes(window.dilations),
            tap_steps=three_axes(tuple(steps)),
            padded=(False,) * (3 - window.rank) + padded,
        )


def row_tile(channels: int, elements: int = 1024) -> Tile:
    """A tile of rows by channels for a kernel that memory bounds."""
    width = min(power_of_two(channels), 64)
    return Tile(elements // width, width)


def side_for(size: int | None, most: int) -> int:
    """A tile's side for an axis, whose size may be unknown."""
    return most if size is None else min(power_of_two(size), most)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
