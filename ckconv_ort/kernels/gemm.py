"""A convolution seen as a matrix product, as both CK Tile and Triton compute it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ckconv_ort.kernels.launch import Launch, Tensor, ceil_div
from ckconv_ort.problem import ConvProblem, DType, OperandKind


@dataclass(frozen=True)
class Tiling:
    """A kernel for a problem, with what the choice of its split needs to know."""

    rows: int  # How many of the manifest's `rows` a workgroup, or one step of its sum, takes.
    workgroups: int  # For that many rows, or for one split of a sum over them.
    steps: int  # Of the reduction, where that does not run over the rows.
    launch: Callable[[int], Launch]  # Given the number of splits.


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
    def weights(self) -> int:
        return self.problem.out_channels * self.taps * self.channels[0]

    def steps(self, depth: int) -> int:
        """About how many steps of `depth` a forward or backward-data reduction takes."""
        return ceil_div(ceil_div(self.taps, self.phases) * self.reduced_channels, depth)

    def tiles(self, rows: int, columns: int) -> str:
        """How many tiles one group's result has, for one phase, as a manifest spells it."""
        problem, column_tiles = self.problem, ceil_div(self.columns, columns)
        if problem.direction == "backward_weight":
            return f"{ceil_div(self.channels[1], rows)}*{column_tiles}"
        if problem.direction == "forward":
            return f"rows/{rows}*{column_tiles}"
        axes = zip("whd", reversed(problem.window.strides), strict=False)
        phase_rows = "*".join(f"in_{axis}/{stride}" for axis, stride in axes)
        return f"batch*{phase_rows}*/{rows}*{column_tiles}"

    def tiling(self, tile: tuple[int, int, int], launch: Callable[[int], Launch]) -> Tiling:
        rows, columns, depth = tile
        workgroups = self.problem.groups * self.phases * ceil_div(self.columns, columns)
        if self.problem.direction == "backward_weight":
            return Tiling(depth, workgroups * ceil_div(self.channels[1], rows), 0, launch)
        return Tiling(rows, workgroups, self.steps(depth), launch)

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
