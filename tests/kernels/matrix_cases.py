"""The products of two activations that the numerical tests run."""

from dataclasses import dataclass

import numpy as np

from ckconv_ort.ops import AttentionProblem, DType, MatMulProblem
from ckconv_ort.ops.matrices import MatrixProblem, View, Zeroed
from kernels.cases import BF16, FP16, FP32
from support.reference import NUMPY_TYPE


@dataclass(frozen=True)
class MatrixCase:
    problem: MatrixProblem
    shapes: tuple[tuple[int, ...], ...]

    def inputs(self, seed=0):
        rng, arrays = np.random.default_rng(seed), {}
        for operand, shape in zip(self.problem.inputs, self.shapes, strict=True):
            data = rng.standard_normal(shape)
            is_condition = operand.type is DType.boolean
            typed = data > -0.5 if is_condition else data.astype(NUMPY_TYPE[operand.type])
            arrays[operand.name.lower()] = typed
        return arrays


def seen(shape, perm=(), last=None):
    """-5 is a dynamic axis of size 5 in the run. `last` is the start and length on the last."""
    whole = View.whole(tuple(max(size, -1) for size in shape), perm)
    start, length = last or (0, whole.lengths[-1])
    view = View(whole.shape, (*whole.starts[1:], start), (*whole.lengths[:-1], length), whole.perm)
    return view, tuple(map(abs, shape))


def _case(kind, dtype, operands, perm=None, **others):
    views, shapes = zip(*operands, strict=True)
    return MatrixCase(kind(dtype, views, perm or tuple(range(len(shapes[0]))), **others), shapes)


def matmul(dtype, *operands, **others):
    return _case(MatMulProblem, dtype, operands, **others)


def attention(dtype, *operands, scale=0.25, **others):
    return _case(AttentionProblem, dtype, operands, scale=scale, **others)


HEADS, KEYS, TURNED = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1)


def heads(dtype, queries, keys, size, *mask, count=2, **others):
    """As linear layers leave them, and as the next one takes them."""
    q, kv = (-2, queries, count, size), (-2, keys, count, size)
    operands = seen(q, HEADS), seen(kv, KEYS), seen(kv, HEADS), *map(seen, mask)
    return attention(dtype, *operands, perm=HEADS, **others)


def packed(dtype, size):
    """Q, K and V are thirds of the last axis."""
    shape, parts = (-2, -21, 2, 3 * size), enumerate((HEADS, KEYS, HEADS))
    return attention(dtype, *(seen(shape, perm, (i * size, size)) for i, perm in parts))


BROADCAST = matmul(FP16, seen((-2, 1, -70, 40)), seen((-2, 3, -19, 40), (0, 1, 3, 2)))
PLAIN = heads(FP16, -70, -150, 32)
MASKED = heads(FP16, -20, -90, 16, (-2, 1, -20, -90), addend_dtype=FP32)
GUARDED = heads(FP16, -20, -90, 16, (-2, 1, -20, -90), addend_dtype=FP32, zeroed=Zeroed.undefined)
CAUSAL = heads(
    FP16, -20, -90, 16, (-2, 1, -20, -90), addend_dtype=FP32, causal=True, zeroed=Zeroed.masked
)

SMALL = {
    "broadcast": BROADCAST,
    "gemm": matmul(
        FP32, seen((21, 9), (1, 0)), seen((21, 5)), seen((1, 5)), scale=-0.5, addend_dtype=FP16
    ),
    "plain": PLAIN,
    "causal": CAUSAL,
    "packed": packed(FP32, 15),
}
OTHERS = {
    "bf16-turned": matmul(BF16, seen((3, 24, 72), TURNED), seen((1, 24, 80)), perm=(2, 0, 1)),
    "odd": matmul(FP16, seen((-3, -65, -33)), seen((-3, -33, -7))),
    "tf32": matmul(FP32, seen((2, 70, 64)), seen((2, 64, 72)), tf32=True),
    "large-tile": matmul(FP16, seen((304, 72, 8)), seen((1, 8, 72))),
    "speech": heads(FP16, 150, 600, 64, count=1),
    "whole-tiles": heads(BF16, 64, 128, 128, count=1),
    "wide-head": heads(FP16, 130, 100, 512, count=1),
    "wide-head-fp32": heads(FP32, 40, 50, 160, count=1),
    "attention-tf32": heads(FP32, 70, 90, 64, tf32=True),
    "odd-head": packed(FP16, 15),
    "dynamic-head": heads(FP16, -9, -40, -70),
    "channels-first": attention(
        FP16, seen((2, 32, 80), TURNED), seen((2, 32, 80)), seen((2, 64, 80), TURNED), perm=TURNED
    ),
    "padding-mask": heads(FP16, 140, 136, 32, (-2, 1, 1, 136), addend_dtype=FP16),
    "boolean-mask": heads(FP32, 40, 50, 8, (1, 2, 40, 50), addend_dtype=DType.boolean),
    "causal-alone": heads(FP16, 70, 70, 128, count=1, causal=True),
}
