"""Small graphs in ONNX's text format, compared before and after rewriting on the stock runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from ckconv_ort.ops import base_name
from ckconv_ort.passes.optimizer import optimize


def parse(text, opset=17, ir_version=8, functions="", **weights):
    """A tuple among the weights is the shape of seeded ones; anything else is the data."""
    imports = f'["": {opset}, "local": 1, "com.microsoft": 1]'
    header = f"<ir_version: {ir_version}, opset_import: {imports}>"
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    random = np.random.default_rng(0)
    for name, data in weights.items():
        if isinstance(data, tuple):
            data = random.standard_normal(data, np.float32)
        array = data if isinstance(data, np.ndarray) else np.array(data, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def norm(channels):
    """Weights for `BatchNormalization(_, gain, shift, mean, variance)`."""
    shapes = dict.fromkeys(("gain", "shift", "mean"), (channels,))
    return shapes | {"variance": np.linspace(0.5, 2, channels, dtype=np.float32)}


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def op_types(model):
    """Aliases count as the op itself."""
    return [base_name(node.op_type) for node in model.graph.node]


def rewritten(model, dtype=None):
    """The result of `optimize`, having checked what must hold for every model."""
    before = model.SerializeToString()
    result = optimize(model, dtype)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.graph.output == model.graph.output
    assert optimize(result.model, dtype).model == result.model
    return result


def same_outputs(model, *feeds, dtype=None, tolerance=2e-5):
    """Rewrites and compares. With no feeds, each input gets noise of its static shape."""
    result = rewritten(model, dtype)
    for feed in feeds or [_noise_for(model)]:
        for actual, expected in zip(run(result.model, feed), run(model, feed), strict=True):
            assert relative_error(actual, expected) <= tolerance
    return result


def _noise_for(model):
    feed = {}
    for index, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        data = np.random.default_rng(index).standard_normal([d.dim_value for d in tensor.shape.dim])
        feed[value.name] = data.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feed
