"""A convolution seen as a matrix product, as both CK Tile and Triton compute it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ckconv_ort.kernels.plan.cost import Workgroup
from ckconv_ort.kernels.plan.launch import Launch, Tensor
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, IN_PIXELS, ROWS, Size, ceil_div, product
from ckconv_ort.kernels.plan.tiling import Tiling, Totals
from ckconv_ort.ops import ConvProblem, DType, OperandKind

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
        loaded = self.channels[:1] if self.problem.direction == "forward" else self.channels
        return math.gcd(16, *(channels * self.problem.dtype.size for channels in loaded))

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
        problem = self.problem
        pixels = math.prod(problem.window.strides)
        # Only backward data touches the pixels that the strides skip.
        touched = pixels if problem.direction == "backward_data" else min(pixels, self.taps)
        row_bytes = (problem.out_channels + touched * problem.in_channels) * problem.dtype.size
        is_sum = problem.direction == "backward_weight"
        results = self.weights if is_sum else self.phases * self.result_channels
        return Totals(2 * self.weights * self._operation_cost, row_bytes, results)

    @property
    def _operation_cost(self) -> int:
        """Beside one in fp16."""
        if self.problem.dtype is not DType.fp32:
            return 1
        return 2 if self.problem.tf32 else 10

    def tiling(
        self,
        tile: tuple[int, int, int],
        launch: Callable[[int], Launch],
        threads: int,
        buffers: int,
    ) -> Tiling:
        """`buffers` counts the steps whose operands shared memory holds at once."""
        rows, columns, depth = tile
        problem, size = self.problem, self.problem.dtype.size
        step_bytes = (rows + columns) * depth * size
        row_bytes = self.channels[0] * size * (self.taps if problem.direction == "forward" else 1)
        is_ragged = buffers > 1 and self.lane_bytes == 16 and row_bytes % 64 != 0
        workgroup = Workgroup(
            threads,
            shared_bytes=buffers * step_bytes,
            sums=rows * columns,
            loaded_bytes=step_bytes,
            lane_bytes=self.lane_bytes,
            steps_in_flight=max(buffers - 1, 1),
            operations=2 * rows * columns * depth * self._operation_cost,
            # The matrix units take 64 rows at a time, and read all columns for each such band.
            matrix_bytes=(rows + ceil_div(rows, 64) * columns) * depth * size,
            ragged_bytes=columns * depth * size * is_ragged,
        )
        workgroups = problem.groups * self.phases * ceil_div(self.columns, columns)
        if problem.direction == "backward_weight":
            workgroups *= ceil_div(self.channels[1], rows)
            return Tiling(depth, workgroups, 0, launch, workgroup, self.totals)
        return Tiling(rows, workgroups, self.steps(depth), launch, workgroup, self.totals)

    def factors(self) -> tuple[Tensor, Tensor]:
        """The tensors that are multiplied."""
        problem = self.problem
        x = Tensor.of_rows("x", problem.dtype, problem.in_channels)
        w = Tensor("w", problem.dtype, 16)
        if problem.direction == "forward":
            return x, w
        small = "dy" if problem.is_gradient else "x"
        dy = Tensor.of_rows(small, problem.dtype, problem.out_channels)
        return dy, (w if problem.direction == "backward_data" else x)

    def epilogue_tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        """The bias, the residual and the result."""
        problem, channels = self.problem, self.result_channels
        return (
            Tensor("b", DType.fp32, 16, not problem.is_gradient),
            Tensor.of_rows("z", problem.dtype, channels, problem.epilogue.residual),
            Tensor.of_rows("y", problem.dtype, channels),
        )

    def operands(self) -> tuple[Tensor, ...]:
        """Those of the epilogue's expression, beside the clamped sum."""
        return tuple(
            Tensor.of_rows(f"e{number}", self.problem.dtype, self.result_channels)
            if kind is OperandKind.full
            else Tensor(f"e{number}", DType.fp32, 16)
            for number, kind in enumerate(self.problem.epilogue.operands)
        )
