"""The methods of an estimator that is one tree."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from keyaki._parameters import Allowed
from keyaki.reading.legend import Legend, printable
from keyaki.reading.outline import Branch, outline
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.features import copy_rows
from keyaki.trees.model import TreeModel

_MOST_INDENTS = 40  # deeper lines give their depth as a number, or the text would grow with its square


class Rule(NamedTuple):
    """One leaf. `str(rule)` reads "IF ... THEN ..."."""

    conditions: list[str]
    prediction: Any
    support: float  # the leaf's share of the training rows, by weight
    confidence: float | None  # the share of those that are of the predicted class; None for regression

    def __str__(self) -> str:
        confidence = "" if self.confidence is None else f", confidence {100 * self.confidence:.3g}%"
        return (
            f"IF {' AND '.join(self.conditions) or 'anything'} THEN {_show(self.prediction)} "
            f"(support {100 * self.support:.3g}%{confidence})"
        )


def _show(prediction: Any) -> str:
    return f"{prediction:.6g}" if isinstance(prediction, float) else printable(prediction)


class ReadableTree(TreeModel):
    _is_multiway: ClassVar[bool] = False
    _facts: np.ndarray  # for the legend

    @property
    def _legend(self) -> Legend:
        self._check_fitted()
        return Legend(self._encoder, self._facts)

    def _outline(self, max_depth: int | None = None) -> Iterator[Branch]:
        if not (allowed := Allowed(int, 0, or_none=True)).admits(max_depth):
            raise ValueError(f"max_depth must be {allowed}, but is {max_depth!r}.")
        legend = self._legend
        return outline(self._predictor.ensemble, legend, self._is_multiway, max_depth)

    def _verdict(self, branch: Branch) -> tuple[Any, float | None]:
        """A node's prediction and its confidence."""
        if not hasattr(self, "classes_"):
            return float(branch.values[0]), None
        return self.classes_[[branch.values.argmax()]].tolist()[0], float(branch.values.max())

    def _summary(self, branch: Branch) -> str:
        prediction, confidence = self._verdict(branch)
        share = "" if confidence is None else f"{100 * confidence:.3g}% of "
        weight = f"{branch.weight:,.1f}".removesuffix(".0") if 1 <= branch.weight < 1e12 else f"{branch.weight:.2g}"
        return f"{_show(prediction)} ({share}{weight})"

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return max(branch.depth for branch in self._outline())

    def get_n_leaves(self) -> int:
        self._check_fitted()
        return len(self._predictor.ensemble.leaf_weights)

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf, from 0."""
        return self._find_leaves(X)[:, 0]

    def to_text(self, max_depth: int | None = None) -> str:
        """A line for each branch, down to `max_depth`. A leaf gives its prediction and its rows' total weight."""
        lines = []
        for branch in self._outline(max_depth):
            indent = "|   " * min(branch.depth - 1, _MOST_INDENTS)
            indent += f"[{branch.depth}] " if branch.depth - 1 > _MOST_INDENTS else ""
            is_end = branch.node < 0 or branch.depth == max_depth
            verdict = f": {self._summary(branch)}{' …' * (branch.node >= 0)}" if is_end else ""
            if branch.last or is_end:
                lines.append(indent + (branch.last.describe(self._legend) if branch.last else "all rows") + verdict)
        return "\n".join(lines)

    def rules(self) -> list[Rule]:
        """A rule for each leaf, those of most support first. Splits on one column are merged into one condition."""
        leaves = [branch for branch in self._outline() if branch.node < 0]
        total, legend, rules = sum(leaf.weight for leaf in leaves), self._legend, []
        for leaf in sorted(leaves, key=lambda leaf: -leaf.weight):
            prediction, confidence = self._verdict(leaf)
            conditions = [condition.describe(legend) for condition in leaf.conditions.values()]
            rules.append(Rule(conditions, prediction, leaf.weight / total, confidence))
        return rules

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """The tree in the DOT language, down to `max_depth`."""
        lines = ["digraph tree {", "node [shape=box, style=rounded]"]
        for branch in self._outline(max_depth):
            style = ', style="rounded,filled", fillcolor="#e6efe0"' if branch.node < 0 else ""
            lines.append(f'"{branch.node}" [label={_quote(self._summary(branch))}{style}]')
            if branch.last:
                label = _quote(branch.last.describe(self._legend))
                lines.append(f'"{branch.parent}" -> "{branch.node}" [label={label}]')
        return "\n".join([*lines, "}"])

    def path(self, X: Any, row: int = 0) -> str:
        """The branches that one row of a table takes, a line each, with what is predicted after each."""
        features = self._encode(X)
        if not Allowed(int, -features.shape[0], features.shape[0] - 1).admits(row):
            raise ValueError(f"There is no row {row!r} among {features.shape[0]}. Rows are counted from 0.")
        row %= features.shape[0]
        values = copy_rows(features, np.arange(features.shape[1]), np.array([row]))[0]
        branches, lines = {branch.node: branch for branch in self._outline()}, []
        node: int | None = ~int(self.apply(X)[row])
        while node is not None:
            last, text = branches[node].last, "all rows"
            if last:
                text = last.describe(self._legend)
                if np.isnan(values[last.feature]) and not last.passes_missing:
                    text = f"{self._legend.name(last.feature)} is missing or new, so as for {text}"
            lines.append(f"{text}: {self._summary(branches[node])}")
            node = branches[node].parent
        return "\n".join(reversed(lines))

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"legend": self._facts}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        require(len(self._predictor.ensemble.tree_outputs) == 1)
        self._facts = array_part(parts["legend"], np.float64, 3, self._encoder.n_features)


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
