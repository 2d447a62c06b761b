"""A CK Tile instance that multiplies 8-bit tensors: csrc/ck/quantized_conv.h."""

from dataclasses import dataclass

from ckconv_ort.kernels.ck.config import spell
from ckconv_ort.kernels.ck.instance import CkInstance, sequence
from ckconv_ort.ops import FP8S, DType, OperandKind


@dataclass(frozen=True)
class QuantizedInstance(CkInstance):
    """Whether X has a sign or a zero point is an argument."""

    result: DType = DType.fp32
    operand_types: tuple[tuple[OperandKind, DType], ...] = ()
    has_weight_zero_points: bool = False

    def source(self) -> str:
        parameters, values = "", ""
        for number, (kind, dtype) in enumerate(self.operand_types):
            parameters += f", {_operand_type(kind, dtype)} e{number}"
            values += f", {'*' * (kind is OperandKind.scalar)}e{number}"
        return f"""{self.config_source()}
extern "C" __global__ __launch_bounds__(Config::kThreads, {self.config.blocks_per_cu})
void {self.entry}(ckconv::ConvArguments arguments, ckconv::Quantization quantization{parameters}) {{
  ckconv::quantized_{self.config.direction}<Config>(arguments, quantization{values});
}}
"""

    def _types_source(self) -> str:
        dtype, side = self.config.dtype, self.config.warp_tile[0]
        step = f"ckconv::byte_step<Sum, {side}, {self.config.tile[2]}>()"
        return f"""  using Element = ckconv::Byte;
  using Factor = {_type(dtype)};
  using Sum = {_type(dtype.accumulator)};
  using WarpTile = {sequence((side, side, step))};
  using Result = {_type(self.result)};
  static constexpr bool kHasWeightZeroPoints = {spell(self.has_weight_zero_points)};"""


def _type(dtype: DType) -> str:
    return f"ckconv::Fp8<{spell(dtype is DType.fp8_fnuz)}>" if dtype in FP8S else dtype.record.ck


def _operand_type(kind: OperandKind, dtype: DType) -> str:
    if kind is OperandKind.full:
        return f"ckconv::FullOperand<{_type(dtype)}>"
    return "const float*" if kind is OperandKind.scalar else "ckconv::ChannelOperand"
