"""Our Triton kernels as a kernel library."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.library import KernelLibrary
from ckconv_ort.kernels.plan.reading import read_count, read_object
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import (
    conv,
    depthwise,
    filters,
    forward_lines,
    limits,
    memory_bound,
    rounding,
    sums,
    tiles,
    turning,
)
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import ConvProblem, Dims, Workload

# The fields of a tile that are spelled only where they are set, with their words in a name.
_TILE_OPTIONS = {
    "merged_groups": "merge",
    "channel_multiple": "pad",
    "resident": "resident",
    "lines": "lines",
}


class Triton(KernelLibrary[Tile]):
    name, config_type, has_wide_offsets = "Triton", Tile, True
    # CK's dispatcher would take a tile among its `kernels` for a config with all defaults.
    registry_key = "triton_kernels"

    def general_configs(
        self, problem: ConvProblem, target: Target, pipeline: Pipeline
    ) -> Sequence[Tile]:
        return tiles.general(problem, target)

    built_in_configs = staticmethod(tiles.built_in)
    fixed_variants = staticmethod(memory_bound.variants)
    faults = staticmethod(limits.faults)
    nearest_valid = staticmethod(limits.nearest_valid)

    def mismatch(self, config: Tile, problem: ConvProblem | Workload, target: Target) -> str | None:
        of_any_size = problem.problem if isinstance(problem, Workload) else problem
        return limits.mismatch(config, of_any_size, target)

    def schedule(
        self, config: Tile, problem: ConvProblem, target: Target, base: Constants
    ) -> Schedule:
        wider = problem if base.wide else padding.padded(problem, config.channel_multiple)
        launch = Launcher(target, conv.conv_constants(wider, target, base))
        if problem.is_depthwise:
            return depthwise.schedule(problem, launch, config)
        may_copy = wider == problem and problem.direction != "backward_weight" and not base.wide
        if rounds := may_copy and launch.constants.tf32:
            launch = launch.knowing(has_rounded_weights=True)
        if turns := may_copy and turning.spares_conflicts(problem, target):
            launch = launch.knowing(has_turned_weights=True)
        if conv.interleaves(problem, config):
            launch = launch.knowing(interleaved=True)
        launch = filters.with_places(launch, Gemm(wider), wider != problem)
        if config.lines > 1:
            schedule = forward_lines.schedule(problem, launch, config)
        else:
            tiling = conv.dense_tiling(wider, launch, config)
            schedule = padding.schedule_of_product(problem, wider, tiling, launch)
        if turns:
            schedule = turning.with_turned_weights(schedule, Gemm(problem), launch)
        elif rounds:
            schedule = rounding.with_rounded_weights(schedule, Gemm(problem), launch)
        return filters.with_packed_filters(schedule, Gemm(problem), launch)

    def strided_schedule(
        self, config: Tile, problem: ConvProblem, target: Target, base: Constants, *strides: Dims
    ) -> Schedule:
        launch = Launcher(target, conv.conv_constants(problem, target, base))
        return sums.strided_depthwise(problem, launch, config, *strides)

    def name_of(self, config: Tile) -> str:
        sizes = f"{config.rows}x{config.columns}x{config.depth}"
        shown = "".join(f"_{_TILE_OPTIONS[f]}{value}" for f, value in _options_of(config).items())
        return f"triton_{sizes}_warps{config.warps}_stages{config.stages}{shown}"

    def to_json(self, config: Tile) -> dict[str, Any]:
        usual = {f: value for f, value in vars(config).items() if f not in _TILE_OPTIONS}
        return {"name": self.name_of(config), "triton": usual | _options_of(config)}

    def from_json(self, entry: object) -> Tile | None:
        if not (isinstance(entry, Mapping) and "triton" in entry):
            return None
        tile = read_object("a kernel", entry, ("name", "triton")).get("triton")
        sizes = read_object("triton", tile, [field.name for field in fields(Tile)])
        if not sizes.keys() >= {"rows", "columns"}:
            raise CkConvError("a Triton config needs rows and columns")
        given = {key: value for key, value in sizes.items() if (key, value) != ("resident", 0)}
        return Tile(**{key: read_count(key, value) for key, value in given.items()})


def _options_of(tile: Tile) -> dict[str, int]:
    return {f: getattr(tile, f) for f in _TILE_OPTIONS if getattr(tile, f) != getattr(Tile, f)}
