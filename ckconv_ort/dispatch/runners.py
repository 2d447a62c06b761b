"""How a workload runs and is timed, on a GPU and on the CPU."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir

from ckconv_ort import ops
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.integer_ops import on_integer_ops
from ckconv_ort.dispatch.one_node import bound, one_node_model, with_shape_input
from ckconv_ort.dispatch.tensors import input_types, output_type
from ckconv_ort.kernels.building import build_pack
from ckconv_ort.kernels.libraries import library_of
from ckconv_ort.kernels.pack import write_pack
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES, Variant
from ckconv_ort.kernels.selection.candidates import Candidate, variant_of
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import DType, QuantizedConvProblem, Workload
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.runtime import providers, simulator, workbench
from ckconv_ort.runtime.devices import Device, target_of
from ckconv_ort.runtime.sessions import open_session, runtime_errors, timing_options
from ckconv_ort.runtime.workbench import Array

# Twice the largest cache of a GPU that we know, the MI300X's.
_GPU_FLUSH_BYTES = 512 << 20
_EXACT_IN_FP32 = 1 << 24


def needs_wide_offsets(workload: Workload) -> bool:
    """Whether the weights or one image reach 2 GiB."""
    tensors = *input_types(workload).values(), output_type(workload)
    sizes = (
        each.bytes // max(workload.batch, 1) if each.batched else each.bytes for each in tensors
    )
    return max(sizes) > MAX_NARROW_BYTES


class GpuRunner:
    """`in_place` says that the inputs are strided, with an axis for the groups.

    With no candidate it runs the base kernels.
    """

    def __init__(
        self, workload: Workload, device: Device, inputs: Mapping[str, Array], in_place: bool
    ) -> None:
        self._workload, self._target = workload, target_of(device)
        self._strides: list[ops.Dims] = []
        self._wide = needs_wide_offsets(workload)
        if in_place:
            self._strides = [workbench.element_strides(inputs[name]) for name in ("dy", "x")]
            spans = (workbench.span_of(array)[1] for array in inputs.values())
            self._wide |= max(spans) > MAX_NARROW_BYTES
        if device.kind == "sim":
            simulator.use_the_compilers_disassembler()
        self._result = output_type(workload)
        types = input_types(workload) | {"y": self._result}
        batched = {name for name, each in types.items() if each.batched}
        self._bench = workbench.Workbench(workload, device, inputs, self._result.empty(), batched)
        self.close = self._bench.close
        self._loaded: Candidate | Literal["nothing"] | None = "nothing"

    def variant(self, candidate: Candidate) -> Variant:
        problem, base = self._workload.problem, Constants(wide=self._wide)
        if self._wide and not (library := library_of(candidate.config)).has_wide_offsets:
            raise CkConvError(f"{library.name} takes no image and no weights of 2 GiB or more")
        return variant_of(problem, self._target, candidate, base, self._strides)

    def output(self, candidate: Candidate | None) -> Array:
        self._load(candidate)
        output = self._result.empty()
        self._bench.run(output)
        return output

    def time(
        self, candidate: Candidate | None, warmup: int, repeats: int, flush: bool
    ) -> list[float]:
        self._load(candidate)
        return self._bench.time(warmup, repeats, _GPU_FLUSH_BYTES * flush)

    def _load(self, candidate: Candidate | None) -> None:
        if candidate == self._loaded:
            return
        signature = ops.signature(self._workload.problem)
        if candidate is None:
            pack = build_pack([self._workload], self._target, kernels="base")
        else:
            pack = write_pack({signature: [self.variant(candidate)]}, self._target)
        self._bench.load(pack, signature, not self._workload.problem.is_gradient)
        self._loaded = candidate


class CpuRunner:
    """Runs the op in a session, as a model would, unless its inputs are read in place."""

    def __init__(
        self, workload: Workload, device: Device, inputs: Mapping[str, Array], in_place: bool
    ) -> None:
        workload, inputs = on_integer_ops(workload, inputs)
        problem, self._y = workload.problem, output_type(workload).empty()
        self._sums_in_fp32 = (
            isinstance(problem, QuantizedConvProblem)
            and problem.out_dtype is DType.int32
            and problem.fallback_product is FallbackProduct.floats
        )
        self._run: Callable[[], object]
        if in_place:
            gradient = workbench.strided_depthwise_gradient
            self._run = partial(gradient, workload, inputs["dy"], inputs["x"], self._y)
            return
        # As in a model, only the weights of training are packed in every run.
        whole = [name for name, each in input_types(workload).items() if not each.batched]
        fixed = [] if problem.is_gradient else whole
        options = timing_options(device.compute_units)
        options.add_session_config_entry("ckconv.last_alias", "0")
        model = one_node_model(workload, {name: inputs[name] for name in fixed})
        if not problem.op.has_cpu_kernel:
            AddFallbackFunctions()(model)
        session = open_session(ir.to_proto(model), options, providers.attach(options, device, None))
        self._feeds = with_shape_input(workload, {n: inputs[n] for n in inputs if n not in fixed})
        self._run = partial(session.run_with_iobinding, bound(session, self._feeds, self._y))

    def output(self, candidate: Candidate | None) -> Array:
        self._y.view(np.uint8).fill(0xFF)
        with runtime_errors("cannot run the convolution"):
            self._run()
        if self._sums_in_fp32 and abs(self._y.astype(np.int64)).max() >= _EXACT_IN_FP32:
            raise CkConvError("the CPU adds these integers in fp32, which rounds sums from 2^24 on")
        return self._y.copy()

    def time(
        self, candidate: Candidate | None, warmup: int, repeats: int, flush: bool
    ) -> list[float]:
        other_memory = np.zeros(2 * _largest_cache_bytes() if flush else 0, np.uint8)
        samples = []
        with runtime_errors("cannot run the convolution"):
            for _ in range(warmup):
                self._run()
            for _ in range(repeats):
                other_memory += 1  # A plain fill of this size would go around the cache.
                start = time.perf_counter()
                self._run()
                samples.append((time.perf_counter() - start) * 1e3)
        return samples

    def close(self) -> None:
        """The session goes with this object."""


def _largest_cache_bytes() -> int:
    core = min(os.sched_getaffinity(0))
    files = Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*/size")
    return max((int(file.read_text().rstrip("K\n")) << 10 for file in files), default=128 << 20)
