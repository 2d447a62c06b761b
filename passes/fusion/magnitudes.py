"""What an elementwise term does to the size of the values that it reads, and to their rounding.

A step is *gentle* if its result is about as large and as precise as its argument: an activation, a
sum, a gate, a constant factor. Squares, quotients, roots, exponentials and differences are not.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import Operator
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.fusion.terms import Apply, Constant, Read, Term, walk

_SATURATING = ("erf", "hard_sigmoid", "sigmoid", "tanh")
_FOLLOWING = ("abs", "gelu", "gelu_tanh", "hard_swish", "neg", "relu", "softplus")


@dataclass(frozen=True, slots=True)
class Magnitude:
    """A value is about `gain` times a product's result, plus up to `bound`. A gate has no gain."""

    gain: float = 1.0
    bound: float = 0.0

    @classmethod
    def of_constant(cls, data: Array) -> "Magnitude":
        return cls(0.0, max(float(data.max()), -float(data.min())) if data.size else 0.0)

    @property
    def is_ordinary(self) -> bool:
        """Whether it suits a type as well as a product's result does."""
        return self.gain < 4 and self.bound <= 16 and max(self.gain, self.bound) >= 1 / 16


def widest(magnitudes: list[Magnitude]) -> Magnitude:
    return Magnitude(max(m.gain for m in magnitudes), max(m.bound for m in magnitudes))


# None stands for a value of which nothing is known.
Magnitudes = dict[Term, Magnitude | None]


def measure(term: Term, known: Callable[[ir.Value], Magnitude | None]) -> Magnitudes:
    """The magnitude of the term, and of each of its parts."""
    found: Magnitudes = {}
    for each in walk(term):
        if isinstance(each, Read):
            found[each] = known(each.value)
        elif isinstance(each, Constant):
            found[each] = Magnitude.of_constant(each.data)
        else:
            arguments = [m for argument in each.arguments if (m := found[argument])]
            is_known = len(arguments) == len(each.arguments)
            found[each] = _result(each, arguments) if is_known else None
    return found


def _result(step: Apply, arguments: list[Magnitude]) -> Magnitude | None:
    name, first, last = step.operator.name, arguments[0], arguments[-1]
    match name, step.arguments:
        case _ if name in (*_SATURATING, "cos", "sign", "sin"):
            return Magnitude(0, 1)
        case "where", _ if (either := widest(arguments[1:])).is_ordinary:
            return either
        case _ if name in _FOLLOWING:
            return first
        case "min", (Apply(Operator.relu), Constant()):
            return last
        case "min", (Apply(Operator.max, (_, Constant(low))), Constant()):
            return widest([Magnitude.of_constant(low), last])
        case "min" | "max", (_, Constant()):
            return first
        case "add" | "sub", _ if not first.gain and not last.gain:
            return Magnitude(0, first.bound + last.bound)
        case "add" | "sub" | "min" | "max", _:
            return widest(arguments)
        case "prelu" | "elu", _ if not last.gain:
            return _times(first, Magnitude(0, max(last.bound, 1)))
        case "mul", _ if not first.gain or not last.gain:
            return _times(first, last)
        case "div", (_, Constant(data)) if data.all():
            return _times(first, Magnitude.of_constant(1 / data.astype(np.float64)))
    return None


def _times(a: Magnitude, b: Magnitude) -> Magnitude:
    return Magnitude(a.gain * b.bound + b.gain * a.bound, a.bound * b.bound)


def slopes(term: Term, magnitudes: Magnitudes) -> Iterator[tuple[ir.Value, float | None]]:
    """Each value that the term reads, and by what factor its size shows in the result.

    The factor is 0 where the result says nothing of that size, and None past a step that is not
    gentle. A value comes once for each way to it, so this is for the term of a single node.
    """
    if isinstance(term, Read):
        yield term.value, 1.0
    elif isinstance(term, Apply):
        for index, argument in enumerate(term.arguments):
            outer = _slope(term, index, magnitudes)
            for value, inner in slopes(argument, magnitudes):
                yield value, None if outer is None or inner is None else outer * inner


def _slope(step: Apply, index: int, magnitudes: Magnitudes) -> float | None:
    name, other = step.operator.name, step.arguments[-1 - index if index < 2 else 0]
    match name, other:
        case "add", Constant():
            return 0.0
        case "mul" | "div", Constant(data) if index == 0:
            sizes = np.abs(data.astype(np.float64))
            factor = float(sizes.max()) if sizes.min() == sizes.max() else 0.0
            return 1 / factor if name == "div" and factor else factor
        case "mul", _ if magnitudes[step] and (magnitude := magnitudes[other]):
            return magnitude.gain or magnitude.bound
        case _ if name in (*_SATURATING, *_FOLLOWING, "add", "elu", "max", "min", "prelu"):
            return 1.0
    return None
