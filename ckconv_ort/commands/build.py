"""Writes a kernel pack to ship with a model. It needs no GPU."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.cache import publishing
from ckconv_ort.kernels.pack import MANIFEST, build_pack
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.model_inputs import Shapes
from ckconv_ort.model_io import ModelSource, load_model
from ckconv_ort.model_problems import expected_uses


@dataclass(frozen=True)
class BuiltPack:
    folder: str
    target: str
    kernels: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.folder}: {self.kernels} kernels for {self.target}"


def build(model: ModelSource, target: str, folder: Path, shapes: Shapes | None) -> BuiltPack:
    if not (uses := expected_uses(load_model(model), shapes)):
        raise CkConvError("the model holds no ckconv op: run `ckconv optimize` first")
    try:
        if folder.exists() and not all(map(_belongs_to_a_pack, folder.iterdir())):
            raise CkConvError(f"{folder} holds other files than a pack's; choose another folder")
        cached = build_pack(uses, find_target(target))
        with publishing(folder.resolve()) as draft:
            shutil.copytree(cached, draft, dirs_exist_ok=True)
    except OSError as error:
        raise CkConvError(f"cannot write {folder}: {error.strerror or error}") from None
    return BuiltPack(str(folder), target, kernels=len(list(cached.iterdir())) - 1)


def _belongs_to_a_pack(file: Path) -> bool:
    manifest = file.with_name(MANIFEST)
    text = manifest.read_text(errors="replace") if manifest.is_file() else ""
    return text.startswith("ckconv-pack ") and (file == manifest or f" {file.name} " in text)
