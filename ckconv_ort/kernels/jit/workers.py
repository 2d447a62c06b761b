"""Runs jobs on an executor, and outlives those that kill their worker."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, as_completed
from contextlib import ExitStack
from typing import TypeVar

import loky
from loky.process_executor import ShutdownExecutorError

from ckconv_ort.base.errors import KILLED

_Result = TypeVar("_Result")
_Jobs = Mapping[str, Callable[[], _Result]]

# Idle workers are used again only while these variables stay the same.
_SETTINGS = ("CKCONV_", "HOME", "PATH", "PIP_", "ROCM_", "TMPDIR", "XDG_CACHE_HOME")
# The pool only grows: resizing starts workers again, and waits for the jobs that they have.
_pool_size = 4


def run_each(
    jobs: _Jobs[_Result], executor: Executor | None = None
) -> Generator[tuple[str, _Result | Exception], None, None]:
    """Each job's key with its result or its exception, as they finish.

    By default they run in local processes, since Triton's front end is Python. Those are loky's,
    which do not import the caller's script again.
    """
    global _pool_size
    left = list(jobs)
    if executor is not None:
        left = list((yield from _round(jobs, dict.fromkeys(left, executor), ours=False)))
        if left:
            warnings.warn(f"the executor broke, so {len(left)} jobs run here", stacklevel=2)
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    while left:
        _pool_size = workers = min(max(len(left), _pool_size), loky.cpu_count())
        # This process has said already what a worker would.
        pool = loky.get_reusable_executor(workers, initializer=logging.disable, env=settings)
        left = list((yield from _round(jobs, dict.fromkeys(left, pool), ours=True)))
        # One death fails all of a pool's jobs. Those that were running now get a process each.
        suspects, left = left[:workers], left[workers:]
        with ExitStack() as stack:
            alone = {key: stack.enter_context(loky.ProcessPoolExecutor(1)) for key in suspects}
            killers = yield from _round(jobs, alone, ours=True)
        for key, error in killers.items():
            yield key, ChildProcessError(f"its worker {KILLED if _was_killed(error) else 'died'}")


def crash_reason(error: BrokenExecutor) -> str:
    """What became of a job that had a process to itself."""
    if _was_killed(error):
        return f"its process {KILLED}"
    signal = re.search(r"SIG[A-Z]+", str(error))
    return "it crashed its process" + (f" with {signal[0]}" if signal else "")


def _was_killed(error: BaseException | None) -> bool:
    return "SIGKILL" in str(error)


def _round(
    jobs: _Jobs[_Result], executors: Mapping[str, Executor], ours: bool
) -> Generator[tuple[str, _Result | Exception], None, dict[str, BaseException | None]]:
    """Returns the keys, in order, of the jobs that a broken executor lost, and what it said."""
    futures = {}
    unfinished: dict[str, BaseException | None] = dict.fromkeys(executors)
    try:
        for key, executor in executors.items():
            try:
                futures[executor.submit(jobs[key])] = key
            except BrokenExecutor:
                continue
        for future in as_completed(futures):
            result: _Result | Exception
            try:
                result = future.result()
            except (BrokenExecutor, CancelledError, ShutdownExecutorError) as error:
                unfinished[futures[future]] = error
                continue
            except Exception as error:
                result = error
            del unfinished[futures[future]]
            yield futures[future], result
    finally:
        # The caller has stopped early, if any are left.
        for future, key in futures.items():
            if not ours:
                future.cancel()
            elif not future.done():
                executors[key].shutdown(kill_workers=True)  # type: ignore[call-arg]
    return unfinished
