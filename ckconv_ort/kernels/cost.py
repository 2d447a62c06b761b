"""Estimates a kernel's time on a GPU that need not be present. docs/tuning.md explains it."""

import math
from typing import NamedTuple

from ckconv_ort.kernels.launch import ceil_div
from ckconv_ort.kernels.targets import Target

# Set from timings on an H200, and assumed for every other GPU.
_LAUNCH_SECONDS = 1.5e-6
_LOAD_SECONDS = 0.45e-6  # From asking for a tile until it can be used.
_UNIT_BYTES_PER_SECOND = 75e9  # From the second-level cache into one compute unit.
_SHARE_OF_PEAK = 0.8

_UNIT_THREADS = 2048
_UNIT_REGISTERS = 1 << 16
_OTHER_REGISTERS = 64  # Of a thread, beside its sums.
_FULL_LOAD_BYTES = 16


class Workgroup(NamedTuple):
    """What one workgroup holds, and does in one step of its reduction."""

    threads: int
    shared_bytes: int
    sums: int
    loaded_bytes: int
    lane_bytes: int  # Of one lane's load.
    steps_in_flight: int
    operations: float = 0  # On the matrix units, as their cost in fp16 ones.


class Work(NamedTuple):
    """One run of an op, as a kernel cuts it up."""

    workgroup: Workgroup
    workgroups: int
    steps: int  # Of each workgroup.
    useful_operations: float
    least_bytes: int
    partial_bytes: int  # Which a second kernel adds up, if there are any.
    partial_steps: int


class Estimate(NamedTuple):
    """Not a measurement. Of two that memory bounds alike, the lesser leaves more time to spare."""

    seconds: float
    busiest_unit_seconds: float
    loaded_bytes: int
    bound: str  # matrix, loads, latency or memory.
    workgroups: int
    occupancy: int  # Workgroups that a compute unit holds at once.
    waves: int  # How often the busiest unit fills up with them.
    padding: float  # The share of the matrix work that is wasted.


def estimate(work: Work, target: Target) -> Estimate:
    card, group = target.card, work.workgroup
    occupancy = _occupancy(group, target)
    queue = ceil_div(work.workgroups, card.compute_units)
    waves = ceil_div(queue, occupancy)

    # Narrow loads take more instructions, and do not overlap the arithmetic as well.
    feed = _UNIT_BYTES_PER_SECOND * math.sqrt(group.lane_bytes / _FULL_LOAD_BYTES)
    unit_flops = _SHARE_OF_PEAK * card.teraflops * 1e12 / card.compute_units
    limits = {
        "matrix": queue * work.steps * group.operations / unit_flops,
        "loads": queue * work.steps * group.loaded_bytes / feed,
        "latency": waves * (work.steps - 1) * _LOAD_SECONDS / group.steps_in_flight,
    }
    start_and_store = waves * _LOAD_SECONDS + queue * 2 * group.sums / _UNIT_BYTES_PER_SECOND
    busiest = max(limits.values()) + start_and_store

    bandwidth = _SHARE_OF_PEAK * card.terabytes_per_second * 1e12
    memory = work.least_bytes / bandwidth
    adding = max(2 * work.partial_bytes / bandwidth, work.partial_steps * _LOAD_SECONDS / 2)
    # The first kernel has to drain before the second starts.
    second_pass = 2 * _LAUNCH_SECONDS + adding if work.partial_bytes else 0
    operations = work.workgroups * work.steps * group.operations
    return Estimate(
        seconds=_LAUNCH_SECONDS + max(busiest, memory) + second_pass,
        busiest_unit_seconds=busiest,
        loaded_bytes=work.workgroups * work.steps * group.loaded_bytes,
        bound="memory" if memory > busiest else max(limits, key=limits.__getitem__),
        workgroups=work.workgroups,
        occupancy=occupancy,
        waves=waves,
        padding=max(1 - work.useful_operations / operations, 0) if operations else 0,
    )


def _occupancy(group: Workgroup, target: Target) -> int:
    by_threads = _UNIT_THREADS // group.threads
    by_registers = _UNIT_REGISTERS // (group.sums + _OTHER_REGISTERS * group.threads)
    by_shared = target.shared_bytes // max(group.shared_bytes, 1)
    return max(min(by_threads, by_registers, by_shared), 1)
