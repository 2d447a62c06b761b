"""Opens a model in ONNX Runtime, on a device, with the kernels that it needs."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort.base.errors import CkConvError, MissingToolError, naming_memory_faults
from ckconv_ort.base.files import utf8_name
from ckconv_ort.kernels.pack import is_cached_pack, why_not_for
from ckconv_ort.kernels.plan.choices import Choices, kernels_asked_for
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.model import ModelSource, load_model
from ckconv_ort.model.inputs import Shapes, check_shapes
from ckconv_ort.passes.analysis.nodes import label
from ckconv_ort.runtime import library, providers, simulator
from ckconv_ort.runtime.binding import GpuSession
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device
from ckconv_ort.runtime.kernel_kinds import KernelKind, announce, warn_of_an_old_driver
from ckconv_ort.runtime.model_cache import StaysAsItIs, optimized_file
from ckconv_ort.runtime.model_problems import expected_workloads, our_nodes, problem_of
from ckconv_ort.runtime.session_options import require_own_weights

MODEL_SETTINGS = "ORT_LOAD_CONFIG_FROM_MODEL"
AS_GIVEN = "ckconv_as_given"
"""The keyword of an InferenceSession that `patch_onnxruntime` has to leave alone."""
_NOT_OPTIMIZED = "; has it been optimized?"

_log = logging.getLogger(__name__)


@naming_memory_faults()
def session(
    model: ModelSource,
    device: str = "auto",
    sess_options: ort.SessionOptions | None = None,
    shapes: Shapes | None = None,
    *,
    optimize: bool = True,
) -> ort.InferenceSession:
    """Opens a model, and compiles the kernels that the cache lacks. A run never does.

    If the GPU's base kernels are installed, they take the place of those, and nothing is compiled.

    Args:
        model: A path, bytes or a ModelProto.
        device: "auto", "cpu", "hip", "cuda" or "sim"; also "hip:1" or "sim:gfx90a".
        sess_options: Options to start from. If they name a kernel pack, nothing is compiled.
        shapes: The expected sizes of dynamic inputs, by name. Other sizes still run.
        optimize: Whether a model with none of our ops is optimized first, in its own type. The
            result is kept in the cache. A model that still has none draws a warning.

    Returns:
        An ordinary inference session. Its `ckconv_kernels` is "model", "base" or "mixed" for the
        kind of GPU kernels that it runs on, and None on the CPU.

    Raises:
        CkConvError: The model cannot be opened, or the device or its compiler is missing.
    """
    options = ort.SessionOptions() if sess_options is None else sess_options
    loaded, why_not = _checked(model, shapes), _NOT_OPTIMIZED
    if optimize and not our_nodes(loaded):
        try:
            require_own_weights(options, loaded)
            model = optimized_file(model, loaded, None)
            loaded = load_model(model)
        except StaysAsItIs as reason:
            why_not = f", as {reason}"
    _warn_unless_ours(loaded, why_not)
    provider_list, kernel_kind = prepare(options, loaded, device or "auto", shapes)
    del loaded  # The runtime reads the weights again.
    opened = open_session(model, options, provider_list)
    opened.ckconv_kernels = kernel_kind
    return opened


@naming_memory_faults()
def register(
    sess_options: ort.SessionOptions,
    model: ModelSource | None = None,
    device: str | None = None,
    shapes: Shapes | None = None,
) -> providers.Providers | None:
    """Adds our ops to session options, for code that makes its own session.

    Args:
        sess_options: The options to change.
        model: The optimized model. A GPU needs it, to build its kernels.
        device: As for `session`. The default is "auto" with a model, and "cpu" without.
        shapes: As for `session`.

    Returns:
        The session's `providers` argument, or None where the options carry the provider.

    Raises:
        CkConvError: The model cannot be read, or the device or its compiler is missing.
    """
    loaded = None if model is None else _checked(model, shapes)
    if loaded is not None:
        _warn_unless_ours(loaded, _NOT_OPTIMIZED)
    return prepare(sess_options, loaded, device or ("cpu" if model is None else "auto"), shapes)[0]


def prepare(
    sess_options: ort.SessionOptions, loaded: ir.Model | None, spec: str, shapes: Shapes | None
) -> tuple[providers.Providers | None, KernelKind | None]:
    """`register`, for a model that has been read."""
    chosen, pack = _device_and_pack(sess_options, loaded, spec, shapes)
    entry, kernel_kind = partial(providers.config_entry, sess_options), None
    folder = pack or entry(providers.PACK_ENTRY)
    if loaded is not None and _log.isEnabledFor(logging.INFO):
        _log_device(loaded, chosen, folder)
    if loaded is not None and chosen.target and folder:
        is_asked_for = kernels_asked_for(entry) == "base"
        kernel_kind = announce(loaded, chosen.target, Path(folder), is_asked_for)
    if chosen.kind == "sim":
        simulator.use_the_compilers_disassembler()
    return providers.attach(sess_options, chosen, pack), kernel_kind


def device_for(optimized: ir.Model, spec: str, shapes: Shapes | None) -> Device:
    """The device that a session of the model would take."""
    return _device_and_pack(ort.SessionOptions(), optimized, spec, shapes)[0]


def _log_device(model: ir.Model, device: Device, pack: Path | str | None) -> None:
    """A GPU's kernels are logged where they are chosen."""
    if device.kind != "cpu":
        _log.info("running on %s (%s), with the kernel pack %s", device, device.name, pack)
        return
    for node in our_nodes(model):
        has_ours = problem_of(node).op.has_cpu_kernel
        how = f"for {library.cpu_vector_path()}" if has_ours else "on ONNX Runtime's kernels"
        _log.info("%s on cpu: %s %s", label(node), node.op_type, how)


def _checked(model: ModelSource, shapes: Shapes | None) -> ir.Model:
    loaded = load_model(model)
    check_shapes(loaded, shapes)
    if os.environ.get(MODEL_SETTINGS) == "1" and "ort_config" in loaded.metadata_props:
        raise CkConvError(
            f"the model's ort_config would replace the options: unset {MODEL_SETTINGS}"
        )
    return loaded


def _warn_unless_ours(model: ir.Model, why_not: str) -> None:
    if not our_nodes(model):
        warnings.warn(f"the model holds no ckconv op{why_not}", stacklevel=4)


def _device_and_pack(
    options: ort.SessionOptions, model: ir.Model | None, spec: str, shapes: Shapes | None
) -> tuple[Device, Path | None]:
    """There is no pack for the CPU, or where the one that the options name is to stay."""
    entry = partial(providers.config_entry, options)
    choices, kernels = Choices.from_entries(entry), kernels_asked_for(entry)
    named = providers.config_entry(options, providers.PACK_ENTRY)

    @cache
    def pack_for(gpu: Device) -> Path | None:
        # Options that are used again name the pack that we built for the model before.
        if model is not None and (not named or is_cached_pack(Path(named))):
            warn_of_an_old_driver(gpu)
            workloads = expected_workloads(model, shapes)
            return Tuning.of_device(gpu).build_pack(workloads, choices, kernels)
        if spec == "auto" and named and (reason := why_not_for(str(gpu.target), Path(named))):
            raise MissingToolError(reason)
        return None

    chosen = resolve_device(spec, pack_for)
    return chosen, pack_for(chosen) if chosen.target else None


def open_session(
    model: ModelSource, options: ort.SessionOptions, provider_list: providers.Providers | None
) -> ort.InferenceSession:
    """A session that reports a provider's failure, where the runtime would retry on the CPU."""
    source = runtime_source(model)
    device = providers.config_entry(options, providers.DEVICE_ENTRY) or "cpu"
    kind = ort.InferenceSession if device == "cpu" else GpuSession
    with runtime_errors("cannot open the model"):
        opened = kind(source, options, provider_list, enable_fallback=False, **{AS_GIVEN: True})
    opened.disable_fallback()
    return opened


def runtime_source(model: ModelSource) -> str | bytes:
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else utf8_name(model)


def open_stock(
    model: ModelSource, options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    """On the CPU, without our library."""
    return open_session(model, options or ort.SessionOptions(), [providers.CPU_PROVIDER])


def open_as_written(model: ModelSource) -> ort.InferenceSession:
    """As `open_stock`, with the runtime's graph optimizations off."""
    return open_stock(model, unoptimized(ort.SessionOptions()))


def timing_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise an idle session's threads keep spinning while another is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def unoptimized(options: ort.SessionOptions) -> ort.SessionOptions:
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


@contextmanager
def runtime_errors(what: str) -> Iterator[None]:
    """Turns ONNX Runtime's exceptions, which share no base class of their own, into ours."""
    try:
        with naming_memory_faults():
            yield
    except Exception as error:
        if isinstance(error, RuntimeError) or type(error).__module__.startswith("onnxruntime"):
            raise CkConvError(f"{what}: {' '.join(str(error).split())}") from error
        raise
