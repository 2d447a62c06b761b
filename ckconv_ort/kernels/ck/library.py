"""CK Tile as a kernel library."""

from collections.abc import Sequence
from dataclasses import replace

from ckconv_ort.kernels.ck import (
    applicability,
    catalog,
    config_json,
    correction,
    general,
    limits,
    merging,
    plan,
    quantized_plan,
)
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.ck.quantized_instance import QuantizedInstance
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.plan.library import KernelLibrary
from ckconv_ort.kernels.plan.padding import schedule_of_product
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.kernels.triton.conv import conv_constants
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import ConvProblem, QuantizedConvProblem
from ckconv_ort.ops.workload import Workload


class CkTile(KernelLibrary[CkConfig]):
    name, config_type, registry_key, has_wide_offsets = "CK Tile", CkConfig, "kernels", False

    faults = staticmethod(limits.faults)
    nearest_valid = staticmethod(correction.nearest_valid)
    name_of = staticmethod(config_json.name_of)
    to_json = staticmethod(config_json.to_json)
    from_json = staticmethod(config_json.from_json)

    def general_configs(
        self, problem: ConvProblem, target: Target, pipeline: Pipeline
    ) -> Sequence[CkConfig]:
        return [] if problem.is_depthwise else general.general_configs(problem, target, pipeline)

    def built_in_configs(self, problem: ConvProblem, target: Target) -> Sequence[CkConfig]:
        return [] if problem.is_depthwise else catalog.configs(problem, target)

    def mismatch(
        self, config: CkConfig, problem: ConvProblem | Workload, target: Target
    ) -> str | None:
        if not isinstance(problem, Workload):
            return applicability.mismatch(config, problem)
        of_any_size = applicability.mismatch(config, problem.problem)
        return of_any_size or applicability.size_mismatch(config, problem)

    def schedule(
        self, config: CkConfig, problem: ConvProblem, target: Target, base: Constants
    ) -> Schedule:
        wider = applicability.widened(problem, config)
        launch = Launcher(target, conv_constants(wider, target, base))
        if isinstance(problem, QuantizedConvProblem):
            schedule = quantized_plan.schedule(problem, config, launch)
        else:
            pads_stem = plan.pads_stem(problem, wider, config)
            tiling = plan.tiling(wider, config, base.atomics, pads_stem)
            schedule = schedule_of_product(problem, wider, tiling, launch, pads_stem)
            if config.merged_groups > 1 and not tiling.sums_rows:
                schedule = merging.with_spread_weights(schedule, problem, config.merged_groups)
        return replace(schedule, conditions=applicability.size_conditions(config, problem))

    def target_of(self, config: CkConfig) -> Target:
        return config.target

    def kernel_of(self, config: CkConfig) -> Kernel:
        return (QuantizedInstance if config.is_quantized else CkInstance)(config)
