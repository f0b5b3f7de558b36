"""One problem, one set of splits, and the methods tried on them. `compare` and `keyaki fit` both work through this."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keyaki._messages import count_of, figure, listing
from keyaki.base import Estimator
from keyaki.intervals import Errors
from keyaki.selection.copies import number_groups
from keyaki.selection.methods import BASELINE, STANDARD, Context, Fitted, Method
from keyaki.selection.problem import Finding, Problem, remember_conventions
from keyaki.selection.profiles import Profile, names_by_content
from keyaki.selection.sample import Sample
from keyaki.selection.splits import N_FOLDS, Split, split_rows
from keyaki.selection.suspects import find_date, find_leaks, find_owner
from keyaki.selection.trials import OutOfTime, Trial, collecting_warnings, first_line, try_method

_FIRST_TO_RUN = BASELINE, "linear", "forest", "boosting"  # what an interrupted run most needs
_BLOCKS_OF_TIME = 30
_SHARE_OF_OTHERS = 1.5  # a method may overrun its share of a time limit, as most finish early


class Doubt(NamedTuple):
    """A reason to distrust the score, and the rows that would settle it."""

    kind: str
    columns: list[str]
    text: str
    advice: str
    sample: Sample

    def unsettled(self) -> Finding:
        return Finding(self.kind, f"{self.text}. {self.advice}", self.columns, None, True)


class Study:
    def __init__(self, problem: Problem, context: Context, enough_rows: int) -> None:
        self.problem, self.context, self._enough_rows = problem, context, enough_rows
        self.splits = split_rows(problem.sample, enough_rows, context.seed)
        self.trials: dict[str, Trial] = {}
        self.failures: dict[str, str] = {}
        self.is_interrupted = False
        self._order = names_by_content(problem.profiles)

    @property
    def n_tested(self) -> int:
        return sum(len(split.test) for split in self.splits)

    @property
    def clusters(self) -> np.ndarray:
        return _clusters(self.problem.sample, self.splits)

    def describe_splits(self) -> str:
        names, n_splits = self.problem.names, len(self.splits)
        folds = count_of(n_splits, "fold") if n_splits == N_FOLDS or "time" in names else f"{n_splits} of 5 folds"
        rules = [f"later by {names['time']!r}"] if "time" in names else []
        rules += [f"of an unseen {names['group']!r}"] if "group" in names else []
        rows = count_of(self.n_tested, "held-out row")
        return f"{rows} in {folds}, " + ("each " + " and ".join(rules) if rules else "shuffled and stratified")

    def try_all(self, methods: Sequence[Method], deadline: float = math.inf) -> None:
        """Whatever stops one method, or all that are left, the finished trials stay."""
        waiting = sorted(methods, key=lambda method: (*_FIRST_TO_RUN, method.name).index(method.name))
        for place, method in enumerate(waiting):
            share = _SHARE_OF_OTHERS * method.effort / (sum(each.effort for each in waiting[place:]) or 1)
            now = time.monotonic()
            try:
                if self.is_interrupted:
                    raise KeyboardInterrupt
                if method.effort and now > deadline:
                    raise OutOfTime
                self.try_one(method, now + (deadline - now) * min(share, 1) if method.effort else math.inf)
            except OutOfTime:
                self.failures[method.name] = "left out: it could not finish within the time limit"
            except KeyboardInterrupt:
                if method.name == BASELINE:
                    raise
                self.failures[method.name], self.is_interrupted = "left out: interrupted", True
            except Exception as error:
                if method.name == BASELINE:
                    raise
                self.failures[method.name] = f"failed: {first_line(error) or type(error).__name__}"

    def try_one(self, method: Method, deadline: float = math.inf) -> None:
        self.trials[method.name] = self._try(method, self.problem.sample, self.splits, deadline)

    def _try(self, method: Method, sample: Sample, splits: list[Split], deadline: float) -> Trial:
        """Draws and ties go by a column's place, so folds get one order of columns however the table has them."""
        sample = sample if method.needs_given_order else sample.arranged(self._order)
        return try_method(method, sample, splits, self.context, deadline)

    def refit(self, method: Method) -> tuple[Fitted, list[str]]:
        """The method fitted to all rows, and its warnings."""
        with collecting_warnings() as notes:
            fitted = method.fit(self.problem.sample, self.context._replace(is_final=True))
        return fitted, notes

    def finish(self, model: Any, method: Method) -> None:
        """Give one of our models what it needs at predict: its file's conventions, and its errors on unseen rows."""
        if isinstance(model, Estimator):
            remember_conventions(model, self.problem)
            if self.problem.sample.classes is None and (trial := self.trials.get(method.name)):
                model._errors = Errors.of(trial.outcome.truth, trial.outcome.predicted)

    def check(self, method: Method, deadline: float = math.inf) -> list[Finding]:
        """Leaks, groups and dates, each with the method's score once it is allowed for, if time permits."""
        findings = []
        for doubt in self._doubts():
            try:
                findings.append(self._settle(doubt, method, deadline))
            except (Exception, OutOfTime, KeyboardInterrupt) as error:
                self.is_interrupted |= isinstance(error, KeyboardInterrupt)
                findings.append(doubt.unsettled())
        return findings

    def _doubts(self) -> Iterator[Doubt]:
        sample, profiles, spell = self.problem.sample, self.problem.profiles, self.problem.origin.options.spell
        owner = find_owner(sample, profiles) if sample.groups is None else None
        if leaks := find_leaks(sample, profiles, owner):
            each, it = ("each ", "they are") if len(leaks) > 1 else ("", "it is")
            text = f"Possible leak: {listing(leaks)} alone {each}all but give{'' if each else 's'} away the target"
            advice = f"If {it} not known at the time of predicting, give {spell('drop', ','.join(leaks[:10]))}"
            yield Doubt("possible leak", leaks, text, advice, sample.without(leaks))
        if owner is not None:
            grouped = replace(sample.without([owner.name]), groups=number_groups(owner.values, sample.copies))
            text = f"Rows with the same {owner.name!r} are alike, and sit on both sides of a split"
            advice = f"If you will predict for new ones, give {spell('group', owner.name)}"
            yield Doubt("group", [owner.name], text, advice, grouped)
        if sample.times is None and (date := find_date(profiles)) is not None:
            text = f"Column {date.name!r} holds dates, and shuffled folds train on rows later than those they test"
            advice = f"If you will predict the future, give {spell('time', date.name)}"
            yield Doubt("time", [date.name], text, advice, _in_time(sample, date))

    def _settle(self, doubt: Doubt, method: Method, deadline: float) -> Finding:
        sample, metric, is_leak = doubt.sample, self.context.metric, doubt.kind == "possible leak"
        splits = self.splits if is_leak else split_rows(sample, self._enough_rows, self.context.seed)
        if self.is_interrupted or time.monotonic() > deadline or not splits or method.name not in self.trials:
            return doubt.unsettled()
        first = self.trials[method.name]
        method = method._replace(most_rows=first.most_rows)
        if not sample.columns:
            method, sample = STANDARD[BASELINE], self.problem.sample
        second = self._try(method, sample, splits, deadline)
        before, after = metric.measure(first.outcome), metric.measure(second.outcome)
        if before is None or after is None:
            return doubt.unsettled()
        errors = before.error(self.clusters), after.error(_clusters(sample, splits))
        flatters = is_leak or metric.sign * (before.value - after.value) > math.hypot(*errors)
        how, usual = ("Without that", "with it") if is_leak else (f"Scored by {doubt.kind}", "otherwise")
        scores = f"{how}, {metric.label} is {figure(after.value, errors[1])}, against {figure(before.value, errors[0])}"
        ending = f". {doubt.advice}" if flatters else ", which is no clear loss"
        return Finding(doubt.kind, f"{doubt.text}. {scores} {usual}{ending}", doubt.columns, after.value, flatters)


def _in_time(sample: Sample, date: Profile) -> Sample:
    return replace(sample, times=date.values).take(np.flatnonzero(~np.isnan(date.values)))


def _clusters(sample: Sample, splits: list[Split]) -> np.ndarray:
    """For each tested row, a number from 0 that it shares with rows whose errors may go with its own."""
    rows = np.concatenate([split.test for split in splits])
    keys: Any = sample.units[rows]
    if sample.groups is None and sample.times is not None:
        times = sample.times[rows]
        blocks = np.searchsorted(np.quantile(times, np.arange(1, _BLOCKS_OF_TIME) / _BLOCKS_OF_TIME), times)
        keys = blocks if len(np.unique(blocks)) >= 2 * N_FOLDS else keys  # a few dates cannot show a spread
    return np.unique(keys, return_inverse=True)[1]
