"""Plots of predictions against the truth. Give them rows that the model was not trained on."""

from typing import Any

import numpy as np

from keyaki.plots.canvas import BLUE, COLOURS, GREY, add_legend, canvas, colour, label
from keyaki.table.frames import as_array
from keyaki.table.target import check_numbers, distinct_labels, number_labels

_MOST_POINTS = 5000
_MOST_CLASSES = 30  # in a confusion matrix
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 20


def roc(y: Any, probabilities: Any, classes: Any = None, *, ax: Any = None) -> Any:
    """The ROC curve of the second of two classes, or of each of the eight commonest against the rest.

    `probabilities` is from `predict_proba`, and `classes` is the model's `classes_`, if `y` lacks some.
    """
    from sklearn.metrics import auc, roc_curve

    contests = _contests(y, probabilities, classes)
    with canvas(ax, 4.6, 4.4) as ax:
        ax.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        lines, labels = [], []
        for i, (name, is_class, scores) in enumerate(contests):
            false_rate, true_rate, _ = roc_curve(is_class, scores)
            lines += ax.plot(false_rate, true_rate, color=colour(i))
            labels.append(f"{name} (AUC {auc(false_rate, true_rate):.3f})")
        add_legend(ax, lines, labels, loc="lower right")
        ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    return ax.figure


def calibration(y: Any, probabilities: Any, classes: Any = None, *, ax: Any = None) -> Any:
    """How often a class occurs among rows of like probability. The arguments are those of `roc`."""
    contests = _contests(y, probabilities, classes)
    with canvas(ax, 4.6, 4.4) as ax:
        lines, reach = [], 0.0
        for i, (_, is_class, scores) in enumerate(contests):
            n_bins = min(max(len(scores) // _FEWEST_IN_A_BIN, 2), _MOST_BINS)
            bins = np.searchsorted(np.quantile(scores, np.arange(1, n_bins) / n_bins), scores)
            counts = np.bincount(bins)
            said, seen = (np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (scores, is_class))
            lines += ax.plot(said, seen, marker="o", markersize=4, color=colour(i))
            reach = max(reach, said.max(), seen.max())
        ax.plot([0, reach], [0, reach], color=GREY, linestyle=":", zorder=0)
        add_legend(ax, lines, [name for name, _, _ in contests], loc="upper left")
        ax.set(xlabel="predicted probability", ylabel="observed share", aspect="equal")
    return ax.figure


def _contests(y: Any, probabilities: Any, classes: Any) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """For each class to draw: its name, which rows are of it, and its probabilities."""
    scores = np.asarray(probabilities, np.float64)
    scores = np.stack([1 - scores, scores], axis=1) if scores.ndim == 1 else scores
    classes = distinct_labels(y, len(scores), "y")[0] if classes is None else as_array(classes)
    if scores.shape[1:] != classes.shape:
        raise ValueError(
            f"The probabilities have shape {scores.shape}, but there are {len(classes)} classes. "
            "Pass the model's classes_ as classes."
        )
    truth = number_labels(y, len(scores), classes, "y")
    counts = np.bincount(truth, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError("y has fewer than two classes. Give rows of more.")
    chosen = [1] if len(classes) == 2 else np.sort(np.argsort(-counts, kind="stable")[: len(COLOURS)]).tolist()
    return [(label(classes[i], 20), truth == i, scores[:, i]) for i in chosen if counts[i]]


def confusion(y: Any, predicted: Any, *, ax: Any = None) -> Any:
    """Counts of each true class by predicted class, shaded by their share of the true class."""
    predicted = as_array(predicted)
    n_rows, known = len(predicted), distinct_labels(y, len(predicted), "y")
    both = np.concatenate([known[0][known[1]].astype(object), predicted.astype(object)])
    classes, numbers = distinct_labels(both, 2 * n_rows, "predicted")
    names = [label(name, 16) for name in classes]
    if len(classes) > _MOST_CLASSES:
        common = np.sort(np.argsort(-np.bincount(numbers), kind="stable")[: _MOST_CLASSES - 1])
        places = np.full(len(classes), len(common))
        places[common] = np.arange(len(common))
        numbers, names = places[numbers], [*(names[i] for i in common), "(others)"]
    n = len(names)
    counts = np.bincount(numbers[:n_rows] * n + numbers[n_rows:], minlength=n * n).reshape(n, n)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    with canvas(ax, side := max(3.8, 1.4 + 0.3 * n), side - 0.2) as ax:
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for i, j in np.argwhere((counts > 0) | (n <= 10)):
            ink, size = "white" if shares[i, j] > 0.55 else "black", 9 if n <= 5 else 7
            ax.text(j, i, f"{counts[i, j]:,}", ha="center", va="center", color=ink, fontsize=size, in_layout=False)
        longest = max(map(len, names))
        ax.set_xticks(range(n), names, rotation=90 * (longest > 2 and n * longest > 30))
        ax.set_yticks(range(n), names)
        ax.set(xlabel="predicted", ylabel="actual")
        ax.spines[:].set_visible(False)
    return ax.figure


def residuals(y: Any, predicted: Any, *, ax: Any = None) -> Any:
    """The truth less the prediction, against the prediction. Any pattern is something that the model has missed."""
    predicted = check_numbers(predicted, len(predicted), "predicted")
    errors = check_numbers(y, len(predicted), "y") - predicted
    shown = np.random.default_rng(0).permutation(len(errors))[:_MOST_POINTS]
    with canvas(ax) as ax:
        opacity = 0.7 if len(shown) < 500 else 0.25
        ax.scatter(predicted[shown], errors[shown], s=10, color=BLUE, alpha=opacity, linewidths=0, rasterized=True)
        ax.axhline(0, color=GREY, linestyle=":")
        sampled = f" ({len(shown):,} of {len(errors):,} rows)" * (len(shown) < len(errors))
        ax.set(xlabel="predicted" + sampled, ylabel="actual − predicted")
    return ax.figure
