"""Trying one method on every split, side by side and within a deadline."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keyaki._native.team import Member, is_cancelled, run_team, thread_count
from keyaki._progress import watcher
from keyaki.selection.fitting import ask, join
from keyaki.selection.methods import Context, Method
from keyaki.selection.metrics import Outcome
from keyaki.selection.sample import Sample
from keyaki.selection.splits import Split

Item = TypeVar("Item")

_FIRST_PILOT_ROWS = 1000
_GROWTH = 1.3  # time is taken to rise with this power of the rows
_SAFE_SHARE = 0.6  # of the time left, to plan on


class OutOfTime(BaseException):
    """Like an interrupt, it must pass through any estimator's `except Exception`."""


class Trial(NamedTuple):
    outcome: Outcome
    fit_seconds: float  # the median split's, as the first may have waited for code to load
    predict_seconds: float
    model: Any  # of the first split
    notes: list[str]
    most_rows: int | None


def try_method(
    method: Method, sample: Sample, splits: list[Split], context: Context, deadline: float = math.inf
) -> Trial:
    """Raises `OutOfTime` at `deadline`, by `time.monotonic`. To finish before it, the method may get fewer rows."""
    n_cores, n_train = thread_count(context.n_jobs, 2**20), max(len(split.train) for split in splits)
    most_rows, trials, report = min(method.most_rows or n_train, n_train), list[Trial](), watcher.get()

    def watch() -> None:
        report(method.name, len(trials), len(splits))
        if time.monotonic() > deadline:
            raise OutOfTime

    def run(wave: list[Split], n_rows: int, n_jobs: int) -> list[Trial]:
        own = context._replace(n_jobs=n_jobs)
        return _side_by_side(wave, lambda split: _try_split(method, sample, split, own, n_rows), watch)

    with collecting_warnings() as notes:
        if deadline < math.inf and method.effort:
            n_waves = math.ceil(len(splits) / n_cores)
            n_jobs = max(1, n_cores // len(splits))
            most_rows = _rows_in_time(lambda n_rows: run(splits[:1], n_rows, n_jobs), most_rows, n_waves, deadline)
        for start in range(0, len(splits), n_cores):
            wave = splits[start : start + n_cores]
            # Only the first model is wanted later, and a forest is large.
            trials += [
                each._replace(model=None) if start + place else each
                for place, each in enumerate(run(wave, most_rows, n_cores // len(wave)))
            ]
    if most_rows < n_train:
        notes.insert(0, f"approximated on {most_rows:,} of {n_train:,} training rows, for speed")
    fit_seconds, predict_seconds = np.median([(each.fit_seconds, each.predict_seconds) for each in trials], axis=0)
    outcome = join([each.outcome for each in trials])
    limit = most_rows if most_rows < n_train else None
    return Trial(outcome, float(fit_seconds), float(predict_seconds), trials[0].model, notes, limit)


def _try_split(method: Method, sample: Sample, split: Split, context: Context, most_rows: int) -> Trial:
    train, test = sample.take(split.train).thin(most_rows, context.seed), sample.take(split.test)
    start = time.perf_counter()
    model = method.fit(train, context).model
    middle = time.perf_counter()
    outcome = ask(model, test)
    return Trial(outcome, middle - start, time.perf_counter() - middle, model, [], None)


def _side_by_side(splits: list[Split], task: Callable[[Split], Item], watch: Callable[[], None]) -> list[Item]:
    """The caller only watches, so Ctrl-C and the deadline reach it whatever an estimator does."""

    def work(member: Member) -> Item:
        def stop_if_abandoned(*progress: object) -> None:
            if is_cancelled(member):
                raise OutOfTime

        watcher.set(stop_if_abandoned)
        return task(splits[member.rank])

    return run_team(len(splits), work, watch)


def _rows_in_time(run: Callable[[int], object], n_rows: int, n_runs: int, deadline: float) -> int:
    """How many rows `n_runs` can afford, judged by runs on ever more."""
    size = _FIRST_PILOT_ROWS
    while 2 * size <= n_rows:
        start = time.monotonic()
        run(size)
        now = time.monotonic()
        affordable = size * (_SAFE_SHARE * max(deadline - now, 0) / n_runs / (now - start + 1e-6)) ** (1 / _GROWTH)
        if affordable >= n_rows or affordable < 3 * size or 8 * size > n_rows:
            return min(n_rows, max(int(round(affordable, -2)), _FIRST_PILOT_ROWS // 2))
        size *= 4
    return n_rows


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """The list fills as the block ends, with each message once."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield notes
    notes += dict.fromkeys(first_line(each.message) for each in caught if issubclass(each.category, UserWarning))


def first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0][:300].removesuffix(".")
