"""Estimates a kernel's time on a GPU, present or not. See docs/internals/selection.md."""

from typing import NamedTuple

from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.targets import Target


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
    card, costs, group, steps = target.card, target.costs, work.workgroup, work.steps
    occupancy = _occupancy(group, target)
    queue = ceil_div(work.workgroups, card.compute_units)
    waves = ceil_div(queue, occupancy)

    finishing = group.sums * group.finishing * work.tiles * costs.for_a_sum
    arithmetic = (group.products * costs.for_a_product * steps + finishing) / group.threads
    in_a_step = costs.for_a_step + group.thread_loads * costs.for_a_load
    instructions = costs.at_the_start + steps * in_a_step + arithmetic
    unit_flops = card.teraflops * 1e3 / card.compute_units
    matrix = steps * group.operations / unit_flops
    fetched = steps * group.loaded_bytes
    ragged = steps * group.ragged_bytes * costs.ragged_traffic
    waits = costs.load_wait * (1 + (steps - 1) / group.steps_in_flight)
    latency = waits + instructions * costs.instruction_wait + matrix * costs.matrix_wait
    bandwidth = costs.share_of_memory_peak * card.terabytes_per_second * 1e3
    limits = {
        "matrix": queue * matrix,
        # A kernel that has none loads through the first-level cache, which is the same store.
        "shared memory": queue * (fetched + steps * group.matrix_bytes) / costs.shared_bytes,
        "loads": queue * (fetched * bool(group.shared_bytes) + ragged) / costs.cache_bytes,
        "instructions": queue * instructions * group.threads / costs.lane_instructions,
        "latency": waves * latency,
        "memory": work.least_bytes / bandwidth,
    }
    # The limits overlap, but not fully where they are alike.
    nanoseconds = costs.launch + sum([time * time * time for time in limits.values()]) ** (1 / 3)
    if work.partial_bytes:
        traffic = costs.partial_traffic * work.partial_bytes / bandwidth
        nanoseconds += costs.second_pass + traffic + work.partial_steps * costs.partial_wait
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
    by_threads = target.unit_threads // group.threads
    by_registers = int(target.unit_registers * target.wave_size / (registers * group.threads))
    by_shared = target.shared_bytes // max(group.shared_bytes, 1)
    return max(min(by_threads, by_registers, by_shared), 1)
