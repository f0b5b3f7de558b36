"""What forests, bagging and AdaBoost share: members, which are either our trees or any estimators."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from keyaki._native.memory import round_up
from keyaki._parameters import check_parameters
from keyaki.base import Estimator, TrainingData
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.cart.plot import SOME_LEVELS, Plot
from keyaki.cart.tree import Tree
from keyaki.losses import LANES
from keyaki.reading.legend import survey
from keyaki.store.checks import are_rising, are_starts, array_part, require
from keyaki.store.container import Parts
from keyaki.table.class_weights import weigh_rows
from keyaki.table.encoder import Encoder
from keyaki.table.frames import as_array, as_table
from keyaki.trees.ensemble import Ensemble, ensemble_from_parts, ensemble_to_parts, join, select_trees
from keyaki.trees.model import Finish, TreeModel
from keyaki.trees.predictor import Predictor


class Grove(NamedTuple):
    """Members that were grown on one plot."""

    trees: Ensemble
    importances: Any  # (n_trees, n_columns) CSR; a tree's sum to 1, or to 0 if it has no split
    facts: np.ndarray  # for the legend

    @classmethod
    def of(cls, trees: Sequence[Tree], plot: Plot) -> Self:
        joined, n_columns = join([tree.ensemble for tree in trees]), plot.encoder.schema.n_columns
        gains, owners = np.concatenate([tree.gains for tree in trees]), np.arange(len(trees))
        owners = owners.repeat(np.diff(joined.tree_starts))
        shares = gains / np.where(gains > 0, np.bincount(owners, gains)[owners], 1.0)
        places = owners, plot.encoder.sources[joined.splits["feature"]]
        return cls(joined, sparse.csr_array((shares, places), (len(trees), n_columns)), survey(plot.ranks))


class Outsider(NamedTuple):
    """A member that was given the table to fit by itself."""

    estimator: Any
    columns: np.ndarray | None  # those that it sees; None for all


def take(X: Any, rows: np.ndarray | None, columns: np.ndarray | None) -> Any:
    """Part of a table, as the same kind of table."""
    X = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "columns") else as_array(X)
    X = X if columns is None else _safe_indexing(X, columns.tolist(), axis=1)
    return X if rows is None else _safe_indexing(X, rows)


def reseeded(template: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy, with seeds of its own."""
    member = clone(template)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    return member.set_params(**{name: int(rng.integers(2**31 - 1)) for name in names})


class Committee(TreeModel):
    """Raw scores are the sum of the members' `_contribution`s."""

    _members: Grove | list[Outsider]

    def _template(self) -> Any:
        """The unfitted estimator that members are copies of."""
        raise NotImplementedError

    def _member_weights(self) -> np.ndarray:
        return np.ones(self._n_members)

    def _scoring_trees(self, trees: Ensemble) -> Ensemble:
        """The members' trees with their contributions in their leaves."""
        return trees

    def _contribution(self, number: int, outputs: np.ndarray) -> np.ndarray:
        """What a member adds to the raw scores, from its class shares or predictions: (n, n_classes or 1)."""
        return outputs

    def _outputs(self, estimator: Any, X: Any, classes: np.ndarray | None) -> np.ndarray:
        """An outsider's probabilities, failing that its votes, or its predictions: (n_rows, n_classes or 1)."""
        if classes is None:
            return np.asarray(estimator.predict(X), np.float64).reshape(-1, 1)
        return np.eye(len(classes))[np.asarray(estimator.predict(X), np.intp)]

    def _checked_template(self) -> tuple[Any, bool]:
        """The template, and whether its trees can share one plot."""
        template = self._template()
        if not (hasattr(template, "fit") and hasattr(template, "predict")) or isinstance(template, type):
            raise ValueError(f"estimator must be an object with `fit` and `predict`, but is {template!r}.")
        if is_classifier(template) != is_classifier(self):
            wanted = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"{type(self).__name__} needs a {wanted} as its estimator, but has {template!r}.")
        if isinstance(template, Estimator):
            check_parameters(template, template._parameter_rules)
        is_ours = type(template) in (DecisionTreeClassifier, DecisionTreeRegressor)
        return template, is_ours and template.ccp_alpha != "cv"

    def _marked_categories(self) -> Any:
        return getattr(self._template(), "categorical_features", None) if self._checked_template()[1] else None

    def _adopt_members(self, members: Grove | list[Outsider], encoder: Encoder, classes: np.ndarray | None) -> None:
        self._adopt(encoder, classes)
        self._members = members
        for name in "_predictor", "feature_importances_", "oob_score_", "oob_prediction_", "oob_decision_function_":
            self.__dict__.pop(name, None)
        if isinstance(members, Grove):
            self._predictor = Predictor(self._scoring_trees(members.trees), encoder.n_levels)
            gains = self._member_weights() @ members.importances
        elif all(hasattr(member.estimator, "feature_importances_") for member in members):
            gains = np.zeros(self.n_features_in_)
            for weight, (estimator, columns) in zip(self._member_weights(), members, strict=True):
                gains[slice(None) if columns is None else columns] += weight * estimator.feature_importances_
        else:
            return
        self.feature_importances_ = gains / (gains.sum() or 1.0)

    @property
    def _n_members(self) -> int:
        self._check_fitted()
        return len(self._members.trees.tree_outputs if isinstance(self._members, Grove) else self._members)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members. A classifier that was fitted by itself knows the classes by their numbers."""
        numbers, members = range(self._n_members), self._members
        if not isinstance(members, Grove):
            return [member.estimator for member in members]
        blank = clone(self._template())
        blank._adopt(self._encoder, getattr(self, "classes_", None))
        blank._facts, blank.ccp_alpha_ = members.facts, blank.ccp_alpha
        trees = [copy.copy(blank) for _ in numbers]
        for number, tree in enumerate(trees):
            tree._predictor = Predictor(select_trees(members.trees, number, number + 1), self._encoder.n_levels)
            tree.feature_importances_ = members.importances[[number]].toarray()[0]
        return trees

    def _each_output(self, X: Any) -> Iterator[np.ndarray]:
        """`_outputs` for each outsider."""
        table, classes = as_table(X), getattr(self, "classes_", None)
        positions = np.array(self._encoder.schema.find_columns(table, type(self).__name__))
        X = take(X, None, None if np.array_equal(positions, np.arange(table.n_columns)) else positions)
        for estimator, columns in cast(list[Outsider], self._members):
            yield self._outputs(estimator, take(X, None, columns), classes)

    def _stages(self, X: Any) -> Iterator[np.ndarray]:
        """Raw scores after each member, (n_outputs, n_rows)."""
        self._check_fitted()
        if isinstance(self._members, Grove):
            features = self._encode(X)
            yield from (raw[:, : features.shape[0]] for raw in self._predictor.score_in_stages(features, 1, 1))
            return
        total: Any = 0.0
        for number, outputs in enumerate(self._each_output(X)):
            yield (total := total + self._contribution(number, outputs).T)

    def _predict(self, X: Any, finish: Finish, shape: tuple[int, ...] = (), dtype: type = np.float64) -> np.ndarray:
        self._check_fitted()
        if isinstance(self._members, Grove):
            return super()._predict(X, finish, shape, dtype)
        for raw in self._stages(X):  # noqa: B007
            pass
        return finished(raw, finish, shape, dtype)

    def _to_parts(self) -> Parts:
        parts, members = Estimator._to_parts(self), self._members
        if isinstance(members, Grove):
            shares = members.importances
            importances = [shares.data, shares.indices.astype(np.int64), shares.indptr.astype(np.int64)]
            return parts | {
                "trees": ensemble_to_parts(members.trees),
                "importances": importances,
                "legend": members.facts,
            }
        return parts | {"members": [[estimator._to_parts(), columns] for estimator, columns in members]}

    def _restore(self, parts: Parts) -> None:
        Estimator._restore(self, parts)
        members: Grove | list[Outsider]
        if "members" in parts:
            members = [
                Outsider(type(self._template())._from_parts(each), columns) for each, columns in parts["members"]
            ]
            require(members)
            for member in members:
                self._check_member(member)
        else:
            trees = ensemble_from_parts(parts["trees"], self._encoder.n_features, len(getattr(self, "classes_", [0])))
            require(trees.leaf_values.shape[1] == len(trees.baseline))
            importances = _importances_from_parts(parts["importances"], len(trees.tree_outputs), self.n_features_in_)
            members = Grove(trees, importances, array_part(parts["legend"], np.float64, 3, self._encoder.n_features))
        self._adopt_members(members, self._encoder, parts["classes"])
        require(not isinstance(members, Grove) or np.isfinite(self._predictor.ensemble.leaf_values).all())

    def _check_member(self, member: Outsider) -> None:
        """A member from a file may have only this model's columns and classes, which it knows by number."""
        estimator, columns = member
        require(columns is None or (columns.ndim == 1 and are_rising(columns, self.n_features_in_)))
        if hasattr(self, "classes_"):
            require(are_rising(estimator.classes_, len(self.classes_)))
        require(estimator.n_features_in_ == (self.n_features_in_ if columns is None else len(columns)))


def _importances_from_parts(parts: list[Any], n_trees: int, n_columns: int) -> sparse.csr_array:
    """SciPy's loops check no bounds either, and its `check_format` passes any row starts that end in 0."""
    shares, columns, starts = parts
    require(are_starts(array_part(starts, np.int64, n_trees + 1)))
    require(((array_part(columns, np.int64, starts[-1]) >= 0) & (columns < n_columns)).all())
    return sparse.csr_array((array_part(shares, np.float64, len(columns)), columns, starts), (n_trees, n_columns))


def finished(raw: np.ndarray, finish: Finish, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """`finish` applied to raw scores that have no padding."""
    n_rows = raw.shape[1]
    out: np.ndarray = np.empty((n_rows, *shape), dtype)
    finish(np.pad(raw, [(0, 0), (0, round_up(n_rows, LANES) - n_rows)]), out)
    return out


def lay_out_for(tree: Any, data: TrainingData, n_jobs: int | None) -> tuple[Plot, np.ndarray]:
    """The plot for copies of one of our trees, and what its `class_weight` multiplies each row's weight by."""
    plot, _, _ = tree._lay_out(data, SOME_LEVELS, n_jobs)
    return plot, weigh_rows(getattr(tree, "class_weight", None), data.classes, data.target._replace(weight=None))


def bare_encoder(data: TrainingData) -> Encoder:
    """For a committee of outsiders, which only needs to find its columns."""
    return Encoder(data.schema, [])
