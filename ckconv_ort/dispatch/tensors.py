"""The tensors that a workload reads and writes, channels-last, under their names in a pack."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import Dims, DType, OperandKind, Operator, Workload
from ckconv_ort.runtime.workbench import Array

# A larger tensor repeats its numbers. A prime falls in step with no axis.
_PERIOD = 262_147
_NEED_POSITIVE = {Operator.sqrt, Operator.log, Operator.reciprocal, Operator.div}


def numpy_type(dtype: DType) -> np.dtype[Any]:
    return ir.DataType[dtype.record.onnx].numpy()


@dataclass(frozen=True)
class TensorType:
    shape: Dims
    dtype: DType
    batched: bool = False

    def empty(self) -> Array:
        return np.empty(self.shape, numpy_type(self.dtype))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size


def input_types(workload: Workload) -> dict[str, TensorType]:
    """In the order of the node's inputs, less the X whose shape alone a data gradient reads."""
    problem, (large, weights, small) = workload.problem, _three_tensors(workload)
    if problem.direction == "backward_weight":
        return {"dy": small, "x": large}
    if problem.is_gradient:
        return {"dy": small, "w": weights}
    result = output_type(workload)
    channels = TensorType(result.shape[-1:], DType.fp32)
    types = {"x": small if problem.transposition else large, "w": weights, "b": channels}
    if problem.epilogue.residual:
        types["z"] = result
    for number, kind in enumerate(problem.epilogue.operands):
        types[f"e{number}"] = result if kind is OperandKind.full else channels
    return types


def output_type(workload: Workload) -> TensorType:
    place = ("backward_data", "backward_weight", "forward").index(workload.problem.direction)
    return _three_tensors(workload)[place]


def seeded_inputs(workload: Workload, seed: int = 0) -> dict[str, Array]:
    """Noise that keeps the result near one, and an expression within its domain."""
    check_memory(workload)
    problem, generator = workload.problem, np.random.default_rng(seed)
    positive = any(step.operator in _NEED_POSITIVE for step in problem.epilogue.expression)
    if problem.direction == "backward_weight":
        # The fourth root keeps both inputs among fp16's normal numbers.
        scales = dict.fromkeys(("dy", "x"), max(workload.rows, 1) ** -0.25)
    else:
        terms = workload.weights // output_type(workload).shape[-1]
        scales = {"w": terms ** (-1 if positive else -0.5)}

    def noise(name: str, tensor: TensorType) -> Array:
        count = min(math.prod(tensor.shape), _PERIOD)
        numbers = generator.uniform(0.5, 1.5, count) if positive else generator.normal(size=count)
        rounded = (numbers * scales.get(name, 1)).astype(numpy_type(tensor.dtype))
        return np.resize(rounded, tensor.shape)

    return {name: noise(name, tensor) for name, tensor in input_types(workload).items()}


def check_memory(workload: Workload) -> None:
    """Refuses what would surely end in the process being killed."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if workload.least_bytes > memory:
        raise CkConvError(
            f"the tensors take {workload.least_bytes / 2**30:,.0f} GiB, "
            f"and this machine has {memory / 2**30:,.0f} GiB"
        )


def _three_tensors(workload: Workload) -> tuple[TensorType, TensorType, TensorType]:
    """The forward convolution's input, weights and output."""
    problem, batch = workload.problem, workload.batch
    filters = (problem.out_channels, *problem.window.filter, problem.in_channels // problem.groups)
    return (
        TensorType((batch, *workload.in_image, problem.in_channels), problem.dtype, batched=True),
        TensorType(filters, problem.dtype),
        TensorType((batch, *workload.out_image, problem.out_channels), problem.dtype, batched=True),
    )
