"""Builds a kernel pack in the user's cache. The format is in docs/reference/packs.md."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ckconv_ort.base.paths import cache_dir, cache_dirs
from ckconv_ort.kernels.jit.cache import compile_all, digest, locked, publishing
from ckconv_ort.kernels.plan.choices import Choices
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES, Binary, Kernel, Variant
from ckconv_ort.kernels.plan.sizes import IMAGE_BYTES, ROWS
from ckconv_ort.kernels.selection.select import Tuned, expected_rows, needs_wide_variant, select
from ckconv_ort.kernels.selection.spills import spilling_among
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Problem, signature
from ckconv_ort.ops.workload import Workload

FORMAT_VERSION = 1
MANIFEST = "manifest.txt"
_PACKS = "packs"

_log = logging.getLogger(__name__)


def build_pack(
    workloads: Collection[Workload[Problem]],
    target: Target,
    choices: Choices = Choices(),
    tuned: Tuned | None = None,
) -> Path:
    plans, binaries = compiled_plans(workloads, target, choices, tuned)
    if _log.isEnabledFor(logging.INFO):
        for workload in workloads:
            variants = plans.get(signature(workload.problem), [])
            names = ", or ".join(dict.fromkeys(_kernel_names(workload, variants)))
            _log.info("%s on %s: %s", workload.node, target.name, names or "no kernel")
    return _stored(_files(plans, binaries, target))


def compiled_plans(
    workloads: Collection[Workload[Problem]],
    target: Target,
    choices: Choices = Choices(),
    tuned: Tuned | None = None,
) -> tuple[dict[str, list[Variant]], dict[Kernel, Binary]]:
    """Only the compiler knows whether a kernel spills, so one that does is then replaced."""
    plans: dict[str, list[Variant]] = {}
    binaries: dict[Kernel, Binary] = {}
    spilling: set[Kernel] = set()
    while workloads:
        plans |= (chosen := select(workloads, target, choices, tuned, spilling))
        binaries |= (new := compile_all(_kernels(*chosen.values()) - binaries.keys()))
        spilling |= (found := spilling_among(new.items()))
        again = {key for key, variants in chosen.items() if found and found & _kernels(variants)}
        workloads = [each for each in workloads if again and signature(each.problem) in again]
    return plans, {kernel: binaries[kernel] for kernel in _kernels(*plans.values())}


def write_pack(plans: Mapping[str, list[Variant]], target: Target) -> Path:
    """A pack that runs each signature by the given variants."""
    return _stored(_files(plans, compile_all(_kernels(*plans.values())), target))


def kernel_id(image: bytes) -> str:
    """The library checks a kernel against it."""
    return digest(image)[:16]


def is_cached_pack(folder: Path) -> bool:
    return any(folder.parent == cache.absolute() / _PACKS for cache in cache_dirs())


def pack_target(folder: Path) -> str | None:
    """None for what is no pack, whose fault the library names when it opens it."""
    with suppress(OSError, ValueError):
        if found := re.search(r"^target (\S+)", (folder / MANIFEST).read_text(), re.MULTILINE):
            return found[1]
    return None


def _kernel_names(workload: Workload[Problem], variants: list[Variant]) -> Iterator[str]:
    """Of each variant that the node's expected sizes may reach. A run takes the first that fits."""
    rows = set(expected_rows(workload))
    for variant in variants:
        if admitted := {n for n in rows if variant.max_rows is None or n <= variant.max_rows}:
            for each in filter(None, (variant.shortcut, variant)):
                yield " then ".join(str(launch.kernel) for launch in each.launches)
        if not variant.conditions and (variant.wide or not needs_wide_variant(workload)):
            rows -= admitted


def _kernels(*plans: list[Variant]) -> set[Kernel]:
    return {kernel for variants in plans for variant in variants for kernel in variant.kernels}


def _stored(files: Mapping[str, bytes]) -> Path:
    place = Path(_PACKS, digest(files[MANIFEST])[:32])
    for cache in cache_dirs():
        if _holds(cache / place, files):
            return cache / place
    with locked(pack := cache_dir() / place):
        if not _holds(pack, files):
            with publishing(pack) as draft:
                for name, content in files.items():
                    (draft / name).write_bytes(content)
    return pack


def _files(
    plans: Mapping[str, list[Variant]], binaries: Mapping[Kernel, Binary], target: Target
) -> dict[str, bytes]:
    suffix = "hsaco" if target.backend == "hip" else "cubin"
    ids = {kernel: kernel_id(binary.image) for kernel, binary in binaries.items()}
    kernel_records = {
        f"kernel {ids[kernel]} {kernel.family} {ids[kernel]}.{suffix} "
        f"{binary.entry} {binary.threads} {binary.shared_bytes}{' overlaps' * binary.overlaps}"
        for kernel, binary in binaries.items()
    }
    lines = [f"ckconv-pack {FORMAT_VERSION}", f"target {target.name}", *sorted(kernel_records)]
    for key, variants in sorted(plans.items()):
        lines.append(f"op {key}")
        for variant in variants:
            lines += _variant_records(variant, ids)
    images = {f"{ids[kernel]}.{suffix}": binary.image for kernel, binary in binaries.items()}
    return images | {MANIFEST: "".join(f"{line}\n" for line in lines).encode()}


def _variant_records(variant: Variant, ids: Mapping[Kernel, str]) -> Iterator[str]:
    if shortcut := variant.shortcut:
        conditions = (*variant.conditions, *shortcut.conditions)
        limits = replace(
            shortcut, max_rows=variant.max_rows, wide=variant.wide, conditions=conditions
        )
        yield from _variant_records(limits, ids)
    narrow = () if variant.wide else (IMAGE_BYTES <= MAX_NARROW_BYTES,)
    limit = () if variant.max_rows is None else (variant.max_rows >= ROWS,)
    yield " ".join(map(str, ("variant", *narrow, *limit, *variant.conditions)))
    if variant.scratch_bytes:
        yield f"scratch {variant.scratch_bytes}"
    if variant.packed_bytes:
        yield f"packed {variant.packed_bytes}"
    for launch in variant.launches:
        yield " ".join(
            map(str, (launch.stage, ids[launch.kernel], *launch.grid, *launch.arguments))
        )


def _holds(pack: Path, files: Mapping[str, bytes]) -> bool:
    try:
        return all((pack / name).read_bytes() == content for name, content in files.items())
    except OSError:
        return False
