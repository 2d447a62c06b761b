"""Lets one test run alone among pytest-xdist's workers."""

import fcntl
from contextlib import contextmanager


@contextmanager
def turn(folder, alone):
    with (folder / "turn.lock").open("a") as lock:
        # While one waits at the gate to be alone, no other test can start.
        with (folder / "gate.lock").open("a") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A forked child may still have the file open.
