"""What the boosting estimators share: their parameters, `fit`, and their place in the model file."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from keyaki._parameters import check_parameters, draw_seed
from keyaki._progress import watcher
from keyaki._shards import combined, is_sharded, refuse_on_shards
from keyaki.base import TrainingData
from keyaki.boosting.columns import Columns
from keyaki.boosting.fitted import Fitted, conclude, resume, summarize
from keyaki.boosting.inputs import check_groups, check_offset, check_range, check_splits
from keyaki.boosting.job import Labels
from keyaki.boosting.metrics import find_metric
from keyaki.boosting.objectives import Objective
from keyaki.boosting.parameters import AUTO, STORED_FUNCTION, refuse_unknown
from keyaki.boosting.settings import MOST_SYMMETRIC_DEPTH, Settings, check_constraints
from keyaki.boosting.trainer import Trainer
from keyaki.boosting.training import MOST_ROUNDS, Plan, Round, train
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.class_weights import class_factors
from keyaki.table.features import Features
from keyaki.table.frames import as_table
from keyaki.table.grid import MOST_BINS
from keyaki.table.schema import Schema
from keyaki.table.target import Target, check_numbers, check_weight, number_labels
from keyaki.trees.model import Finish, TreeModel
from keyaki.trees.predictor import Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Boosting(TreeModel):
    """With so many parameters, `dataclass` writes each `__init__`."""

    _shards_hold = "runs of rows"
    _links: ClassVar[tuple[str, ...]] = ("identity",)

    n_estimators: int | None = field(default=None, kw_only=False)
    learning_rate: float | str = AUTO
    growth: str = AUTO
    splitter: str = AUTO
    max_depth: int | str | None = AUTO
    max_leaf_nodes: int | str | None = AUTO
    min_samples_leaf: int | str = AUTO
    min_curvature_leaf: float | str = AUTO
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float | str = AUTO
    max_bins: int | str = AUTO
    subsample: float | str = AUTO
    sampling: str = "uniform"
    max_features: float | str = AUTO
    max_features_per_tree: float = 1.0
    ordered: bool = False
    derive_columns: str = AUTO
    categorical_features: Any = None
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping: bool = True
    time_limit: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    random_state: Any = 0

    def __new__(cls, *_: Any, **given: Any) -> Self:
        refuse_unknown(given, [each.name for each in fields(cls)], cls.__name__, TypeError)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        refuse_unknown(params, self.get_params(deep=False), type(self).__name__, ValueError)
        return super().set_params(**params)

    def _objective(self, target: Target) -> Objective:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        splits: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        groups_val: Any = None,
        callback: Callable[[Round], object] | None = None,
        **unknown: Any,
    ) -> Self:
        """Learn from a table and its target.

        `offset` is added to each row's raw score. `groups` gives each row's query or customer; a group's rows are
        set aside together. `splits`, pairs of training and validation row numbers, says which to set aside instead.
        If `X_val` and `y_val` are given, early stopping watches them and sets no rows aside.
        `callback` is called with a `Round` after each round of the model, and stops the fit by returning True.
        """
        refuse_unknown(unknown, (), f"{type(self).__name__}.fit", TypeError)
        start_time, earlier = time.monotonic(), self._model_to_continue()
        data = (
            self._check_further_data(X, y, sample_weight) if earlier else self._check_training_data(X, y, sample_weight)
        )
        tables, labels = [data.features], [self._label(data.target, offset, groups, "")]
        if not (X_val is y_val is sample_weight_val is offset_val is groups_val is None):
            features, target = self._check_rows(data.schema, data.classes, X_val, y_val, sample_weight_val, "_val")
            tables, labels = [*tables, features], [*labels, self._label(target, offset_val, groups_val, "_val")]
            if splits is not None:
                raise ValueError("splits and X_val both say what to validate on. Give only one.")
            if (offset is None) != (offset_val is None):
                raise ValueError("With X_val, offset and offset_val go together. Give both or neither.")
        labels = self._weigh_classes(labels, data.classes)
        objective, plan = self._objective(labels[0].target), self._plan(data.classes, callback, earlier)
        self._check_combinations(objective, earlier)
        refuse_on_shards(
            {name: bool(getattr(self, name, None)) for name in ("ordered", "metric", "time_limit", "warm_start")}
            | {f"loss={getattr(self, 'loss', 'lambdarank')!r}": not objective.is_fused}
            | {"symmetric growth": self.growth == "symmetric", "GOSS": self.sampling == "goss"}
            | {"derive_columns": plan.derive != "none"}
            | {
                "offset": offset is not None,
                "groups": groups is not None,
                "splits": splits is not None,
                "a callback": callback is not None,
            }
        )

        constraints = check_constraints(self.monotonic_cst, self.interaction_cst, data.schema)
        max_bins, seed = plan.given.get("max_bins", MOST_BINS), plan.given["random_state"]
        columns = Columns(data.schema, tables, labels[0], constraints, max_bins, seed, self.n_jobs)
        if earlier:
            earlier, labels = resume(earlier, columns, labels, self.n_jobs)
        trainer = Trainer(columns, labels, objective, self.n_jobs, watcher.get(), earlier.n_rounds if earlier else 0)
        result = train(trainer, plan, check_splits(splits, labels[0].target), start_time)

        encoder, ensemble, self._gains, self.boosters_ = conclude(result, columns.encoder, earlier)
        self._adopt(encoder, data.classes)
        self._predictor, self._link = Predictor(ensemble, encoder.n_levels), objective.link
        self.feature_importances_ = self._gains / (self._gains.sum() or 1.0)
        self.learning_curve_ = result.curve
        return self

    def _model_to_continue(self) -> Fitted | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        check_parameters(self, self._parameter_rules)
        return Fitted(self._encoder, self._predictor.ensemble, self._gains, self.boosters_)

    def _check_further_data(self, X: Any, y: Any, weight: Any) -> TrainingData:
        schema, classes = self._encoder.schema, getattr(self, "classes_", None)
        return TrainingData(schema, *self._check_rows(schema, classes, X, y, weight, ""), classes)

    def _check_rows(
        self, schema: Schema, classes: np.ndarray | None, X: Any, y: Any, weight: Any, suffix: str
    ) -> tuple[Features, Target]:
        """Rows whose columns and classes are already known."""
        if X is None or y is None:
            raise ValueError(f"X{suffix} and y{suffix} go together. Give both{' or neither' if suffix else ''}.")
        features, name = schema.encode(as_table(X), type(self).__name__), f"y{suffix}"
        if not combined(n_rows := features.shape[0]):
            raise ValueError(f"X{suffix} has no rows. Give it some.")
        values = check_numbers(y, n_rows, name) if classes is None else number_labels(y, n_rows, classes, name)
        weight = check_weight(weight, n_rows, f"sample_weight{suffix}")
        return features, Target(values, weight, 0 if classes is None else len(classes))

    def _label(self, target: Target, offset: Any, groups: Any, suffix: str) -> Labels:
        n_rows, n_outputs = len(target.values), target.n_classes if target.n_classes > 2 else 1
        check_range(target.values, target.weight, getattr(self, "loss", "lambdarank"), f"y{suffix}")
        offset = check_offset(offset, n_rows, n_outputs, f"offset{suffix}")
        return Labels(target, offset, check_groups(groups, n_rows, f"groups{suffix}"))

    def _weigh_classes(self, labels: list[Labels], classes: np.ndarray | None) -> list[Labels]:
        if classes is None or (class_weight := self.class_weight) is None:
            return labels
        factors, weighed = class_factors(class_weight, classes, labels[0].target), []
        for each in labels:
            values, weight, _ = each.target
            weight = check_weight(factors[values] * (1.0 if weight is None else weight), len(values), "class_weight")
            weighed.append(each._replace(target=each.target._replace(weight=weight)))
        return weighed

    def _plan(self, classes: np.ndarray | None, callback: Any, earlier: Fitted | None) -> Plan:
        given = {name: value for name in Settings._fields if (value := getattr(self, name)) != AUTO}
        given["random_state"] = draw_seed(self.random_state)
        n_rounds = self.n_estimators
        if is_sharded() and self.early_stopping:  # one booster: the default blend scouts the table on one machine
            n_rounds = n_rounds or MOST_ROUNDS
        if earlier and n_rounds is not None and (n_rounds := n_rounds - earlier.n_rounds) < 1:
            raise ValueError(f"With warm_start, n_estimators counts the {earlier.n_rounds} rounds so far. Raise it.")
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function, but is {callback!r}.")
        metric = find_metric(getattr(self, "metric", None), classes)
        plan = Plan(
            n_rounds, self.early_stopping, given, self.derive_columns, metric, self.time_limit or math.inf, callback
        )
        return plan._replace(derive="all" if plan.is_default else "none") if plan.derive == AUTO else plan

    def _check_combinations(self, objective: Objective, earlier: Fitted | None) -> None:
        for name in "loss", "metric":
            if getattr(self, name, None) == STORED_FUNCTION:
                raise ValueError(f"{name} was a function, which a model file cannot hold. Set it again to fit.")
        depth = self.max_depth
        if self.growth == "symmetric" and depth != AUTO and (depth is None or int(depth) > MOST_SYMMETRIC_DEPTH):
            raise ValueError(f"Symmetric trees need a max_depth of at most {MOST_SYMMETRIC_DEPTH}, but it is {depth}.")
        if self.ordered and (objective.revalues_leaves or not objective.is_pointwise):
            raise ValueError("ordered=True needs log loss, squared error, or the Poisson, gamma or Tweedie loss.")
        if self.monotonic_cst is not None and objective.n_outputs > 1:
            raise ValueError("monotonic_cst needs a number or two classes: with more, not every probability can rise.")
        if earlier and objective.link != self._link:
            raise ValueError(f"warm_start cannot go on with this loss: the model so far has the {self._link} link.")

    @property
    def n_estimators_(self) -> int:
        self._check_fitted()
        return len(self._predictor.ensemble.tree_outputs) // self._n_outputs()

    @property
    def derived_columns_(self) -> list[str]:
        self._check_fitted()
        schema = self._encoder.schema
        names = schema.names or [f"x{position}" for position in range(schema.n_columns)]
        return [column.describe(names) for column in self._encoder.derived]

    def summary(self) -> str:
        """What the fit chose, as text: its boosters with their settings, and its derived columns."""
        return summarize(self.derived_columns_, self.boosters_)

    def _scores(
        self, X: Any, offset: Any, finish: Finish, shape: tuple[int, ...] = (), dtype: type = np.float64
    ) -> Any:
        if offset is None:
            return self._predict(X, finish, shape, dtype)
        features = self._encode(X)
        shift: Any = check_offset(offset, features.shape[0], self._n_outputs())
        out: np.ndarray = np.empty((features.shape[0], *shape), dtype)

        def deliver(rows: slice, raw: np.ndarray) -> None:
            raw[:, : rows.stop - rows.start] += shift[:, rows]
            finish(raw, out[rows])

        self._predictor.score(features, self.n_jobs, deliver)
        return out

    def _stages(
        self, X: Any, finish: Finish, shape: tuple[int, ...] = (), dtype: type = np.float64
    ) -> Iterator[np.ndarray]:
        features = self._encode(X)
        for raw in self._predictor.score_in_stages(features, self._n_outputs(), self.n_jobs):
            out: np.ndarray = np.empty((features.shape[0], *shape), dtype)
            finish(raw, out)
            yield out

    def _to_parts(self) -> Parts:
        parts = super()._to_parts()
        if np.iterable(groups := self.interaction_cst) and not isinstance(groups, str):  # a file holds no sets
            parts["parameters"]["interaction_cst"] = [list(group) for group in groups]
        parts["parameters"] |= {name: STORED_FUNCTION for name, value in parts["parameters"].items() if callable(value)}
        return parts | {
            "curve": self.learning_curve_,
            "link": self._link,
            "gains": self._gains,
            "boosters": self.boosters_,
        }

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        require(len(self._predictor.ensemble.tree_outputs) % self._n_outputs() == 0 and parts["link"] in self._links)
        self.learning_curve_ = {name: array_part(curve, np.float64, None) for name, curve in parts["curve"].items()}
        self._link, self._gains = parts["link"], array_part(parts["gains"], np.float64, self.n_features_in_)
        self.boosters_ = [dict(booster) for booster in parts["boosters"]]
