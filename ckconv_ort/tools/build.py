"""Writes a kernel pack to ship with a model. It needs no GPU."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.selection.database import DatabasePath
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.kernels.shipping import shipping
from ckconv_ort.model.inputs import Shapes
from ckconv_ort.model.loading import ModelSource, load_model
from ckconv_ort.runtime.model_problems import expected_workloads


@dataclass(frozen=True)
class BuiltPack:
    folder: str
    target: str
    kernels: int
    tuned_for: str | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        tuned = f", with the tuning results of {self.tuned_for}" if self.tuned_for else ""
        return f"{self.folder}: {self.kernels} kernels for {self.target}{tuned}"


def build(
    model: ModelSource,
    target: str,
    folder: Path,
    shapes: Shapes | None,
    database: DatabasePath | None = None,
    gpu: str | None = None,
) -> BuiltPack:
    tuning = Tuning.of_target(target, gpu, database)
    if not (workloads := expected_workloads(load_model(model), shapes)):
        raise CkConvError("the model holds no ckconv op: run `ckconv optimize` first")
    try:
        # Entered first, so that a place that cannot be written is reported before any compiling.
        with shipping(folder) as ship:
            ship(cached := tuning.build_pack(workloads))
    except OSError as error:
        raise CkConvError(f"cannot write {folder}: {error.strerror or error}") from None
    return BuiltPack(str(folder), target, len(list(cached.iterdir())) - 1, tuning.gpu)
