"""`optimize`: a model in, the same maths in our ops out."""

import functools
import gc
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from ckconv_ort import passes
from ckconv_ort.base.errors import CkConvError, naming_memory_faults
from ckconv_ort.model import loading, saving
from ckconv_ort.model.external_data import Checksums
from ckconv_ort.model.tensors import external_files, is_large, slots
from ckconv_ort.ops import DOMAIN
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import is_convolution, label
from ckconv_ort.passes.prepare.fused import STAYS_WHOLE
from ckconv_ort.passes.prepare.selection import DTYPES, Accepts, NamedTypes, check_dtype

UNCHANGED = "The model is unchanged."

# A collection walks over every object of the caller's program, which may take tenths of a second.
_WORTH_COLLECTING_BYTES = 16 << 20


class OptimizeResult:
    """The optimized model, and in `report` each convolution's fate."""

    def __init__(
        self, model: ir.Model, report: passes.Report, source: Path | None, data_files: Checksums
    ) -> None:
        self.report = report
        self._model = model
        self._data_files = data_files
        self._model_files = [source] if source else []

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """Holds all its weights, also where the source's were external. Past 2 GB, use `save`."""
        return saving.to_proto(self._model, self._data_files)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model to `path`, and any external weights to `path`.data.

        Raises:
            CkConvError: `path` is the input or cannot be written, or the input's data has changed.
        """
        saving.save_model(self._model, path, sources=self._data_files, keep=self._model_files)


@naming_memory_faults()
def optimize(
    model: loading.ModelSource,
    dtype: str | None = None,
    *,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    strict: bool = False,
    node_dtypes: Mapping[str, str] | None = None,
) -> OptimizeResult:
    """The public `optimize`, less what has to run the model. See ckconv_ort/tools/optimize.py."""
    check_dtype(dtype)
    loaded, report = loading.load_model(model), passes.Report()
    data_files = Checksums(external_files(loaded))
    earlier_dtypes = _dtypes_of_our_convolutions(loaded)
    passes.InlineConvolutions()(loaded)
    accepts = passes.select_nodes(loaded, include, exclude)
    wanted = {label(n) for n in loaded.graph.all_nodes() if is_convolution(n) and accepts(n)}
    named_types = None if node_dtypes is None else NamedTypes(loaded, node_dtypes)
    is_rewritten = _rewrite(loaded, dtype, report, accepts, named_types)
    if strict:
        _require_replaced(wanted, report)
    if not is_rewritten:
        # What prepares a model is a price worth paying only for a replaced convolution.
        weight_bytes = sum(slot.tensor.nbytes for slot in slots(loaded) if is_large(slot.tensor))
        del loaded, accepts, named_types
        if weight_bytes > _WORTH_COLLECTING_BYTES:
            gc.collect()  # A graph is full of cycles, so its weights would stay beside the new.
        loaded = loading.load_model(model)
        refusals = [note for note in report.notes if STAYS_WHOLE in note]
        report.notes[:] = [*refusals, UNCHANGED]
    if earlier_dtypes:
        report.notes.append(
            f"It was already optimized, in {' and '.join(earlier_dtypes)}. "
            "For another type, optimize the original."
        )
    source = None if isinstance(model, bytes | onnx.ModelProto) else Path(model).absolute()
    return OptimizeResult(loaded, report, source, data_files)


def _rewrite(
    model: ir.Model,
    dtype: str | None,
    report: passes.Report,
    accepts: Accepts,
    named_types: NamedTypes | None,
) -> bool:
    try:
        passes.RaiseVersions(report)(model)
    except passes.Refusal as refusal:
        report.convolutions += [
            passes.Fate(label(node), node.op_type, replaced=False, reason=str(refusal))
            for node in filter(is_convolution, model.graph.all_nodes())
        ]
        return False
    named = map(named_types.dtype_of, model.graph.all_nodes()) if named_types else ()
    if dtype == "fp16" or "fp16" in named:  # Before its constant is folded into others.
        passes.ScaleLoss(report)(model)
    for prepare in (
        passes.SplitFusedOps,
        passes.SplitQuantizedOps,
        passes.FoldConstants,
        passes.FoldPads,
        passes.KeepInEightBits,
        passes.FoldUpsampling,
        passes.JoinSlices,
    ):
        prepare(report, accepts=accepts)(model)
    # A condition may follow from the shape of a padded image, and a branch may give a weight.
    if passes.InlineBranches(report, accepts=accepts)(model).modified:
        passes.FoldConstants(report, accepts=accepts)(model)
    lowered = passes.LowerTrainingOps(report, for_kernels=True, accepts=accepts)(model).modified
    lowering = passes.LowerToCkOps(
        DTYPES.get(dtype or ""),
        report,
        tf32=dtype == "tf32",
        accepts=accepts,
        named_types=named_types,
    )
    if not lowering(model).modified:
        return lowered
    passes.AddFallbackFunctions()(model)
    return True


def _require_replaced(names: set[str], report: passes.Report) -> None:
    left = [fate for fate in report.convolutions if not fate.replaced and fate.name in names]
    if left:
        count = "1 convolution is" if len(left) == 1 else f"{len(left)} convolutions are"
        reasons = "; ".join(f"{fate.name!r}: {fate.reason}" for fate in left)
        raise CkConvError(f"{count} left in strict mode: {reasons}")


def _dtypes_of_our_convolutions(model: ir.Model) -> list[str]:
    ours = [n for n in model.graph.all_nodes() if n.domain == DOMAIN and is_convolution(n)]
    used = {(get_int(node, "dtype", 0), "tf32" in node.attributes) for node in ours}
    return [name for name, dtype in DTYPES.items() if (dtype, name == "tf32") in used]
