"""Quantizes a model with ONNX Runtime's own tools, in each of the forms that those write."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType

from models.feeds import Feeds

_UNSIGNED = {"activation_type": QuantType.QUInt8}
_FP8 = dict.fromkeys(("activation_type", "weight_type"), QuantType.QFLOAT8E4M3FN)
# The arguments of `quantize_static`, whose default is QDQ in int8, with a scale for each tensor.
_STATIC: dict[str, dict[str, Any]] = {
    "qdq": {},
    "qdq_per_channel": {"per_channel": True},
    "qdq_symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    "qdq_unsigned": _UNSIGNED | {"weight_type": QuantType.QUInt8, "per_channel": True},
    "qdq_16_bits": {"activation_type": QuantType.QUInt16, "per_channel": True},
    "qoperator": _UNSIGNED | {"quant_format": QuantFormat.QOperator, "per_channel": True},
    "qoperator_signed": {"quant_format": QuantFormat.QOperator},
    "qoperator_unsigned": _UNSIGNED
    | {"quant_format": QuantFormat.QOperator, "weight_type": QuantType.QUInt8},
    "fp8": _FP8 | {"calibrate_method": CalibrationMethod.Distribution},
}
FORMS = (*_STATIC, "dynamic")


class _Samples:
    def __init__(self, samples: Iterable[Feeds]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self._samples, None)


def quantize(source: Path, path: Path, samples: Iterable[Feeds], form: str) -> None:
    """Batch norms are folded first, as the quantizer's manual advises."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(Path(folder, "folded.onnx"))
        ort.InferenceSession(source, options, ["CPUExecutionProvider"])
        if form == "dynamic":
            quantization.quantize_dynamic(folded, path, weight_type=QuantType.QUInt8)
        else:
            quantization.quantize_static(folded, path, _Samples(samples), **_STATIC[form])
