"""The ways to run a convolution on a GPU, among which the cost model and the tuner choose."""

from dataclasses import dataclass, replace

from ckconv_ort.kernels import splitting
from ckconv_ort.kernels.choices import Choices
from ckconv_ort.kernels.ck import plan as ck
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.gemm import Tiling
from ckconv_ort.kernels.launch import Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import conv
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.problem import ConvProblem

KernelConfig = CkConfig | Tile


@dataclass(frozen=True)
class Candidate:
    config: KernelConfig
    split_k: int = 1


def configs_for(problem: ConvProblem, target: Target) -> list[KernelConfig]:
    """The built-in configs that can run `problem`, in a fixed order."""
    if problem.is_depthwise:
        return [*conv.depthwise_tiles(problem)]
    if ck.supports(problem, target):
        return [*ck.general_configs(problem, target, Choices().pipeline)]
    return [*conv.general_tiles(problem, target)]


def can_split(problem: ConvProblem) -> bool:
    if problem.direction == "backward_data":
        return not problem.is_depthwise
    return problem.direction == "backward_weight"


def tiling_of(
    problem: ConvProblem, target: Target, config: KernelConfig, constants: Constants
) -> Tiling:
    if isinstance(config, CkConfig):
        return ck.tiling(problem, config, constants.atomics)
    if problem.is_depthwise:
        return conv.depthwise_tiling(problem, target, constants, config)
    return conv.dense_tiling(problem, target, constants, config)


def variant_of(
    problem: ConvProblem, target: Target, candidate: Candidate, base: Constants = Constants()
) -> Variant:
    """The launches of `candidate`, with its helper passes, for any size."""
    constants = conv.conv_constants(problem, target, base)
    tiling, splits = tiling_of(problem, target, candidate.config, constants), candidate.split_k
    if problem.direction == "backward_weight":
        variant = splitting.split_batch_sum(problem.dtype, tiling, target, constants, splits)
    elif splits > 1:
        variant = splitting.split_backward_data(problem, tiling, target, constants, splits)
    else:
        variant = Variant((tiling.launch(1),))
    return replace(variant, wide=base.wide)
