"""Reads the problems out of an optimized model, with the sizes that they are expected to have."""

import math
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from ckconv_ort import ops
from ckconv_ort.errors import CkConvError
from ckconv_ort.model_inputs import Shapes, check_shapes, fed_inputs
from ckconv_ort.problem import Problem


def our_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """The nodes of our domain, in subgraphs and the model's own functions too."""
    functions = (f.graph for f in model.functions.values() if f.domain != ops.DOMAIN)
    for graph in (model.graph, *functions):
        yield from (node for node in graph.all_nodes() if node.domain == ops.DOMAIN)


def problem_of(node: ir.Node) -> Problem:
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    try:
        return ops.decode(node.op_type, attributes)
    except CkConvError as error:
        raise CkConvError(f"node {node.name!r}: {error}") from None


def expected_uses(model: ir.Model, shapes: Shapes | None) -> list[tuple[Problem, int | None]]:
    """Each node's problem with the rows of its result, if known. Writes `shapes` into `model`."""
    if given := check_shapes(model, shapes):
        for name, shape in given.items():
            fed_inputs(model)[name].shape = ir.Shape(shape)
        model = ShapeInferencePass(strict_mode=False)(model).model
    return [(problem_of(node), _rows(node.outputs[0])) for node in our_nodes(model)]


def _rows(result: ir.Value) -> int | None:
    if result.shape is None:
        return None
    known = [size for size in result.shape[:-1] if isinstance(size, int) and size >= 0]
    return math.prod(known) if len(known) == len(result.shape) - 1 else None
