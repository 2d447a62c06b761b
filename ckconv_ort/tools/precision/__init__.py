"""Finds the nodes that need a wider type, from sample inputs. See docs/guides/precision.md."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real

import onnx_ir as ir

from ckconv_ort import passes
from ckconv_ort.base.errors import CkConvError, ToleranceError
from ckconv_ort.model import Feeds, ModelSource, load_model
from ckconv_ort.model.inputs import Samples, read_samples
from ckconv_ort.ops import DType
from ckconv_ort.passes.analysis.nodes import label
from ckconv_ort.passes.optimizer import OptimizeResult, optimize
from ckconv_ort.passes.prepare.selection import NamedTypes, check_dtype, check_node_dtypes
from ckconv_ort.passes.report import MixedPrecision, Report, Widened
from ckconv_ort.runtime.model_problems import our_nodes
from ckconv_ort.tools.precision import ranges
from ckconv_ort.tools.precision.bisection import Bisection, Stretch
from ckconv_ort.tools.precision.sizes import size_deciders
from ckconv_ort.tools.precision.survey import survey
from ckconv_ort.tools.precision.trials import Outcome, Trials
from ckconv_ort.tools.verify.randomness import seeded

# The samples may use up this much of the tolerance. The rest is for other inputs and devices.
_MARGIN = 0.5
_HALVES = "fp16", "bf16"

Wider = dict[str, Widened]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The user's arguments for the passes."""

    dtype: str | None
    include: Iterable[str] | None
    exclude: Iterable[str] | None
    strict: bool
    node_dtypes: Mapping[str, str] | None

    def applied_to(self, model: ModelSource, wider: Wider) -> OptimizeResult:
        return optimize(
            model,
            self.dtype,
            include=self.include,
            exclude=self.exclude,
            strict=self.strict,
            node_dtypes=self.dtypes_with(wider),
        )

    def dtypes_with(self, wider: Wider) -> dict[str, str]:
        return {**(self.node_dtypes or {}), **{name: each.dtype for name, each in wider.items()}}


def optimize_within(
    model: ModelSource, request: Request, inputs: Samples, tolerance: float | None
) -> OptimizeResult:
    check_dtype(request.dtype)
    check_node_dtypes(request.node_dtypes or {})
    if request.dtype not in _HALVES:
        raise CkConvError("sample inputs serve to mix precisions, and need the dtype fp16 or bf16")
    if tolerance is None:
        tolerance = DType[request.dtype].record.model_tolerance
    if not isinstance(tolerance, Real) or not 0 < tolerance < math.inf:
        raise CkConvError(f"the tolerance is a positive number, not {tolerance!r}")
    loaded = load_model(model)
    if our_nodes(loaded):
        raise CkConvError("the model is optimized already: give the original to mix precisions")
    samples = read_samples(loaded, inputs)
    plain = replace(request, dtype="fp32").applied_to(model, {}).report
    if not any(node.products for node in plain.typed):
        return request.applied_to(model, {})
    with seeded(model, loaded) as (source, random_ops):
        passes.InlineConvolutions()(loaded)
        search = _Search(source, loaded, replace(request, strict=False), plain, samples)
        wider, precision = search.find(float(tolerance))
    result = request.applied_to(model, wider)
    result.report.precision = precision
    result.report.notes += search.notes
    if random_ops:
        result.report.notes.append("The model is random, so all its runs had one seed.")
    return result


@dataclass(frozen=True)
class _Trial:
    wider: Wider
    outcome: Outcome
    narrow: Collection[str]
    """The products that are in 16 bits."""


class _Search:
    """`plain` is the report in fp32, and so has all the products that can be ours."""

    def __init__(
        self,
        source: ModelSource,
        model: ir.Model,
        request: Request,
        plain: Report,
        samples: list[Feeds],
    ) -> None:
        self.notes: list[str] = []
        self._source, self._request, self._samples = source, request, len(samples)
        self._trials, self._survey = Trials(source, samples), survey(source, samples)
        self._op_types = {label(node): node.op_type for node in model.graph.all_nodes()}
        self._deciders = size_deciders(model.graph)
        named = NamedTypes(model, request.node_dtypes or {})
        self._pinned = {label(node) for node in model.graph.all_nodes() if named.dtype_of(node)}
        self._free = {
            node.name: node
            for node in plain.typed
            if node.products and self._pinned.isdisjoint([node.name, *node.products])
        }
        self._work = {n: self._work_of(node.products) for n, node in self._free.items()}
        self._tried: dict[frozenset[tuple[str, str]], _Trial] = {}

    def find(self, tolerance: float) -> tuple[Wider, MixedPrecision]:
        if hidden := len(self._survey.hidden & self._free.keys()):
            self.notes.append(
                f"{hidden} of the products are in a loop or a branch whose ranges were not "
                "measured. Their arithmetic counts by their weights."
            )
        best = self._try({each.name: each for each in self._unprovable()})
        if best.outcome.error > _MARGIN * tolerance:
            best = self._bisected(best, tolerance)
        places = {name: place for place, name in enumerate(self._op_types)}
        wider = dict(sorted(best.wider.items(), key=lambda item: places[item[0]]))
        return wider, MixedPrecision(
            tolerance=tolerance,
            error=best.outcome.error,
            share=self._work_of(best.narrow) / max(self._survey.work.total(), 1),
            samples=self._samples,
            trials=len(self._tried),
            widened=tuple(wider.values()),
            node_dtypes=self._request.dtypes_with(wider),
        )

    def _work_of(self, products: Iterable[str]) -> int:
        return sum(self._survey.work[name] for name in set(products))

    def _unprovable(self) -> Iterator[Widened]:
        """The products for which a good result on the samples would say nothing."""
        deciders = self._deciders
        if 2 * self._work_of(deciders) > self._survey.work.total():
            goal = next(iter(deciders.values()))
            self.notes.append(
                f"Most of the model decides the size of {label(goal)!r} ({goal.op_type}), so on "
                "other inputs 16 bits may change that."
            )
            deciders = {}
        for name, node in self._free.items():
            if goal_node := next(filter(None, map(deciders.get, node.products)), None):
                reason = f"it decides the size of {label(goal_node)!r} ({goal_node.op_type})"
                yield Widened(name, node.op_type, "fp32", "size", reason)
            elif self._survey.work.keys().isdisjoint(node.products):
                yield Widened(name, node.op_type, "fp32", "unreached", "no sample reaches it")

    def _bisected(self, first: _Trial, tolerance: float) -> _Trial:
        free = [name for name, node in self._free.items() if node.products[0] in first.narrow]

        def with_narrow(narrow: Collection[str]) -> _Trial:
            wide = Stretch([name for name in free if name not in narrow], 0, 0, 0)
            return self._try(first.wider | self._for_error([wide]))

        floor = with_narrow(()).outcome
        if floor.error > tolerance:
            which = "all other products" if self._pinned else "all products"
            raise ToleranceError(
                f"the tolerance {tolerance:g} cannot be met: with {which} in fp32, {floor.account}"
            )
        if floor.error > _MARGIN * tolerance:
            self.notes.append(f"Even in fp32, {floor.account}, which leaves little margin.")
        # bf16 has 8 times the error of fp16, so the two start apart.
        groups = [[n for n in free if (n in first.wider) == is_bf16] for is_bf16 in (False, True)]
        bisection = Bisection(
            self._work,
            lambda narrow: with_narrow(set(narrow)).outcome.error,
            floor.error,
            _MARGIN * tolerance,
        )
        stretches = bisection.stay_wide([group for group in groups if group])
        blamed = self._for_error(stretches)
        best = with_narrow(set(free) - blamed.keys())
        for name in blamed.keys() & first.wider.keys():
            reason = f"{first.wider[name].reason}; {blamed[name].reason}"
            blamed[name] = replace(blamed[name], reason=reason)
        return replace(best, wider=best.wider | blamed)

    def _for_error(self, stretches: Iterable[Stretch]) -> Wider:
        return {
            name: Widened(name, self._free[name].op_type, "fp32", "error", _blame(stretch))
            for stretch in stretches
            for name in stretch.names
        }

    def _try(self, wider: Wider) -> _Trial:
        if (trial := self._tried.get(_key(wider))) is None:
            fitted, result = self._fitted(wider)
            narrow = {p for n in result.report.typed if n.dtype in _HALVES for p in n.products}
            trial = _Trial(fitted, self._trials.run(result), narrow)
            self._tried[_key(fitted)] = trial
            _log.info("with %d products in 16 bits, %s", len(narrow), trial.outcome.account)
        return trial

    def _fitted(self, wider: Wider) -> tuple[Wider, OptimizeResult]:
        """Widens nodes until all that is stored fits its type. That takes no run."""
        while True:
            result = self._request.applied_to(self._source, wider)
            report, peaks = result.report, self._survey.peaks
            refused = ranges.refused(report, self._free, "bf16")
            # What follows a product in bf16 is no longer in fp16, so products come first.
            for found in (
                [replace(x, dtype="fp32") if self._is_bf16(x, wider) else x for x in refused],
                ranges.products_out_of_range(report.typed, peaks),
                ranges.others_out_of_range(report.typed, peaks, self._op_types),
            ):
                if new := {x.name: x for x in found if self._is_news(x, wider)}:
                    wider = wider | new
                    break
            else:
                return wider, result

    def _is_bf16(self, node: Widened, wider: Wider) -> bool:
        return self._request.dtype == "bf16" or node.name in wider

    def _is_news(self, node: Widened, wider: Wider) -> bool:
        known = wider.get(node.name)
        is_wider = known is None or (known.dtype, node.dtype) == ("bf16", "fp32")
        return is_wider and node.name not in self._pinned


def _key(wider: Wider) -> frozenset[tuple[str, str]]:
    return frozenset((name, each.dtype) for name, each in wider.items())


def _blame(stretch: Stretch) -> str:
    others = len(stretch.names) - 1
    who = f"it and {others} more near it" if others else "it alone"
    if math.isfinite(stretch.error):
        return f"in 16 bits, {who} would add an error of {stretch.error:.1e}"
    return f"in 16 bits, {who} would change a shape, or give NaN or infinity"
