"""Reads the problems out of an optimized model, with the sizes that they are expected to have."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from ckconv_ort import ops
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES
from ckconv_ort.model.inputs import Shapes, check_shapes, fed_inputs
from ckconv_ort.model.map_types import infer_shapes
from ckconv_ort.ops import (
    DYNAMIC,
    ConvProblem,
    CubicResizeProblem,
    DType,
    ImageProblem,
    Problem,
    ResizeProblem,
    Workload,
)
from ckconv_ort.ops.declaration import LARGEST
from ckconv_ort.passes.analysis import attributes
from ckconv_ort.passes.analysis.nodes import label


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those in subgraphs and the model's own functions too."""
    functions = (f.graph for f in model.functions.values() if f.domain != ops.DOMAIN)
    return (node for graph in (model.graph, *functions) for node in graph.all_nodes())


def our_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if node.domain == ops.DOMAIN]


def needs_optimizing(model: ir.Model, dtype: str | None) -> bool:
    """For the commands that take an original or an optimized model."""
    if (is_optimized := bool(our_nodes(model))) and dtype:
        raise CkConvError("the model is optimized already, so --dtype cannot change its type")
    return not is_optimized


def problem_of(node: ir.Node) -> Problem:
    """Its error names the node."""
    try:
        return attributes.problem_of(node)
    except CkConvError as error:
        raise CkConvError(f"node {node.name!r}: {error}") from None


def index_of_x(problem: Problem) -> int:
    """Among a node's inputs."""
    return -1 if isinstance(problem, ConvProblem) and problem.is_gradient else 0


def expected_workloads(model: ir.Model, shapes: Shapes | None) -> list[Workload[Problem]]:
    """What each node needs of a pack. Writes `shapes` into `model`."""
    # Other sizes than `shapes` have to run too, so this goes by the model's own.
    problems = {node: problem_of(node) for node in our_nodes(model)}
    huge = {node: _may_be_huge(node, problem) for node, problem in problems.items()}
    if given := check_shapes(model, shapes):
        for name, shape in given.items():
            fed_inputs(model)[name].shape = ir.Shape(shape)
        infer_shapes(model)
        enlarging = {node: each for node, each in problems.items() if _enlarged_rank(each)}
        while _size_results(enlarging):
            infer_shapes(model)
    return [replace(_workload(n, problems[n], huge[n]), node=label(n)) for n in problems]


def _enlarged_rank(problem: Problem) -> int | None:
    """That of X, for an op whose result's sizes ONNX cannot infer, though they follow from X's."""
    if isinstance(problem, ResizeProblem | CubicResizeProblem):
        return len(problem.scales) or None
    if isinstance(problem, ConvProblem) and problem.transposition:
        return problem.window.rank + 2
    return None


def _size_results(waiting: dict[ir.Node, Problem]) -> bool:
    """Takes out the nodes whose X has its sizes, and says whether a result gained its own."""
    has_sized = False
    for node in [each for each in waiting if each.inputs and _product(each.inputs[0], slice(None))]:
        problem, x, y = waiting.pop(node), node.inputs[0], node.outputs[0]
        assert x is not None and x.shape is not None
        if len(x.shape) == _enlarged_rank(problem) and _product(y, slice(None)) is None:
            with contextlib.suppress(OverflowError):  # The library reports an impossible size.
                (shape,) = problem.output_shapes(x.shape.numpy())
                if all(0 < size <= LARGEST for size in shape):
                    y.shape, has_sized = ir.Shape(shape), True
    return has_sized


def _workload(node: ir.Node, problem: Problem, may_be_huge: bool) -> Workload[Problem]:
    x = node.inputs[index_of_x(problem)] if node.inputs else None
    if x is None or x.shape is None or len(x.shape) < 2:
        return Workload(problem, may_be_huge=may_be_huge)
    batch, *image, _ = (n if isinstance(n, int) and n >= 0 else DYNAMIC for n in x.shape)
    # The library reports a tensor of the wrong rank.
    fits = not isinstance(problem, ConvProblem) or problem.window.rank in (0, len(image))
    return Workload(problem, batch, tuple(image) if fits else (DYNAMIC,), may_be_huge)


def _may_be_huge(node: ir.Node, problem: Problem) -> bool:
    """Counts a tensor of fixed sizes whole, and another by the least that a launch takes of it."""
    piece = slice(1, None) if isinstance(problem, ImageProblem) else slice(None)
    if isinstance(problem, ConvProblem) and not problem.window.rank:
        piece = slice(-1, None)
    tensors = (*node.inputs, *node.outputs)
    counts = (_product(tensor, slice(None)) or _product(tensor, piece) for tensor in tensors)
    return any(count is None or count * DType.fp32.size > MAX_NARROW_BYTES for count in counts)


def _product(value: ir.Value | None, axes: slice) -> int | None:
    if value is None or value.shape is None:
        return None
    sizes = value.shape[axes]
    known = [size for size in sizes if isinstance(size, int) and size >= 0]
    return math.prod(known) if len(known) == len(sizes) else None
