"""`optimize`: a model in, the same maths in our ops out."""

import functools
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from ckconv_ort import model_io, passes
from ckconv_ort.errors import CkConvError
from ckconv_ort.ops import DOMAIN
from ckconv_ort.passes.nodes import is_convolution, label
from ckconv_ort.problem import DType

_DTYPES = {**DType.__members__, "tf32": DType.fp32}


class OptimizeResult:
    """The optimized model, and in `report` each convolution's fate."""

    def __init__(
        self, model: ir.Model, report: passes.Report, source: Path | None, data_files: set[Path]
    ) -> None:
        self.report = report
        self._model = model
        self._has_external_data = bool(data_files)
        self._input_files = data_files | {source} if source else data_files

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """Holds all its weights, also where the source's were external. Past 2 GB, use `save`."""
        return model_io.to_proto(self._model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, never over the input. External weights go to `path`.data."""
        model_io.save_model(
            self._model, path, external_data=self._has_external_data, keep=self._input_files
        )


def optimize(model: model_io.ModelSource, dtype: str | None = None) -> OptimizeResult:
    """Replaces the convolutions of a file or a ModelProto, which is left untouched.

    `dtype` is "fp32", "tf32", "fp16" or "bf16", and defaults to the model's own. The model's inputs
    and outputs keep their types. A model in which nothing can be replaced comes back as it was.
    """
    if dtype is not None and dtype not in _DTYPES:
        raise CkConvError(f"the dtype {dtype!r} is unknown; choose from {', '.join(_DTYPES)}")
    loaded, report = model_io.load_model(model), passes.Report()
    data_files = model_io.external_files(loaded)
    earlier_dtypes = _dtypes_of_our_convolutions(loaded)
    if not _rewrite(loaded, dtype, report):
        # Inlining and a newer opset are a price worth paying only for a replaced convolution.
        loaded = model_io.load_model(model)
        report.notes[:] = ["The model is unchanged."]
    if earlier_dtypes:
        report.notes.append(
            f"It was already optimized, in {' and '.join(earlier_dtypes)}. "
            "For another type, optimize the original."
        )
    source = None if isinstance(model, onnx.ModelProto) else Path(model).absolute()
    return OptimizeResult(loaded, report, source, data_files)


def _rewrite(model: ir.Model, dtype: str | None, report: passes.Report) -> bool:
    passes.InlineConvolutions()(model)
    try:
        passes.RaiseVersions(report)(model)
    except passes.Refusal as refusal:
        report.convolutions += [
            passes.Fate(label(node), node.op_type, replaced=False, reason=str(refusal))
            for node in filter(is_convolution, model.graph.all_nodes())
        ]
        return False
    lowered = passes.LowerTrainingOps(report)(model).modified
    lowering = passes.LowerToCkOps(_DTYPES.get(dtype or ""), report, tf32=dtype == "tf32")
    if not lowering(model).modified:
        return lowered
    passes.AddFallbackFunctions()(model)
    return True


def _dtypes_of_our_convolutions(model: ir.Model) -> list[str]:
    ours = [n for n in model.graph.all_nodes() if n.domain == DOMAIN and is_convolution(n)]
    used = {(node.attributes.get_int("dtype"), "tf32" in node.attributes) for node in ours}
    return [name for name, dtype in _DTYPES.items() if (dtype, name == "tf32") in used]
