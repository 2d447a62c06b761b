"""From one scale and zero point of uint8 to another. `bits` are a `Requantization`'s in fp32."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.quantizing import encoded, quantized


@triton.jit
def x_zero_of(bits: tl.tuple) -> tl.tensor:
    return bits[0].to(tl.float32, bitcast=True)


@triton.jit
def requantized(centred: tl.tensor, bits: tl.tuple) -> tl.tensor:
    """Of values less their zero point."""
    factor, y_zero = bits[1].to(tl.float32, bitcast=True), bits[2].to(tl.float32, bitcast=True)
    level = quantized("quantize_uint8", centred * factor, y_zero)
    return encoded(level, "uint8").to(tl.uint8, bitcast=True)
