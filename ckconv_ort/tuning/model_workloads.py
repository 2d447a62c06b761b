"""The convolutions of a model with their sizes, which only a run tells for every kind of model."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.runners import needs_wide_offsets
from ckconv_ort.model import Feeds
from ckconv_ort.ops import ConvProblem, Workload
from ckconv_ort.runtime.model_problems import index_of_x, our_nodes, problem_of
from ckconv_ort.runtime.probing import name_nodes, profile_nodes
from ckconv_ort.runtime.sessions import open_session, register, unoptimized


def workloads_of(model: ir.Model, feeds: Feeds) -> tuple[Counter[Workload], int]:
    """How often each comes in one run on the CPU, and how many convolutions that run never met.

    It leaves out those that have no choice of kernels: an empty batch, and an image past 2 GiB.
    """
    name_nodes(model)
    problems = {str(node.name): problem_of(node) for node in our_nodes(model)}
    convolutions = {name: each for name, each in problems.items() if isinstance(each, ConvProblem)}
    if not convolutions:
        raise CkConvError("the model has no convolution that we run: `ckconv inspect` says why")
    workloads, met = Counter[Workload](), set()
    for name, event in profile_nodes(model, _open, ort.SessionOptions(), feeds, runs=1):
        if problem := convolutions.get(name):
            met.add(name)
            (shape,) = event["args"]["input_type_shape"][index_of_x(problem)].values()
            workload = Workload(_unclamped(problem), image=tuple(shape[1:-1])).one_run(shape[0])
            if workload.batch and not needs_wide_offsets(workload):
                workloads[workload] += 1
    return workloads, len(convolutions) - len(met)


def _open(path: Path, options: ort.SessionOptions) -> ort.InferenceSession:
    # The runtime would rename the nodes of a branch that it folds.
    return open_session(path, unoptimized(options), register(options))


def _unclamped(problem: ConvProblem) -> ConvProblem:
    """The clamp is a launch argument, so layers that differ only in it share a winner."""
    epilogue = replace(problem.epilogue, clamp_min=-math.inf, clamp_max=math.inf)
    return replace(problem, epilogue=epilogue)
