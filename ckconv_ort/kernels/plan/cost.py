"""Estimates a kernel's time on a GPU that need not be present. See docs/guides/tuning.md."""

from typing import NamedTuple

from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.targets import Target

# Fitted to timings on an H200, and assumed for every other GPU. Times are in nanoseconds.
_LAUNCH = 870
_SECOND_PASS = 810
_LOAD_WAIT = 170  # From asking for a tile until it can be used.
_PARTIAL_WAIT = 340
_INSTRUCTION_WAIT = 0.81  # Between two of one thread.
_UNIT_LANE_INSTRUCTIONS = 190  # In a nanosecond, as are the next two.
_UNIT_CACHE_BYTES = 100  # From the second-level cache into one compute unit.
_UNIT_SHARED_BYTES = 190
_SHARE_OF_MEMORY_PEAK = 0.67
_PARTIAL_TRAFFIC = 1.7
_RAGGED_TRAFFIC = 2.8
_MATRIX_WAIT = 0.81  # The share of a step's matrix work that its own workgroup cannot overlap.
# A thread's instructions.
_AT_THE_START, _FOR_A_STEP, _FOR_A_LOAD, _FOR_A_SUM, _FOR_A_PRODUCT = 61, 33, 5.4, 7.2, 0.85

_UNIT_THREADS = 2048
_UNIT_WAVE_REGISTERS = 2048  # Each as wide as a wave.


class Workgroup(NamedTuple):
    """What one workgroup holds, and does in one step of its reduction."""

    threads: int
    shared_bytes: int
    sums: int
    loaded_bytes: int
    lane_bytes: int  # Of one lane's load.
    steps_in_flight: float
    operations: float = 0  # On the matrix units, as their cost in fp16 ones.
    matrix_bytes: int = 0  # Which those read from shared memory.
    products: int = 0  # On the vector units.
    # Of the loaded ones: weights that all workgroups fetch past their cache, in broken lines.
    ragged_bytes: int = 0
    finishing: float = 1  # What a sum costs at the end, beside one that is only stored.

    @property
    def thread_loads(self) -> float:
        return self.loaded_bytes / self.lane_bytes / self.threads


class Work(NamedTuple):
    """One run of an op, as a kernel cuts it up."""

    workgroup: Workgroup
    workgroups: int
    steps: int  # Of each workgroup, as is the next.
    tiles: int
    useful_operations: float
    least_bytes: int
    partial_bytes: int  # Which another kernel adds up or copies, if there are any.
    partial_steps: int


class Estimate(NamedTuple):
    """Not a measurement."""

    seconds: float
    loaded_bytes: int
    bound: str  # matrix, shared memory, loads, instructions, latency or memory.
    workgroups: int
    occupancy: int  # Workgroups that a compute unit holds at once.
    waves: int  # How often the busiest unit fills up with them.
    padding: float  # The share of the matrix work that is wasted.


def estimate(work: Work, target: Target) -> Estimate:
    card, group, steps = target.card, work.workgroup, work.steps
    occupancy = _occupancy(group, target)
    queue = ceil_div(work.workgroups, card.compute_units)
    waves = ceil_div(queue, occupancy)

    finishing = group.sums * group.finishing * work.tiles * _FOR_A_SUM
    arithmetic = (group.products * _FOR_A_PRODUCT * steps + finishing) / group.threads
    instructions = (
        _AT_THE_START + steps * (_FOR_A_STEP + group.thread_loads * _FOR_A_LOAD) + arithmetic
    )
    unit_flops = card.teraflops * 1e3 / card.compute_units
    matrix = steps * group.operations / unit_flops
    fetched = steps * group.loaded_bytes
    ragged = steps * group.ragged_bytes * _RAGGED_TRAFFIC
    waits = _LOAD_WAIT * (1 + (steps - 1) / group.steps_in_flight)
    bandwidth = _SHARE_OF_MEMORY_PEAK * card.terabytes_per_second * 1e3
    limits = {
        "matrix": queue * matrix,
        # A kernel that has none loads through the first-level cache, which is the same store.
        "shared memory": queue * (fetched + steps * group.matrix_bytes) / _UNIT_SHARED_BYTES,
        "loads": queue * (fetched * bool(group.shared_bytes) + ragged) / _UNIT_CACHE_BYTES,
        "instructions": queue * instructions * group.threads / _UNIT_LANE_INSTRUCTIONS,
        "latency": waves * (waits + instructions * _INSTRUCTION_WAIT + matrix * _MATRIX_WAIT),
        "memory": work.least_bytes / bandwidth,
    }
    # The limits overlap, but not fully where they are alike.
    nanoseconds = _LAUNCH + sum([time * time * time for time in limits.values()]) ** (1 / 3)
    if work.partial_bytes:
        traffic = _PARTIAL_TRAFFIC * work.partial_bytes / bandwidth
        nanoseconds += _SECOND_PASS + traffic + work.partial_steps * _PARTIAL_WAIT
    operations = work.workgroups * steps * group.operations
    return Estimate(
        seconds=nanoseconds * 1e-9,
        loaded_bytes=work.workgroups * fetched,
        bound=max(limits, key=limits.__getitem__),
        workgroups=work.workgroups,
        occupancy=occupancy,
        waves=waves,
        padding=max(1 - work.useful_operations / operations, 0) if operations else 0,
    )


def _occupancy(group: Workgroup, target: Target) -> int:
    registers = min(32 + 1.5 * (group.sums / group.threads + group.thread_loads), 256)
    by_threads = _UNIT_THREADS // group.threads
    by_registers = int(_UNIT_WAVE_REGISTERS * target.wave_size / (registers * group.threads))
    by_shared = target.shared_bytes // max(group.shared_bytes, 1)
    return max(min(by_threads, by_registers, by_shared), 1)
