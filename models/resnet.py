"""ResNets as ONNX models, built with no PyTorch."""

from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from models.architecture import ARCHITECTURES, NORM_EPSILON, NORM_PARAMETERS, Layer
from models.published import WeightsUnavailableError as WeightsUnavailableError
from models.published import hub_weights
from models.seeded import Array, seeded_weights

NAMES = tuple(ARCHITECTURES)

_PUBLISHED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}


def weights(name: str, pretrained: bool, *, seed: int = 0) -> dict[str, Array]:
    """The state dict, in fp32 and under PyTorch's names."""
    if name not in ARCHITECTURES:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(NAMES)}")
    return _published_weights(name) if pretrained else seeded_weights(ARCHITECTURES[name], seed)


def build(
    name: str,
    *,
    pretrained: bool,
    image_size: int | None = None,
    dynamic_image: bool = False,
    seed: int = 0,
    opset: int = 17,
) -> onnx.ModelProto:
    """From "x", [batch, 3, size, size], to "logits". The size defaults to 224 (tiny: 32)."""
    state = weights(name, pretrained, seed=seed)
    architecture = ARCHITECTURES[name]
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, node: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        nodes.append(helper.make_node(op_type, inputs, [f"{node}.out"], node, **attributes))
        return nodes[-1].output[0]

    def window(size: int, stride: int) -> dict[str, list[int]]:
        return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}

    def add_layer(layer: Layer, x: str) -> str:
        y = add("Conv", layer.conv, x, f"{layer.conv}.weight", **window(layer.size, layer.stride))
        parameters = [f"{layer.norm}.{parameter}" for parameter in NORM_PARAMETERS]
        return add("BatchNormalization", layer.norm, y, *parameters, epsilon=NORM_EPSILON)

    x = add("Relu", "relu", add_layer(architecture.stem, "x"))
    x = add("MaxPool", "maxpool", x, **window(3, 2))
    for block in architecture.blocks:
        y = x
        for layer in block.branch[:-1]:
            y = add("Relu", f"{layer.norm}.relu", add_layer(layer, y))
        y = add_layer(block.branch[-1], y)
        shortcut = add_layer(block.shortcut, x) if block.shortcut else x
        x = add("Relu", f"{block.name}.relu", add("Add", f"{block.name}.add", y, shortcut))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "global_pool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], "fc", transB=1))

    size = image_size or architecture.image_size
    image: list[str | int] = ["height", "width"] if dynamic_image else [size, size]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, *image])],
        [
            helper.make_tensor_value_info(
                "logits", TensorProto.FLOAT, ["batch", architecture.classes]
            )
        ],
        [numpy_helper.from_array(array, key) for key, array in state.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def _published_weights(name: str) -> dict[str, Array]:
    if name not in _PUBLISHED:
        raise WeightsUnavailableError(f"{name} has no published weights, only seeded ones")
    return hub_weights(_PUBLISHED[name])
