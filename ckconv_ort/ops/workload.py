"""A problem together with the sizes of its runs."""

import math
from dataclasses import dataclass, field
from typing import Generic

from typing_extensions import TypeVar

from ckconv_ort.ops.convolution import ConvProblem, Transposition
from ckconv_ort.ops.declaration import Dims
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.layouts import AxisOrder
from ckconv_ort.ops.windows import split_pads

DYNAMIC = -1  # A size that a model leaves to each run.
_Problem_co = TypeVar("_Problem_co", covariant=True, default=ConvProblem)


@dataclass(frozen=True, slots=True)
class Workload(Generic[_Problem_co]):
    """`image` is the size of the node's X, so the small image of a transposed convolution.

    One run of a matrix product has no image, and its rows are the batch.
    The properties are those of a convolution with no dynamic size.
    """

    problem: _Problem_co
    batch: int = DYNAMIC
    image: Dims = (DYNAMIC,)
    # A tensor, or one image where it has a batch, may reach 2 GiB in some run of the model.
    may_be_huge: bool = field(default=False, repr=False)
    node: str = field(default="", repr=False, compare=False)  # Its name, for the log.

    def __repr__(self) -> str:
        return f"<Workload {self}>"

    def __str__(self) -> str:
        """A convolution's sizes in one line, which leaves out what is at its default."""
        if not isinstance(problem := self.problem, ConvProblem):
            return f"{problem} N={self.batch} image={self.image}"
        window, transposition = problem.window, problem.transposition
        c, k = problem.layer_channels
        types = dict.fromkeys(
            DType(int(x.type)).name for x in (problem.inputs[0], *problem.outputs)
        )
        parts = [
            "transposed" if transposition else problem.direction,
            "tf32" if problem.tf32 else "->".join(types),
            f"N={self.batch} G={problem.groups} C={c} K={k}",
        ]
        ones, zeros = (1,) * window.rank, (0,) * window.rank
        for name, sizes, default in (
            ("image", self.image, ()),
            ("filter", window.filter, ()),
            ("strides", window.strides, ones),
            ("dilations", window.dilations, ones),
            ("pads", window.pads_begin, zeros),
            ("pads_end", window.pads_end, window.pads_begin),
            ("output_padding", transposition.output_padding if transposition else zeros, zeros),
        ):
            if sizes != default:
                parts.append(f"{name}={'x'.join(map(str, sizes))}")
        return " ".join(parts)

    def input_shape(self: "Workload", layout: str = "channels_last") -> Dims:
        """Of the layer's x, and so of its gradient."""
        shape = self.batch, *self.image, self.problem.layer_channels[0]
        return AxisOrder.of_images(layout).shape_of(shape, self.problem.groups)

    def weight_shape(
        self: "Workload", layout: str = "channels_last", weight_layout: str | None = None
    ) -> Dims:
        """Of w and its gradient. `layout` is the images', and gives the default of the other."""
        problem, images = self.problem, AxisOrder.of_images(layout)
        shape = problem.out_channels, *problem.window.filter, problem.in_channels // problem.groups
        return AxisOrder.of_weights(weight_layout, images).shape_of(shape, problem.groups)

    def output_shape(self: "Workload", layout: str = "channels_last") -> Dims:
        """Of the layer's y, and so of dy."""
        image = self.in_image if self.problem.transposition else self.out_image
        shape = self.batch, *image, self.problem.layer_channels[1]
        return AxisOrder.of_images(layout).shape_of(shape, self.problem.groups)

    def one_run(self: "Workload", batch: int) -> "Workload":
        if self.problem.window.rank:
            return Workload(self.problem, batch, self.image)
        return Workload(self.problem, batch * math.prod(self.image), ())

    def admits(self: "Workload", run: "Workload") -> bool:
        """Whether it may take the sizes of `run`, which is of the same problem."""
        if DYNAMIC in self.image:
            return not run.image or self.batch in (DYNAMIC, run.batch)
        own = self.one_run(1 if self.batch == DYNAMIC else self.batch)
        if self.batch == DYNAMIC and own.batch:
            return own.image == run.image and run.batch % own.batch == 0
        return (own.batch, own.image) == (run.batch, run.image)

    @property
    def in_image(self: "Workload") -> Dims:
        """The forward convolution's input."""
        if self.problem.transposition is None:
            return self.image
        return self.problem.transposition.output_image(self.problem.window, self.image)

    @property
    def out_image(self: "Workload") -> Dims:
        """The forward convolution's output."""
        if self.problem.transposition is None:
            return self.problem.window.output_image(self.image)
        return self.image

    @property
    def pads_begin(self: "Workload") -> Dims:
        """The padding before each axis of `in_image`, with an `auto_pad` resolved."""
        window, transposition = self.problem.window, self.problem.transposition
        if transposition is None or window.auto_pad == "NOTSET":
            return tuple(window.pads(*axis)[0] for axis in enumerate(self.in_image))
        whole = Transposition(transposition.output_padding).output_image(window, self.image)
        sizes = zip(whole, self.in_image, strict=True)
        return tuple(split_pads(size - wanted, window.auto_pad)[0] for size, wanted in sizes)

    @property
    def rows(self: "Workload") -> int:
        """The manifest's `rows`."""
        return self.batch * math.prod(self.out_image)

    @property
    def weights(self: "Workload") -> int:
        problem = self.problem
        return problem.out_channels * problem.window.taps * problem.in_channels // problem.groups

    @property
    def operations(self: "Workload") -> int:
        """Multiplications and additions, those with padding included."""
        return 2 * self.rows * self.weights

    @property
    def least_bytes(self: "Workload") -> int:
        """What it takes to read or write each of its large tensors once."""
        problem = self.problem
        x = self.batch * math.prod(self.in_image) * problem.in_channels
        y = self.rows * problem.out_channels
        if problem.is_gradient:
            return (x + y + self.weights) * problem.dtype.size
        read, written = (y, x) if problem.transposition else (x, y)
        like_result = [each for each in problem.inputs[1:] + problem.outputs if each.batched]
        result_bytes = sum(DType(int(each.type)).size for each in like_result)
        return (read + self.weights) * problem.dtype.size + written * result_bytes
