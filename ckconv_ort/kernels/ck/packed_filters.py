"""A quantized instance's copy of W, and its filters' sums. See csrc/ck/packed_filters.h."""

import math
from dataclasses import dataclass
from typing import ClassVar

from ckconv_ort.kernels.ck.compiler import OUR_HEADERS, ck_compiler, compile_kernel, fingerprint_of
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Binary, Integer, Launch, LaunchArgument, three_axes
from ckconv_ort.kernels.plan.sizes import Size, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Dims, DType

_ROW_MULTIPLE = 16
_ENTRY = "pack_filters"
_SOURCE = f"""
extern "C" __global__ __launch_bounds__(ck_tile::get_warp_size())
void {_ENTRY}(ckconv::PackingArguments arguments) {{ ckconv::pack_filters(arguments); }}
"""


@dataclass(frozen=True)
class PackingKernel:
    family: ClassVar[str] = "ck_tile"
    serves_many_layers: ClassVar[bool] = True

    target: Target

    def __str__(self) -> str:
        return f"{self.target.name}_{_ENTRY}"

    def fingerprint(self) -> str:
        return fingerprint_of(OUR_HEADERS, _SOURCE, self.target.name)

    def compiler(self) -> str:
        return ck_compiler(self.target.name).version

    def compile(self) -> Binary:
        image = compile_kernel(self, OUR_HEADERS, _SOURCE, self.target.name)
        return Binary(image, _ENTRY, self.target.wave_size, shared_bytes=0)


@dataclass(frozen=True)
class PackedFilters:
    gemm: Gemm
    merged_groups: int = 1
    pads_stem: bool = False

    @property
    def pitch(self) -> int:
        """Of a row, which begins at a whole vector."""
        taps = math.prod(map(ceil_div, self.gemm.problem.window.filter, self._steps))
        return ceil_div(taps * self._tap_depth, _ROW_MULTIPLE) * _ROW_MULTIPLE

    @property
    def copy_bytes(self) -> int:
        """0 if W has that form already."""
        gemm = self.gemm
        is_plain = gemm.problem.direction == "forward" and self.merged_groups == 1
        if is_plain and not self.pads_stem and self.pitch == gemm.taps * gemm.reduced_channels:
            return 0
        return self._sets * gemm.result_channels * self.pitch

    @property
    def size(self) -> int:
        """Of the tensor `packed`, or 0 if the product needs none."""
        if not self.copy_bytes and self.gemm.factors[1].dtype is not DType.int8:
            return 0
        return self.copy_bytes + self._sets * self.gemm.result_channels * DType.int32.size

    @property
    def sums_offset(self) -> Integer:
        return Integer(Size(self.copy_bytes), 64)

    def launch(self, target: Target) -> Launch:
        gemm, w, c = self.gemm, self.gemm.factors[1], self.gemm.channels[0]
        strides = gemm.taps * c, c, 1
        arguments: tuple[LaunchArgument, ...] = (
            *(w.in_rows(1), w.packed, self.sums_offset, self.pitch),
            *(gemm.result_channels, gemm.columns, self.merged_groups),
            *(self._tap_depth, gemm.reduced_channels),
            *(strides if gemm.problem.direction == "forward" else strides[::-1]),
            *three_axes(gemm.problem.window.filter),
            *three_axes(self._steps),
            gemm.weights // gemm.problem.groups,
        )
        grid = gemm.result_channels, self._sets, 1
        return Launch(PackingKernel(target), grid, arguments, stage="prepare")

    @property
    def _tap_depth(self) -> int:
        return self.gemm.reduced_channels * self.merged_groups + self.pads_stem

    @property
    def _steps(self) -> Dims:
        """Between the taps of a phase."""
        window = self.gemm.problem.window
        if self.gemm.problem.direction == "forward":
            return (1,) * window.rank
        axes = zip(window.strides, window.dilations, strict=True)
        return tuple(stride // math.gcd(stride, dilation) for stride, dilation in axes)

    @property
    def _sets(self) -> int:
        return math.prod(map(min, self.gemm.problem.window.filter, self._steps))
