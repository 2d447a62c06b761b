"""Finds the products that may be narrow, by halving stretches of them.

Rounding errors are close to independent, so their squares add up at an output. One run with just
a stretch narrow gives that stretch's part. Those with the least error for their arithmetic are
taken, and the costliest of the others is halved, until no more is to be won.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

MOST_PROBES = 20
# A stretch with less of all the arithmetic is not worth a run, nor the conversions inside it.
_LEAST_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Stretch:
    """Products in running order."""

    names: Sequence[str]
    work: int
    error: float
    """What they add to the worst output, if they alone are narrow."""


@dataclass(frozen=True)
class Bisection:
    work: Mapping[str, int]
    error_with: Callable[[Collection[str]], float]
    """Runs the model with just these products narrow."""
    floor: float
    """The error with none."""
    target: float

    def stay_wide(self, groups: Sequence[Sequence[str]]) -> list[Stretch]:
        """With all other products of `groups` narrow, a run has met the target, or none is."""
        stretches, probes = [self._measured(group) for group in groups], len(groups)
        least = _LEAST_SHARE * sum(each.work for each in stretches)
        while probes < MOST_PROBES:
            taken = self._affordable(stretches)
            left = [x for x in stretches if x not in taken and len(x.names) > 1 and x.work >= least]
            if not left:
                break
            whole = max(left, key=lambda each: each.work)
            first, second = self._halves(whole.names)
            halves = [self._measured(first)]
            # The rest follows from a half that explains little, unless it would blame one node.
            if halves[0].error < whole.error / 2 and len(second) > 1:
                rest = _less(whole.error, halves[0].error)
                halves.append(Stretch(second, whole.work - halves[0].work, rest))
            else:
                halves.append(self._measured(second))
                probes += 1
            probes += 1
            place = stretches.index(whole)
            stretches[place : place + 1] = halves
        taken = self._confirmed(self._affordable(stretches))
        return [each for each in stretches if each not in taken]

    def _measured(self, names: Sequence[str]) -> Stretch:
        work = sum(self.work[name] for name in names)
        return Stretch(names, work, _less(self.error_with(names), self.floor))

    def _halves(self, names: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """Of equal arithmetic."""
        sums = list(itertools.accumulate(self.work[name] for name in names))
        cut = min(range(1, len(names)), key=lambda count: abs(2 * sums[count - 1] - sums[-1]))
        return names[:cut], names[cut:]

    def _affordable(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """The best bargain comes first."""
        taken, spare = [], _less(self.target, self.floor)
        for each in sorted(stretches, key=lambda each: each.error / math.sqrt(each.work or 1)):
            if each.error <= spare:
                taken.append(each)
                spare = _less(spare, each.error)
        return taken

    def _confirmed(self, taken: list[Stretch]) -> list[Stretch]:
        """Where errors do not just add up, ever more of the worst bargains are given up."""
        count = 1
        while taken and self.error_with([n for each in taken for n in each.names]) > self.target:
            taken, count = taken[:-count], 2 * count
        return taken


def _less(total: float, part: float) -> float:
    """What remains of an error without an independent part of it."""
    return total * math.sqrt(1 - (part / total) ** 2) if part < total else 0.0
