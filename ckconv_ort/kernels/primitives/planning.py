"""Which base kernels run a problem, and which a family has."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ckconv_ort.kernels.plan.launch import Kernel, Variant
from ckconv_ort.kernels.primitives import (  # noqa: F401
    ck_convolutions,
    common_rows,
    convolutions,
    copies,
    depthwise,
    elementwise,
    epilogue,
    interpolation,
    masks,
    matrices,
    norms,
    pools,
    products,
    recurrent,
    reductions,
    requantizing,
    scans,
)
from ckconv_ort.kernels.primitives.kernel import Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Problem

# Those above. Each may have PLANNERS and Primitives.
_MODULES = [each for each in [*globals().values()] if isinstance(each, ModuleType)]
PLANNERS: dict[type[Problem], Callable[[Any, Target], list[Variant]]] = {
    kind: planner
    for module in _MODULES
    for kind, planner in getattr(module, "PLANNERS", {}).items()
}


def variants(problem: Problem, family: Target) -> list[Variant]:
    """Together they run any size."""
    return PLANNERS[type(problem)](problem, family)


def base_kernels(family: Target) -> list[Kernel]:
    values = (value for module in _MODULES for value in vars(module).values())
    primitives = dict.fromkeys(value for value in values if isinstance(value, Primitive))
    plain = (kernel for primitive in primitives for kernel in primitive.kernels(family))
    return [*ck_convolutions.instances(family), *plain]
