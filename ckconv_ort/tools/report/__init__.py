"""Runs the checks and the yardstick on the owner's GPU, and writes a report to send."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from ckconv_ort.base.errors import CkConvError, file_errors, memory_fault
from ckconv_ort.base.files import write_text
from ckconv_ort.base.notices import with_progress
from ckconv_ort.dispatch.measuring import compile_ahead
from ckconv_ort.kernels.plan.reading import DIRECTIONS_BY_NAME
from ckconv_ort.ops import Workload
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device
from ckconv_ort.tools.report.cases import SIMULATED_SIDE, Case, Convolution, Outcome, cases_for
from ckconv_ort.tools.report.peers import PEERS, Peer, PeerTimeoutError, installed_peers
from ckconv_ort.tools.report.system import describe_system, without_private
from ckconv_ort.tools.tables import COUNT_TITLES, TIME_TITLES, aligned, error_cell, figure_cells
from ckconv_ort.tuning.isolated_runner import Worker
from ckconv_ort.tuning.report_times import (
    REPORT_TITLE,
    REPORT_VERSION,
    LayerTimes,
    as_lines,
    is_report,
)

_LONGEST_REASON = 240
# Of a peer, which would otherwise hold the report up for hours.
_MOST_TIMEOUTS = 3
_SIMULATED = (
    f"This is the simulator, and no GPU. Every shape is shrunk to at most 2 images and "
    f"{SIMULATED_SIDE} pixels an axis, and there are no times."
)


@dataclass
class MachineReport:
    system: dict[str, str]
    simulated: bool
    planned: int
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    times: list[LayerTimes] = field(default_factory=list)  # Only the file has them.

    @property
    def failures(self) -> dict[str, str]:
        return {name: each["failure"] for name, each in self.outcomes.items() if "failure" in each}

    @property
    def passed(self) -> bool:
        return len(self.outcomes) == self.planned and not self.failures

    def to_dict(self) -> dict[str, Any]:
        fields = {"format": REPORT_VERSION, "passed": self.passed, "system": self.system}
        return fields | ({"note": _SIMULATED} if self.simulated else {}) | {"cases": self.outcomes}

    def __str__(self) -> str:
        done, failed = len(self.outcomes), len(self.failures)
        verdict = "PASSED" if self.passed else "FAILED" if failed else "UNFINISHED"
        tally = f"{verdict}: {done - failed} of {self.planned} cases passed"
        blocks = [
            [f"{REPORT_TITLE} {REPORT_VERSION}"],
            aligned(list(self.system.items()), left={0, 1}),
            [tally + f", and {self.planned - done} have not run" * (done < self.planned)],
            [_SIMULATED] * self.simulated,
            [f"{name}: {failure}" for name, failure in self.failures.items()],
            self._table(),
            [
                f"{name}, {peer}: {reason}"
                for name, each in self.outcomes.items()
                for peer, reason in each.get("peer_failures", {}).items()
            ],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _table(self) -> list[str]:
        titles = COUNT_TITLES if self.simulated else TIME_TITLES
        others = {
            name: {"best": each.get("best_ms")} | each.get("peer_ms", {})
            for name, each in self.outcomes.items()
        }
        known = "best", *(peer.name for peer in PEERS)
        shown = [whose for whose in known if any(ms.get(whose) for ms in others.values())]
        head = ["case", "result", "error", *titles, *(f"{whose} ms" for whose in shown), "split-K"]
        rows = [[*head, "kernel", "problem"]]
        for name, each in self.outcomes.items():
            result = "FAILED" if "failure" in each else "ok"
            beside = (f"{ms:.4f}" if (ms := others[name].get(whose)) else "" for whose in shown)
            rest = (str(each.get(key, "")) for key in ("split_k", "kernel", "problem"))
            rows.append([name, result, error_cell(each), *figure_cells(each), *beside, *rest])
        return aligned(rows, left={0, 1, len(head), len(head) + 1})


def write_report(
    device: str, path: Path, only: Sequence[str], timeout: float, configs: int
) -> MachineReport:
    """The file is written anew after each case, so it outlasts an interrupt or a hung machine."""
    if (chosen := resolve_device(device)).kind == "cpu" and device == "auto":
        raise CkConvError(
            "found no GPU that can be used (see `ckconv doctor`); --device sim runs without one"
        )
    cases = _matching(cases_for(chosen, configs), only)
    peers = dict.fromkeys(installed_peers(chosen), _MOST_TIMEOUTS)
    report = MachineReport(describe_system(chosen), chosen.kind == "sim", len(cases))
    _save(report, path)
    uncompiled = compile_ahead({case.name: case.kernels(chosen) for case in cases})
    with Worker(timeout) as worker:
        for case in with_progress(cases, "running cases", len(cases)):
            failure = uncompiled.get(case.name)
            outcome: Outcome = {"failure": failure} if failure else _outcome(worker, case, chosen)
            if "failure" in outcome:
                worker.stop()  # A kernel that faults ruins its process.
                outcome["failure"] = without_private(outcome["failure"])
            if "times" in outcome:
                report.times.append(outcome.pop("times"))
            report.outcomes[case.name] = outcome
            _save(report, path)
            if peers and isinstance(case, Convolution) and case.timed:
                outcome |= _peers_outcome(peers, case.workload, chosen, timeout)
                _save(report, path)
    return report


def _matching(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        pattern = "/".join(DIRECTIONS_BY_NAME.get(part, part) for part in pattern.split("/"))
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.name, f"{pattern}/*")

    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            raise CkConvError(f"no case matches {pattern!r}; the first is {cases[0].name}")
    return [case for case in cases if not patterns or any(matches(case, p) for p in patterns)]


def _outcome(worker: Worker, case: Case, device: Device) -> Outcome:
    try:
        return worker.call(partial(case.run, device))
    except CkConvError as error:
        return {"failure": str(error)}
    except Exception as error:  # A fault of ours, which is what a report is for.
        return {"failure": str(memory_fault(error) or f"{type(error).__name__}: {error}")}


def _peers_outcome(
    timeouts_left: dict[Peer, int], workload: Workload, gpu: Device, timeout: float
) -> Outcome:
    """A peer's failure is none of ours."""
    ms, failures = {}, {}
    for peer in [peer for peer, left in timeouts_left.items() if left and peer.runs(workload)]:
        try:
            ms[peer.name] = peer.time(workload, gpu, timeout)
        except PeerTimeoutError as error:
            timeouts_left[peer] -= 1
            failures[peer.name] = str(error) + ", and is asked no more" * (not timeouts_left[peer])
        except CkConvError as error:
            # Cut first, a name might no longer be found.
            failures[peer.name] = without_private(str(error))[:_LONGEST_REASON]
    return {key: each for key, each in (("peer_ms", ms), ("peer_failures", failures)) if each}


def _save(report: MachineReport, path: Path) -> None:
    with file_errors("write", path):
        if path.is_file() and path.stat().st_size and not is_report(path):
            raise CkConvError(f"{path} is not a report, and is left as it is: use -o")
        blocks = str(report), "\n".join(as_lines(report.times))
        write_text(path, "\n\n".join(filter(None, blocks)) + "\n")
