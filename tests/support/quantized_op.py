"""Inputs for the quantized ops, and their check.

With scales that are powers of two, integers give exact results and many ties, so a kernel has to
match the reference bit for bit. With other scales it has to be within one step.
"""

import math
from dataclasses import dataclass

import numpy as np

from ckconv_ort.ops import FLOATS, FP8S, DType, OperandKind, Problem, Quantizing
from support import reference
from support.reference import NUMPY_TYPE
from support.single_op import SingleOp

_EXACT_OPERATORS = {"add", "sub", "mul", "min", "max", "relu", "neg", "abs"}
_SPREAD = 74  # The deviation of random bytes.


def noise(rng, shape, dtype):
    """Every number of an 8-bit type. Floats are sixteenths, which every type holds."""
    if dtype in FLOATS:
        return (rng.integers(-40, 40, shape) / 16).astype(NUMPY_TYPE[dtype])
    if dtype in FP8S:
        values = rng.standard_normal(shape) * _SPREAD * 2.0 ** -rng.choice([0, 0, 3, 12], shape)
        return values.clip(-240, 240).astype(NUMPY_TYPE[dtype])
    return rng.integers(0, 256, shape, np.uint8).view(NUMPY_TYPE[dtype])


def _parameters(expression, rng, is_rough):
    """A value for each operand that is a scale or a zero point, by its number."""
    found = {}
    for step in expression:
        if isinstance(step.operator, Quantizing):
            scale, *zero_point = step.arguments[1:]
            # Each is coarser than the last, so that a step's error in one is no more in the next.
            found.setdefault(scale, (1 + is_rough * (rng.random() / 8 + len(found) / 8)) / 64)
            least = 0 if step.operator.dtype is DType.uint8 else -128
            for each in zero_point:
                found.setdefault(each, least + rng.integers(60, 190))
    return found


@dataclass(frozen=True)
class QuantizedConvCase:
    """`image` is that of X. The sums are scaled to about 1."""

    problem: Problem
    image: tuple[int, ...] = ()
    batch: int = 2

    @property
    def expression(self):
        return self.problem.epilogue.expression

    def inputs(self, seed=0, is_rough=False):
        problem, rng, image = self.problem, np.random.default_rng(seed), self.image
        (reads, writes), window = problem.layer_channels, problem.window
        x = noise(rng, (self.batch, *image, reads), problem.dtype)
        w_shape = problem.out_channels, *window.filter, problem.in_channels // problem.groups
        if problem.transposition:
            image = reference.transposed_image(problem, image)
        elif window.rank:
            image = reference.output_image(window, image)
        size = _SPREAD**2 * math.sqrt(math.prod(window.filter) * reads / problem.groups)
        s = 2.0 ** -(round(math.log2(size)) + rng.integers(0, 2, writes))
        s *= 1 + is_rough * rng.random(writes) / 2
        b = rng.integers(-int(size), size, writes) * s
        if problem.out_dtype is DType.int32:
            s, b = np.ones(writes), np.zeros(writes)
        inputs = {"x": x, "w": noise(rng, w_shape, problem.weight_dtype)}
        inputs |= {"b": np.float32(b), "s": np.float32(s)}
        if problem.has_zero_point:
            inputs["xz"] = np.array([99 if problem.dtype is DType.uint8 else -37], x.dtype)
        if problem.has_weight_zero_points:
            count = 1 if problem.fallback_product else writes
            inputs["wz"] = np.resize(noise(rng, count, DType.int8), writes)
        parameters = _parameters(self.expression, rng, is_rough)
        shapes = {OperandKind.full: (self.batch, *image, writes), OperandKind.channel: writes}
        operands = zip(problem.epilogue.operands, problem.operand_dtypes, strict=True)
        for number, (kind, dtype) in enumerate(operands, 1):
            values = noise(rng, shapes.get(kind, 1), dtype)
            values[...] = parameters.get(number, values)
            inputs[f"e{number - 1}"] = values
        return inputs


@dataclass(frozen=True)
class QuantizedTensorCase:
    """`CkQuantizedElementwise`, with the shapes of one run."""

    problem: Problem
    shapes: tuple[tuple[int, ...], ...]

    @property
    def expression(self):
        return self.problem.expression

    def inputs(self, seed=0, is_rough=False):
        rng, inputs = np.random.default_rng(seed), {}
        parameters = _parameters(self.expression, rng, is_rough)
        for number, (shape, dtype) in enumerate(
            zip(self.shapes, self.problem.in_dtypes, strict=True)
        ):
            values = inputs[f"x{number}"] = noise(rng, shape, dtype)
            values[...] = parameters.get(number, values)
        return inputs


def check_quantized(case, device, constants=("w", "b", "s")):
    problem, dtype = case.problem, case.problem.outputs[0].type
    operators = {s.operator.name for s in case.expression if not isinstance(s.operator, Quantizing)}
    is_exact = operators <= _EXACT_OPERATORS and problem.inputs[0].type not in FP8S
    for is_rough in (False, True):
        inputs = case.inputs(is_rough=is_rough)
        expected = reference.evaluate(problem, inputs)
        y = SingleOp(problem, inputs, device, constants).run(inputs, expected.shape)
        if dtype is DType.int32 or (is_exact and not is_rough):
            np.testing.assert_array_equal(y, expected.astype(y.dtype), strict=True)
        elif dtype in FLOATS:
            reference.assert_close(y, expected, dtype)
        else:
            reference.assert_within_a_step(y, expected, dtype)
