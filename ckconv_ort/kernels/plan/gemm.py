"""A convolution seen as a matrix product, as both CK Tile and Triton compute it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ckconv_ort.kernels.plan.launch import NULL, Launch, Tensor, tensors_of
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, IN_PIXELS, ROWS, Size, ceil_div, product
from ckconv_ort.kernels.plan.tiling import Tiling, Totals, Workgroup
from ckconv_ort.ops import ConvProblem, OperandKind

# Narrow groups merge up to so many channels. More would only multiply more zeros.
MERGED_CHANNELS = 32


@dataclass(frozen=True)
class Gemm:
    problem: ConvProblem

    @property
    def channels(self) -> tuple[int, int]:
        """C and K of one group."""
        problem = self.problem
        return problem.in_channels // problem.groups, problem.out_channels // problem.groups

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        """The tensor that gives the product its rows, and the one that gives it its columns."""
        problem, (a, b, *_) = self.problem, tensors_of(self.problem)
        a = a.in_rows(self.reduced_channels * problem.groups)
        return a, b.in_rows(problem.in_channels) if problem.direction == "backward_weight" else b

    @property
    def result(self) -> Tensor:
        return tensors_of(self.problem)[-1]

    @property
    def phases(self) -> int:
        backward_data = self.problem.direction == "backward_data"
        return math.prod(self.problem.window.strides) if backward_data else 1

    @property
    def columns(self) -> int:
        c, k = self.channels
        by_direction = {"forward": k, "backward_data": c, "backward_weight": c * self.taps}
        return by_direction[self.problem.direction]

    @property
    def taps(self) -> int:
        return self.problem.window.taps

    @property
    def reduced_channels(self) -> int:
        return self.channels[self.problem.direction != "forward"]

    @property
    def result_channels(self) -> int:
        problem = self.problem
        return problem.out_channels if problem.direction == "forward" else problem.in_channels

    @property
    def result_rows(self) -> Size:
        """Of a forward or backward-data result."""
        return ROWS if self.problem.direction == "forward" else BATCH * IN_PIXELS

    @property
    def rows(self) -> Size:
        """Of the product of one group and phase."""
        if self.problem.direction == "backward_weight":
            return Size(self.channels[1])
        if self.problem.direction == "forward":
            return ROWS
        axes = zip(reversed(IN_IMAGE), reversed(self.problem.window.strides), strict=False)
        return BATCH * product(size.in_tiles(stride) for size, stride in axes)

    @property
    def weights(self) -> int:
        return self.problem.out_channels * self.taps * self.channels[0]

    @property
    def lane_bytes(self) -> int:
        """Of the narrowest load."""
        a, b = self.factors
        return math.gcd(16, self.reduced_channels * a.dtype.size, self.channels[0] * b.dtype.size)

    def groups_within(self, channels: int) -> int:
        """The most groups, by powers of two, that have no more than so many channels together."""
        fitting = max(channels // max(self.channels), 1)
        return math.gcd(self.problem.groups, 1 << fitting.bit_length() - 1)

    def merged(self, count: int) -> "Gemm":
        """The product that a kernel computes if it takes `count` groups as one."""
        return Gemm(replace(self.problem, groups=self.problem.groups // count))

    def steps(self, depth: int) -> int:
        """About how many steps of `depth` a forward or backward-data reduction takes."""
        return ceil_div(ceil_div(self.taps, self.phases) * self.reduced_channels, depth)

    def tiles(self, rows: int, columns: int) -> Size:
        """Of one group and phase."""
        return self.rows.in_tiles(rows) * ceil_div(self.columns, columns)

    @property
    def totals(self) -> Totals:
        problem, (a, b) = self.problem, self.factors
        is_sum, pixels = problem.direction == "backward_weight", math.prod(problem.window.strides)
        # Only backward data touches the pixels that the strides skip.
        touched = pixels if problem.direction == "backward_data" else min(pixels, self.taps)
        other = b if is_sum else self.result
        large, small = (a, other) if problem.direction == "forward" else (other, a)
        row_bytes = problem.out_channels * small.dtype.size
        row_bytes += touched * problem.in_channels * large.dtype.size
        results = self.weights if is_sum else self.phases * self.result_channels
        return Totals(2 * self.weights * self._operation_cost, row_bytes, results)

    @property
    def has_narrow_factors(self) -> bool:
        """Of 16 bits at most."""
        return all(factor.dtype.size <= 2 for factor in self.factors)

    @property
    def _operation_cost(self) -> int:
        """Beside one in fp16."""
        return 1 if self.has_narrow_factors else 2 if self.problem.tf32 else 10

    def tiling(
        self,
        tile: tuple[int, int, int],
        launch: Callable[[int], Launch],
        threads: int,
        buffers: int,
    ) -> Tiling:
        """`buffers` counts the steps whose operands shared memory holds at once."""
        problem, (a, b), (rows, columns, depth) = self.problem, self.factors, tile
        a_bytes, b_bytes = rows * depth * a.dtype.size, columns * depth * b.dtype.size
        taps = self.taps if problem.direction == "forward" else 1
        row_bytes = taps * self.channels[0] * b.dtype.size
        is_ragged = buffers > 1 and self.lane_bytes == 16 and row_bytes % 64 != 0
        window_bytes = b_bytes if problem.direction == "backward_weight" else a_bytes
        workgroup = Workgroup(
            threads,
            shared_bytes=buffers * (a_bytes + b_bytes),
            sums=rows * columns,
            loaded_bytes=a_bytes + b_bytes,
            lane_bytes=self.lane_bytes,
            steps_in_flight=max(buffers - 1, 1),
            operations=2 * rows * columns * depth * self._operation_cost,
            # The matrix units take 64 rows at a time, and read all columns for each such band.
            matrix_bytes=a_bytes + ceil_div(rows, 64) * b_bytes,
            ragged_bytes=b_bytes * is_ragged,
            gathered=window_bytes / (a_bytes + b_bytes),
            byte_type=b.dtype.name if b.dtype.size == 1 else "",
        )
        workgroups = problem.groups * self.phases * ceil_div(self.columns, columns)
        if problem.direction == "backward_weight":
            workgroups *= ceil_div(self.channels[1], rows)
            return Tiling(depth, workgroups, 0, launch, workgroup, self.totals)
        return Tiling(rows, workgroups, self.steps(depth), launch, workgroup, self.totals)

    @cached_property
    def epilogue(self) -> tuple[Tensor, ...]:
        """The bias, the residual, the result, and the operands of the epilogue's expression."""
        given, channels = {t.name: t for t in tensors_of(self.problem)}, self.result_channels
        z = given.get("z", replace(self.result, present=False))
        operands = (
            given[f"e{number}"].in_rows(channels if kind is OperandKind.full else 0)
            for number, kind in enumerate(self.problem.epilogue.operands)
        )
        return given.get("b", NULL), z.in_rows(channels), self.result.in_rows(channels), *operands

    @cached_property
    def quantization(self) -> tuple[Tensor, Tensor, Tensor]:
        """S, Xz and Wz of a quantized product. A zero point may be absent."""
        given, (x, w) = {t.name: t for t in tensors_of(self.problem)}, self.factors
        xz, wz = Tensor("xz", x.dtype, present=False), Tensor("wz", w.dtype, present=False)
        return given["s"], given.get("xz", xz), given.get("wz", wz)
