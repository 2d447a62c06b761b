"""Runs one problem as a one-node model, and checks it against the reference."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx import helper, numpy_helper

import ckconv_ort
from ckconv_ort import ops
from ckconv_ort.ops import (
    BiasGradientProblem,
    ConvProblem,
    FlattenProblem,
    GroupNormProblem,
    LayerNormProblem,
    LayoutProblem,
    OperandKind,
    Problem,
    Requantizing,
    TensorProblem,
    Window,
)
from ckconv_ort.passes.fallback import AddFallbackFunctions
from support import reference
from support.reference import NUMPY_TYPE


def window(filter_, strides=1, dilations=1, pads=0, pads_end=None, auto_pad="NOTSET"):
    """A Window in few words: an integer stands for every axis, and pads are even unless told."""

    def each_axis(value):
        return (value,) * len(filter_) if isinstance(value, int) else tuple(value)

    pads_end = pads if pads_end is None else pads_end
    return Window(*map(each_axis, (filter_, strides, dilations, pads, pads_end)), auto_pad)


@dataclass(frozen=True)
class Case:
    """A problem with the sizes of one run.

    `image` is that of the node's X, so the small one for a transposed convolution. The bias
    gradient has no X, and takes it for dY.
    """

    problem: Problem
    image: tuple[int, ...] = ()
    batch: int = 2

    def inputs(self, seed=0):
        """Random inputs, in the node's order, scaled so that the outputs are near one."""
        problem, rng = self.problem, np.random.default_rng(seed)

        def normal(shape, dtype=NUMPY_TYPE[problem.dtype], scale=1.0):
            return (rng.standard_normal(shape) * scale).astype(dtype)

        match problem:
            case ConvProblem():
                return self._conv_inputs(normal)
            case BiasGradientProblem():
                return {"dy": normal((self.batch, *self.image, problem.channels))}
            case LayoutProblem(channels=channels):
                first, last = (channels, *self.image), (*self.image, channels)
                shape = (self.batch, *(first if problem.to_channels_last else last))
                return {"x": normal(shape, NUMPY_TYPE[problem.in_dtype])}
            case FlattenProblem():
                return {"x": normal((self.batch, *self.image))}
            case Requantizing():
                return {"x": _noise(rng, (self.batch, *self.image, problem.channels), np.uint8)}
        return {"x": normal((self.batch, *self.image, problem.channels))}

    def _conv_inputs(self, normal):
        problem = self.problem
        channels, filters, rank = problem.in_channels, problem.out_channels, problem.window.rank
        kernel = (*problem.window.filter, channels // problem.groups)
        if problem.transposition:
            x = (self.batch, *self.image, filters)
            y = (self.batch, *reference.transposed_image(problem, self.image), channels)
        else:
            x = (self.batch, *self.image, channels)
            image = reference.output_image(problem.window, self.image) if rank else self.image
            y = (self.batch, *image, filters)

        if problem.direction == "backward_weight":
            # The fourth root keeps both inputs among fp16's normal numbers.
            scale = max(math.prod(y[:-1]), 1) ** -0.25
            return {"dy": normal(y, scale=scale), "x": normal(x, scale=scale)}
        summed = channels if problem.direction == "forward" else filters
        scale = (math.prod(problem.window.filter) * summed // problem.groups) ** -0.5
        if problem.is_gradient:
            return {"dy": normal(y), "w": normal((filters, *kernel), scale=scale), "x": normal(x)}
        inputs = {
            "x": normal(x),
            "w": normal((filters, *kernel), scale=scale),
            "b": normal(y[-1], np.float32),
        }
        if problem.epilogue.residual:
            inputs["z"] = normal(y)
        for i, kind in enumerate(problem.epilogue.operands):
            inputs[f"e{i}"] = normal(y) if kind == OperandKind.full else normal(y[-1], np.float32)
        return inputs


@dataclass(frozen=True)
class TensorCase:
    """An op on a tensor as it lies, with the shapes of one run, and any `sizes` that it reads."""

    problem: TensorProblem
    shapes: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...] | None = None

    def inputs(self, seed=0):
        problem, rng = self.problem, np.random.default_rng(seed)
        dtypes = [operand.type for operand in problem.inputs[: len(self.shapes)]]
        arrays = [
            _noise(rng, shape, NUMPY_TYPE[dtype])
            for shape, dtype in zip(self.shapes, dtypes, strict=True)
        ]
        if isinstance(problem, LayerNormProblem | GroupNormProblem):
            arrays += list(rng.standard_normal((2, problem.shape[-1]), np.float32))
        if self.sizes is not None:
            arrays.append(np.array(self.sizes, np.int64))
        return {f"x{index}": array for index, array in enumerate(arrays)}


def _noise(rng, shape, kind):
    if kind in (np.uint8, np.bool_):
        return rng.integers(0, 256 if kind is np.uint8 else 2, shape, kind)
    if kind in (np.int32, np.int64):  # Some have bits in their upper half alone.
        shifts = rng.choice([0, np.iinfo(kind).bits // 2], shape)
        return (rng.integers(-3, 4, shape) << shifts).astype(kind)
    return rng.standard_normal(shape).astype(kind)


def _element_type(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def build_model(problem, inputs, constants=("w", "b")):
    """The inputs named in `constants` become initializers. The others have free sizes."""
    op_type, attributes = ops.encode(problem)
    outputs = {f"y{index or ''}": int(y.type) for index, y in enumerate(problem.outputs)}
    node = helper.make_node(op_type, list(inputs), outputs, "op", domain=ops.DOMAIN, **attributes)
    graph = helper.make_graph(
        [node],
        "single_op",
        [
            helper.make_tensor_value_info(name, _element_type(array), [None] * array.ndim)
            for name, array in inputs.items()
            if name not in constants
        ],
        [helper.make_tensor_value_info(*output, None) for output in outputs.items()],
        [numpy_helper.from_array(inputs[name], name) for name in inputs if name in constants],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid(ops.DOMAIN, ops.DOMAIN_VERSION)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    if problem.op.has_cpu_kernel:
        return model
    return ir.to_proto(AddFallbackFunctions()(ir.from_proto(model)).model)


class SingleOp:
    """An inference session for one problem."""

    def __init__(self, problem, inputs, device, constants=("w", "b"), threads=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("ckconv.last_alias", "0")
        model = build_model(problem, inputs, constants)
        self.problem = problem
        # The CPU has no tf32, and is held to fp32.
        self.tf32 = getattr(problem, "tf32", False) and device != "cpu"
        self.session = ckconv_ort.session(model, device=device, sess_options=options)

    def run(self, inputs, output_shape):
        """The output starts as NaN, -1 or 99, and the runtime refuses it if its shape is wrong."""
        dtype = self.problem.outputs[0].type
        if dtype is ops.DType.int64:
            return self.run_into(inputs, np.full(output_shape, -1, np.int64))
        unwritten = np.nan if dtype in ops.FLOATS else 99
        return self.run_into(inputs, np.full(output_shape, unwritten, NUMPY_TYPE[dtype]))

    def run_into(self, inputs, y):
        fed = {i.name: np.ascontiguousarray(inputs[i.name]) for i in self.session.get_inputs()}
        # Binding by address is also the one way to pass bf16.
        binding = self.session.io_binding()
        for name, array in fed.items():
            binding.bind_input(name, "cpu", 0, _element_type(array), array.shape, array.ctypes.data)
        binding.bind_output("y", "cpu", 0, _element_type(y), y.shape, y.ctypes.data)
        self.session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return y

    def check(self, inputs):
        """Runs, compares with the reference, and returns the output."""
        expected = reference.evaluate(self.problem, inputs)
        y = self.run(inputs, expected.shape)
        if y.dtype == np.int64:
            np.testing.assert_array_equal(y, expected, strict=True)
        elif getattr(self.problem, "scales", ()) and isinstance(self.problem, Requantizing):
            reference.assert_within_a_step(y, expected, self.problem.dtype)
        else:
            reference.assert_close(y, expected, self.problem.dtype, self.tf32)
        return y


def check(case, device, inputs=None):
    inputs = inputs or case.inputs()
    return SingleOp(case.problem, inputs, device).check(inputs)
