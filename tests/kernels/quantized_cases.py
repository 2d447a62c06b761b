"""The quantized products and expressions that the numerical tests run."""

from dataclasses import replace

from ckconv_ort.ops import (
    DType,
    Epilogue,
    LookupProblem,
    OperandKind,
    QuantizedConvProblem,
    QuantizedElementwiseProblem,
    Transposition,
)
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from kernels.tensor_cases import program
from support.quantized_op import QuantizedConvCase, QuantizedTensorCase
from support.single_op import TensorCase, window

U8, I8, FP8, FNUZ = DType.uint8, DType.int8, DType.fp8, DType.fp8_fnuz
FP32, FP16 = DType.fp32, DType.fp16


def ending(out_dtype, text="", *operands):
    """An operand is "scalar", "channel", or the type of a tensor."""
    kinds = tuple(OperandKind[each if isinstance(each, str) else "full"] for each in operands)
    return {
        "out_dtype": out_dtype,
        "epilogue": Epilogue(expression=program(text), operands=kinds),
        "operand_dtypes": tuple(FP32 if isinstance(each, str) else each for each in operands),
    }


_PAIR = "scalar", "scalar"
REQUANTIZE = ending(U8, "quantize_uint8 0 1 2", *_PAIR)
RESIDUAL = ending(
    U8,
    "quantize_uint8 0 1 2, dequantize_uint8 8 1 2, dequantize_uint8 3 4 5, add 9 10,"
    "quantize_uint8 11 6 7",
    *(*_PAIR, U8, *_PAIR, *_PAIR),
)
SILU = ending(
    U8,
    "quantize_uint8 0 1 2, dequantize_uint8 7 1 2, sigmoid 8, quantize_uint8 9 3 4,"
    "dequantize_uint8 10 3 4, mul 8 11, quantize_uint8 12 5 6",
    *_PAIR * 3,
)
FLOAT_RESIDUAL = ending(FP16, "mul 0 1, add 3 2, relu 4", "channel", FP16)
TO_FP32 = ending(FP32)
SUMS = ending(DType.int32)
LONG_SUMS = SUMS | {"fallback_product": FallbackProduct.sums, "fallback_unsigned": True}


def fp8_residual(dtype):
    text = f"mul 1 2, add 0 4, relu 5, quantize_{dtype.name} 6 3"
    return ending(dtype, text, dtype, "scalar", "scalar")


def conv(channels, image, filter_, end=REQUANTIZE, dtype=U8, zeros="x", groups=1, batch=2, **axes):
    """`zeros` names the factors that have zero points."""
    flags = {"has_zero_point": "x" in zeros, "has_weight_zero_points": "w" in zeros}
    problem = QuantizedConvProblem(
        dtype, *channels, groups, window(filter_, **axes), **flags, **end
    )
    return QuantizedConvCase(problem, image, batch)


def transposed(channels, image, filter_, *others, output_padding=0, **more):
    """`channels` are those that it reads and writes."""
    case = conv(channels[::-1], image, filter_, *others, **more)
    sizing = Transposition((output_padding,) * len(image))
    problem = replace(case.problem, direction="backward_data", transposition=sizing)
    return replace(case, problem=problem)


DENSE = {
    "3x3": conv((32, 48), (9, 7), (3, 3), pads=1),
    "no_zero_point": conv((64, 80), (7, 9), (3, 3), zeros="", pads=1, strides=2),
    "pointwise": conv((80, 96), (6, 11), (1, 1)),
    "signed": conv((32, 32), (6, 5), (3, 3), dtype=I8, pads=1),
    "weight_zero_points": conv((32, 48), (7, 6), (3, 3), zeros="xw", pads=(1, 2)),
    "only_weight_zero_points": conv((48, 32), (5, 6), (1, 1), zeros="w"),
    "stem": conv((3, 32), (17, 15), (7, 7), strides=2, pads=3),
    "eights": conv((24, 40), (8, 7), (1, 1)),
    "odd": conv((5, 7), (6, 9), (2, 3), zeros="xw", pads=(0, 2), pads_end=(1, 0), dilations=(2, 1)),
    "all_padding": conv((16, 16), (2, 2), (2, 2), pads=3, dilations=2),
    "same": conv((16, 32), (8, 7), (3, 4), auto_pad="SAME_LOWER", strides=2),
    "groups": conv((32, 64), (5, 6), (3, 3), zeros="xw", groups=2, pads=1),
    "narrow_groups": conv((32, 32), (5, 6), (3, 3), groups=8, pads=1),
    "1d": conv((32, 16), (41,), (5,), pads=4, dilations=2),
    "3d": conv((16, 16), (3, 4, 5), (3, 3, 3), pads=1),
    "long_sum": conv((1024, 32), (3, 3), (3, 3), LONG_SUMS, zeros="xw", pads=1, batch=1),
    "long_requantized": conv((512, 32), (4, 3), (3, 3), RESIDUAL, pads=1, batch=1),
    "gemm": conv((208, 48), (), (), batch=5),
    "odd_gemm": conv((70, 10), (3,), (), TO_FP32, zeros="xw"),
    "residual": conv((32, 64), (9, 7), (1, 1), RESIDUAL, zeros=""),
    "silu": conv((32, 32), (9, 7), (3, 3), SILU, pads=1),
    "float_residual": conv((32, 32), (5, 7), (3, 3), FLOAT_RESIDUAL, pads=1),
    "transposed": transposed((32, 16), (5, 4), (4, 4), strides=2, pads=1),
    "transposed_gaps": transposed((16, 32), (3, 4), (2, 1), strides=3, output_padding=1),
    "transposed_odd": transposed((6, 10), (7,), (5,), TO_FP32, zeros="xw", groups=2, strides=2),
}
DEPTHWISE = {
    "depthwise": conv((32, 32), (9, 18), (3, 3), groups=32, pads=1),
    "depthwise_strided": conv((24, 24), (9, 8), (5, 5), SILU, zeros="", groups=24, strides=2),
    "depthwise_odd": conv((5, 10), (7, 6), (3, 2), RESIDUAL, I8, "xw", groups=5, pads=1),
    "depthwise_sums": conv((8, 8), (20,), (7,), SUMS, zeros="xw", groups=8, pads=3),
    "depthwise_transposed": transposed((8, 8), (4, 5), (4, 4), zeros="xw", groups=8, strides=2),
}
IN_FP8 = {
    f"{dtype.name}_{name}": case
    for dtype in (FP8, FNUZ)
    for name, case in {
        "3x3": conv((32, 48), (9, 7), (3, 3), fp8_residual(dtype), dtype, "", pads=1),
        "long_gemm": conv((2048, 16), (), (), TO_FP32, dtype, "", batch=3),
        "stem": conv((3, 16), (9, 8), (3, 3), FLOAT_RESIDUAL, dtype, "", pads=1),
        "transposed": transposed((32, 16), (5, 4), (4, 4), TO_FP32, dtype, "", strides=2),
        "depthwise": conv((16, 16), (6, 7), (3, 3), fp8_residual(dtype), dtype, "", 16, pads=1),
    }.items()
}
CONVS = DENSE | DEPTHWISE | IN_FP8


def elementwise(text, dtype, *operands):
    """An operand is a type with a shape, in which -5 is dynamic, or None for one number."""
    rank = len(operands[0][1])
    dtypes, shapes = zip(*(each or (FP32, (1,) * rank) for each in operands), strict=True)
    declared = tuple(tuple(max(size, -1) for size in shape) for shape in shapes)
    problem = QuantizedElementwiseProblem(dtype, dtypes, declared, program(text))
    return QuantizedTensorCase(problem, tuple(tuple(map(abs, shape)) for shape in shapes))


_IMAGE = -2, 5, -7, 32
ELEMENTWISE = {
    "quantize": elementwise("quantize_uint8 0 1 2", U8, (FP32, (-2, 3, 9, 11)), None, None),
    "quantize_signed": elementwise("quantize_int8 0 1 2", I8, (FP16, _IMAGE), None, None),
    "dequantize": elementwise("dequantize_uint8 0 1 2", FP32, (U8, (-3, 1000)), None, None),
    "dequantize_signed": elementwise("dequantize_int8 0 1 2", FP16, (I8, (37,)), None, None),
    "gate": elementwise(
        "dequantize_uint8 0 2 3, dequantize_uint8 1 4 5, mul 8 9, quantize_uint8 10 6 7",
        *(U8, (U8, _IMAGE), (U8, (-2, 1, 1, 32)), *[None] * 6),
    ),
    "rounded_sine": elementwise(
        "quantize_int8 0 1 2, dequantize_int8 3 1 2, sin 4", FP32, (FP32, _IMAGE), None, None
    ),
    **{
        f"{dtype.name}_{name}": case
        for dtype in (FP8, FNUZ)
        for name, case in {
            "quantize": elementwise(f"quantize_{dtype.name} 0 1", dtype, (FP32, _IMAGE), None),
            "dequantize": elementwise("mul 0 1", FP32, (dtype, (-3, 77)), None),
        }.items()
    },
}
LOOKUP = TensorCase(LookupProblem(), ((3, 11_000), (256,)))
