"""Writes a kernel pack to ship with a model. It needs no GPU."""

from pathlib import Path

from ckconv_ort.base.errors import CkConvError, file_errors
from ckconv_ort.base.listing import Listing
from ckconv_ort.kernels.selection.database import DatabasePath
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.kernels.shipping import shipping
from ckconv_ort.model import ModelSource, Shapes, load_model
from ckconv_ort.runtime.model_problems import expected_workloads


def build(
    model: ModelSource,
    target: str,
    folder: Path,
    shapes: Shapes | None,
    database: DatabasePath | None = None,
    gpu: str | None = None,
) -> Listing:
    tuning = Tuning.of_target(target, gpu, database)
    if not (workloads := expected_workloads(load_model(model), shapes)):
        raise CkConvError("the model holds no ckconv op: run `ckconv optimize` first")
    # Entered first, so that a place that cannot be written is reported before any compiling.
    with file_errors("write", folder), shipping(folder) as ship:
        ship(cached := tuning.build_pack(workloads))
    kernels = len(list(cached.iterdir())) - 1
    fields = {"folder": str(folder), "target": target, "kernels": kernels, "tuned_for": tuning.gpu}
    tuned = f", with the tuning results of {tuning.gpu}" if tuning.gpu else ""
    return Listing(fields, [f"{folder}: {kernels} kernels for {target}{tuned}"])
