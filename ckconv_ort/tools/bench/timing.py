"""Timing of sessions, with their tensors on the host or on a device."""

import statistics
import time
from collections.abc import Callable, Mapping

import onnxruntime as ort

from ckconv_ort.model import Feeds
from ckconv_ort.runtime import copies
from ckconv_ort.runtime.devices import Device

_LEAST_ROUNDS = 5


def bind(opened: ort.InferenceSession, feeds: Feeds, device: Device) -> ort.IOBinding:
    """A binding with copies of `feeds`, and room for the outputs, on `device`."""
    binding = opened.io_binding()
    for name, data in feeds.items():
        binding.bind_ortvalue_input(name, copies.device_value(data, device))
    for output, data in zip(opened.get_outputs(), opened.run(None, feeds), strict=True):
        binding.bind_ortvalue_output(output.name, copies.device_value(data, device))
    return binding


def time_alternately(
    runs: Mapping[str, Callable[[], object]],
    seconds: float,
    turn_seconds: float = 0.1,
    before_turn: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """The median milliseconds of each call. They take turns, so that all meet the same load."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for name, run in runs.items():
            before_turn()
            run()  # Refills the caches that the last turn took.
            start = turn = time.perf_counter()
            while start - turn < turn_seconds:
                run()
                end = time.perf_counter()
                samples[name].append(end - start)
                start = end
        rounds += 1
    return {name: statistics.median(times) * 1e3 for name, times in samples.items()}
