"""The attributes of a convolution, a transposed one or a pool, checked and made a `Window`."""

from dataclasses import replace

import onnx_ir as ir

from ckconv_ort.ops import AutoPad, Dims, Transposition, Window
from ckconv_ort.ops.windows import split_pads
from ckconv_ort.passes.analysis.attributes import get_int, get_ints, get_string
from ckconv_ort.passes.analysis.nodes import Disagreement, Refusal, malformed
from ckconv_ort.passes.analysis.sizes import Dynamic, Shape, Size, roughly, static


def conv_window(node: ir.Node, filter_: Dims, image: Shape) -> Window:
    _check_kernel_shape(node, filter_)
    return _fitting(_read(node, filter_, image), image)


def _check_kernel_shape(node: ir.Node, filter_: Dims) -> None:
    if (stated := get_ints(node, "kernel_shape", filter_)) != filter_:
        raise malformed(node, f"kernel_shape is {list(stated)}, the weight's is {list(filter_)}")


def pool_window(node: ir.Node, image: Shape) -> Window:
    """`ceil_mode` comes back as more padding at the end."""
    window = _read(node, _per_axis(node, "kernel_shape", len(image), ()), image)
    if max(window.dilations) > 1 and get_string(node, "auto_pad", "").startswith("SAME"):
        raise Refusal("runtimes disagree on SAME padding for a dilated pool")
    if rounds_up(node):
        if get_string(node, "auto_pad", "") not in ("", "NOTSET"):
            raise Refusal("runtimes disagree on ceil_mode together with auto_pad")
        if counts_pads(node):
            raise Refusal("ceil_mode and count_include_pad make two kinds of padding")
        if max(window.dilations) > 1 and get_int(node, "count_include_pad", 0):
            raise Refusal("runtimes disagree on the divisor of a dilated pool with ceil_mode")
        ends = zip(window.pads_end, window.strides, strict=True)
        window = replace(window, pads_end=tuple(end + stride - 1 for end, stride in ends))
    pads = window.pads_begin + window.pads_end
    if any(pad >= size for pad, size in zip(pads, 2 * window.filter, strict=True)):
        raise Refusal("a window may lie wholly in the padding")
    if any(_may_step_over(window, axis, size) for axis, size in enumerate(image)):
        raise Refusal("a dilated window may step over all of a small image")
    return _fitting(window, image)


def _may_step_over(window: Window, axis: int, size: Size) -> bool:
    """Whether a window that starts in the padding may have no tap on an axis of that size."""
    stride, dilation = window.strides[axis], window.dilations[axis]
    for number, start in enumerate(range(-window.pads_begin[axis], 0, stride)[:dilation]):
        missed = start % dilation  # No longer axis fits before its next tap.
        length = size if isinstance(size, int) else missed
        overhang = stride - 1 if number == 0 else 0
        exists = start + window.span(axis) <= length + window.pads_end[axis] + overhang
        if exists and 0 < length <= missed:
            return True
    return False


def rounds_up(node: ir.Node) -> bool:
    return bool(get_int(node, "ceil_mode", 0)) and max(get_ints(node, "strides", (1,))) > 1


def short_axes(window: Window, image: Shape) -> list[int]:
    """The dynamic axes that may be shorter than a pool's window, pads and all."""
    return [
        axis
        for axis, size in enumerate(image)
        if not isinstance(size, int) and window.span(axis) > 1 + sum(window.pads(axis, 1))
    ]


def overhung_axes(node: ir.Node, window: Window, image: Shape) -> list[int]:
    """ONNX Runtime rounds towards zero, so a window less than a stride too long still counts."""
    axes = [] if rounds_up(node) else short_axes(window, image)
    return [axis for axis in axes if window.strides[axis] > 1]


def after_pool(node: ir.Node, image: Shape) -> Shape:
    window = pool_window(node, image)
    overhung = overhung_axes(node, window, image)
    return tuple(
        roughly(size) if axis in overhung and isinstance(size, Dynamic) else size
        for axis, size in enumerate(window.output_image(image))
    )


def counts_pads(node: ir.Node) -> bool:
    """Whether an average pool has padding that enters its divisor."""
    padded = any(get_ints(node, "pads")) or get_string(node, "auto_pad", "").startswith("SAME")
    return padded and bool(get_int(node, "count_include_pad", 0))


def _per_axis(node: ir.Node, name: str, rank: int, default: Dims) -> Dims:
    values = get_ints(node, name, default)
    if len(values) != rank or min(values, default=0) < 1:
        raise malformed(node, f"{name} is {list(values)}, not {rank} positive numbers")
    return values


def stated_window(node: ir.Node, filter_: Dims) -> Window:
    """The window as if there were no auto_pad."""
    rank = len(filter_)
    strides = _per_axis(node, "strides", rank, (1,) * rank)
    dilations = _per_axis(node, "dilations", rank, (1,) * rank)
    pads = get_ints(node, "pads", (0,) * (2 * rank))
    if len(pads) != 2 * rank or min(pads) < 0:
        raise malformed(node, f"pads is {list(pads)}, not {2 * rank} numbers of 0 or more")
    if rank > 3:
        raise Refusal(f"it has {rank} spatial axes, and the kernels take 1 to 3")
    return Window(filter_, strides, dilations, pads[:rank], pads[rank:])


def _auto_pad(node: ir.Node) -> str:
    auto_pad = get_string(node, "auto_pad", "") or "NOTSET"
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise malformed(node, f"auto_pad is {auto_pad!r}")
    if auto_pad != "NOTSET" and any(get_ints(node, "pads")):
        raise Refusal("it has both pads and auto_pad, and runtimes disagree on which wins")
    return auto_pad


def _read(node: ir.Node, filter_: Dims, image: Shape) -> Window:
    window, auto_pad = stated_window(node, filter_), _auto_pad(node)
    if auto_pad in ("NOTSET", "VALID"):
        return window
    window = replace(window, auto_pad="SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER")
    same_pads = [_same_pads(window, axis, size) for axis, size in enumerate(image)]
    if None in same_pads:
        return window
    begins, ends = zip(*filter(None, same_pads), strict=True)
    return Window(filter_, window.strides, window.dilations, begins, ends)


def _same_pads(window: Window, axis: int, size: Size) -> tuple[int, int] | None:
    """The pads of one axis under SAME, or None where they depend on a dynamic size."""
    stride, span = window.strides[axis], window.span(axis)
    # A multiple of the stride leaves the most elements behind the last window.
    worst_size = size if isinstance(size, int) else stride
    unread = (worst_size - 1) % stride + 1 - span
    # ONNX's reference leaves unread elements at the end. ONNX Runtime spreads them over both
    # ends, and how it rounds depends on the release: this is the least that any release moves.
    if unread >= (2 if window.auto_pad == "SAME_UPPER" else 3):
        raise Refusal(
            f"runtimes disagree on {window.auto_pad} with a stride of {stride} "
            f"over a window of {span}"
        )
    if isinstance(size, int) or stride == 1 or span == 1:
        return window.pads(axis, worst_size)
    return None


def _fitting(window: Window, image: Shape) -> Window:
    if any(isinstance(size, int) and size < 1 for size in window.output_image(image)):
        raise Refusal("its window is larger than its padded input")
    return window


def transposed_window(
    node: ir.Node, filter_: Dims, image: Shape, strict: bool = True
) -> tuple[Window, Transposition]:
    """Explicit pads, unless they depend on a dynamic size, as only those of an output_shape do.

    Where runtimes disagree and it is not `strict`, the result is ONNX Runtime's.
    """
    _check_kernel_shape(node, filter_)
    window, rank = stated_window(node, filter_), len(filter_)
    extra = get_ints(node, "output_padding", (0,) * rank)
    if len(extra) != rank or min(extra) < 0:
        raise malformed(node, f"output_padding is {list(extra)}, not {rank} numbers of 0 or more")
    auto_pad = _auto_pad(node)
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
    transposition = Transposition(_excess(extra, window.pads_end))
    window = replace(window, pads_end=_excess(window.pads_end, extra))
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


def _excess(values: Dims, others: Dims) -> Dims:
    return tuple(max(value - other, 0) for value, other in zip(values, others, strict=True))
