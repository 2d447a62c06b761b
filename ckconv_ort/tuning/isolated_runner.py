"""Times and checks candidates in another process, since a kernel that faults ruins its own."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import loky

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.jit.workers import crash_reason
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.ops.workload import Workload

Fate = Literal["fastest", "slower", "dropped", "wrong", "failed"]
OpenTrial = Callable[[Workload, str], Trial]

# A candidate that is this much slower in a first, short timing gets no second.
_HOPELESS = 1.25
_REPEATS = 20

_trial: Trial | None = None  # The worker's.


@dataclass(frozen=True)
class Verdict:
    """`fastest` means faster than all before it, and right."""

    fate: Fate
    ms: float | None = None
    reason: str | None = None


_Question = Callable[[Trial], Verdict]


class IsolatedRunner:
    """A context manager, which ends its worker."""

    def __init__(self, device: str, timeout: float, open_trial: OpenTrial = Trial) -> None:
        self._device, self._timeout, self._open_trial = device, timeout, open_trial
        self._worker: loky.ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def verdict(self, workload: Workload, candidate: Candidate, ms_to_beat: float) -> Verdict:
        return self._ask(workload, partial(_verdict, candidate, ms_to_beat))

    def turn(self, workload: Workload, candidate: Candidate) -> Verdict:
        """One more timing of a candidate that was found right. It gives the mean."""
        return self._ask(workload, partial(_turn, candidate))

    def _ask(self, workload: Workload, question: _Question) -> Verdict:
        self._worker = self._worker or loky.ProcessPoolExecutor(1, env=dict(os.environ))
        arguments = self._open_trial, self._device, workload, question
        verdict: Verdict
        try:
            verdict = self._worker.submit(_answer, *arguments).result(self._timeout)
        except TimeoutError:
            verdict = Verdict("failed", reason=f"it had not ended after {self._timeout:g} s")
        except BrokenExecutor as error:
            verdict = Verdict("failed", reason=crash_reason(error))
        except (CkConvError, MemoryError) as error:
            verdict = Verdict("failed", reason=str(error) or "the host ran out of memory")
        # A wrong kernel may have written over the inputs too.
        if verdict.fate in ("wrong", "failed"):
            self._stop()
        return verdict

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.shutdown(kill_workers=True)
        self._worker = None


def _answer(open_trial: OpenTrial, device: str, workload: Workload, question: _Question) -> Verdict:
    global _trial
    if _trial is None or _trial.workload != workload:
        if _trial is not None:
            _trial.__exit__()
        _trial = open_trial(workload, device)
    return question(_trial)


def _verdict(candidate: Candidate, ms_to_beat: float, trial: Trial) -> Verdict:
    if (ms := trial.time(candidate, warmup=1, repeats=2).least) > _HOPELESS * ms_to_beat:
        return Verdict("dropped", ms)
    if (ms := trial.time(candidate, warmup=1, repeats=_REPEATS).least) >= ms_to_beat:
        return Verdict("slower", ms)
    if (error := trial.error(trial.output(candidate))) > trial.tolerance:
        return Verdict("wrong", ms, f"its error is {error:.1e}, past {trial.tolerance:.0e}")
    return Verdict("fastest", ms)


def _turn(candidate: Candidate, trial: Trial) -> Verdict:
    return Verdict("fastest", trial.time(candidate, warmup=1, repeats=_REPEATS).mean)
