"""Says what this machine has, tries it as the README's commands would, and says what to mend."""

import importlib.metadata
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache, partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.listing import Listing
from ckconv_ort.base.paths import cache_dir
from ckconv_ort.dispatch.describe import convolution
from ckconv_ort.kernels.ck.compiler import ck_compiler
from ckconv_ort.kernels.ck.headers import REQUIREMENT, present_headers
from ckconv_ort.kernels.jit.cache import cached, compile_all
from ckconv_ort.kernels.jit.toolchain import triton_folder, triton_version
from ckconv_ort.kernels.primitives import compilers, planning, wheels
from ckconv_ort.kernels.selection.candidates import schedule_of, untuned
from ckconv_ort.kernels.targets import Target, find_target
from ckconv_ort.passes.optimizer import optimize
from ckconv_ort.runtime import library, providers
from ckconv_ort.runtime.choice import find_gpus, list_gpus, require_tools, resolve_device
from ckconv_ort.runtime.devices import (
    Device,
    has_only_base_kernels,
    list_devices,
    target_of,
    why_unserved,
)
from ckconv_ort.tools.verify import verify

_CHANNELS, _IMAGE = 64, (8, 8)

_FaultOf = Callable[[Target], str | None]  # Why a family has no installed base kernels.


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    required: bool  # For the CPU, or for a GPU of this machine that we serve.
    detail: str

    def __str__(self) -> str:
        status = "ok" if self.ok else "FAILED" if self.required else "absent"
        return f"{status:7}{self.name:15}{self.detail}"


def doctor() -> Listing:
    served = [gpu for gpu in find_gpus()[0] if not why_unserved(gpu)]
    amd_gpus = [gpu for gpu in served if gpu.kind == "hip"]
    fault_of = cache(_why_no_base_kernels)  # It reads a whole package.
    to_compile = [gpu for gpu in served if fault_of(_family(gpu))]
    checks = [
        _check("onnxruntime", _runtime, required=True),
        _check("library", library.get_library_path, required=True),
        _check("cpu", library.cpu_vector_path, required=True),
        _check("gpu provider", _gpu_provider, bool(served)),
        *(_check(kind, partial(_devices, kind)) for kind in ("hip", "cuda", "sim")),
        _check("base kernels", partial(_base_kernels, amd_gpus, fault_of)),
        _check("triton", _triton, not all(map(has_only_base_kernels, to_compile))),
        _check(
            "amd compiler", partial(_compiler, amd_gpus), any(gpu in to_compile for gpu in amd_gpus)
        ),
        _check("ck headers", _headers),
        _check("cache", lambda: str(cache_dir()), bool(served)),
        _check("auto device", partial(_auto_device, fault_of), required=True),
        _check("first run", _first_run, required=True),
    ]
    passed = all(check.ok for check in checks if check.required)
    fields = {"passed": passed, "checks": [*map(asdict, checks)]}
    return Listing(fields, [*map(str, checks)], passed)


def _check(name: str, probe: Callable[[], str], required: bool = False) -> Check:
    try:
        return Check(name, True, required, probe())
    except CkConvError as error:
        return Check(name, False, required, str(error))


def _owner(module: str) -> str:
    owners = sorted(set(importlib.metadata.packages_distributions().get(module, [])))
    if len(owners) > 1:
        raise CkConvError(
            f"{' and '.join(owners)} overwrite each other's files: uninstall all of them, "
            "then install the one that you want"
        )
    return owners[0] if owners else "not from pip"


def _runtime() -> str:
    return f"{ort.__version__} ({_owner('onnxruntime')})"


def _gpu_provider() -> str:
    if reason := providers.why_unreachable():
        raise CkConvError(reason)
    plugin = f"{library.get_ep_name()} (our plugin)"
    return providers.ROCM_PROVIDER if providers.has_rocm_provider() else plugin


def _devices(kind: str) -> str:
    if kind == "sim":
        return ", ".join(str(device.target) for device in list_devices(kind))
    listing = "; ".join(map(_described, gpus := list_gpus(kind)))
    if all(map(why_unserved, gpus)):
        raise CkConvError(listing)
    return listing


def _described(gpu: Device) -> str:
    facts = f"{gpu.target}, {gpu.compute_units} compute units{', integrated' * gpu.integrated}"
    return f"{gpu} {gpu.name} ({facts}): {'not served' if why_unserved(gpu) else 'served'}"


def _family(gpu: Device) -> Target:
    return find_target(target_of(gpu).family)


def _why_no_base_kernels(family: Target) -> str | None:
    if not (folder := wheels.installed_folder(family)):
        return "not installed"
    return wheels.why_unusable(folder, planning.base_kernels(family))


def _base_kernels(gpus: list[Device], fault_of: _FaultOf) -> str:
    families = {gpu.target: _family(gpu) for gpu in gpus}
    listing = "; ".join(
        f"{name}: {fault_of(family) or wheels.installed_folder(family)}"
        for name, family in families.items()
    )
    if not gpus or any(map(fault_of, families.values())):
        raise CkConvError(listing or "there is no AMD GPU to install them for")
    return listing


def _auto_device(fault_of: _FaultOf) -> str:
    def require_kernels(gpu: Device) -> None:
        if fault_of(_family(gpu)):
            require_tools(gpu)

    return str(resolve_device("auto", require_kernels))


def _triton() -> str:
    return f"{triton_version()} ({_owner('triton')}, {triton_folder()})"


def _compiler(gpus: list[Device]) -> str:
    targets = {gpu.target: target_of(gpu) for gpu in gpus}.values()
    return "; ".join(
        (_compile if target.has_model_kernels else _compile_a_base_kernel)(target)
        for target in targets or [find_target("gfx942")]
    )


def _compile_a_base_kernel(target: Target) -> str:
    planning.base_kernels(family := find_target(target.family))[0].compile()
    return f"{compilers.version(family)} built a base kernel for {target.name}"


def _compile(target: Target) -> str:
    """The kernel that the first run takes, which then finds it in the cache."""
    toolchain = ck_compiler(target.name)
    layer = convolution(
        in_channels=_CHANNELS, out_channels=_CHANNELS, image=_IMAGE, filter=3, pads=1
    )
    kernel = schedule_of(layer.problem, target, untuned(layer, target).config).kernel
    if cached(kernel):
        kernel.compile()  # The cache would hide a compiler that has broken since.
    compile_all([kernel])
    return f"{toolchain.version} ({toolchain.clang}) built a CK Tile kernel for {target.name}"


def _headers() -> str:
    if folder := present_headers():
        return str(folder)
    raise CkConvError(f"they are fetched on first use, from {REQUIREMENT}")


def _first_run() -> str:
    original = _convolution()
    result = verify(original, optimize(original, "fp16").model, "auto", None)
    if not result.passed:
        found = f"{result.reason}; the error is {result.errors['y']:.1e}"
        raise CkConvError(f"a convolution in fp16 is wrong on {result.device}: {found}")
    return f"a convolution in fp16 matches the stock runtime on {result.device}"


def _convolution() -> onnx.ModelProto:
    shape = 1, _CHANNELS, *_IMAGE
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    weights = np.random.default_rng(0).standard_normal((_CHANNELS, _CHANNELS, 3, 3), np.float32)
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([node], "doctor", [x], [y], [numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
