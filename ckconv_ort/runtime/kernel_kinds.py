"""Tells which kind of kernels a model runs on, and how to get the faster kind."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.notices import say_once
from ckconv_ort.kernels.manifest import MANIFEST, sections_for
from ckconv_ort.kernels.pack import is_cached_pack
from ckconv_ort.kernels.primitives.wheels import installed_folder
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import signature
from ckconv_ort.runtime.devices import Device, driver_version
from ckconv_ort.runtime.model_problems import our_nodes, problem_of

KernelKind = Literal["model", "base", "mixed"]

_log = logging.getLogger(__name__)


def announce(model: ir.Model, target: str, pack: Path, is_asked_for: bool) -> KernelKind:
    """It is a warning only if the user has not asked for base kernels, and can have others."""
    on_base = _on_base_kernels(model, target, pack)
    if not any(on_base):
        _log.info("the model runs on its own kernels")
        return "model"
    share = "the model runs" if all(on_base) else f"{sum(on_base)} of {len(on_base)} ops run"
    fact = f"{share} on the base kernels"
    if is_asked_for or not find_target(target).has_model_kernels:
        _log.info(fact)
    elif is_cached_pack(pack):
        advice = "`ckconv build MODEL` or ckconv_ort.build(model) compiles faster ones, once"
        say_once(_log, f"{fact}; {advice}")
    else:
        say_once(_log, f"{fact}; `ckconv build --target {target}` adds faster ones to {pack}")
    return "base" if all(on_base) else "mixed"


def warn_of_an_old_driver(gpu: Device) -> None:
    if not gpu.loads_generic_code:
        family = find_target(find_target(str(gpu.target)).family)
        if family.members and installed_folder(family):
            say_once(_log, f"the installed base kernels need HIP 6.4, not {driver_version(gpu)}")


def _on_base_kernels(model: ir.Model, target: str, pack: Path) -> list[bool]:
    """For each op that launches any. The library names what is wrong with a pack or a node."""
    with suppress(OSError, ValueError, IndexError, CkConvError):
        if " base_" not in (text := (pack / MANIFEST).read_text()):
            return []
        kinds = {
            key: all(section.kernels[each][4].startswith("base_") for each in op.usual_kernels)
            for section in sections_for(target, text)
            for key, op in section.ops.items()
        }
        if is_cached_pack(pack):  # It holds this model's ops and no others.
            return list(kinds.values())
        keys = {signature(problem_of(node)) for node in our_nodes(model)}
        return [kinds[key] for key in keys if key in kinds]
    return []
