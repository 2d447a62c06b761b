"""Runs code before each call by which a save changes or locks the file system."""

import os
import sys
import threading
from contextlib import contextmanager

_READS = ("os.scandir", "os.listdir", "os.getxattr")
_watch = threading.local()


def _is_step(event, arguments):
    if event == "open":
        return bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    return event.startswith(("os.", "fcntl.")) and event not in _READS


def _audit(event, arguments):
    if (action := getattr(_watch, "action", None)) and _is_step(event, arguments):
        _watch.action = None
        try:
            action(event)
        finally:
            _watch.action = action


sys.addaudithook(_audit)


@contextmanager
def before_each_step(action):
    _watch.action = action
    try:
        yield
    finally:
        _watch.action = None


def at_step(number, action):
    """An action that happens once. Its `steps` are those that were reached."""

    def counting(event):
        counting.steps.append(event)
        if len(counting.steps) == number + 1:
            action()

    counting.steps = []
    return counting


def is_killed_at(number, save):
    """False if the save has fewer steps, and so has finished."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            with before_each_step(at_step(number, lambda: os._exit(9))):
                save()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9
