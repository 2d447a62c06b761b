"""A convolution together with the sizes of one run."""

import math
from dataclasses import dataclass

from ckconv_ort.ops.convolution import ConvProblem, OperandKind
from ckconv_ort.ops.declaration import Dims


@dataclass(frozen=True, slots=True)
class Workload:
    """`image` is the size of the node's X, so the small image of a transposed convolution.

    A matrix product has no image, and its rows are the batch.
    """

    problem: ConvProblem
    batch: int
    image: Dims

    @property
    def in_image(self) -> Dims:
        """The forward convolution's input."""
        if self.problem.transposition is None:
            return self.image
        return tuple(self.problem.transposed_size(*axis) for axis in enumerate(self.image))

    @property
    def out_image(self) -> Dims:
        """The forward convolution's output."""
        if self.problem.transposition is None:
            return self.problem.window.output_image(self.image)
        return self.image

    @property
    def pads_begin(self) -> Dims:
        """The padding before each axis of `in_image`, with an `auto_pad` resolved."""
        window, transposition = self.problem.window, self.problem.transposition
        if transposition is None or window.auto_pad == "NOTSET":
            return tuple(window.pads(*axis)[0] for axis in enumerate(self.in_image))
        pads = []
        for axis, (small, large) in enumerate(zip(self.image, self.in_image, strict=True)):
            reach = (small - 1) * window.strides[axis] + window.span(axis)
            excess = max(reach + transposition.output_padding[axis] - large, 0)
            pads.append((excess + (window.auto_pad == "SAME_LOWER")) // 2)
        return tuple(pads)

    @property
    def rows(self) -> int:
        """The manifest's `rows`."""
        return self.batch * math.prod(self.out_image)

    @property
    def weights(self) -> int:
        problem = self.problem
        return problem.out_channels * problem.window.taps * problem.in_channels // problem.groups

    @property
    def operations(self) -> int:
        """Multiplications and additions, those with padding included."""
        return 2 * self.rows * self.weights

    @property
    def least_bytes(self) -> int:
        """What it takes to read or write each of its large tensors once."""
        problem, epilogue = self.problem, self.problem.epilogue
        x = self.batch * math.prod(self.in_image) * problem.in_channels
        y = self.rows * problem.out_channels
        like_result = epilogue.residual + epilogue.operands.count(OperandKind.full)
        result = y if problem.direction == "forward" else x
        return (x + y + self.weights + like_result * result) * problem.dtype.size
