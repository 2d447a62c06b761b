"""What a run tells of a kernel: times on a real device, and counts on the simulator."""

from dataclasses import dataclass
from typing import Any

from ckconv_ort.dispatch.trial import Timing
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.simulator import Counters


@dataclass(frozen=True, kw_only=True)
class Figures:
    """The rates are those of the mean time. GB/s counts each large tensor once."""

    least_ms: float | None = None
    mean_ms: float | None = None
    tflops: float | None = None
    gbps: float | None = None
    counts: Counters | None = None


def figures_of(
    workload: Workload, timing: Timing | None, counts: Counters | None
) -> dict[str, Any]:
    """The fields of `Figures`."""
    if timing is None:
        return {"counts": counts}
    return {
        "least_ms": timing.least,
        "mean_ms": timing.mean,
        "tflops": workload.operations / timing.mean / 1e9,
        "gbps": workload.least_bytes / timing.mean / 1e6,
    }
