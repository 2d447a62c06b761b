"""Times and checks candidates in another process, since a kernel that faults ruins its own."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, TypeVar, cast

import loky

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.jit.workers import crash_reason
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.ops import Workload

Fate = Literal["fastest", "slower", "dropped", "wrong", "failed"]
OpenTrial = Callable[[Workload, str], Trial]
_Question = Callable[[Trial], "Verdict"]
_Result = TypeVar("_Result")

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


class Worker:
    """A context manager. Its process starts with the first call, and again after `stop`."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pool: loky.ProcessPoolExecutor | None = None
        # Another thread may leave the context during a call, as after an interrupt.
        self._lock, self._is_closed = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self.stop()

    def call(self, job: Callable[[], _Result]) -> _Result:
        """Raises what the job does, or a CkConvError if it hangs or crashes."""
        try:
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                self._pool = self._pool or loky.ProcessPoolExecutor(1, env=dict(os.environ))
                future = self._pool.submit(job)
            return cast(_Result, future.result(self._timeout))
        except TimeoutError:
            raise CkConvError(f"it had not ended after {self._timeout:g} s") from None
        except BrokenExecutor as error:
            raise CkConvError(crash_reason(error)) from None

    def stop(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)
            self._pool = None


class IsolatedRunner(Worker):
    def __init__(self, device: str, timeout: float, open_trial: OpenTrial = Trial) -> None:
        super().__init__(timeout)
        self.device = device
        self._answer = partial(_answer, open_trial, device)

    def verdict(self, workload: Workload, candidate: Candidate, ms_to_beat: float) -> Verdict:
        return self._ask(workload, partial(_verdict, candidate, ms_to_beat))

    def turn(self, workload: Workload, candidate: Candidate) -> Verdict:
        """One more timing of a candidate that was found right. It gives the mean."""
        return self._ask(workload, partial(_turn, candidate))

    def _ask(self, workload: Workload, question: _Question) -> Verdict:
        try:
            verdict = self.call(partial(self._answer, workload, question))
        except (CkConvError, MemoryError) as error:
            verdict = Verdict("failed", reason=str(error) or "the host ran out of memory")
        if verdict.fate in ("wrong", "failed"):  # A wrong kernel may have written over the inputs.
            self.stop()
        return verdict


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
    if fault := trial.fault(trial.error(trial.output(candidate))):
        return Verdict("wrong", ms, fault)
    return Verdict("fastest", ms)


def _turn(candidate: Candidate, trial: Trial) -> Verdict:
    return Verdict("fastest", trial.time(candidate, warmup=1, repeats=_REPEATS).mean)
