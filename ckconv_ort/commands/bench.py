"""Times a model on our ops and on the stock runtime, alternately, in one run."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import onnxruntime as ort

from ckconv_ort.errors import CkConvError
from ckconv_ort.model_inputs import Feeds, Shapes, seeded_feeds, shapes_of
from ckconv_ort.model_io import ModelSource, load_model
from ckconv_ort.model_problems import our_nodes
from ckconv_ort.optimizer import optimize
from ckconv_ort.problem import Dims
from ckconv_ort.runtime import providers
from ckconv_ort.runtime.devices import Device, resolve_device
from ckconv_ort.sessions import open_session, runtime_errors, session

_STOCK_GPU_PROVIDERS = {"cuda": "CUDAExecutionProvider", "hip": "ROCMExecutionProvider"}
_LEAST_ROUNDS = 5
_TURN_SECONDS = 0.1


@dataclass(frozen=True)
class Benchmark:
    device: str
    device_name: str
    shapes: dict[str, Dims]
    stock_provider: str
    stock_runs_fallback: bool
    stock_ms: float
    ckconv_ms: float
    ckconv_bound_ms: float | None  # With inputs and outputs on the GPU.

    @property
    def speedup(self) -> float:
        return self.stock_ms / self.ckconv_ms

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"speedup": self.speedup}

    def __str__(self) -> str:
        lines = [
            *(f"input    {name}: {'x'.join(map(str, s))}" for name, s in self.shapes.items()),
            f"stock    {self.stock_ms:9.3f} ms  {self.stock_provider}, all graph optimizations",
            f"ckconv   {self.ckconv_ms:9.3f} ms  {self.device} ({self.device_name})",
        ]
        if self.ckconv_bound_ms is not None:
            lines.append(f"         {self.ckconv_bound_ms:9.3f} ms  with I/O binding")
        lines.append(f"speed    {self.speedup:.2f}x the stock runtime's")
        if self.stock_runs_fallback:
            lines.append(
                "note     the stock runtime ran this optimized model's fallback functions, which "
                "are slower than the original: bench the original for a fair ratio"
            )
        return "\n".join(lines)


def bench(
    model: ModelSource,
    device: str,
    dtype: str | None,
    shapes: Shapes | None,
    threads: int,
    seconds: float,
) -> Benchmark:
    chosen = resolve_device(device)
    if chosen.kind == "sim":
        raise CkConvError(
            "the simulator's time says nothing of a GPU's: use `ckconv verify` on sim"
        )
    loaded = load_model(model)
    feeds = seeded_feeds(loaded, shapes)
    optimized_already = next(our_nodes(loaded), None) is not None
    if optimized_already and dtype:
        raise CkConvError("the model is optimized already, so --dtype cannot change its type")
    optimized = model if optimized_already else optimize(model, dtype).model

    provider = _STOCK_GPU_PROVIDERS.get(chosen.kind, "")
    if provider in ort.get_available_providers():
        stock = open_session(
            model, _options(threads), [(provider, {"device_id": str(chosen.index)})]
        )
    else:
        stock = open_session(model, _options(threads), ["CPUExecutionProvider"])
    ours = session(optimized, str(chosen), _options(threads), shapes_of(feeds))
    with runtime_errors("cannot run the model"):
        runs = {"stock": lambda: stock.run(None, feeds), "ckconv": lambda: ours.run(None, feeds)}
        if chosen.kind != "cpu":
            binding = bind(ours, feeds, chosen)
            runs["bound"] = lambda: ours.run_with_iobinding(binding)
        times = time_alternately(runs, seconds)
    return Benchmark(
        device=str(chosen),
        device_name=chosen.name,
        shapes=shapes_of(feeds),
        stock_provider=stock.get_providers()[0],
        stock_runs_fallback=optimized_already,
        stock_ms=times["stock"],
        ckconv_ms=times["ckconv"],
        ckconv_bound_ms=times.get("bound"),
    )


def bind(opened: ort.InferenceSession, feeds: Feeds, device: Device) -> ort.IOBinding:
    """A binding with copies of `feeds`, and room for the outputs, on `device`."""
    binding = opened.io_binding()
    for name, data in feeds.items():
        binding.bind_ortvalue_input(name, providers.device_value(data, device))
    for output, data in zip(opened.get_outputs(), opened.run(None, feeds), strict=True):
        binding.bind_ortvalue_output(output.name, providers.device_value(data, device))
    return binding


def time_alternately(runs: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """The median milliseconds of each call. They take turns, so that all meet the same load."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for name, run in runs.items():
            run()  # Refills the caches that the last turn took.
            start = turn = time.perf_counter()
            while start - turn < _TURN_SECONDS:
                run()
                end = time.perf_counter()
                samples[name].append(end - start)
                start = end
        rounds += 1
    return {name: statistics.median(times) * 1e3 for name, times in samples.items()}


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise the waiting session's threads keep spinning through the other's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
