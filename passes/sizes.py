"""Sizes that are known only at run time, in a form whose equality is a proof."""

from dataclasses import dataclass

from ckconv_ort.problem import Transposition, Window


@dataclass(frozen=True)
class Dynamic:
    """floor((s + offset) / divisor), for the unknown s with the number `symbol`.

    A pair for a symbol stands for the product of a size and a stride.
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
            sizes.append(Dynamic(size.symbol, size.offset + shift * size.divisor, size.divisor))
        else:
            sizes.append(Dynamic((size, stride), shift))
    return tuple(sizes)


def _after_window(window: Window, axis: int, size: Size) -> Size:
    if isinstance(size, int):
        return window.output_size(axis, size)
    # A window maps n to floor((n + shift) / stride), and nested floors merge into one.
    stride = window.strides[axis]
    if window.auto_pad == "NOTSET":
        shift = window.pads_begin[axis] + window.pads_end[axis] - window.span(axis) + stride
    else:
        shift = stride - 1
    return Dynamic(size.symbol, size.offset + shift * size.divisor, size.divisor * stride)
