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

    `dtype` is "fp32", "fp16" or "bf16", and defaults to the model's own. The model's inputs and
    outputs keep their types. A model in which nothing can be replaced comes back as it was.
    """
    compute_dtype = _parse_dtype(dtype)
    loaded, report = model_io.load_model(model), passes.Report()
    data_files = model_io.external_files(loaded)
    earlier_dtypes = _dtypes_of_our_convolutions(loaded)
    if not _rewrite(loaded, compute_dtype, report):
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


def _rewrite(model: ir.Model, dtype: DType | None, report: passes.Report) -> bool:
    passes.InlineConvolutions()(model)
    try:
        passes.RaiseVersions(report)(model)
    except passes.Refusal as refusal:
        report.convolutions += [
            passes.Fate(label(node), node.op_type, replaced=False, reason=str(refusal))
            for node in filter(is_convolution, model.graph.all_nodes())
        ]
        return False
    if not passes.LowerToCkOps(dtype, report)(model).modified:
        return False
    passes.AddFallbackFunctions()(model)
    return True


def _parse_dtype(name: str | None) -> DType | None:
    if name is None:
        return None
    if name not in DType.__members__:
        fault = "is not supported yet" if name == "tf32" else "is unknown"
        raise CkConvError(f"the dtype {name!r} {fault}; choose from {', '.join(DType.__members__)}")
    return DType[name]


def _dtypes_of_our_convolutions(model: ir.Model) -> list[str]:
    ours = [n for n in model.graph.all_nodes() if n.domain == DOMAIN and is_convolution(n)]
    used = {node.attributes.get_int("dtype") for node in ours}
    return [dtype.name for dtype in DType if dtype in used]
