"""Runs optimized models on the samples, on our CPU kernels, against the stock runtime."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import onnxruntime as ort

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.model import Feeds, ModelSource
from ckconv_ort.passes.optimizer import OptimizeResult
from ckconv_ort.runtime.probing import scratch_file
from ckconv_ort.runtime.sessions import open_stock, runtime_errors, session
from ckconv_ort.tools.verify.comparison import has_no_number, is_blank, relative_error

_FATAL_ONLY = 4


class Outcome(NamedTuple):
    error: float
    """That of the worst output, on the worst sample."""
    account: str
    """The same in words."""


class Trials:
    """The random ops of `original`, and so of what is made of it, must have seeds."""

    def __init__(self, original: ModelSource, samples: Sequence[Feeds]) -> None:
        self._samples = samples
        with runtime_errors("the stock runtime cannot run the original on the samples"):
            stock = open_stock(original, quiet_options())
            self._names = [output.name for output in stock.get_outputs()]
            self._expected = [stock.run(self._names, feeds) for feeds in samples]
        for values in self._expected:
            for name, value in zip(self._names, values, strict=True):
                if has_no_number(value):
                    raise _unfit(f"only NaN or infinity for {name!r}")
        if all(is_blank(value) for values in self._expected for value in values):
            raise _unfit("only empty or constant outputs")

    def run(self, result: OptimizeResult) -> Outcome:
        with scratch_file() as path:
            result.save(path)
            ours = session(path, "cpu", quiet_options(), optimize=False)
            try:
                with runtime_errors("the optimized model fails"):
                    errors = [
                        (relative_error(*pair), name)
                        for feeds, expected in zip(self._samples, self._expected, strict=True)
                        for name, *pair in zip(
                            self._names, ours.run(self._names, feeds), expected, strict=True
                        )
                    ]
            except CkConvError as fault:  # An overflow may well end in a size or an index.
                return Outcome(math.inf, str(fault))
        error, name = max(errors)
        if math.isfinite(error):
            return Outcome(error, f"{name!r} is {error:.1e} off")
        return Outcome(math.inf, f"{name!r} has another shape, or NaN or infinity in other places")


def _unfit(outputs: str) -> CkConvError:
    return CkConvError(f"the samples prove nothing, as the original gives {outputs}")


def quiet_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # The runtime logs each error that it also raises.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
