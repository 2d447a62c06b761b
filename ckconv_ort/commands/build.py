"""Writes a kernel pack to ship with a model. It needs no GPU."""

import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ckconv_ort.errors import CkConvError
from ckconv_ort.files import flush_to_disk
from ckconv_ort.kernels.cache import publishing
from ckconv_ort.kernels.pack import MANIFEST
from ckconv_ort.model_inputs import Shapes
from ckconv_ort.model_io import ModelSource, load_model
from ckconv_ort.model_problems import expected_uses
from ckconv_ort.tuning.database import DatabasePath
from ckconv_ort.tuning.lookup import Tuning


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
    if not (uses := expected_uses(load_model(model), shapes)):
        raise CkConvError("the model holds no ckconv op: run `ckconv optimize` first")
    try:
        if folder.exists() and not all(map(_belongs_to_a_pack, folder.iterdir())):
            raise CkConvError(f"{folder} holds other files than a pack's; choose another folder")
        # Entered first, so that a place that cannot be written is reported before any compiling.
        with publishing(Path(os.path.realpath(folder))) as draft:
            cached = tuning.build_pack(uses)
            for file in cached.iterdir():
                flush_to_disk(shutil.copyfile(file, draft / file.name))
    except OSError as error:
        raise CkConvError(f"cannot write {folder}: {error.strerror or error}") from None
    return BuiltPack(str(folder), target, len(list(cached.iterdir())) - 1, tuning.gpu)


def _belongs_to_a_pack(file: Path) -> bool:
    manifest = file.with_name(MANIFEST)
    text = manifest.read_text(errors="replace") if manifest.is_file() else ""
    return text.startswith("ckconv-pack ") and (file == manifest or f" {file.name} " in text)
