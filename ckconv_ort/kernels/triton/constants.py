"""What a Triton kernel knows when it is compiled."""

import math
from dataclasses import dataclass
from typing import Any

from ckconv_ort.kernels.plan.launch import three_axes
from ckconv_ort.kernels.plan.sizes import power_of_two
from ckconv_ort.ops import Dims, Expression, Window


@dataclass(frozen=True)
class Tile:
    """A Triton kernel's tile, for any target and type. See docs/reference/registry.md."""

    rows: int
    columns: int
    depth: int = 1  # Of a matrix product's reduction, or the pixels in a depthwise lane's strip.
    warps: int = 4
    stages: int = 1
    merged_groups: int = 1
    channel_multiple: int = 1  # A forward convolution first pads its input's channels to this.
    resident: int = 0  # If so many programs stay on each compute unit, and share the tiles out.
    lines: int = 1  # Of a depthwise lane's strip, each with `depth` pixels.


@dataclass(frozen=True)
class Constants:
    """A kernel's parameter OP. Each kernel reads the fields that concern it."""

    tile_rows: int = 1
    tile_columns: int = 1
    tile_depth: int = 1
    wide: bool = False  # Offsets have 64 bits.
    overlaps: bool = False  # The kernel may start before the last one has ended.
    # Its speed is that of many loads in flight, for which NVIDIA's assembler has to be given room.
    gathers: bool = False
    registers: int = 0  # Or so many for each thread, if that room is too little.
    kpack: int = 1  # One read from LDS serves so many MFMA instructions.
    contracts: bool = True  # A product and the sum that reads it may be rounded as one.

    spares_registers: bool = False  # For a planner, whose first choice of tile has spilled.

    unroll: int = 1  # Of its main loop.

    groups: int = 1
    C: int = 1  # Input and output channels of a group, in the forward direction.
    K: int = 1
    merged: int = 1  # How many of the problem's groups count as one above.
    rank: int = 0
    filter: Dims = (1, 1, 1)
    taps: int = 1
    strides: Dims = (1, 1, 1)
    dilations: Dims = (1, 1, 1)
    tap_steps: Dims = (1, 1, 1)  # How far apart the taps are that reach the same input pixel.
    source_steps: Dims = (0, 0, 0)  # And how far apart their pixels in the small image.
    padded: tuple[bool, ...] = (False, False, False)
    keeps_size: bool = True  # Of the image.
    tap_bits: tuple[Dims, ...] = ((0, 0),) * 3  # The first and the count. See windows.py.
    column_parts: tuple[Dims, ...] = ()  # Of a weight gradient's tile: the first and the count.
    has_vectors: bool = False  # A lane loads 8 bytes or more at a time.
    has_ptx: bool = False  # The target reads NVIDIA's assembly.
    l2_caches: int = 1

    # How a depthwise strip meets a run of taps. See strips.py.
    run_taps: int = 1
    run_channels: int = 1
    strip_lines: int = 1
    strip: tuple[Dims, ...] = ()
    reach: tuple[Dims, ...] = ()
    terms: tuple[tuple[Dims, ...], ...] = ()
    strip_phases: Dims = (0, 0, 0)

    # Of the products of two activations. See matrices.py.
    addend_sizes: Dims = ()  # Its rows and columns: 1, -1 if dynamic, or else 0.
    tile_values: int = 1
    holds_queries: bool = False  # One tile has all their channels.
    ragged_loops: tuple[bool, ...] = ()  # For each loop over keys, whether it may pass their end.
    inside_loops: tuple[bool, ...] = ()  # And whether its tiles of K and V are all whole.
    causal: bool = False
    zeroed: str = ""
    least_bias: float = 0

    # Of LSTM and GRU. See recurrent.py.
    hidden_size: int = 1
    gates: int = 1
    time_direction: str = ""
    input_forget: bool = False
    linear_before_reset: bool = False

    # Of a quantized product. See zero_points.py.
    factor_type: str = ""  # X's, by name. Floats have none.
    result_type: str = ""
    converts_fp8: bool = False
    sums_integers: bool = False
    has_zero_point: bool = False
    has_weight_zero_points: bool = False
    has_copied_filters: bool = False  # In `packed`, with the reduced channels last.
    filter_sums_at: int = -1  # In `packed`, if they are needed.
    padding_at: int = -1
    tap_classes: Dims = (1, 1, 1)
    held_warps: int = 0  # If its result leaves the registers as they hold it. See interleaving.py.

    epilogue: bool = False
    residual: bool = False
    operators: tuple[str, ...] = ()  # Of an expression's steps.
    arguments: tuple[Dims, ...] = ()
    operand_types: tuple[str, ...] = ()  # By name, since a pointer does not tell fp8 from uint8.
    is_full: tuple[bool, ...] = ()  # The kind of each operand that an epilogue reads.
    is_scalar: tuple[bool, ...] = ()
    tf32: bool = False
    has_rounded_weights: bool = False  # To tf32, with the reduced channels last.
    has_turned_weights: bool = False  # The output channels are last.
    result_size: int = 0  # Of a gradient that sums over the batch.
    taps_first: bool = False  # In its partial sums.
    interleaved: bool = False  # The order of its partial sums. See interleaving.py.
    is_split: bool = False
    persistent: bool = False
    atomics: bool = False
    pool_kind: str = ""
    to_channels_last: bool = False


def of_expression(expression: Expression) -> dict[str, Any]:
    operators = tuple(step.operator.name for step in expression)
    return {"operators": operators, "arguments": tuple(step.arguments for step in expression)}


def of_window(window: Window) -> dict[str, Any]:
    pads = zip(window.pads_begin, window.pads_end, strict=True)
    padded = tuple(window.auto_pad != "NOTSET" or begin + end > 0 for begin, end in pads)
    axes = [(s, d, math.gcd(s, d)) for s, d in zip(window.strides, window.dilations, strict=True)]
    return {
        "rank": window.rank,
        "filter": three_axes(window.filter),
        "taps": window.taps,
        "strides": three_axes(window.strides),
        "dilations": three_axes(window.dilations),
        "tap_steps": three_axes(tuple(stride // common for stride, _, common in axes)),
        "source_steps": three_axes(tuple(-d // common for _, d, common in axes), 0),
        "padded": (False,) * (3 - window.rank) + padded,
        "keeps_size": all(s == 1 == window.output_size(a, 1) for a, s in enumerate(window.strides)),
    }


def row_tile(channels: int, elements: int = 1024) -> Tile:
    """A tile of rows by channels for a kernel that memory bounds."""
    width = min(power_of_two(channels), 64)
    return Tile(elements // width, width)
