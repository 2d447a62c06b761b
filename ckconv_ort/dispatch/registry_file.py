"""A registry as JSON. The CK dispatcher reads ours, and we read its Python's and its C++'s."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ckconv_ort.base.errors import CkConvError, file_errors
from ckconv_ort.base.files import write_text
from ckconv_ort.kernels.libraries import LIBRARIES, KernelConfig, from_json, library_of, to_json

FORMAT_VERSION = 1
_VERSION_KEY = "ckconv_registry_version"
_LISTS = [library.registry_key for library in LIBRARIES]

Document = dict[str, Any]


def new_document(name: str, configs: Iterable[KernelConfig] = ()) -> Document:
    document = {_VERSION_KEY: FORMAT_VERSION, "name": name, _LISTS[0]: []}
    for config in configs:
        append(document, config)
    return document


def append(document: Document, config: KernelConfig) -> None:
    document.setdefault(_VERSION_KEY, FORMAT_VERSION)
    document.setdefault(library_of(config).registry_key, []).append(to_json(config))


def name_in(document: Document) -> str:
    metadata = document.get("metadata")
    from_cpp = metadata.get("registry_name") if isinstance(metadata, dict) else None
    return str(document.get("name") or from_cpp or "imported")


def entries(document: Document) -> dict[str, KernelConfig | CkConvError]:
    """By places such as `kernels[2] (its name)`. Errors are kept, so that all can be shown."""
    found: dict[str, KernelConfig | CkConvError] = {}
    for key in _LISTS:
        for index, kernel in enumerate(document.get(key, ())):
            name = kernel.get("name") if isinstance(kernel, dict) else None
            place = f"{key}[{index}]" + (f" ({' '.join(str(name).split())})" if name else "")
            try:
                found[place] = from_json(kernel)
            except CkConvError as error:
                found[place] = error
    return found


def parse(text: str | bytes, source: object) -> Document:
    try:
        return _checked(text)
    except CkConvError as error:
        raise CkConvError(f"cannot read {source}: {error}") from None


def _checked(text: str | bytes) -> Document:
    try:
        # Given bytes, json finds the encoding and skips a byte order mark.
        content = text.encode() if isinstance(text, str) else text
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise CkConvError(f"it is not JSON: {error}") from None
    if not isinstance(document, dict) or not document.keys() & _LISTS:
        raise CkConvError(f'it is no registry, which is an object with a list "{_LISTS[0]}"')
    if (version := document.get(_VERSION_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
        raise CkConvError(
            f"its {_VERSION_KEY} is {version!r}, and this ckconv-ort reads {FORMAT_VERSION}"
        )
    for key in _LISTS:
        if not isinstance(document.get(key, []), list):
            raise CkConvError(f'its "{key}" is not a list')
    return document


def spelled(document: Document) -> str:
    return json.dumps(document, indent=2) + "\n"


def read(path: Path) -> Document:
    with file_errors("read", path):
        return parse(path.read_bytes(), path)


def write(document: Document, path: Path) -> None:
    """A failure leaves the file as it was."""
    with file_errors("write", path):
        write_text(path, spelled(document))


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    unique: Document = {}
    for key, value in pairs:
        if key in unique and unique[key] != value:
            raise CkConvError(f"an object gives {key!r} two values")
        unique[key] = value
    return unique
