"""Finds the products that may be narrow, by halving stretches of them.

Rounding errors are close to independent, so their squares add up at an output. One run with just
a stretch narrow gives that stretch's part. Those with the least error for their arithmetic are
taken, and the costliest of the others is halved, until no more is to be won.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

MOST_PROBES = 20
# A stretch with less of all the arithmetic is not worth a run, nor the conversions inside it.
_LEAST_SHARE = 0.03
# A stretch with this many times the usual error for its arithmetic is touchy. Its error varies most
# between inputs, so it gets no more of the target than its arithmetic has earned.
_TOUCHY = 2


@dataclass(frozen=True, eq=False)
class Stretch:
    """Products in running order."""

    names: Sequence[str]
    work: int
    error: float
    """What they add to the worst output, if they alone are narrow."""
    group: int

    @property
    def price(self) -> float:
        """Stretches of like nodes have the same, however long they are."""
        return self.error / math.sqrt(self.work or 1)


@dataclass(frozen=True)
class Bisection:
    work: Mapping[str, int]
    error_with: Callable[[Collection[str]], float]
    """Runs the model with just these products narrow, or remembers that run."""
    floor: float
    """The error with none."""
    target: float

    def stay_wide(self, groups: Sequence[Sequence[str]]) -> list[Stretch]:
        """With all other products narrow, a run has met the target; or else none is narrow.

        The products of a group have one narrow type.
        """
        stretches = [self._measured(names, group) for group, names in enumerate(groups)]
        probes, aim = len(groups), self.target
        least = _LEAST_SHARE * sum(each.work for each in stretches)
        while probes < MOST_PROBES and self.floor < aim:
            taken = self._affordable(stretches, aim)
            left = [x for x in stretches if x not in taken and len(x.names) > 1 and x.work >= least]
            if left:
                place = stretches.index(max(left, key=lambda each: each.work))
                stretches[place : place + 1], runs = self._split(stretches[place])
                probes += runs
            elif self.target < (error := self._error_of(taken)) < 2 * self.target:
                # The parts add up to a little more than was thought, so aim lower by as much.
                aim = math.hypot(self.floor, *(each.error for each in taken)) * self.target / error
                probes += 1
            else:
                break
        taken = self._confirmed(self._affordable(stretches, aim))
        return [each for each in stretches if each not in taken]

    def _split(self, whole: Stretch) -> tuple[list[Stretch], int]:
        """Its halves, and how many runs they took."""
        first, second = self._halves(whole.names)
        half = self._measured(first, whole.group)
        # The rest follows from a half that explains little, unless it would blame one node.
        if half.error < whole.error / 2 and len(second) > 1:
            rest = _less(whole.error, half.error)
            return [half, Stretch(second, whole.work - half.work, rest, whole.group)], 1
        return [half, self._measured(second, whole.group)], 2

    def _error_of(self, narrow: Sequence[Stretch]) -> float:
        return self.error_with([name for each in narrow for name in each.names])

    def _measured(self, names: Sequence[str], group: int) -> Stretch:
        work = sum(self.work[name] for name in names)
        return Stretch(names, work, _less(self.error_with(names), self.floor), group)

    def _halves(self, names: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """Of equal arithmetic."""
        sums = list(itertools.accumulate(self.work[name] for name in names))
        cut = min(range(1, len(names)), key=lambda count: abs(2 * sums[count - 1] - sums[-1]))
        return names[:cut], names[cut:]

    def _affordable(self, stretches: Sequence[Stretch], aim: float) -> list[Stretch]:
        """The best bargain comes first."""
        taken, spare = [], _less(aim, self.floor)
        earned = self.target / math.sqrt(sum(each.work for each in stretches) or 1)
        for each in (ranked := sorted(stretches, key=lambda each: each.price)):
            usual = _median([other for other in ranked if other.group == each.group]).price
            if each.error <= spare and each.price <= max(earned, _TOUCHY * usual):
                taken.append(each)
                spare = _less(spare, each.error)
        return taken

    def _confirmed(self, taken: list[Stretch]) -> list[Stretch]:
        """Where errors do not just add up, ever more of the worst bargains are given up."""
        count = 1
        while taken and self._error_of(taken) > self.target:
            taken, count = taken[:-count], 2 * count
        return taken


def _median(ranked: Sequence[Stretch]) -> Stretch:
    """By arithmetic."""
    sums = list(itertools.accumulate(each.work for each in ranked))
    return ranked[bisect.bisect_left(sums, sums[-1] / 2)]


def _less(total: float, part: float) -> float:
    """What remains of an error without an independent part of it."""
    return total * math.sqrt(1 - (part / total) ** 2) if part < total else 0.0
