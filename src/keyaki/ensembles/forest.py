"""What random forests and extra trees do. Their constructors are in `forest_estimators`."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from keyaki._parameters import draw_seed
from keyaki._shards import refuse_on_shards
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.cart.plot import CLASS_CRITERIA, GROWTH_RULES, NUMBER_CRITERIA, SOME_LEVELS, prepare_plot, read_settings
from keyaki.cart.tree import Tree
from keyaki.ensembles.average import AVERAGE_RULES, Average, grow_trees, sum_out_of_bag
from keyaki.ensembles.bags import plan_bags
from keyaki.ensembles.committee import Grove
from keyaki.ensembles.quantiles import draws_from_parts, keep_draws, predict_quantiles
from keyaki.store.container import Parts
from keyaki.table.class_weights import weigh_rows
from keyaki.trees.model import MeanPredictions, SharePredictions


class _Forest(Average):
    _shards_hold = "random rows"
    _most_cuts: ClassVar[int]
    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    n_jobs: int | None
    random_state: Any

    def _template(self) -> Any:
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        return kind(**{name: getattr(self, name) for name in [*GROWTH_RULES, "criterion", "categorical_features"]})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target."""
        data, seed = self._check_training_data(X, y, sample_weight), draw_seed(self.random_state)
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError("oob_score and max_samples need bootstrap=True, or else every tree sees every row.")
        refuse_on_shards({"oob_score": self.oob_score})
        class_weight = getattr(self, "class_weight", None)
        balances_each = isinstance(class_weight, str) and class_weight == "balanced_subsample"
        weight = weigh_rows(None if balances_each else class_weight, data.classes, data.target)
        settings = read_settings(self, weight, self._most_cuts)
        plot = prepare_plot(data, settings, SOME_LEVELS, seed, self.n_jobs)
        bags = plan_bags(weight, self.max_samples, True, seed)

        def draw(number: int) -> tuple[np.ndarray, int, None]:
            counts = bags.counts(number) if self.bootstrap else weight
            if balances_each:
                counts = weigh_rows("balanced", data.classes, data.target._replace(weight=counts))
            return counts, seed << 31 | number, None

        trees = grow_trees(plot, self.n_estimators, draw, self.n_jobs)
        out_of_bag = sum_out_of_bag(plot, trees, draw, self.n_jobs) if self.oob_score else None
        self._adopt_members(Grove.of(trees, plot), plot.encoder, data.classes)
        self._adopt_draws(trees)
        if out_of_bag:
            self._adopt_out_of_bag(*out_of_bag, data.target)
        return self

    def _adopt_draws(self, trees: list[Tree]) -> None:
        pass

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf in each tree, (n_rows, n_estimators)."""
        return self._find_leaves(X)


class ForestClassifier(ClassifierMixin, SharePredictions, _Forest):
    _parameter_rules = GROWTH_RULES | AVERAGE_RULES | {"criterion": CLASS_CRITERIA}


class ForestRegressor(RegressorMixin, MeanPredictions, _Forest):
    _parameter_rules = GROWTH_RULES | AVERAGE_RULES | {"criterion": NUMBER_CRITERIA}

    def _adopt_draws(self, trees: list[Tree]) -> None:
        self._draws = keep_draws(trees)

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Quantiles of each row's target: (n_rows, len(quantiles)), or (n_rows,) for one number."""
        features = self._encode(X)
        return predict_quantiles(self._predictor, self._draws, features, quantiles, self.n_jobs)

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"draws": self._draws._asdict()}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self._draws = draws_from_parts(parts["draws"], len(self._predictor.ensemble.leaf_weights))
