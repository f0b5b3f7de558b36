"""What the splits on one feature have asked of a row so far."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from keyaki.reading.legend import HAS_GAPS, Legend, printable
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble


class Condition(NamedTuple):
    feature: int
    above: float | None
    up_to: float | None
    levels: np.ndarray | None  # for a category, whether each level passes
    passes_present: bool
    passes_missing: bool

    @classmethod
    def of_nothing(cls, feature: int, legend: Legend) -> Self:
        levels = legend.levels(feature)
        passing = None if levels is None else np.ones(len(levels), bool)
        return cls(feature, None, None, passing, True, bool(legend.facts[HAS_GAPS, feature]))

    def narrow(self, ensemble: Ensemble, split: Any, is_right: bool) -> Self:
        """This and one side of a split."""
        threshold = float(split["threshold"])
        if split["kind"] == BY_SET and self.levels is not None:
            start, stop = ensemble.set_starts[int(threshold) : int(threshold) + 2]
            bits = np.unpackbits(ensemble.set_bytes[start:stop], bitorder="little") == is_right
            levels = self.levels & np.append(bits[1:], np.full(len(self.levels), bits[0]))[: len(self.levels)]
            missing = self.passes_missing and bool(bits[0])
            return self._replace(levels=levels, passes_present=bool(levels.any()), passes_missing=missing)
        narrowed = self._replace(passes_missing=self.passes_missing and (split["kind"] == MISSING_RIGHT) == is_right)
        if threshold == math.inf:
            return narrowed._replace(passes_present=self.passes_present and not is_right)
        return narrowed._replace(above=threshold) if is_right else narrowed._replace(up_to=threshold)

    def without_bounds(self) -> Self:
        return self._replace(above=None, up_to=None)

    def describe(self, legend: Legend) -> str:
        name = legend.name(self.feature)
        if not self.passes_present:
            return f"{name} is missing"
        text = self._describe_range(name, legend) if self.levels is None else self._describe_levels(name, legend)
        return f"{text} (or missing)" if text and self.passes_missing else text or f"{name} is not missing"

    def _describe_range(self, name: str, legend: Legend) -> str:
        if self.above is None and self.up_to is None:
            return ""
        if legend.is_flag(self.feature):
            return f"{name} = {int(self.up_to is None)}"
        above, up_to = (None if end is None else legend.value(self.feature, end) for end in (self.above, self.up_to))
        return f"{name} > {above}" if up_to is None else f"{f'{above} < ' if above else ''}{name} ≤ {up_to}"

    def _describe_levels(self, name: str, legend: Legend) -> str:
        passing, levels = np.asarray(self.levels), legend.levels(self.feature) or []
        if passing.all():
            return ""
        is_negated = passing.sum() > max(3, len(passing) / 2)  # whichever list is shorter
        listed = [printable(levels[level]) for level in np.flatnonzero(passing != is_negated)]
        if len(listed) == 1:
            return f"{name} {'≠' if is_negated else '='} {listed[0]}"
        return f"{name} {'not in' if is_negated else 'in'} {{{', '.join(listed)}}}"
