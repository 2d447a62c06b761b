"""Sizes that are known only at run time, in a form whose equality is a proof."""

from dataclasses import dataclass

from ckconv_ort.ops import Dims, Transposition, Window

# What a dynamic size is taken to be, where only costs depend on it.
_NOMINAL_SIZE = 256


@dataclass(frozen=True)
class Dynamic:
    """floor((s + offset) / divisor), for the unknown s with the number `symbol`.

    A pair for a symbol stands for the product of a size and a stride, or with 1, for `roughly`.
    """

    symbol: "int | tuple[Dynamic, int]"
    offset: int = 0
    divisor: int = 1


Size = int | Dynamic
Shape = tuple[Size, ...]


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The shape, if all of it is known."""
    known = tuple(size for size in shape or () if isinstance(size, int))
    return known if known == shape else None


def stamped(shape: Shape) -> Dims:
    """The shape as an attribute, with -1 for each size that is not proven."""
    return tuple(size if isinstance(size, int) else -1 for size in shape)


def nominal(shape: Shape) -> Dims:
    """Likely sizes: a dynamic batch counts as 1."""

    def guess(size: Size) -> int:
        if isinstance(size, int):
            return size
        symbol = size.symbol
        unknown = _NOMINAL_SIZE if isinstance(symbol, int) else guess(symbol[0]) * symbol[1]
        return max((unknown + size.offset) // size.divisor, 1)

    return tuple(guess(s) if axis or isinstance(s, int) else 1 for axis, s in enumerate(shape))


def is_broadcast(shape: Shape, result: Shape) -> bool:
    """Whether an operand is certain to lack an axis along which the result may vary."""
    if len(shape) != len(result):
        return True
    return any(size == 1 != full for size, full in zip(shape, result, strict=True))


def keeps_order(shape: Shape, perm: Dims) -> bool:
    """Whether a permutation moves nothing but axes of size 1."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def scaled(size: Dynamic, factor: int) -> Dynamic:
    return size if factor == 1 else Dynamic((size, factor))


def roughly(size: Dynamic) -> Dynamic:
    """An unknown that follows from `size`, and differs from it only on very small images."""
    return Dynamic((size, 1))


def factor_of(size: Size) -> Size:
    """The size of which this one is a multiple, so that both are 0 together."""
    match size:
        case Dynamic((Dynamic() as inner, int(times)), 0, 1) if times > 1:
            return factor_of(inner)
    return size


def divided(size: Dynamic, divisor: int, shift: int = 0) -> Dynamic:
    """floor((size + shift) / divisor). Nested floors merge into one."""
    offset, divisor = size.offset + shift * size.divisor, size.divisor * divisor
    if isinstance(size.symbol, tuple) and size.symbol[1] == divisor > 1:
        return divided(size.symbol[0], 1, offset // divisor)
    return Dynamic(size.symbol, offset, divisor)


def after_window(window: Window, image: Shape) -> Shape:
    return tuple(_after_window(window, axis, size) for axis, size in enumerate(image))


def after_transposition(window: Window, transposition: Transposition, image: Shape) -> Shape:
    if transposition.output_shape:
        return transposition.output_shape
    sizes: list[Size] = []
    for axis, size in enumerate(image):
        stride, pads = window.strides[axis], window.pads_begin[axis] + window.pads_end[axis]
        shift = window.span(axis) - stride + transposition.output_padding[axis] - pads
        if isinstance(size, int):
            sizes.append(size * stride + shift)
        elif stride == 1:
            sizes.append(divided(size, 1, shift))
        else:
            sizes.append(Dynamic((size, stride), shift))
    return tuple(sizes)


def _after_window(window: Window, axis: int, size: Size) -> Size:
    if isinstance(size, int):
        return window.output_size(axis, size)
    stride = window.strides[axis]
    if window.auto_pad == "NOTSET":
        shift = window.pads_begin[axis] + window.pads_end[axis] - window.span(axis) + stride
    else:
        shift = stride - 1
    return divided(size, stride, shift)
