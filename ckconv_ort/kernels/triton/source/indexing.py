"""Index arithmetic that the kernels share."""

import triton
import triton.language as tl


@triton.jit
def index(value: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """`value` in the type that offsets are computed in."""
    return tl.cast(value, tl.int64 if OP.wide else tl.int32)


@triton.jit
def address(value: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Offsets of 64 bits fold into a load, but narrow loads are too many to keep one for each."""
    return tl.cast(value, tl.int64 if OP.wide or OP.has_vectors else tl.int32)


@triton.jit
def program_by_cache(OP: tl.constexpr) -> tl.tensor:
    """Renumbers the programs along x, so that those on one L2 cache are neighbours."""
    program = tl.program_id(0)
    if OP.l2_caches > 1:
        cache, programs = program % OP.l2_caches, tl.num_programs(0)
        first = cache * (programs // OP.l2_caches) + tl.minimum(cache, programs % OP.l2_caches)
        program = first + program // OP.l2_caches
    return program


@triton.jit
def corner_of(
    program: tl.tensor, GROUPS: tl.constexpr, COLUMNS: tl.constexpr, OP: tl.constexpr
) -> tl.tuple:
    """The first row, the group and the first column of `tile_of`."""
    TILES: tl.constexpr = (COLUMNS + OP.tile_columns - 1) // OP.tile_columns
    program = index(program, OP)
    row = program // (TILES * GROUPS) * OP.tile_rows
    return row, program // TILES % GROUPS, program % TILES * OP.tile_columns


@triton.jit
def tile_of(
    program: tl.tensor, GROUPS: tl.constexpr, COLUMNS: tl.constexpr, OP: tl.constexpr
) -> tl.tuple:
    """The rows, group and columns of a program. Neighbours share rows, which are then read once."""
    row, group, column = corner_of(program, GROUPS, COLUMNS, OP)
    rows, columns = tl.arange(0, OP.tile_rows)[:, None], tl.arange(0, OP.tile_columns)[None, :]
    return row + rows, group, column + columns


@triton.jit
def quotient(dividend: tl.tensor, divisor: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Neither is negative, and an unsigned division is the shorter one."""
    UNSIGNED: tl.constexpr = tl.uint64 if OP.wide else tl.uint32
    return index(tl.cast(dividend, UNSIGNED) // tl.cast(divisor, UNSIGNED), OP)


@triton.jit
def share(steps: tl.tensor, part: tl.tensor, parts: tl.tensor) -> tl.tuple:
    """The first step and the end of one of `parts` runs of a reduction."""
    length = (steps + parts - 1) // parts
    return part * length, tl.minimum(part * length + length, steps)
