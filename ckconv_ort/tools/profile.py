"""What `ckconv profile` adds to dispatch.profile: its registry file, its usage and its tables."""

import logging

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.listing import Listing
from ckconv_ort.dispatch.profiling import Profile
from ckconv_ort.dispatch.reading.ck_profiler import arguments_of
from ckconv_ort.dispatch.registry import Registry, what_was_corrected
from ckconv_ort.tools.tables import COUNT_TITLES, TIME_TITLES, aligned, error_cell, figure_cells

_log = logging.getLogger(__name__)


def load_registry(path: str | None, correct: bool) -> Registry | None:
    """Each correction is logged."""
    if path is None:
        if correct:
            raise CkConvError("--correct needs a --registry")
        return None
    registry = Registry.load(path, correct=correct)
    for line in what_was_corrected(registry):
        _log.warning("%s", line)
    return registry


def usage_of(operation: str) -> Listing:
    arguments = arguments_of(operation)
    lines = [" ".join((operation, *arguments)), "", *aligned([*arguments.items()], left={0, 1})]
    return Listing({"operation": operation, "arguments": arguments}, lines)


def text_of(profile: Profile) -> str:
    title = f"{profile.convolution} on {profile.device}"
    lines = [f"{profile.name}: {title}" if profile.name else title]
    lines += [f"note: {note}" for note in profile.notes]
    if not profile.measurements:
        return "\n".join(lines)
    simulated = profile.device.startswith("sim")
    rows = [["#", "instance", "split-K", "error", *(COUNT_TITLES if simulated else TIME_TITLES)]]
    for each in profile.measurements:
        rows.append([str(each.instance), each.name, str(each.split_k)])
        if each.failure is None:
            rows[-1] += [error_cell(each.to_dict()), *figure_cells(each.to_dict())]
    failures = [None, *(each.failure for each in profile.measurements)]
    for line, failure in zip(aligned(rows, left={1}), failures, strict=True):
        lines.append(line if failure is None else f"{line}  FAILED: {failure}")

    if (best := profile.best) is None:
        return "\n".join([*lines, "no instance passed"])
    winner = f"#{best.instance} {best.name}, split-K {best.split_k}"
    if simulated:
        return "\n".join([*lines, f"fewest instructions: {winner} (the simulator gives no time)"])
    figures = "{1} ms, {2} TFLOP/s, {3} GB/s".format(*figure_cells(best.to_dict()))
    return "\n".join([*lines, f"best: {winner}: {figures}"])
