"""Runs a case on a kernel config that the test chooses."""

from dataclasses import replace

import numpy as np

from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.ops.workload import Workload
from kernels.cases import PLAIN
from support import reference


def workload_of(case, direction):
    epilogue = case.problem.epilogue if direction == "forward" else PLAIN
    problem = replace(case.problem, direction=direction, epilogue=epilogue)
    return Workload(problem, case.batch, case.image)


def run(case, direction, device, config, split_k=1, spoil=None):
    """The output, once it matches float64. `spoil` may change the inputs first."""
    workload = workload_of(case, direction)
    with Trial(workload, device) as trial:
        if spoil:
            spoil(trial.inputs["dy" if direction == "backward_data" else "x"])
            trial.upload()
        output, inputs = trial.output(Candidate(config, split_k)), dict(trial.inputs)
    if direction == "backward_data":
        inputs["x"] = np.zeros(output.shape, output.dtype)
    reference.assert_close(output, reference.evaluate(workload.problem, inputs), case.problem.dtype)
    return output


def spoiled_channels(output, direction):
    """Whether each channel of a 2D result, or each filter, holds a NaN or an infinity."""
    channels = np.moveaxis(output, 0, -1) if direction == "backward_weight" else output
    return ~np.isfinite(channels).all(axis=(0, 1, 2))
