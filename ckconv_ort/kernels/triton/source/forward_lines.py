"""The forward convolution in 2D, for strips of pixels that lie one above the other.

With few output channels, an implicit GEMM waits for the cache: it loads each input once for each
tap. The pixels of a strip share their inputs, and each step's weights.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import (
    load_bias,
    multiply_add,
    no_sums,
    store_biased,
)
from ckconv_ort.kernels.triton.source.images import inside, pixel_address, position_of
from ckconv_ort.kernels.triton.source.indexing import address, quotient, tile_of
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start, prefetch
from ckconv_ort.kernels.triton.source.windows import window_start
from ckconv_ort.kernels.triton.source.zero_points import (
    corrected,
    less_weight_zero_points,
    load_correction,
    load_patches,
    load_zero_points,
)


@triton.jit
def strip_sums(
    factors: tl.tuple, zeros: tl.tuple, windows: tl.tuple, column: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    """The sums of each line. A step takes some channels of one column of the filter."""
    x, w = factors[0], factors[1]
    image, exists, start, large = windows
    HEIGHT: tl.constexpr = OP.filter[1]
    WIDTH: tl.constexpr = OP.filter[2]
    STEPS_OF_A_TAP: tl.constexpr = OP.C // OP.tile_depth
    starts = pixel_address(image, start, large, OP) * OP.C
    filters = address(column, OP) * (OP.taps * OP.C)
    lane = tl.arange(0, OP.tile_depth)
    sums: tl.tuple = ()
    for _ in tl.static_range(OP.strip_lines):
        sums += (no_sums(OP),)

    for step in range(WIDTH * STEPS_OF_A_TAP):
        tap = quotient(step, STEPS_OF_A_TAP, OP)
        c = (step - tap * STEPS_OF_A_TAP) * OP.tile_depth + lane
        across = tap * OP.dilations[2]
        in_image = exists & inside(start[2] + across, large[2])
        patches: tl.tuple = ()
        for down in tl.static_range(OP.strip_lines + HEIGHT - 1):
            element = pixel_address(0, (0, down, across), large, OP) * OP.C + c[None, :]
            mask = in_image & inside(start[1] + down, large[1])
            patches += (load_patches(x + (starts + element), mask, zeros, OP),)
        for down in tl.static_range(HEIGHT):
            weight = (down * WIDTH + tap) * OP.C + c[:, None]
            weights = tl.load(w + (filters + weight), column < OP.K, 0.0)
            before, sums = sums, ()
            for line in tl.static_range(OP.strip_lines):
                more = multiply_add(patches[line + down], weights, before[line], OP)
                sums += (less_weight_zero_points(patches[line + down], True, zeros, more, OP),)
    return sums


@triton.jit
def conv_forward_lines(
    factors: tl.tuple, epilogue: tl.tuple, geometry: tl.tuple, clamp: tl.tuple, OP: tl.constexpr
) -> None:
    """A row of the tile is a strip of OP.strip_lines pixels."""
    batch, large, small, pads = geometry
    prefetch(factors[1], OP.result_size, OP)
    strip, _, column = tile_of(tl.program_id(0), 1, OP.K, OP)
    image, place = position_of(strip, (1, tl.cdiv(small[1], OP.strip_lines), small[2]), OP)
    top, exists = place[1] * OP.strip_lines, image < batch
    start = window_start((0, top, place[2]), pads, OP)

    await_inputs(OP)
    bias = load_bias(epilogue, column, column < OP.K, OP)
    zeros = load_zero_points(factors, column, column < OP.K, OP)
    correction = load_correction(factors, zeros, column, column < OP.K, OP.taps * OP.C, OP)
    sums = strip_sums(factors, zeros, (image, exists, start, large), column, OP)
    let_next_start(OP)
    for line in tl.static_range(OP.strip_lines):
        offset = pixel_address(image, (0, top + line, place[2]), small, OP) * OP.K + column
        masks = exists & (top + line < small[1]), column < OP.K
        total = corrected(sums[line], correction, OP)
        store_biased(total, (epilogue, bias, clamp), offset, column, masks, OP)
