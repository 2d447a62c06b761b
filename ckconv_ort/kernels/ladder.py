"""Picks a problem's kernel and split for each size, and turns the picks into variants."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ckconv_ort.kernels.launch import Variant
from ckconv_ort.kernels.splitting import Option

# The rows at which a pick is made. A run takes the pick of the nearest.
RUNGS = tuple(1 << exponent for exponent in range(6, 23))

Pick = tuple[Option, int]  # With its number of splits.


@dataclass(frozen=True)
class Ladder:
    options: Sequence[Option]
    expected_rows: Sequence[int]  # Those that the cost model has to serve.
    tuned: Mapping[int, Pick] = field(default_factory=dict)
    split_k: int | None = None  # The user's, for every size.

    def best(self, rows: int) -> Pick:
        picks = [(option, n) for option in self.options for n in self._splits(option, rows)]
        return picks[0] if len(picks) == 1 else min(picks, key=lambda p: p[0].estimate(rows, p[1]))

    def variants(self) -> list[Variant]:
        """They run any size, on no other kernels than the expected and tuned sizes need."""
        picks = {rows: self.best(rows) for rows in self.expected_rows} | dict(self.tuned)
        options = list(dict.fromkeys(option for option, _ in picks.values()))
        # Splitting backward data would take a further kernel.
        may_split = any(option.tiling.sums_rows or n > 1 for option, n in picks.values())
        others = replace(self, options=options, split_k=self.split_k if may_split else 1)
        rungs = sorted({*RUNGS, *picks})
        chosen = [picks.get(rows) or others.best(rows) for rows in rungs]
        limits = [math.isqrt(low * high) for low, high in itertools.pairwise(rungs)]
        # A pick that the next rung repeats needs no variant of its own.
        runs = itertools.zip_longest(chosen, chosen[1:], limits)
        return [
            replace(pick[0].variant(pick[1]), max_rows=limit)
            for pick, following, limit in runs
            if pick != following
        ]

    def seconds(self, option: Option, rows: int) -> float:
        """The estimate for `option` with its best split."""
        return min(option.estimate(rows, n).seconds for n in self._splits(option, rows))

    def _splits(self, option: Option, rows: int) -> list[int]:
        return [min(self.split_k, option.most_splits)] if self.split_k else option.splits(rows)
