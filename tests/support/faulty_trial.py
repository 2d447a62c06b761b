"""A trial on the simulator whose candidates misbehave as told. The tuner's worker imports it."""

import os
import signal
import time
from collections import Counter

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.trial import Timing, Trial


class FaultyTrial(Trial):
    """`script` has each config's time in ms, and perhaps its fault. `log` gets each timing."""

    def __init__(self, script, log, workload, device):
        super().__init__(workload, device)
        self._script, self._log, self._timings = script, log, Counter()

    def time(self, candidate, warmup=5, repeats=50, flush=False):
        ms, fault = self._script[candidate.config]
        with self._log.open("a") as log:
            print(ms, file=log)
        self._timings[candidate] += 1
        is_early = self._timings[candidate] <= 3
        if fault == "disturbed" and is_early:
            ms *= 10
        if fault == "crash" or (fault == "late crash" and not is_early):
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(3600)
        if fault == "launch":
            raise CkConvError("an illegal memory access")
        return Timing(ms, 2 * ms if fault == "erratic" else ms)

    def output(self, candidate):
        output = super().output(candidate)
        if self._script[candidate.config][1] == "wrong":
            output[-1, -1] = 0
        if self._script[candidate.config][1] == "unwritten":
            output.flat[7] = float("nan")
        return output
