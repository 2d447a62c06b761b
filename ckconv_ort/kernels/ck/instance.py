"""A CK Tile instance: the source generated from a config, and its compilation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from ckconv_ort.kernels.ck.compiler import OUR_HEADERS, ck_compiler, compile_kernel, fingerprint_of
from ckconv_ort.kernels.ck.config import CkConfig, spell
from ckconv_ort.kernels.ck.config_json import name_of
from ckconv_ort.kernels.jit.resources import require_matrix_instructions
from ckconv_ort.kernels.plan.launch import Binary
from ckconv_ort.ops import DType
from ckconv_ort.ops.expression import Expression


@dataclass(frozen=True)
class CkInstance:
    """A valid config, with what a problem adds to its code."""

    family: ClassVar[str] = "ck_tile"
    serves_many_layers: ClassVar[bool] = True

    config: CkConfig
    atomics: bool = False
    expression: Expression = ()
    operands: int = 0  # Of the expression, beside the clamped sum.
    pads_stem: bool = False  # It reads pixels of three channels as if a fourth were zero.

    def __str__(self) -> str:
        return name_of(self.config)

    @property
    def entry(self) -> str:
        return f"ck_tile_conv_{self.config.direction}"

    @property
    def headers(self) -> str:
        """What precedes the source."""
        lacks_reads = self.config.target.has_transposing_reads and self.config.dtype is DType.fp32
        return "#define CKCONV_NO_TRANSPOSING_READS\n" * lacks_reads + OUR_HEADERS

    def source(self) -> str:
        config, entry = self.config, self.entry
        operands = "".join(f", e{number}" for number in range(self.operands))
        return f"""{self.config_source()}
extern "C" __global__ __launch_bounds__(Config::kThreads, {config.blocks_per_cu})
void {entry}(ckconv::ConvArguments arguments{operands.replace(", ", ", ckconv::Operand ")}) {{
  ckconv::conv_{config.direction}<Config>(arguments{operands});
}}
"""

    def config_source(self) -> str:
        config = self.config
        vector_a, vector_b, vector_c = config.vector_sizes
        pad_m, pad_n, pad_k = map(spell, config.padding)
        return f"""struct Config {{
{self._types_source()}
  using Tile = {sequence(config.tile)};
  using Waves = {sequence(config.waves)};
  static constexpr int kRank = {max(config.rank, 2)}, kThreads = {config.threads};
  static constexpr int kVectorA = {vector_a}, kVectorB = {vector_b}, kVectorC = {vector_c};
  static constexpr auto kPipeline = ckconv::PipelineKind::{config.pipeline};
  static constexpr auto kScheduler = ck_tile::GemmPipelineScheduler::{config.scheduler.title()};
  static constexpr bool kShuffles = {spell(config.epilogue == "cshuffle")};
  static constexpr bool kDoubleLds = {spell(config.double_lds)};
  static constexpr bool kSkewsLds = {spell(config.skews_lds)};
  static constexpr bool kMergesGroups = {spell(config.merged_groups > 1)};
  static constexpr bool kPadM = {pad_m}, kPadN = {pad_n}, kPadK = {pad_k};
  static constexpr bool kPointwise = {spell(config.pointwise)};
  static constexpr bool kPadsStem = {spell(self.pads_stem)};
  static constexpr bool kAtomics = {spell(self.atomics)};
{self._expression_source()}
}};
"""

    def _types_source(self) -> str:
        return f"""  using Element = {self.config.dtype.record.ck};
  using Sum = float;
  using WarpTile = {sequence(self.config.warp_tile)};"""

    def _expression_source(self) -> str:
        first = 1 + self.operands
        parameters = ", ".join(f"[[maybe_unused]] float v{number}" for number in range(first))
        lines = [f"  __device__ static auto expression({parameters}) {{"]
        for number, step in enumerate(self.expression, first):
            call = f"{step.operator.name}({', '.join(f'float(v{a})' for a in step.arguments)})"
            lines.append(f"    [[maybe_unused]] const auto v{number} = ckconv::op::{call};")
        result = self.operands + len(self.expression)
        return "\n".join([*lines, f"    return v{result};", "  }"])

    def fingerprint(self) -> str:
        return fingerprint_of(self.headers, self.source(), self.config.target.name)

    def compiler(self) -> str:
        return ck_compiler(self.config.target.name).version

    def compile(self) -> Binary:
        image = compile_kernel(self, self.headers, self.source(), self.config.target.name)
        require_matrix_instructions(image, self)
        return Binary(image, self.entry, self.config.threads, shared_bytes=0)


def sequence(values: Iterable[object]) -> str:
    return f"ck_tile::sequence<{', '.join(map(str, values))}>"
