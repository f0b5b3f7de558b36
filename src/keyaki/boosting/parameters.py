"""The rules for the boosting estimators' parameters, and what other libraries call them."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from keyaki._messages import suggestion
from keyaki._parameters import N_JOBS, SHARE, Allowed, Either, OneOf
from keyaki.table.grid import MOST_BINS

AUTO = "auto"
STORED_FUNCTION = "own function"  # what a model file holds in place of a loss or a metric that is code


class NameOrFunction(NamedTuple):
    names: tuple[str | None, ...]

    def admits(self, value: Any) -> bool:
        return callable(value) or (isinstance(value, str | None) and value in (*self.names, STORED_FUNCTION))

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.names))} or a function"


def _or_auto(rule: Allowed | OneOf) -> Either:
    return Either((rule, OneOf((AUTO,))))


RULES: dict[str, Any] = {
    "n_estimators": Allowed(int, 1, or_none=True),
    # Beyond 2, each step would overshoot by more than the last.
    "learning_rate": _or_auto(Allowed(float, 0, 2, but_not=0)),
    "growth": OneOf((AUTO, "leafwise", "depthwise", "symmetric")),
    "splitter": OneOf((AUTO, "best", "random")),
    "max_depth": _or_auto(Allowed(int, 1, or_none=True)),
    "max_leaf_nodes": _or_auto(Allowed(int, 2, or_none=True)),
    "min_samples_leaf": _or_auto(Allowed(int, 1)),
    "min_curvature_leaf": _or_auto(Allowed(float, 0)),
    "min_split_gain": Allowed(float, 0),
    "l1_regularization": Allowed(float, 0),
    "l2_regularization": _or_auto(Allowed(float, 0)),
    "max_bins": _or_auto(Allowed(int, 2, MOST_BINS)),
    "subsample": _or_auto(SHARE),
    "sampling": OneOf(("uniform", "goss")),
    "max_features": _or_auto(SHARE),
    "max_features_per_tree": SHARE,
    "ordered": Allowed(bool),
    "derive_columns": OneOf((AUTO, "none", "numbers", "categories", "all")),
    "early_stopping": Allowed(bool),
    "time_limit": Allowed(float, 0, but_not=0, or_none=True),
    "warm_start": Allowed(bool),
    "n_jobs": N_JOBS,
}

# Ours, and the names that XGBoost, LightGBM, CatBoost and scikit-learn have for it.
_THEIR_NAMES = {
    "n_estimators": "num_boost_round num_round num_rounds num_iterations num_trees iterations max_iter",
    "learning_rate": "eta shrinkage_rate",
    "loss": "objective obj loss_function",
    "quantile": "quantile_alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "growth": "grow_policy",
    "splitter": "extra_trees random_strength",
    "max_depth": "depth",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_data_in_leaf min_child_samples min_data",
    "min_curvature_leaf": "min_child_weight min_sum_hessian_in_leaf",
    "min_split_gain": "gamma min_split_loss min_gain_to_split",
    "l1_regularization": "reg_alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda lambda_l2 l2_leaf_reg",
    "max_bins": "max_bin border_count",
    "subsample": "bagging_fraction bagging_freq subsample_freq top_rate other_rate",
    "sampling": "data_sample_strategy sampling_method bootstrap_type",
    "max_features": "colsample_bynode colsample_bylevel feature_fraction_bynode rsm",
    "max_features_per_tree": "colsample_bytree feature_fraction",
    "derive_columns": "max_ctr_complexity simple_ctr combinations_ctr",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "early_stopping": "early_stopping_rounds early_stopping_round od_wait od_type use_best_model n_iter_no_change",
    "metric": "eval_metric feval custom_metric scoring",
    "warm_start": "init_model xgb_model",
    "n_jobs": "nthread num_threads thread_count",
    "random_state": "seed random_seed",
    "ordered=True, or sampling='goss'": "boosting_type boosting",
    "quantile, huber_delta or l1_regularization": "alpha",
    "fit(X_val=..., y_val=...)": "eval_set evals valid_sets",
    "fit(offset=...)": "base_margin init_score baseline",
    "fit(groups=...)": "group qid group_id",
    "fit(callback=...)": "callbacks verbose verbosity",
}
OUR_NAMES = {theirs: ours for ours, names in _THEIR_NAMES.items() for theirs in names.split()}


def refuse_unknown(names: Iterable[str], known: Collection[str], owner: str, error: type[Exception]) -> None:
    for name in names:
        if name not in known:
            advice = f" In keyaki, use {OUR_NAMES[name]}." if name in OUR_NAMES else suggestion(name, known)
            raise error(f"{owner} has no parameter {name!r}.{advice}")
