"""Compiles models' own kernels: into a pack to ship, which needs no GPU, or into the cache."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError, file_errors, naming_memory_faults
from ckconv_ort.kernels.additions import Model, addition
from ckconv_ort.kernels.manifest import Manifest, Section, files_of
from ckconv_ort.kernels.selection.database import DatabasePath
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.kernels.shipping import shipping
from ckconv_ort.model import ModelSource, Shapes, load_model
from ckconv_ort.model.inputs import check_shapes, fed_inputs
from ckconv_ort.passes.prepare.selection import check_dtype
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.model_cache import StaysAsItIs, optimized_file
from ckconv_ort.runtime.model_problems import expected_workloads, needs_optimizing

_ONE_MODEL = str, bytes, os.PathLike, onnx.ModelProto


@dataclass(frozen=True)
class BuiltTarget:
    """What a pack holds for one target."""

    target: str
    kernels: int
    tuned_for: str | None  # The GPU whose tuning results chose some of them.


@dataclass(frozen=True)
class BuildResult:
    folder: Path | None  # None for the cache.
    kernels: int
    targets: list[BuiltTarget]  # Those that were asked for.
    other_targets: list[BuiltTarget]  # Those that the pack had besides.

    def to_dict(self) -> dict[str, Any]:
        only = self.targets[0] if len(self.targets) == 1 else None
        return asdict(self) | {
            "folder": None if self.folder is None else str(self.folder),
            "target": only and only.target,
            "tuned_for": only and only.tuned_for,
        }

    def __str__(self) -> str:
        place, lines = "the cache" if self.folder is None else self.folder, []
        for each in (*self.targets, *self.other_targets):
            tuned = f", with the tuning results of {each.tuned_for}" if each.tuned_for else ""
            earlier = ", from earlier builds" * (each in self.other_targets)
            lines.append(f"{place}: {each.kernels} kernels for {each.target}{tuned}{earlier}")
        return "\n".join(lines)


@naming_memory_faults()
def build(
    model: ModelSource | Sequence[ModelSource],
    target: str | Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    shapes: Shapes | None = None,
    *,
    device: str | None = None,
    dtype: str | None = None,
    database: DatabasePath | None = None,
    gpu: str | Sequence[str] = (),
) -> BuildResult:
    """Compiles a model's own kernels ahead of its sessions.

    Args:
        model: A path, bytes or a ModelProto, or a list of them. For the cache, one with none of
            our ops is optimized first, as `session` does it.
        target: One or more, such as "gfx1100" or "gfx11-generic". It needs `output`, and no GPU.
        output: The folder of a pack, which is made or added to. Without it the kernels go into
            the cache, where later sessions find them.
        shapes: The expected sizes of dynamic inputs. Each goes to the models that have the input.
        device: The GPU to build for, in place of `target`. The default is this machine's best.
        dtype: As for `optimize`, for a model that is not optimized yet.
        database: The tuning database, if not the usual one.
        gpu: Whose tuning results to take, for each target of which several GPUs have some.

    Returns:
        The `folder`, its count of `kernels`, and those of each of the `targets`.

    Raises:
        CkConvError: A model, the pack or an argument is bad, or the GPU or a compiler is missing.
    """
    sources = [model] if isinstance(model, _ONE_MODEL) else list(model)
    targets, gpus = _distinct(target), _distinct(gpu)
    check_dtype(dtype)
    if not sources:
        raise CkConvError("there is no model to build for")
    if targets and output is None:
        raise CkConvError("--target needs -o, the folder of the pack")
    if targets and device:
        raise CkConvError("give --target or --device, not both")
    if gpus and not targets:
        raise CkConvError("--gpu needs --target: a device has its own tuning results")
    if targets:
        tunings = Tuning.of_targets(targets, gpus, database)
    else:
        tunings = [_tuning_of(device or "auto", database)]
    models = _workloads(sources, shapes or {}, dtype, may_optimize=output is None)
    if output is None:
        return _result(None, _fill_cache(models, tunings[0]), tunings)
    # Entered first, so that a place that cannot be written is reported before any compiling.
    with file_errors("write", folder := Path(output)), shipping(folder) as ship:
        return _result(folder, ship(partial(addition, models, tunings)), tunings)


def _fill_cache(models: Sequence[Model], tuning: Tuning) -> Manifest:
    """Each model alone, as a session will ask for it."""
    whole = Section()
    for model in models:
        (section,) = addition([model], [tuning], {}).manifest.values()
        whole.kernels |= section.kernels
        whole.ops |= section.ops
    return {tuning.target.name: whole}


def _distinct(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _tuning_of(spec: str, database: DatabasePath | None) -> Tuning:
    # A missing compiler is to be an error, and no reason to take another GPU.
    device = resolve_device(spec, require_kernels=lambda _gpu: None)
    if device.kind == "cpu":
        fact = "there is no supported GPU" if spec == "auto" else "the CPU needs no kernels built"
        raise CkConvError(f"{fact}; to build for another machine, give --target and -o")
    return Tuning.of_device(device, database)


def _workloads(
    sources: Sequence[ModelSource], shapes: Shapes, dtype: str | None, may_optimize: bool
) -> list[Model]:
    models: list[Model] = []
    unused = set(shapes)
    for number, source in enumerate(sources, 1):
        loaded = load_model(source)
        own = {n: s for n, s in shapes.items() if n in fed_inputs(loaded) or len(sources) == 1}
        unused -= own.keys()
        try:
            check_shapes(loaded, own)
            models.append(expected_workloads(_optimized(source, loaded, dtype, may_optimize), own))
        except CkConvError as error:
            if len(sources) == 1:
                raise
            name = source if isinstance(source, str | os.PathLike) else f"model {number}"
            raise type(error)(f"{name}: {error}") from None
    if unused:
        raise CkConvError(f"none of the models has an input {min(unused)!r}")
    return models


def _optimized(
    source: ModelSource, loaded: ir.Model, dtype: str | None, may_optimize: bool
) -> ir.Model:
    if not needs_optimizing(loaded, dtype):
        return loaded
    if not may_optimize:
        # A pack is for the very model that is shipped with it.
        raise CkConvError("the model holds no ckconv op: run `ckconv optimize` first")
    try:
        return load_model(optimized_file(source, loaded, dtype))
    except StaysAsItIs as reason:
        raise CkConvError(f"the model needs no kernels, as {reason}") from None


def _result(folder: Path | None, manifest: Manifest, tunings: Sequence[Tuning]) -> BuildResult:
    built = {name: _summary(name, section) for name, section in sorted(manifest.items())}
    asked = [built.pop(tuning.target.name) for tuning in tunings]
    return BuildResult(folder, len(files_of(manifest)), asked, list(built.values()))


def _summary(target: str, section: Section) -> BuiltTarget:
    gpus = sorted({entry.gpu for op in section.ops.values() for entry in op.tuned})
    return BuiltTarget(target, len(section.kernels), " and ".join(gpus) or None)
