"""Reading labelled rows for a saved model, and scoring it on them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keyaki._messages import listing
from keyaki.files.categories import Spellings
from keyaki.files.options import Options, display_name
from keyaki.files.stream import Part, Stream
from keyaki.files.typed import as_text
from keyaki.files.words import find_name, trim
from keyaki.selection.fitting import answers, join
from keyaki.selection.metrics import Outcome, Score, score_all


class Labelled(NamedTuple):
    features: Any
    truth: np.ndarray  # numbers, or places in the model's classes; one past the last for a class that it lacks
    weight: np.ndarray | None


class LabelledStream:
    """A file's rows that have a target, a batch at a time. `remarks` is complete after the last."""

    def __init__(
        self, model: Any, path: str | os.PathLike[str], options: Options, target: str | None, weight: str | None = None
    ) -> None:
        schema = model._encoder.schema
        if (name := target or schema.conventions.get("target")) is None:
            raise ValueError(f"Name the column that holds the truth with {options.spell('target')}.")
        self.target, self._weight, self._options, self._file = name, weight, options, display_name(path)
        self._classes = model.classes_.tolist() if hasattr(model, "classes_") else None
        self._is_text = any(isinstance(label, str) for label in self._classes or ())
        if find_name(name, schema.names or []):
            raise ValueError(f"The model learned from {name!r}, so that is not its target. Choose another --target.")
        # Numbers are read as the features are, with the same conventions and the same errors.
        numeric = [name] * (not self._is_text) + ([weight] if weight else [])
        if schema.names is not None:
            names = [*schema.names, *(each for each in numeric if each not in schema.names)]
            schema = replace(schema, names=names, n_columns=len(names))
        self._stream = Stream(path, options, schema, [name] if self._is_text or schema.names is None else [])
        self._n_unlabelled, self._new_labels = 0, dict[Any, None]()

    @property
    def remarks(self) -> list[str]:
        remarks = [remark.text for remark in self._stream.remarks]
        if self._n_unlabelled:
            remarks.append(f"Rows left out for having no target: {self._n_unlabelled:,}")
        if self._new_labels:
            remarks.append(f"Classes that training did not see count as mistakes: {listing([*self._new_labels])}")
        return remarks

    def __iter__(self) -> Iterator[Labelled]:
        n_labelled = n_known = 0
        for part in self._stream:
            truth, weight = self._truth(part), self._weights(part)
            self._n_unlabelled += int(np.isnan(truth).sum())
            if len(rows := np.flatnonzero(~np.isnan(truth) & (True if weight is None else weight > 0))):
                truth = truth[rows] if self._classes is None else truth[rows].astype(np.intp)
                n_labelled += len(rows)
                n_known += len(rows) if self._classes is None else int(np.sum(truth < len(self._classes)))
                yield Labelled(part.features[rows], truth, None if weight is None else weight[rows])
        if not n_labelled:
            raise ValueError(f"{self._file} has no row with a value of {self.target!r}. Give it labelled rows.")
        if not n_known:
            raise ValueError(
                f"{self._file}: Column {self.target!r} has {listing([*self._new_labels])}, but the model's classes are "
                f"{listing(self._classes or [])}. Spell them alike, or choose another --target."
            )

    def _truth(self, part: Part) -> np.ndarray:
        """NaN where it is missing."""
        column, classes = part.kept.to_series() if part.kept.width else part.features[self.target], self._classes
        if classes is not None and self._is_text:
            text, levels = as_text(column), list(map(str, classes))
            known, is_new = Spellings(levels).match(text, self._options.missing)
            places = known.replace_strict(levels, range(len(levels)), default=None, return_dtype=pl.Float64)
            if is_new is not None:
                self._new_labels |= dict.fromkeys(map(trim, text.filter(is_new).unique(maintain_order=True).head(100)))
                places = places.set(is_new, len(levels))
            return places.to_numpy()
        values = column.cast(pl.Float64).to_numpy()
        if np.isinf(values).any():
            raise ValueError(f"{self._file}: Column {self.target!r} has an infinite value. Correct it.")
        if classes is None:
            return values
        numbers = np.array(classes, np.float64)
        nearest = np.searchsorted(numbers, values).clip(max=len(classes) - 1)
        is_new = (numbers[nearest] != values) & ~np.isnan(values)
        self._new_labels |= dict.fromkeys(f"{label:g}" for label in np.unique(values[is_new])[:100])
        return np.where(np.isnan(values), np.nan, np.where(is_new, len(classes), nearest))

    def _weights(self, part: Part) -> np.ndarray | None:
        if self._weight is None:
            return None
        if not isinstance(part.features, pl.DataFrame):
            raise ValueError(f"{self._file} has no columns to take --weight from. Leave it out.")
        weight = part.features[self._weight].cast(pl.Float64).to_numpy()
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise ValueError(f"{self._file}: Column {self._weight!r} has a missing or negative weight. Correct it.")
        return weight


def evaluate(model: Any, rows: LabelledStream) -> tuple[int, list[Score]]:
    """The number of rows, and the model's scores beside those of the constant that suits these rows best."""
    classes = None
    if hasattr(model, "classes_"):
        classes = np.fromiter([*model.classes_.tolist(), object()], object)  # the last stands for any that it lacks
    outcome = join([answers(model, *part, classes) for part in rows])
    return len(outcome.truth), score_beside_constant(outcome, 0 if classes is None else len(classes))


def score_beside_constant(outcome: Outcome, n_classes: int) -> list[Score]:
    truth, weight, n_rows = outcome.truth, outcome.weight, len(outcome.truth)
    outcome = outcome._replace(folds=np.zeros(n_rows, int))
    if not n_classes:
        constant = Outcome(truth, weight, outcome.folds, np.full(n_rows, np.average(truth, weights=weight)))
        return score_all(outcome, constant, np.arange(n_rows))
    shares = np.bincount(truth, weight, n_classes) / weight.sum()
    ranks = np.broadcast_to(shares, (n_rows, n_classes))
    both = [outcome, Outcome(truth, weight, outcome.folds, np.full(n_rows, shares.argmax()), ranks, True)]
    if not shares[-1] and n_classes > 2:
        both = [each if each.ranks is None else each._replace(ranks=each.ranks[:, :-1]) for each in both]
    return score_all(both[0], both[1], np.arange(n_rows))
