"""A convolution's epilogue as an argument, and the second pass of a split reduction."""

import math
from collections.abc import Callable
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import CLAMP, NULL, Launch, Scalar, Tensor, Variant, tensors_of
from ckconv_ort.kernels.plan.sizes import Size, grid_of
from ckconv_ort.kernels.primitives.arguments import Field, filled, in_vectors, typed
from ckconv_ort.kernels.primitives.kernel import THREADS, Form, Primitive
from ckconv_ort.kernels.primitives.program import LONG, SHORT, Code, Machine, assemble
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem, DType, OperandKind, Problem, QuantizedConvProblem
from ckconv_ort.ops.expression import MAX_OPERANDS

_FINISHING = {SHORT: 4, LONG: 1}  # The width for each machine.


def _finish_form(machine: Machine, is_quantized: bool) -> Form:
    return f"{'Quantized' * is_quantized}Epilogue<{machine.name}>", _FINISHING[machine]


_FINISH_FORMS = (_finish_form(machine, each) for each in (False, True) for machine in _FINISHING)
FINISH_ROWS = Primitive("partial_sums.h", "FinishRows", tuple(_FINISH_FORMS))
SUM_PARTIALS = Primitive("partial_sums.h", "SumPartials")
PARTIALS = Tensor("scratch", DType.fp32)
_NO_OPERANDS = (NULL,) * (MAX_OPERANDS - 1)
_NO_QUANTIZED_OPERAND = NULL, 0, 0
# The `Epilogue` that leaves the sums as they are, in the scratch memory.
TO_PARTIALS: Field = (
    *(typed(PARTIALS), NULL, NULL, -math.inf, math.inf, 0, _NO_OPERANDS),
    SHORT.field(()),
)


def with_epilogue(
    problem: ConvProblem, target: Target, launch: Callable[[Field], Launch], splits: int = 1
) -> Variant:
    """For a forward or backward-data kernel, whose `launch` takes its `EpilogueFor`.

    A split reduction, or an expression that is too long for that kernel, gives it TO_PARTIALS or
    the like. It then stores a slab of the result's shape for each split.
    """
    gemm, code = Gemm(problem), _code_of(problem)
    if splits == 1 and SHORT.runs(code):
        return Variant((launch(_epilogue(gemm, SHORT, code)),))
    machine = SHORT if SHORT.runs(code) and gemm.result_channels % _FINISHING[SHORT] == 0 else LONG
    is_quantized = isinstance(problem, QuantizedConvProblem)
    elements = gemm.result_rows * gemm.result_channels
    finish = FINISH_ROWS.launch(
        target,
        _finish_form(machine, is_quantized),
        grid_of((elements, 4 * THREADS)),
        *(PARTIALS, elements, gemm.result_channels, splits, _epilogue(gemm, machine, code)),
    )
    scratch_bytes = elements * splits * PARTIALS.dtype.size
    first = launch(_raw_sums(gemm, PARTIALS, SHORT) if is_quantized else TO_PARTIALS)
    return Variant((first, finish), scratch_bytes=scratch_bytes)


def summed_over_batch(
    problem: Problem, target: Target, launch: Launch, elements: int, splits: int
) -> Variant:
    """`launch` writes a slab of PARTIALS for each split, or adds to it if its `piece` is not 0."""
    y = typed(in_vectors(tensors_of(problem)[-1], 1))
    fields = PARTIALS, y, Size(elements), splits, Scalar.piece
    finish = replace(
        SUM_PARTIALS.launch(target, (), grid_of((elements, 32)), *fields), stage="finish"
    )
    return Variant((launch, finish), scratch_bytes=Size(elements * splits * PARTIALS.dtype.size))


def _code_of(problem: ConvProblem) -> Code:
    epilogue = problem.epilogue
    return assemble(epilogue.expression, 1 + len(epilogue.operands), holds_first=True)


def _epilogue(gemm: Gemm, machine: Machine, code: Code) -> Field:
    if isinstance(gemm.problem, QuantizedConvProblem):
        return _quantized_epilogue(gemm, machine, code)
    bias, residual, result, *operands = gemm.epilogue
    kinds = enumerate(gemm.problem.epilogue.operands)
    full = sum(1 << number for number, kind in kinds if kind is OperandKind.full)
    pointers = filled(operands, len(_NO_OPERANDS), NULL)
    return typed(result), bias, residual, *CLAMP, full, pointers, machine.field(code)


def _quantized_epilogue(gemm: Gemm, machine: Machine, code: Code) -> Field:
    bias, _, result, *operands = gemm.epilogue
    if result.dtype is DType.int32:
        return _raw_sums(gemm, result, machine)
    kinds = zip(operands, gemm.problem.epilogue.operands, strict=True)
    listed = [
        (in_vectors(x, 1) if kind is OperandKind.scalar else x, x.dtype, kind) for x, kind in kinds
    ]
    array = filled(listed, len(_NO_OPERANDS), _NO_QUANTIZED_OPERAND)
    return _factors(gemm), typed(result), gemm.quantization[0], bias, array, machine.field(code)


def _raw_sums(gemm: Gemm, result: Tensor, machine: Machine) -> Field:
    """The `QuantizedEpilogue` that leaves them as they are."""
    array = (_NO_QUANTIZED_OPERAND,) * len(_NO_OPERANDS)
    return _factors(gemm), (result, DType.fp32), NULL, NULL, array, machine.field(())


def _factors(gemm: Gemm) -> Field:
    _, *zero_points = gemm.quantization
    return gemm.problem.dtype, *(in_vectors(each, 1) for each in zero_points)
