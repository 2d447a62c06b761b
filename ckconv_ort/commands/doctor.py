"""Says what this machine has, and how to get what it lacks."""

import importlib.metadata
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import onnxruntime as ort

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.ck.headers import REQUIREMENT, present_headers
from ckconv_ort.kernels.toolchain import find_toolchain, triton_folder
from ckconv_ort.paths import cache_dir
from ckconv_ort.runtime import library, providers
from ckconv_ort.runtime.devices import list_devices, resolve_device


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    required: bool  # The CPU works without the rest.
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.ok for check in self.checks if check.required)

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed} | asdict(self)

    def __str__(self) -> str:
        return "\n".join(
            f"{'ok' if c.ok else 'FAILED' if c.required else 'absent':7}{c.name:15}{c.detail}"
            for c in self.checks
        )


def doctor() -> Diagnosis:
    return Diagnosis(
        [
            _check("onnxruntime", _runtime, required=True),
            _check("library", library.get_library_path, required=True),
            _check("cpu", library.cpu_vector_path, required=True),
            _check("gpu provider", _gpu_provider),
            *(_check(kind, partial(_devices, kind)) for kind in ("hip", "cuda", "sim")),
            _check("auto device", lambda: str(resolve_device("auto"))),
            _check("triton", _triton),
            _check("amd compiler", _compiler),
            _check("ck headers", _headers),
            _check("cache", lambda: str(cache_dir())),
        ]
    )


def _check(name: str, probe: Callable[[], str], required: bool = False) -> Check:
    try:
        return Check(name, True, required, probe())
    except CkConvError as error:
        return Check(name, False, required, str(error))


def _runtime() -> str:
    owners = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", [])))
    if len(owners) > 1:
        raise CkConvError(
            f"{' and '.join(owners)} overwrite each other's files: uninstall all of them, "
            "then install the one that you want"
        )
    return f"{ort.__version__} ({', '.join(owners)})"


def _gpu_provider() -> str:
    if providers.has_rocm_provider():
        return providers.ROCM_PROVIDER
    if not providers.takes_plugins():
        raise CkConvError("a GPU needs onnxruntime 1.24 or later, or a ROCm build up to 1.22")
    return f"{library.get_ep_name()} (our plugin)"


def _devices(kind: str) -> str:
    return "; ".join(f"{device} {device.name}" for device in list_devices(kind))


def _triton() -> str:
    folder = triton_folder()
    return f"{importlib.metadata.version('triton')} ({folder})"


def _compiler() -> str:
    toolchain = find_toolchain()
    return f"{toolchain.version} ({toolchain.clang})"


def _headers() -> str:
    if folder := present_headers():
        return str(folder)
    raise CkConvError(f"they are fetched on first use, from {REQUIREMENT}")
