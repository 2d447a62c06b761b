"""A convolution in plain words, to and from a Workload."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.retyping import type_words, with_dtype
from ckconv_ort.kernels.plan.reading import read_direction
from ckconv_ort.ops import (
    ConvProblem,
    Dims,
    Direction,
    DType,
    Epilogue,
    QuantizedConvProblem,
    Transposition,
    Window,
    Workload,
)

Sizes = int | Iterable[int]

DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
_LARGEST_SIZE = 2**31 - 1


def convolution(
    *,
    in_channels: int,
    out_channels: int,
    image: Iterable[int],
    filter: Sizes,
    batch: int = 1,
    groups: int = 1,
    strides: Sizes = 1,
    dilations: Sizes = 1,
    pads: Sizes = 0,
    pads_end: Sizes | None = None,
    output_padding: Sizes = 0,
    dtype: str = "fp16",
    out_dtype: str | None = None,
    direction: str = "forward",
) -> Workload:
    """Describes one convolution. An integer stands for every axis of `image`.

    Args:
        in_channels, out_channels: The layer's totals over all `groups`, also for its gradients.
        image: The one to three spatial sizes of the layer's input.
        filter, strides, dilations, output_padding: As in ONNX.
        pads, pads_end: The padding before and after each axis; `pads` alone serves for both.
        dtype: "fp32", "tf32", "fp16" or "bf16". Forward and transposed also take "int8" and
            "uint8", whose weights are int8, and the two encodings "fp8" and "fp8_fnuz".
        out_dtype: The result of 8-bit inputs: a float type, or "uint8" for integers. By default
            integers give their sums in int32, and fp8 gives its own type.
        direction: "forward", "backward_data", "backward_weight" or "transposed"; or one of CK's
            names, such as "bwd_weight".

    Returns:
        The problem that `run`, `profile` and a `Registry` take.

    Raises:
        CkConvError: A value is out of range, or the sizes do not fit together.
    """
    plain = None if direction == "transposed" else read_direction(direction, "transposed")
    sizes = tuple(_size("image", each) for each in image) if isinstance(image, Iterable) else ()
    if not 1 <= len(sizes) <= 3:
        raise CkConvError(f"image is {image!r}, not a list of one to three sizes")

    def each_axis(name: str, given: Sizes, least: int = 1) -> Dims:
        values = tuple(given) if isinstance(given, Iterable) else (given,) * len(sizes)
        if len(values) != len(sizes):
            raise CkConvError(f"{name} has {len(values)} values for an image of {len(sizes)} axes")
        return tuple(_size(name, value, least) for value in values)

    begin = each_axis("pads", pads, 0)
    window = Window(
        each_axis("filter", filter),
        each_axis("strides", strides),
        each_axis("dilations", dilations),
        begin,
        begin if pads_end is None else each_axis("pads_end", pads_end, 0),
    )
    c, k = _size("in_channels", in_channels), _size("out_channels", out_channels)
    groups, extra = _size("groups", groups), each_axis("output_padding", output_padding, 0)
    if c % groups or k % groups:
        raise CkConvError(f"{groups} groups do not divide the totals of {c} and {k} channels")
    problem = ConvProblem(DType.fp32, c, k, groups, window)
    if plain:
        if any(extra):
            raise CkConvError("only a transposed convolution has an output_padding")
        problem = replace(problem, direction=plain)
    else:
        problem = replace(problem, in_channels=k, out_channels=c, direction="backward_data")
        problem = replace(problem, transposition=Transposition(extra))
    _check_images(workload := Workload(problem, _size("batch", batch, 0), sizes))
    workload = with_dtype(workload, dtype, out_dtype)
    if plain and workload.problem.transposition:  # Its tensors have other names.
        raise CkConvError(f"in 8 bits, describe this data gradient as the convolution {workload}")
    return workload


def in_direction(layer: Workload, direction: Direction) -> Workload:
    """The work of a layer, plain or transposed, in one direction of its training."""
    problem = layer.problem
    if direction != "forward" and isinstance(problem, QuantizedConvProblem):
        return with_dtype(in_direction(with_dtype(layer, "fp32"), direction), **type_words(problem))
    if direction != "forward":
        problem = replace(problem, epilogue=Epilogue())
    if problem.transposition is None:
        return replace(layer, problem=replace(problem, direction=direction))
    if direction == "forward":
        return layer
    # A transposed layer's data gradient is a plain convolution of its result's gradient.
    direction = "forward" if direction == "backward_data" else direction
    problem = replace(problem, direction=direction, transposition=None)
    plain = Workload(problem, layer.batch, layer.in_image)
    if plain.out_image != layer.image:
        raise CkConvError("a transposed layer's gradients need an output padding below its stride")
    return plain


def words_of(workload: Workload) -> dict[str, Any]:
    """The arguments of `convolution` that give it."""
    problem, window = workload.problem, workload.problem.window
    (c, k), transposition = problem.layer_channels, problem.transposition
    return {
        "direction": "transposed" if transposition else problem.direction,
        **type_words(problem),
        "batch": workload.batch,
        "groups": problem.groups,
        "in_channels": c,
        "out_channels": k,
        "image": workload.image,
        "filter": window.filter,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": window.pads_begin,
        "pads_end": window.pads_end,
        **({"output_padding": transposition.output_padding} if transposition else {}),
    }


def _check_images(workload: Workload) -> None:
    window = workload.problem.window
    if min(workload.in_image) < 1:
        raise CkConvError("the pads leave nothing of the transposed convolution's result")
    if min(workload.out_image) < 1:
        spans = tuple(map(window.span, range(window.rank)))
        raise CkConvError(
            f"the filter spans {spelled(spans)}, more than the image of "
            f"{spelled(workload.image)} with its pads"
        )
    padded = map(sum, zip(workload.in_image, window.pads_begin, window.pads_end, strict=True))
    if max(padded) > _LARGEST_SIZE:
        raise CkConvError("an axis reaches 2^31 elements with its pads")


def _size(name: str, value: Any, least: int = 1) -> int:  # noqa: ANN401
    if not hasattr(value, "__index__") or not least <= value <= _LARGEST_SIZE:
        raise CkConvError(f"{name} holds {value!r}, not an integer from {least} to 2^31 - 1")
    return operator.index(value)


def spelled(sizes: Dims) -> str:
    return "x".join(map(str, sizes)) or "scalar"
