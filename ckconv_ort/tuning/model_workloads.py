"""The convolutions of a model with their sizes, which only a run tells for every kind of model."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.runners import needs_wide_offsets
from ckconv_ort.model import Feeds
from ckconv_ort.ops import ConvProblem, DType, Workload
from ckconv_ort.passes.analysis.nodes import Names
from ckconv_ort.runtime.model_problems import index_of_x, our_nodes, problem_of
from ckconv_ort.runtime.probing import name_nodes, profile_nodes
from ckconv_ort.runtime.sessions import open_session, register, unoptimized


def workloads_of(model: ir.Model, feeds: Feeds) -> tuple[Counter[Workload], int]:
    """How often each comes in one run on the CPU, and how many convolutions that run never met.

    It leaves out those that have no choice of kernels: an empty batch, and an image past 2 GiB.
    """
    name_nodes(model)
    problems = {node: problem_of(node) for node in our_nodes(model)}
    convolutions = {node: each for node, each in problems.items() if isinstance(each, ConvProblem)}
    if not convolutions:
        raise CkConvError("the model has no convolution that we run: `ckconv inspect` says why")
    workloads, met = Counter[Workload](), set()
    for node, shape in _shapes_of_x(model, convolutions, feeds):
        met.add(node)
        layer = Workload(_unclamped(convolutions[node]), image=tuple(shape[1:-1]))
        if (workload := layer.one_run(shape[0])).batch and not needs_wide_offsets(workload):
            workloads[workload] += 1
    return workloads, len(convolutions) - len(met)


def _shapes_of_x(
    model: ir.Model, convolutions: Mapping[ir.Node, ConvProblem], feeds: Feeds
) -> Iterator[tuple[ir.Node, list[int]]]:
    """Each time that a node runs, in the model's order."""
    names, shapes = Names(model), defaultdict(list)
    readers = {n: n if p.op.has_cpu_kernel else _reader(n, names) for n, p in convolutions.items()}
    for name, event in profile_nodes(model, _open, ort.SessionOptions(), feeds, runs=1):
        shapes[name].append(event["args"]["input_type_shape"])
    for node, reader in readers.items():
        if reader is not node and reader.graph is not None:
            reader.graph.remove(reader, safe=True)
        for inputs in shapes[str(reader.name)]:
            (shape,) = inputs[index_of_x(convolutions[node])].values()
            yield node, shape


def _reader(node: ir.Node, names: Names) -> ir.Node:
    """Adds one of its X, as the profiler sees no op that is inlined. Shape would refuse fp8."""
    reader = ir.node("Cast", node.inputs[:1], {"to": int(DType.fp32)}, name=names.fresh("sizes"))
    reader.outputs[0].name = names.fresh("sizes")
    node.prepend(reader)
    return reader


def _open(path: Path, options: ort.SessionOptions) -> ort.InferenceSession:
    # The runtime would rename the nodes of a branch that it folds.
    return open_session(path, unoptimized(options), register(options))


def _unclamped(problem: ConvProblem) -> ConvProblem:
    """The clamp is a launch argument, so layers that differ only in it share a winner."""
    epilogue = replace(problem.epilogue, clamp_min=-math.inf, clamp_max=math.inf)
    return replace(problem, epilogue=epilogue)
