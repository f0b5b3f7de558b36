"""The methods that `compare` tries, and how each chooses its settings from its training rows alone."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from keyaki._messages import listing, suggestion
from keyaki.catalog import METHODS
from keyaki.neighbors.votes import average, share_votes, weigh
from keyaki.selection.fitting import ENOUGH_INNER_ROWS, ask, fit_honestly, join
from keyaki.selection.metrics import Metric, Outcome, find_metric
from keyaki.selection.sample import Sample
from keyaki.selection.splits import inner_splits
from keyaki.selection.task import Task

BASELINE = "baseline"
_PENALTIES = 1e4, 1e3, 100, 30, 10, 3, 1, 0.3, 0.1, 0.01  # weaker ones are slow to fit, and seldom better
_NEIGHBOUR_COUNTS = 1, 3, 5, 10, 20, 40, 80
_MOST_QUERIES = 1000  # to choose a setting by
_MOST_ROWS_TO_CHOOSE_C = 2000
_STEPS_OF_C = (4.0, 16.0, 64.0), (0.25, 0.0625)
_MOST_EXACT_ROWS = 10_000  # in an SVM's pairs of classes, by the root of their summed squares
_N_LANDMARKS = 200
_NAMING_COLUMNS = {"categorical_features", "monotonic_cst", "interaction_cst"}


class Context(NamedTuple):
    task: Task
    metric: Metric
    seed: int
    n_jobs: int | None
    is_final: bool = False  # the fit to all rows, which is worth more care than one fold's


class Fitted(NamedTuple):
    model: Any
    settings: Mapping[str, Any] = {}  # those that were chosen from the rows


class Method(NamedTuple):
    name: str
    fit: Callable[[Sample, Context], Fitted]
    effort: int = 1  # its share of a time limit
    most_rows: int | None = None  # to train on within a fold
    needs_given_order: bool = False  # of columns


def make_estimator(name: str, task: Task, seed: int | None = None, **settings: Any) -> Any:
    if name not in METHODS:
        raise ValueError(
            f"There is no model {name!r}.{suggestion(name, METHODS)} Choose from {listing([*METHODS], 99)}."
        )
    if (kind := METHODS[name].classifier if task is Task.classification else METHODS[name].regressor) is None:
        raise ValueError(f"The model {name!r} cannot do {task}. Choose another model or task.")
    estimator = kind(**settings)
    return estimator.set_params(random_state=seed) if seed and hasattr(estimator, "random_state") else estimator


def _fit(name: str, sample: Sample, context: Context, **settings: Any) -> Any:
    estimator = make_estimator(name, context.task, context.seed, **settings)
    return fit_honestly(estimator, sample, context.seed, context.n_jobs, is_quick=not context.is_final)


def _as_it_comes(name: str, sample: Sample, context: Context) -> Fitted:
    return Fitted(_fit(name, sample, context))


def _as_given(estimator: Any, sample: Sample, context: Context) -> Fitted:
    return Fitted(fit_honestly(estimator, sample, context.seed, context.n_jobs))


def _baseline(sample: Sample, context: Context) -> Fitted:
    return Fitted(_fit(BASELINE, sample, context, **{"strategy": "median"} if context.metric.name == "mae" else {}))


def _row_weight(sample: Sample) -> float:
    """Penalties are set against a sum of losses, so they must follow the weights' unit."""
    return 1.0 if sample.target.weight is None else float(sample.target.weight.mean())


def _linear(sample: Sample, context: Context) -> Fitted:
    name, alphas = "ridge-cv" if sample.classes is None else "logistic-cv", np.multiply(_PENALTIES, _row_weight(sample))
    model = _fit(name, sample, context, alphas=alphas.tolist())
    return Fitted(model, {"alpha": model.alpha_})


def _tree(sample: Sample, context: Context) -> Fitted:
    model = _fit("tree", sample, context, ccp_alpha="cv", min_samples_leaf=min(5, 1 + len(sample) // 50))
    return Fitted(model, {"ccp_alpha": model.ccp_alpha_})


def _adaboost(sample: Sample, context: Context) -> Fitted:
    # Stumps cannot tell many classes apart, nor see two columns together.
    return Fitted(_fit("adaboost", sample, context, estimator=make_estimator("tree", context.task, max_depth=3)))


def _loss(outcomes: list[Outcome], metric: Metric) -> float:
    estimate = metric.measure(join(outcomes))
    return np.inf if estimate is None else -metric.sign * estimate.value


def _neighbors(sample: Sample, context: Context) -> Fitted:
    """One search for the most neighbours serves every smaller count."""
    splits = inner_splits(sample, ENOUGH_INNER_ROWS, context.seed)
    counts = [k for k in _NEIGHBOUR_COUNTS if all(k <= len(split.train) for split in splits)]
    tried: dict[tuple[int, str], list[Outcome]] = {}
    for split in splits:
        train, test = sample.take(split.train), sample.take(split.test).thin(_MOST_QUERIES, context.seed)
        distances, rows = _fit("knn", train, context, n_neighbors=counts[-1]).kneighbors(test.table)
        (truth, weight, n_classes), nearest = test.target, train.target.values[rows]
        given = truth, np.ones(len(test)) if weight is None else weight, np.zeros(len(test), int)
        for k, weights in ((k, weights) for k in counts for weights in ("uniform", "distance")):
            votes = nearest[:, :k], weigh(distances[:, :k], weights)
            shares = share_votes(*votes, n_classes) if n_classes else None
            predicted = average(*votes) if shares is None else shares.argmax(axis=1)
            tried.setdefault((k, weights), []).append(Outcome(*given, predicted, shares, True))
    k, weights = min(tried, key=lambda choice: _loss(tried[choice], context.metric), default=(1, "uniform"))
    settings = {"n_neighbors": k, "weights": weights}
    return Fitted(_fit("knn", sample, context, **settings), settings)


def _svm(sample: Sample, context: Context) -> Fitted:
    values, _, n_classes = sample.target
    unit = (1.0 if n_classes else float(values.std()) or 1.0) / _row_weight(sample)
    settings: dict[str, Any] = {"C": _choose_cost(sample.thin(_MOST_ROWS_TO_CHOOSE_C, context.seed), unit, context)}
    # Each class is in a pair with every other.
    squares = (n_classes - 2) * np.sum(np.bincount(values) ** 2.0) + len(sample) ** 2 if n_classes else len(sample) ** 2
    if squares > _MOST_EXACT_ROWS**2 * max(n_classes - 1, 1):
        settings["n_landmarks"] = _N_LANDMARKS
        warnings.warn(f"approximated with {_N_LANDMARKS} landmarks, for speed", stacklevel=1)
    return Fitted(_fit("svm", sample, context, **settings, **{"probability": True} if n_classes else {}), settings)


def _choose_cost(sample: Sample, unit: float, context: Context) -> float:
    """From `unit`, go up while that helps, or else down. Scores are not yet probabilities, so only ranks count."""
    splits = inner_splits(sample, ENOUGH_INNER_ROWS // 2, context.seed)
    parts = [(sample.take(train), sample.take(test)) for train, test in splits]
    stand_in = {0: "rmse", 2: "auc"}.get(sample.target.n_classes, "accuracy")

    def loss(cost: float) -> float:
        outcomes = [ask(_fit("svm", train, context, C=cost * unit), test) for train, test in parts]
        return _loss(outcomes, find_metric(stand_in, context.task)) if outcomes else 0.0

    best, least = 1.0, loss(1.0)
    for steps in _STEPS_OF_C:
        for cost in steps if best == 1.0 else ():
            if (new := loss(cost)) >= least:
                break
            best, least = cost, new
    return best * unit


# The simplest first. The forest comes early, as the model that the later ones must do better than.
STANDARD = {
    method.name: method
    for method in (
        Method(BASELINE, _baseline, 0),
        Method("linear", _linear),
        Method("tree", _tree),
        Method("forest", partial(_as_it_comes, "forest"), 2),
        Method("knn", _neighbors, most_rows=50_000),
        Method("adaboost", _adaboost),
        Method("svm", _svm, 2, most_rows=50_000),
        Method("boosting", partial(_as_it_comes, "boosting"), 4),
    )
}
_OTHER_NAMES = {"neighbors": "knn", "neighbours": "knn", "constant": BASELINE, "random-forest": "forest"}


def choose_methods(models: Any, task: Task) -> list[Method]:
    """The baseline and `models`, as `keyaki.compare` takes them; the simplest first."""
    if models is None:
        return list(STANDARD.values())
    if isinstance(models, str) or hasattr(models, "fit"):
        models = [models]
    methods = {BASELINE: STANDARD[BASELINE]}
    for label, model in models.items() if isinstance(models, Mapping) else _labelled(models):
        if label in methods and isinstance(model, str):
            continue
        method = _named_method(model, task) if isinstance(model, str) else _own_method(label, model, task)
        while label in methods:
            label += "'"
        methods[label] = method._replace(name=str(label))
    order = list(STANDARD)
    return sorted(methods.values(), key=lambda method: order.index(method.name) if method.name in order else len(order))


def _labelled(models: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    for model in models:
        if isinstance(model, str):
            names = [name.strip().lower() for name in model.split(",") if name.strip()]
            names = [each for name in names for each in (STANDARD if name == "all" else [_OTHER_NAMES.get(name, name)])]
            yield from zip(names, names, strict=True)
        else:
            yield type(model).__name__, model


def _named_method(name: str, task: Task) -> Method:
    make_estimator(name, task)  # a wrong name is refused before any work
    return STANDARD.get(name) or Method(name, partial(_as_it_comes, name), 2)


def _own_method(label: str, estimator: Any, task: Task) -> Method:
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise ValueError(f"models takes names and estimators, such as Ridge(), but has {estimator!r}.")
    is_other_kind = is_regressor if task is Task.classification else is_classifier
    if hasattr(estimator, "__sklearn_tags__") and is_other_kind(estimator):
        raise ValueError(f"{label} cannot do {task}. Choose another estimator or task.")
    return Method(label, partial(_as_given, estimator), 2, needs_given_order=_may_go_by_place(estimator))


def _may_go_by_place(estimator: Any) -> bool:
    """Whether its code or its parameters may know a column by its place."""
    if not type(estimator).__module__.startswith("keyaki."):
        return True
    given = {name: value for name, value in estimator.get_params(deep=False).items() if value is not None}
    return bool(given.keys() & _NAMING_COLUMNS) or ("estimator" in given and _may_go_by_place(given["estimator"]))
