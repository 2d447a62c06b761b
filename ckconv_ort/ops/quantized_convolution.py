"""Convolutions and matrix products of 8-bit tensors."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ckconv_ort.ops.bodies import Value, node, wide
from ckconv_ort.ops.convolution import ConvProblem, Epilogue, OperandKind, Transposition
from ckconv_ort.ops.declaration import IMAGES, RESULT_IMAGES, Attribute, Dims, Op, Operand, require
from ckconv_ort.ops.dtypes import FLOATS, FP8S, QUANTIZED, DType
from ckconv_ort.ops.expression import EXPRESSION, MAX_OPERANDS, Quantizing, from_code
from ckconv_ort.ops.quantized_elementwise import check_quantizing
from ckconv_ort.ops.quantized_fallbacks import Factors
from ckconv_ort.ops.quantized_spelling import evaluate_quantizing
from ckconv_ort.ops.windows import Window


class FallbackProduct(enum.IntEnum):
    """The standard op in which the fallback function multiplies."""

    floats = 0
    # The next three are for an X in uint8 that is not transposed, and W's zero points all alike.
    integers = 1  # ConvInteger or MatMulInteger.
    sums = 2  # The same, for a result in int32.
    requantizing = 3  # QLinearConv. The first step alone reads the sum, and B / S fits int32.
    ck_conv = 4  # As `floats`, for a convolution whose sums need not be exact.


_OPERANDS = 1, MAX_OPERANDS - 1
_QUANTIZATION = (
    Attribute("weight_dtype", DType, dtypes=(DType.int8, *FP8S)),
    Attribute("out_dtype", DType, dtypes=(*FLOATS, DType.uint8, *FP8S, DType.int32)),
    Attribute("has_zero_point", bool),
    Attribute("has_weight_zero_points", bool),
    EXPRESSION,
    Attribute("operands", OperandKind, length=_OPERANDS, optional=True),
    Attribute("operand_dtypes", DType, length=_OPERANDS, dtypes=FLOATS + QUANTIZED, optional=True),
    Attribute("fallback_product", FallbackProduct, in_signature=False),
    Attribute("fallback_unsigned", bool, in_signature=False),
)
_FORM = "has_zero_point", "has_weight_zero_points", "fallback_product", "fallback_unsigned"
_NOT_QUANTIZED = "tf32", "clamp_min", "clamp_max", "expression", "operands"


def _quantized(float_op: str, summary: str) -> Op:
    geometry = ConvProblem.by_op_name[float_op][0].attributes
    return Op(
        float_op.replace("Ck", "CkQuantized"),
        summary,
        (*(each for each in geometry if each.name not in _NOT_QUANTIZED), *_QUANTIZATION),
        (IMAGES, Operand("W", "weight_dtype"), Operand("B", DType.fp32), Operand("S", DType.fp32)),
        (replace(RESULT_IMAGES, type="out_dtype"),),
        aliases=32,
        form=_FORM,
        dtypes=QUANTIZED,
        has_cpu_kernel=False,
        follows_scalars=True,
    )


@dataclass(frozen=True)
class QuantizedConvProblem(ConvProblem):
    """y = expression(sum((X - Xz) (W - Wz)) * S + B, operands...). Padding adds nothing to the sum.

    Integers are summed exactly, in int32. A result in int32 is that sum itself, and S has to be 1
    and B 0. `dtype` is that of X. It is no gradient, and its epilogue has no residual or clamp.
    """

    out_dtype: DType = DType.fp32
    has_zero_point: bool = False  # If not, Xz is 0 and is no input.
    has_weight_zero_points: bool = False
    operand_dtypes: tuple[DType, ...] = ()
    fallback_product: FallbackProduct = field(default=FallbackProduct.floats, compare=False)
    # W was uint8, as some x86 processors saturate when they multiply uint8 by int8.
    fallback_unsigned: bool = field(default=False, compare=False)

    ops = (
        _quantized("CkConv", "`CkConv` of [8-bit tensors](#quantized-ops)"),
        _quantized("CkConvTranspose", "`CkConvTranspose` of 8-bit tensors"),
        _quantized("CkGemm", "`CkGemm` of 8-bit tensors"),
    )

    @property
    def op(self) -> Op:
        return self.ops[1 if self.transposition else 0 if self.window.rank else 2]

    @property
    def weight_dtype(self) -> DType:
        """Also the type of the matrix instructions that it asks for."""
        return self.dtype if self.dtype in FP8S else DType.int8

    @property
    def precision(self) -> DType:
        return self.out_dtype

    @property
    def scalars(self) -> Dims:
        kinds = enumerate(self.epilogue.operands, 1)
        return tuple(number for number, kind in kinds if kind is OperandKind.scalar)

    def to_attributes(self) -> Mapping[str, object]:
        return {**super().to_attributes(), "weight_dtype": self.weight_dtype}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        operands = values.get("operands", ())
        expression = from_code(values.get("expression", ()), 1 + len(operands), Quantizing)
        problem = cls(
            *(values["dtype"], values["in_channels"], values["out_channels"]),
            groups=values.get("group", 1),
            window=Window.from_attributes(values) if "kernel_shape" in values else Window(),
            epilogue=Epilogue(expression=expression, operands=operands),
            operand_dtypes=values.get("operand_dtypes", ()),
            **{name: values[name] for name in ("out_dtype", *_FORM)},
        )
        if "output_padding" not in values:
            return problem
        transposition = Transposition(values["output_padding"], values.get("output_shape", ()))
        return replace(problem, direction="backward_data", transposition=transposition)

    def check(self) -> None:
        super().check()
        expression, kinds = self.epilogue.expression, self.epilogue.operands
        require(len(kinds) == len(self.operand_dtypes), "operand_dtypes for its operands")
        for kind, dtype in zip(kinds, self.operand_dtypes, strict=True):
            require(kind is OperandKind.full or dtype is DType.fp32, f"a {kind.name} in fp32")
        is_scalar = [False, *(kind is OperandKind.scalar for kind in kinds)]
        check_quantizing(expression, is_scalar, self.out_dtype)
        is_sum = self.out_dtype is DType.int32
        require(not (is_sum and expression), "no expression for a result in int32")
        needs_integers = is_sum or self.has_zero_point or self.has_weight_zero_points
        require(self.dtype not in FP8S or not needs_integers, "integers for zero points or int32")
        if self.fallback_product is FallbackProduct.requantizing:
            first = expression[0].operator if expression else None
            require(first is Quantizing.quantize_uint8, "a first step that quantizes to uint8")

    def further_inputs(self) -> list[Operand]:
        operands = enumerate(zip(self.epilogue.operands, self.operand_dtypes, strict=True))
        return [
            *[Operand("Xz")] * self.has_zero_point,
            *[Operand("Wz", DType.int8)] * self.has_weight_zero_points,
            *(Operand(f"E{i}", dtype, kind is OperandKind.full) for i, (kind, dtype) in operands),
        ]

    def fallback(self, opset: int) -> list[Value]:
        expression = self.epilogue.expression
        operands = [f"E{index}" for index in range(len(self.operand_dtypes))]
        first_step, total = None, None
        if self.fallback_product is FallbackProduct.requantizing:
            parameters = (operands[index - 1] for index in expression[0].arguments[1:])
            first_step = self._factors.requantized(*parameters)
        elif self.fallback_product in (FallbackProduct.floats, FallbackProduct.ck_conv):
            total = self._factors.in_floats(self.fallback_product is FallbackProduct.ck_conv)
        else:
            total = self._factors.summed()
            if self.fallback_product is FallbackProduct.integers:
                total = wide(total) * "S" + "B"
        result = evaluate_quantizing(expression, [total, *operands], self.scalars, first_step)
        return [node("Cast", result, to="@out_dtype")]

    @property
    def _factors(self) -> Factors:
        return Factors(
            *(bool(self.window.rank), bool(self.transposition)),
            *(self.has_zero_point, self.has_weight_zero_points, self.fallback_unsigned),
        )
