"""Bagging (Breiman, 1996)."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.validation import has_fit_parameter

from keyaki._native.team import for_each, thread_count
from keyaki._parameters import SHARE, Allowed, Either, draw_seed, share_of
from keyaki._progress import watcher
from keyaki.base import Estimator, TrainingData
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.ensembles.average import AVERAGE_REFERENCE, AVERAGE_RULES, Average, grow_trees, sum_out_of_bag
from keyaki.ensembles.bags import Bags, plan_bags
from keyaki.ensembles.committee import Grove, Outsider, bare_encoder, lay_out_for, reseeded, take
from keyaki.table.class_weights import weigh_rows
from keyaki.trees.model import MeanPredictions, SharePredictions

_REFERENCE = f"""
    Parameters
    ----------
    estimator : estimator or None, default None
        What the members are copies of; a full decision tree if None. It is given the table as it is.
    n_estimators : int, default 10
        The number of members.
    max_features : int or float, default 1.0
        How many columns each member sees. A float is a share of them.
    random_state : int, NumPy generator or None, default 0
        The seed of every random draw, the members' own included.{AVERAGE_REFERENCE}"""

_MOST_REDRAWS = 100


class _Bagging(Average):
    _parameter_rules = AVERAGE_RULES | {"max_features": Either((SHARE, Allowed(int, 1)))}

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        oob_score: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _template(self) -> Any:
        default = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        return default() if self.estimator is None else self.estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target."""
        data, (template, shares_plot) = self._check_training_data(X, y, sample_weight), self._checked_template()
        bags = plan_bags(
            weigh_rows(None, None, data.target), self.max_samples, self.bootstrap, draw_seed(self.random_state)
        )
        if self.oob_score and not self.bootstrap and self.max_samples is None:
            raise ValueError("oob_score needs bootstrap=True or max_samples, or else every member sees every row.")
        if shares_plot:
            self._fit_trees(template, data, bags)
        else:
            self._fit_outsiders(template, take(X, None, None), data, bags)
        return self

    def _draw_columns(self, n_columns: int, rng: np.random.Generator) -> np.ndarray | None:
        n_drawn = share_of(self.max_features, n_columns, int)
        return np.sort(rng.choice(n_columns, n_drawn, replace=False)) if n_drawn < n_columns else None

    def _fit_trees(self, template: Any, data: TrainingData, bags: Bags) -> None:
        plot, factors = lay_out_for(template, data, self.n_jobs)

        def draw(number: int) -> tuple[np.ndarray, int, np.ndarray | None]:
            weight, columns = bags.counts(number) * factors, self._draw_columns(data.schema.n_columns, bags.rng(number))
            usable = None if columns is None else plot.usable[np.isin(plot.encoder.sources[plot.usable], columns)]
            return weight, bags.seed << 31 | number, usable

        trees = grow_trees(plot, self.n_estimators, draw, self.n_jobs)
        out_of_bag = sum_out_of_bag(plot, trees, draw, self.n_jobs) if self.oob_score else None
        self._adopt_members(Grove.of(trees, plot), plot.encoder, data.classes)
        if out_of_bag:
            self._adopt_out_of_bag(*out_of_bag, data.target)

    def _fit_outsiders(self, template: Any, X: Any, data: TrainingData, bags: Bags) -> None:
        values, report = data.target.values, watcher.get()
        members: dict[int, tuple[Outsider, np.ndarray]] = {}

        def fit_member(number: int) -> None:
            rng = bags.rng(number)
            for attempt in range(_MOST_REDRAWS):  # most classifiers refuse a bag of one class
                counts = bags.counts(number + attempt * self.n_estimators)
                if data.classes is None or np.ptp(values[counts > 0]):
                    break
            columns, estimator = self._draw_columns(data.schema.n_columns, rng), reseeded(template, rng)
            if has_fit_parameter(estimator, "sample_weight"):  # copies of a row would leak into its validation rows
                rows = np.flatnonzero(counts)
                estimator.fit(take(X, rows, columns), values[rows], sample_weight=counts[rows])
            else:
                rows = np.repeat(np.arange(len(counts)), counts)
                estimator.fit(take(X, rows, columns), values[rows])
            members[number] = Outsider(estimator, columns), counts == 0
            report("Fitting members", len(members), self.n_estimators)

        # Others' estimators may not be safe on threads, and most of ours fill the cores by themselves.
        is_threaded = self.n_jobs is not None or (isinstance(template, Estimator) and not hasattr(template, "n_jobs"))
        for_each(range(self.n_estimators), fit_member, thread_count(self.n_jobs, self.n_estimators * is_threaded))
        in_order = [members[number] for number in range(self.n_estimators)]
        sums, n_votes = np.zeros((bags.n_rows, data.target.n_classes or 1)), np.zeros(bags.n_rows)
        for (estimator, columns), is_out in in_order:
            if self.oob_score and is_out.any():
                sums[is_out] += self._outputs(estimator, take(X, np.flatnonzero(is_out), columns), data.classes)
                n_votes += is_out
        self._adopt_members([member for member, _ in in_order], bare_encoder(data), data.classes)
        if self.oob_score:
            self._adopt_out_of_bag(sums, n_votes, data.target)

    def _outputs(self, estimator: Any, X: Any, classes: np.ndarray | None) -> np.ndarray:
        if classes is None or not hasattr(estimator, "predict_proba"):
            return super()._outputs(estimator, X, classes)
        return estimator.predict_proba(X) @ np.eye(len(classes))[estimator.classes_]  # its bag may lack a class


class BaggingClassifier(ClassifierMixin, SharePredictions, _Bagging):
    __doc__ = (
        """The mean probabilities, or failing those the votes, of copies of a classifier fitted to random rows.

    >>> BaggingClassifier(KNeighborsClassifier(), 20, max_features=0.5).fit(frame, labels)
    """
        + _REFERENCE
    )


class BaggingRegressor(RegressorMixin, MeanPredictions, _Bagging):
    __doc__ = """The mean prediction of copies of a regressor fitted to random rows.\n""" + _REFERENCE
