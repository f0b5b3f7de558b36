"""The AdaBoost estimators."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import has_fit_parameter

from keyaki._native.team import Member, run_team
from keyaki._parameters import Allowed, OneOf, draw_seed
from keyaki._progress import watcher
from keyaki.base import TrainingData
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.cart.grower import Grower
from keyaki.cart.plot import Plot
from keyaki.cart.tree import Tree
from keyaki.ensembles.bags import plan_bags
from keyaki.ensembles.committee import Committee, Grove, Outsider, bare_encoder, finished, lay_out_for, reseeded, take
from keyaki.ensembles.reweighting import LOSSES, Round, boost, weighted_median
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.trees.ensemble import Ensemble, spell_out
from keyaki.trees.model import copy_scores, pick_classes
from keyaki.trees.predictor import Predictor

_RULES = {"n_estimators": Allowed(int, 1), "learning_rate": Allowed(float, 0, 1000, but_not=0)}

_REFERENCE = """
    Parameters
    ----------
    estimator : estimator or None, default None
        What the members are copies of. None is a tree of depth 1 for classes, and of depth 3 for numbers.
    n_estimators : int, default 50
        The most rounds. Boosting stops at a perfect member, or at one no better than chance.
    learning_rate : float, default 1
        What each member's weight is multiplied by.
    loss : "linear", "square" or "exponential", default "linear"
        For regression, how a row's error counts.
    random_state : int, NumPy generator or None, default 0
        The seed of every random draw, the members' own included.

    Attributes
    ----------
    estimators_ : list
        The fitted members.
    estimator_weights_, estimator_errors_ : arrays of shape (len(estimators_),)
        Each round's weight and its weighted error.
    feature_importances_ : array of shape (n_features_in_,)
        The weighted mean of the members' importances, where they have any.
    """


class _AdaBoost(Committee):
    n_estimators: int
    learning_rate: float
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target."""
        data, (template, shares_plot) = self._check_training_data(X, y, sample_weight), self._checked_template()
        seed = draw_seed(self.random_state)
        members: Grove | list[Outsider]
        if shares_plot:
            plot, factors = lay_out_for(template, data, None)
            report = watcher.get()
            [rounds] = run_team(1, lambda member: self._boost_trees(plot, factors, data, seed, member, report))
            members, encoder = Grove.of([each.member for each in rounds], plot), plot.encoder
        else:
            rounds = self._boost_outsiders(template, take(X, None, None), data, seed)
            members, encoder = [each.member for each in rounds], bare_encoder(data)
        self.estimator_weights_, self.estimator_errors_ = np.array([each[1:] for each in rounds]).T.copy()
        self._adopt_members(members, encoder, data.classes)
        return self

    def _boost(self, fit_member: Any, data: TrainingData, report: Any) -> list[Round]:
        def fit_and_report(number: int, weight: np.ndarray) -> Any:
            report("Boosting", number, self.n_estimators)
            return fit_member(number, weight)

        return boost(fit_and_report, data.target, self.n_estimators, self.learning_rate, getattr(self, "loss", ""))

    def _boost_trees(
        self, plot: Plot, factors: np.ndarray, data: TrainingData, seed: int, member: Member, report: Any
    ) -> list[Round]:
        grower = Grower(plot, member)

        def fit_member(number: int, weight: np.ndarray) -> tuple[Tree, np.ndarray]:
            if data.classes is None:
                weight = _resample(weight, seed, number)
            tree = grower.grow(weight * factors, seed << 31 | number)
            values = spell_out(tree.ensemble).leaf_values
            if (leaves := grower.leaves()).min() < 0:  # the tree has not seen every row
                leaves = Predictor(tree.ensemble, plot.encoder.n_levels).leaves(plot.features, 1)[:, 0]
            return tree, (values[:, 0] if data.classes is None else values.argmax(axis=1))[leaves]

        return self._boost(fit_member, data, report)

    def _boost_outsiders(self, template: Any, X: Any, data: TrainingData, seed: int) -> list[Round]:
        values = data.target.values

        def fit_member(number: int, weight: np.ndarray) -> tuple[Outsider, np.ndarray]:
            estimator = reseeded(template, np.random.default_rng((seed, number, 1)))
            if data.classes is not None and has_fit_parameter(estimator, "sample_weight"):
                # Weights that summed to 1 would let any penalty swamp the data.
                estimator.fit(X, values, sample_weight=weight * np.count_nonzero(weight))
            else:
                rows = np.repeat(np.arange(len(values)), _resample(weight, seed, number))
                estimator.fit(take(X, rows, None), values[rows])
            return Outsider(estimator, None), np.ravel(estimator.predict(X))

        return self._boost(fit_member, data, watcher.get())

    def _member_weights(self) -> np.ndarray:
        return self.estimator_weights_

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round."""
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        return (metric(y, predictions, sample_weight=sample_weight) for predictions in self.staged_predict(X))

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"weights": self.estimator_weights_, "errors": self.estimator_errors_}

    def _restore(self, parts: Parts) -> None:
        self.estimator_weights_ = array_part(parts["weights"], np.float64, None)
        super()._restore(parts)
        self.estimator_errors_ = array_part(parts["errors"], np.float64, self._n_members)
        require(len(self.estimator_weights_) == self._n_members and (self.estimator_weights_ > 0).all())


def _resample(weight: np.ndarray, seed: int, number: int) -> np.ndarray:
    bags = plan_bags(weight, None, True, seed)
    return bags.counts(number)


class AdaBoostClassifier(ClassifierMixin, _AdaBoost):
    __doc__ = (
        """A weighted vote of weak classifiers, each fitted to the mistakes of those before it (SAMME).

    >>> model = AdaBoostClassifier(n_estimators=200).fit(frame, labels)
    >>> list(model.staged_score(new_frame, new_labels))
    """
        + _REFERENCE
    )
    _parameter_rules = _RULES

    def __init__(
        self, estimator: Any = None, *, n_estimators: int = 50, learning_rate: float = 1.0, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.random_state = random_state

    def _template(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator

    def _contribution(self, number: Any, outputs: np.ndarray) -> np.ndarray:
        """A vote is 1 for its class, and -1 shared among the others. Two classes have one score: their difference."""
        n_classes = len(self.classes_)
        votes = np.where(np.eye(n_classes, dtype=bool), 1.0, -1 / (n_classes - 1))
        votes = votes[:, 1:] - votes[:, :1] if n_classes == 2 else votes
        return votes[outputs.argmax(axis=1)] * (self.estimator_weights_[number, None] / self.estimator_weights_.sum())

    def _scoring_trees(self, trees: Ensemble) -> Ensemble:
        trees, numbers = spell_out(trees), np.repeat(np.arange(len(trees.tree_outputs)), np.diff(trees.tree_starts) + 1)
        scores = self._contribution(numbers, trees.leaf_values)
        return trees._replace(baseline=np.zeros(scores.shape[1]), leaf_values=scores)

    def _score_shape(self) -> tuple[int, ...]:
        self._check_fitted()
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def decision_function(self, X: Any) -> np.ndarray:
        """The weighted mean vote: (n_rows, n_classes), or for two classes the second's less the first's."""
        return self._predict(X, copy_scores, self._score_shape())

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes, as it was given to `fit`."""
        numbers = self._predict(X, pick_classes, dtype=np.intp)
        return self.classes_.take(numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """As in scikit-learn, a softmax of the mean votes. It ranks rows well, but stays close to even odds."""
        return _probabilities(self.decision_function(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        shape = self._score_shape()
        shares = self.estimator_weights_.cumsum() / self.estimator_weights_.sum()
        return (
            finished(raw / share, copy_scores, shape, np.float64)
            for raw, share in zip(self._stages(X), shares, strict=True)
        )

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self.classes_.take(finished(raw, pick_classes, (), np.intp)) for raw in self._stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return map(_probabilities, self.staged_decision_function(X))


def _probabilities(scores: np.ndarray) -> np.ndarray:
    scores = np.stack([-scores, scores], axis=1) / 2 if scores.ndim == 1 else scores / (scores.shape[1] - 1)
    return softmax(scores, axis=1) if len(scores) else scores


class AdaBoostRegressor(RegressorMixin, _AdaBoost):
    __doc__ = (
        """The weighted median of weak regressors, each fitted to rows drawn by the errors before it (R2).\n"""
        + _REFERENCE
    )
    _parameter_rules = _RULES | {"loss": OneOf(tuple(LOSSES))}

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.random_state = random_state

    def _template(self) -> Any:
        return DecisionTreeRegressor(max_depth=3) if self.estimator is None else self.estimator

    def _each_prediction(self, X: Any) -> np.ndarray:
        """(n_members, n_rows)."""
        self._check_fitted()
        if not isinstance(self._members, Grove):
            return np.hstack(list(self._each_output(X))).T
        trees = self._predictor.ensemble
        return trees.leaf_values[self._find_leaves(X) + trees.tree_starts[:-1] + np.arange(self._n_members), 0].T

    def predict(self, X: Any) -> np.ndarray:
        self._check_fitted()
        if not isinstance(self._members, Grove):
            return weighted_median(self._each_prediction(X), self.estimator_weights_)
        features, values = self._encode(X), self._predictor.ensemble.leaf_values[:, 0]
        out = np.empty(features.shape[0])

        def deliver(rows: slice, leaves: np.ndarray) -> None:
            out[rows] = weighted_median(values[leaves], self.estimator_weights_)

        self._predictor.find_leaves(features, None, deliver)
        return out

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        predictions = self._each_prediction(X)
        return (weighted_median(predictions[:n], self.estimator_weights_[:n]) for n in range(1, len(predictions) + 1))
