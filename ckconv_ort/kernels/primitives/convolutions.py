"""Which base kernels run a convolution."""

from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.primitives import ck_convolutions, depthwise, products
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import FLOATS, ConvProblem, QuantizedConvProblem


def variants(problem: ConvProblem, target: Target) -> list[Variant]:
    if problem.is_depthwise:
        return depthwise.convolution(problem, target)
    if problem.dtype in FLOATS and (on_ck := ck_convolutions.variants(problem, target)):
        return [*on_ck, products.general(problem, target)]
    return products.convolution(problem, target)


PLANNERS = {ConvProblem: variants, QuantizedConvProblem: variants}
