"""Runs the command in a process of its own, as a user whom permissions bind."""

import ctypes
import os
import subprocess
import sys

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 24, 1, 2
_prctl = ctypes.CDLL(None).prctl


def _obey_permissions():
    """Root passes them by these two capabilities. Nobody else has them, or may drop them."""
    for capability in _CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH:
        _prctl(_PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0)))


def ckconv(*arguments, env=None, cwd=None, stdout=subprocess.PIPE, before=""):
    """A variable of None is removed. `before` is Python to run first."""
    script = f"import sys\n{before}\nfrom ckconv_ort.cli import main\nsys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={k: str(v) for k, v in (os.environ | (env or {})).items() if v is not None},
        cwd=cwd,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=_obey_permissions,
    )


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
