"""The attributes of a transposed convolution, checked and normalised."""

from dataclasses import replace

import onnx_ir as ir

from ckconv_ort.ops import AutoPad, Dims, Transposition, Window
from ckconv_ort.ops.windows import split_pads
from ckconv_ort.passes.analysis.attributes import get_ints
from ckconv_ort.passes.analysis.nodes import Disagreement, Refusal, malformed
from ckconv_ort.passes.analysis.sizes import Shape, static
from ckconv_ort.passes.analysis.windows import check_kernel_shape, read_auto_pad, stated_window


def transposed_window(
    node: ir.Node, filter_: Dims, image: Shape, strict: bool = True
) -> tuple[Window, Transposition]:
    """Explicit pads, unless they depend on a dynamic size, as only those of an output_shape do.

    Where runtimes disagree and it is not `strict`, the result is ONNX Runtime's.
    """
    check_kernel_shape(node, filter_)
    window, rank = stated_window(node, filter_), len(filter_)
    extra = get_ints(node, "output_padding", (0,) * rank)
    if len(extra) != rank or min(extra) < 0:
        raise malformed(node, f"output_padding is {list(extra)}, not {rank} numbers of 0 or more")
    auto_pad = read_auto_pad(node)
    side: AutoPad = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
    unpadded = replace(window, pads_begin=(0,) * rank, pads_end=(0,) * rank)

    if wanted := _output_shape(node, rank):
        whole = static(Transposition(extra).output_image(unpadded, image))
        if whole is None:
            return replace(unpadded, auto_pad=side), Transposition(extra, wanted)
        excess = [size - target for size, target in zip(whole, wanted, strict=True)]
        window = _cut(window, excess, side)
        extra = tuple(more + max(-over, 0) for more, over in zip(extra, excess, strict=True))
    elif auto_pad.startswith("SAME"):
        excess = [window.span(axis) + extra[axis] - window.strides[axis] for axis in range(rank)]
        if strict and min(excess) < 0:
            raise Disagreement(f"runtimes disagree on {auto_pad} with a stride past the window")
        window = _cut(window, excess, side)

    # Elements that are added and then cut off again would make one problem look like two.
    shared = [min(pair) for pair in zip(extra, window.pads_end, strict=True)]
    window = replace(window, pads_end=_less(window.pads_end, shared))
    transposition = Transposition(_less(extra, shared))
    result = transposition.output_image(window, image)
    if any(isinstance(size, int) and size < 1 for size in result):
        raise Refusal("its pads leave nothing of its result")
    return window, transposition


def _output_shape(node: ir.Node, rank: int) -> Dims:
    """Some exporters put the batch and the channels in front, and some runtimes take that."""
    stated = get_ints(node, "output_shape")
    if stated and (len(stated) not in (rank, rank + 2) or min(stated[-rank:]) < 1):
        raise malformed(node, f"output_shape is {list(stated)}, not {rank} positive numbers")
    return stated[-rank:]


def _cut(window: Window, excess: list[int], side: AutoPad) -> Window:
    begins, ends = zip(*(split_pads(total, side) for total in excess), strict=True)
    return replace(window, pads_begin=begins, pads_end=ends)


def _less(values: Dims, amounts: list[int]) -> Dims:
    return tuple(value - amount for value, amount in zip(values, amounts, strict=True))
