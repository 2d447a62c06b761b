"""The tensors that a workload reads and writes, channels-last, under their names in a pack."""

import math
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import quantized_noise
from ckconv_ort.ops import Dims, DType, OperandKind, QuantizedConvProblem, Workload
from ckconv_ort.runtime.workbench import Array

# A larger tensor repeats its numbers. A prime falls in step with no axis.
_PERIOD = 262_147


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
    problem, (x, weights, y) = workload.problem, _three_tensors(workload)
    if problem.direction == "backward_weight":
        return {"dy": y, "x": x}
    if problem.is_gradient:
        return {"dy": y, "w": weights}
    kinds = {f"e{number}": kind for number, kind in enumerate(problem.epilogue.operands)}
    types = {"x": x, "w": weights}
    for operand in problem.inputs[2:]:
        name = operand.name.lower()
        is_scalar = name == "xz" or kinds.get(name) is OperandKind.scalar
        shape = y.shape if operand.batched else (1,) if is_scalar else y.shape[-1:]
        types[name] = TensorType(shape, DType(int(operand.type)), operand.batched)
    return types


def output_type(workload: Workload) -> TensorType:
    problem, (x, weights, y) = workload.problem, _three_tensors(workload)
    if not problem.is_gradient:
        return y
    return x if problem.direction == "backward_data" else weights


def seeded_inputs(workload: Workload, seed: int = 0) -> dict[str, Array]:
    """Noise that keeps the result near one, and an expression within its domain."""
    check_memory(workload)
    types, generator = input_types(workload), np.random.default_rng(seed)
    counts = {name: min(math.prod(each.shape), _PERIOD) for name, each in types.items()}
    if isinstance(workload.problem, QuantizedConvProblem):
        numbers = quantized_noise.numbers_for(workload.problem, counts, generator)
    else:
        numbers = _numbers_for(workload, counts, generator)
    rounded = {name: numbers[name].astype(numpy_type(each.dtype)) for name, each in types.items()}
    return {name: np.resize(rounded[name], each.shape) for name, each in types.items()}


def _numbers_for(
    workload: Workload, counts: dict[str, int], generator: np.random.Generator
) -> dict[str, Array]:
    steps = workload.problem.epilogue.expression
    positive = any(step.operator in quantized_noise.NEED_POSITIVE for step in steps)
    if workload.problem.direction == "backward_weight":
        # The fourth root keeps both inputs among fp16's normal numbers.
        scales = dict.fromkeys(("dy", "x"), max(workload.rows, 1) ** -0.25)
    else:
        terms = workload.weights // output_type(workload).shape[-1]
        scales = {"w": terms ** (-1 if positive else -0.5)}
    noise = partial(generator.uniform, 0.5, 1.5) if positive else generator.normal
    return {name: noise(size=count) * scales.get(name, 1) for name, count in counts.items()}


def check_memory(workload: Workload) -> None:
    """Refuses what would surely end in the process being killed."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if workload.least_bytes > memory:
        raise CkConvError(
            f"the tensors take {workload.least_bytes / 2**30:,.0f} GiB, "
            f"and this machine has {memory / 2**30:,.0f} GiB"
        )


def _three_tensors(workload: Workload) -> tuple[TensorType, TensorType, TensorType]:
    """The layer's input, weights and output."""
    problem = workload.problem
    x, w, y = (DType(int(each.type)) for each in (*problem.inputs[:2], *problem.outputs))
    return (
        TensorType(workload.input_shape(), x, batched=True),
        TensorType(workload.weight_shape(), w),
        TensorType(workload.output_shape(), y, batched=True),
    )
