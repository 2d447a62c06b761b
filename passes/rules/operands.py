"""The checks that rules share."""

import typing
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ckconv_ort.ops import FLOATS, ConvProblem, Dims, DType
from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Refusal, malformed, optional_input
from ckconv_ort.passes.analysis.sizes import Shape, static
from ckconv_ort.passes.rewriting.matches import IMAGE_RANKS
from ckconv_ort.passes.rewriting.rewriter import Rewriter


def weight_shape(weight: ir.Value, facts: Facts) -> Dims:
    if (shape := static(facts.shape(weight))) is None:
        raise Refusal("the shape of its weight is not known before the run")
    if 0 in shape:
        raise Refusal("its weight is empty")
    return shape


def read_weight(node: ir.Node, weight: ir.Value, rewriter: Rewriter) -> tuple[ConvProblem, Dims]:
    """The forward problem of this weight, still without a window, and the filter's sizes."""
    shape = weight_shape(weight, rewriter.facts)
    problem = grouped_problem(node, shape, DType.fp32)
    if len({rewriter.facts.dtype(value) for value in filter(None, node.inputs)} - {None}) > 1:
        raise malformed(node, "its inputs differ in type")
    dtype, tf32 = rewriter.compute_dtype(node.outputs[0]), rewriter.types.uses_tf32(node)
    return replace(problem, dtype=dtype, tf32=tf32), shape[2:]


def grouped_problem(node: ir.Node, weight: Dims, dtype: DType) -> ConvProblem:
    if len(weight) < 3:
        raise malformed(node, f"its weight has rank {len(weight)}, not 3 or more")
    groups = get_int(node, "group", 1)
    if groups < 1 or weight[0] % groups:
        side = "input" if "Transpose" in node.op_type else "output"
        raise malformed(node, f"{groups} groups do not divide its {weight[0]} {side} channels")
    return ConvProblem(dtype, weight[1] * groups, weight[0], groups)


def input_shape(node: ir.Node, x: ir.Value, channels: int, rank: int, facts: Facts) -> Shape:
    """The shape of an input that must have these channels and `rank` spatial axes."""
    shape = facts.shape(x) or facts.unknown(rank + 2)
    if len(shape) != rank + 2:
        raise malformed(node, f"its input has rank {len(shape)}, and its weight {rank + 2}")
    if isinstance(shape[1], int) and shape[1] != channels:
        raise malformed(node, f"its input has {shape[1]} channels, and its weight takes {channels}")
    return (shape[0], channels, *shape[2:])


def image_shape(
    x: ir.Value, rewriter: Rewriter, among: Iterable[DType] = FLOATS
) -> tuple[Shape, int]:
    """The shape and the channels of [N, C, image...]."""
    rewriter.stored_dtype(x, among)
    shape = rewriter.shape(x)
    if len(shape) not in IMAGE_RANKS:
        raise Refusal(f"its input has rank {len(shape)}, not 3 to 5")
    if not isinstance(shape[1], int) or not shape[1]:
        raise Refusal("its number of channels is not known before the run")
    return shape, shape[1]


def integers(node: ir.Node, index: int, role: str, rewriter: Rewriter) -> Dims:
    """The numbers in a short input, or none if it is absent."""
    if (value := optional_input(node, index)) is None:
        return ()
    elements = rewriter.facts.elements(value)
    numbers = tuple(element for element in elements or () if isinstance(element, int))
    if numbers != elements:
        raise Refusal(f"its {role} are not known before the run")
    return numbers


def are_known(value: ir.Value | None, facts: Facts) -> bool:
    """Whether `integers` can give the numbers in an input."""
    elements = () if value is None else facts.elements(value)
    return elements is not None and all(isinstance(element, int) for element in elements)


def in_int64(numbers: ir.Value, rewriter: Rewriter) -> ir.Value:
    """Numbers in int32 are always on the host."""
    return rewriter.cast(numbers, rewriter.stored_dtype(numbers, DType), DType.int64)


def require_data(node: ir.Node, facts: Facts) -> None:
    """Refuses a node whose result belongs on the host, or among the weights."""
    if facts.is_from_sizes(node.outputs[0]):
        raise Refusal("it computes with sizes, which are on the host")
    if all(facts.tensor(value) is not None for value in filter(None, node.inputs)):
        raise Refusal("its inputs are all constant")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Refusal(f"it names the axis {axis} of a tensor of rank {rank}")
    return axis % rank


def choice(node: ir.Node, attribute: str, literal: object, default: str) -> Any:  # noqa: ANN401
    """A string attribute, if it is one of those that a `Literal` type allows."""
    if (value := get_string(node, attribute, default)) not in typing.get_args(literal):
        raise Refusal(f"there is no kernel for the {attribute} {value!r}")
    return value
