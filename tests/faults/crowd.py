"""Eight processes build one pack in a new cache, again and again, and half die on the way.

They die just before a file operation, another one each time. Prints each status and each pack.
"""

import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.pack import write_pack
from ckconv_ort.kernels.plan.launch import Binary, Launch, Variant
from ckconv_ort.kernels.targets import find_target


@dataclass(frozen=True)
class Random:
    """Each compile gives new bytes, so processes agree only by sharing one entry."""

    source: str
    family, serves_many_layers = "triton", False

    def fingerprint(self):
        return self.source

    def compiler(self):
        return "1"

    def compile(self):
        return Binary(os.urandom(1 << 16), "entry", 64, 0)


KERNELS = [Random(source) for source in "ab"]


def build():
    with ThreadPoolExecutor(1) as here:
        compile_all(KERNELS, here)
    plans = {k.source: [Variant((Launch(k, (1, 1, 1), ("null",)),))] for k in KERNELS}
    return write_pack(plans, find_target("sm_90"))


def die_at(step):
    """Counts what is done to a draft, which is while the entry's lock is held."""
    steps = itertools.count()

    def hook(event, arguments):
        on_a_draft = event.startswith(("open", "os.")) and ".partial-" in str(arguments[:1])
        if on_a_draft and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def start(last_step):
    if child := os.fork():
        return child
    if last_step is None:
        os.nice(10)  # Or these would do all the work.
    else:
        die_at(last_step)
    os.write(1, f"pack {build()}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    for step in range(20):
        os.environ["CKCONV_CACHE_DIR"] = str(Path(sys.argv[1], str(step)))
        children = [start(last_step) for last_step in [step] * 4 + [None] * 4]
        for child in children:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os.write(1, f"status {status}\n".encode())
