"""The result of `compare`, as data, as text and as a page."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keyaki._messages import align, decimals_for, duration, escape, figure
from keyaki.selection.metrics import METRICS
from keyaki.selection.problem import Finding, describe_size, describe_target
from keyaki.selection.study import Study


class Result(NamedTuple):
    """One method's line in the table. A method without a score has only `notes`, which say why."""

    name: str
    score: float | None = None
    error: float | None = None  # a standard error
    difference: float | None = None  # from the best score, on the same rows
    difference_error: float | None = None
    ties_with_best: bool = False
    beats_baseline: bool = False
    scores: Mapping[str, float | None] = {}  # by every metric
    fit_seconds: float | None = None  # on one fold, choosing settings included
    predict_seconds: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(repr=False)
class Comparison:
    """What `keyaki.compare` found. It prints as a table, and shows as one in a notebook.

    Attributes
    ----------
    winner : str
        The method to use: the simplest that ties with the best.
    verdict : str
    results : list of Result
        The best first. `comparison["forest"]` picks one.
    findings : list of Finding
        What was left out, and what may flatter the score.
    model : estimator or None
        The winner, fitted to all rows.
    settings : dict
        What that fit chose.
    """

    winner: str
    verdict: str
    results: list[Result]
    findings: list[Finding]
    study: Study
    command: str  # that repeats it
    model: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Result:
        return {result.name: result for result in self.results}[name]

    @property
    def target(self) -> str:
        return self.study.problem.names["target"]

    @property
    def metric(self) -> str:
        return self.study.context.metric.name

    @property
    def heading(self) -> str:
        problem = self.study.problem
        return f"Target {self.target!r}: {describe_target(problem)}, from {describe_size(problem)}"

    @property
    def caption(self) -> str:
        metric = self.study.context.metric
        better = "higher" if metric.sign > 0 else "lower"
        return f"Ranked by {metric.label} ({better} is better; ± is a standard error) on {self.study.describe_splits()}"

    @property
    def notes(self) -> list[str]:
        return [f"{result.name}: {note}" for result in self.results for note in result.notes]

    def cells(self) -> list[list[str]]:
        """The table as text, under a row of headings."""
        metric = self.study.context.metric
        others = [each for each in METRICS[self.study.problem.task] if each is not metric]
        rows = [["method", metric.label, "from the best", *(each.label for each in others), "fit", "predict"]]
        scored = [result for result in self.results if result.score is not None]
        places = decimals_for(scored[0].score or 0, scored[0].error or 0)
        for result in self.results:
            row = [result.name + " *" * bool(result.notes), "–", "–"]
            if result.score is not None:
                row[1] = figure(result.score, result.error, places)
                row[2] = figure(result.difference or 0, result.difference_error, places, "+")
                row[2] = "best" if result is scored[0] else "tie, " * result.ties_with_best + row[2]
            for each in others:
                value = result.scores.get(each.name)
                row.append("–" if value is None else figure(value, None, places if each.sign == metric.sign < 0 else 3))
            rows.append(row + ["–" if each is None else duration(each) for each in result[-3:-1]])
        return rows

    def lines(self) -> list[str]:
        rows = self.cells()
        parts = [
            [self.heading, self.caption],
            align(rows, range(1, len(rows[0]))),
            [f"* {note}" for note in self.notes],
            [self.verdict],
            [f"- {finding.text}" for finding in self.findings],
        ]
        return [line for part in parts if part for line in ("", *part)][1:]

    def __repr__(self) -> str:
        return "\n".join(map(escape, self.lines()))

    def _repr_html_(self) -> str:
        from keyaki.report.page import render_summary

        return render_summary(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: the verdict, the findings, the errors and what drives predictions."""
        from keyaki.report.page import write_report

        write_report(self, path)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model, in types that JSON has."""
        study, sample = self.study, self.study.problem.sample
        return {
            "target": self.target,
            "task": str(study.problem.task),
            "classes": None if sample.classes is None else list(map(_plain, sample.classes.tolist())),
            "n_rows": len(sample),
            "columns": sample.names,
            "metric": self.metric,
            "n_folds": len(study.splits),
            "n_tested": study.n_tested,
            "winner": self.winner,
            "verdict": self.verdict,
            "settings": {name: _plain(value) for name, value in self.settings.items()},
            "results": [_plain(result._asdict()) for result in self.results],
            "findings": [_plain(finding._asdict()) for finding in self.findings],
            "interrupted": study.is_interrupted,
        }


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
