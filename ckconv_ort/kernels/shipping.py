"""Copies a pack from the cache to a folder of the user's, which always holds one whole pack.

Kernels are named for their content, so new ones can join an earlier pack. One rename, the
manifest's, then makes it the new pack.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.files import drafting, real_path
from ckconv_ort.base.staging import clear_leftovers, is_staging, sole_writer, staging
from ckconv_ort.kernels.pack import MANIFEST, kernel_id


@contextmanager
def shipping(folder: Path) -> Iterator[Callable[[Path], None]]:
    """Gives the call that takes the cached pack. Raises OSError, which the caller words."""
    target = real_path(folder)
    if is_new := not target.exists():
        place = target
    else:
        with sole_writer(target):
            is_ours = all(is_staging(f) or _belongs_to_a_pack(f) for f in target.iterdir())
        if not is_ours:
            raise CkConvError(f"{folder} holds other files than a pack's; choose another folder")
        clear_leftovers(target.parent)
        place = target / MANIFEST  # Inside, as the folder may be a mount point.
    with staging(place) as drafts:
        yield partial(_ship, drafts / "pack", target, is_new)


def _ship(draft: Path, target: Path, is_new: bool, cached: Path) -> None:
    draft.mkdir()
    names = sorted((file.name for file in cached.iterdir()), key=MANIFEST.__eq__)
    for name in names:
        like = target / (name if (target / name).exists() else MANIFEST)
        with drafting(draft / name, like) as file:
            file.write((cached / name).read_bytes())
    if is_new:
        draft.replace(target)
        return
    with sole_writer(target):
        outdated = [f for f in target.iterdir() if f.name not in names and _belongs_to_a_pack(f)]
        for name in names:
            (draft / name).replace(target / name)
        for kernel in outdated:
            kernel.unlink()


def _belongs_to_a_pack(file: Path) -> bool:
    manifest = file.with_name(MANIFEST)
    text = manifest.read_text(errors="replace") if manifest.is_file() else ""
    if text.startswith("ckconv-pack ") and (file == manifest or f" {file.name} " in text):
        return True
    # A killed build may have left kernels that the manifest does not name.
    is_kernel = file.suffix in (".hsaco", ".cubin") and file.is_file()
    return is_kernel and file.stem == kernel_id(file.read_bytes())
