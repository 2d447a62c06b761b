"""Adds Triton to the extra `gpu` when pip builds the package, unless that would overwrite one.

PyTorch's builds of Triton, such as `triton-rocm`, own the same folder under other names, so pip
does not know that they meet the requirement. It has no least version, since an upgrade would break
the PyTorch that pins an older one.
"""

import importlib.metadata
import site
import sys
from collections.abc import Mapping
from typing import Any


def dynamic_metadata(_settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, Any]:
    needed = [] if _has_triton_by_another_name() else ["triton; sys_platform == 'linux'"]
    return {"optional-dependencies": {"gpu": needed}}


def dynamic_wheel(_settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"optional-dependencies": True}


def _has_triton_by_another_name() -> bool:
    # pip hides the environment from sys.path during a build.
    folders = site.getsitepackages()
    if len(set(site.PREFIXES)) > 1 or sys.prefix == sys.base_prefix:
        folders.append(site.getusersitepackages())
    return any(
        each.name != "triton" and "triton/__init__.py" in map(str, each.files or ())
        for each in importlib.metadata.distributions(path=folders)
        if "triton" in (each.name or "")
    )
