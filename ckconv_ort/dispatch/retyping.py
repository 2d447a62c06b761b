"""Gives a convolution the types that a user names."""

from dataclasses import replace

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.type_names import plain_name, type_named
from ckconv_ort.ops import (
    FLOATS,
    FLOATS_BY_NAME,
    FP8S,
    QUANTIZED,
    ConvProblem,
    DType,
    Epilogue,
    OperandKind,
    QuantizedConvProblem,
    Quantizing,
    Step,
    Transposition,
    Workload,
)

INTEGERS = ("int8", "uint8")
DTYPES = (*FLOATS_BY_NAME, "tf32", *INTEGERS, "fp8", "fp8_ocp", "fp8_fnuz")


def with_dtype(workload: Workload, dtype: str, out_dtype: str | None = None) -> Workload:
    """In 8 bits, a data gradient becomes the transposed convolution that computes it."""
    if (name := plain_name(dtype)) not in DTYPES:
        raise lacking_type(dtype)
    problem, stored = _unquantized(workload.problem), type_named(name)
    if stored not in QUANTIZED:
        if out_dtype is not None and plain_name(out_dtype) not in (name, stored.name):
            raise CkConvError(
                f"the result of {name} is {stored.name}: {out_dtype} needs 8-bit inputs"
            )
        return replace(workload, problem=replace(problem, dtype=stored, tf32=name == "tf32"))
    if problem.direction == "backward_weight":
        raise CkConvError(f"there are no kernels for a weight gradient in {name}, only in floats")
    if problem.epilogue != Epilogue():
        raise CkConvError(f"no kernel in {name} adds a bias of the output's shape, or clamps")
    workload = replace(workload, problem=problem)
    if problem.is_gradient:
        workload = as_transposed(workload)
    return replace(workload, problem=_quantized(workload.problem, stored, out_dtype))


def lacking_type(name: object) -> CkConvError:
    known = "fp32, tf32, fp16, bf16, int8, uint8, fp8 and fp8_fnuz"
    return CkConvError(f"there are no kernels for {name}, only for {known}")


def type_words(problem: ConvProblem) -> dict[str, str]:
    """The arguments of `with_dtype` that give it its types."""
    if isinstance(problem, QuantizedConvProblem):
        return {"dtype": problem.dtype.name, "out_dtype": problem.out_dtype.name}
    return {"dtype": "tf32" if problem.tf32 else problem.dtype.name}


def as_transposed(gradient: Workload) -> Workload:
    """The layer whose result, for dy, is this data gradient."""
    window, small = gradient.problem.window, gradient.out_image
    reached = Transposition((0,) * window.rank).output_image(window, small)
    sizing = Transposition(tuple(a - b for a, b in zip(gradient.image, reached, strict=True)))
    return replace(gradient, problem=replace(gradient.problem, transposition=sizing), image=small)


def _unquantized(problem: ConvProblem) -> ConvProblem:
    if not isinstance(problem, QuantizedConvProblem):
        return problem
    plain = ConvProblem(DType.fp32, problem.in_channels, problem.out_channels, problem.groups)
    window, transposition = problem.window, problem.transposition
    return replace(plain, window=window, direction=problem.direction, transposition=transposition)


def _quantized(problem: ConvProblem, dtype: DType, out_dtype: str | None) -> QuantizedConvProblem:
    """An 8-bit result is quantized by e0, and for integers has the zero point e1."""
    result, epilogue = _result_type(dtype, out_dtype), Epilogue()
    if result in QUANTIZED:
        operator = Quantizing[f"quantize_{result.name}"]
        scalars = (OperandKind.scalar,) * (operator.arity - 1)
        epilogue = Epilogue(
            expression=(Step(operator, (*range(operator.arity),)),), operands=scalars
        )
    return QuantizedConvProblem(
        *(dtype, problem.in_channels, problem.out_channels, problem.groups, problem.window),
        *(epilogue, problem.direction, problem.transposition),
        out_dtype=result,
        operand_dtypes=(DType.fp32,) * len(epilogue.operands),
    )


def _result_type(dtype: DType, word: str | None) -> DType:
    """The default is MIOpen's."""
    results = (dtype, *FLOATS) if dtype in FP8S else (DType.int32, DType.uint8, *FLOATS)
    if word is None or (dtype in FP8S and plain_name(word) == "fp8"):
        return results[0]
    if (name := plain_name(word).removesuffix("_ocp")) not in (names := [t.name for t in results]):
        choices = f"{', '.join(names[:-1])} or {names[-1]}"
        raise CkConvError(f"the result of {dtype.name} is {choices}, not {word}")
    return DType[name]
