"""Builds a kernel pack in the user's cache. The format is in docs/reference/packs.md."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ckconv_ort.base.paths import cache_dir, cache_dirs
from ckconv_ort.kernels.jit.cache import compile_all, digest, locked, publishing
from ckconv_ort.kernels.manifest import HEADER, MANIFEST, targets_of
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES, Binary, Kernel, Variant, kernels_of
from ckconv_ort.kernels.plan.sizes import IMAGE_BYTES, ROWS
from ckconv_ort.kernels.targets import Target

_PACKS = "packs"


def write_pack(
    plans: Mapping[str, list[Variant]],
    target: Target,
    binaries: Mapping[Kernel, Binary] | None = None,
) -> Path:
    """A pack that runs each signature by the given variants. By default it compiles them."""
    return _stored(_files(plans, binaries or compile_all(kernels_of(*plans.values())), target))


def kernel_id(image: bytes) -> str:
    """The library checks a kernel against it."""
    return digest(image)[:16]


def is_cached_pack(folder: Path) -> bool:
    return any(folder.parent == cache.absolute() / _PACKS for cache in cache_dirs())


def why_not_for(gpu_target: str, folder: Path) -> str | None:
    """None too for what is no pack, whose fault the library names when it opens it."""
    with suppress(OSError, ValueError):
        sections = targets_of((folder / MANIFEST).read_text())
        if sections and not any(gpu_target in each for each in sections):
            targets = ", ".join(each[0] for each in sections)
            return f"the pack {folder} is for {targets}, not {gpu_target}"
    return None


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
    lines = [HEADER, " ".join(("target", target.name, *target.members)), *sorted(kernel_records)]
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
