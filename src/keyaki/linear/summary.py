"""The table of a linear model's terms, for a terminal or a notebook."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from keyaki.linear.inference import Statistics
from keyaki.table.matrix import Terms

_MOST_ROWS_SHOWN = 200
_HEADINGS = {"standardized": "effect", "std_error": "std. error", "p_value": "p", "odds_ratio": "odds ratio"}


@dataclass(frozen=True, repr=False)
class Summary:
    """`columns` has an item for each term: `pandas.DataFrame(summary.columns)` is the whole table.

    term                    with "class" before it if there are more than two
    coefficient             in the table's own units
    standardized            the change in the prediction or log odds for one standard deviation of the term
    std_error, p_value      without a penalty; NaN for a term that cannot be told apart from others
    lower, upper            likewise: the interval of the coefficient
    odds_ratio              for classifiers: exp(coefficient)
    """

    title: str
    columns: dict[str, np.ndarray]
    statistics: dict[str, float]
    notes: list[str]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        """The heading and rows as text, and the lines that go below them."""
        effects = np.nan_to_num(np.abs(self.columns["standardized"]), nan=np.inf)
        shown = np.sort(np.argsort(-effects, kind="stable")[:_MOST_ROWS_SHOWN])
        rows = [[_format(name, values[row]) for name, values in self.columns.items()] for row in shown]
        lines = [",  ".join(f"{name} {_format(name, value)}" for name, value in self.statistics.items()), *self.notes]
        if len(shown) < len(effects):
            lines.append(f"These are the {len(shown)} largest effects of {len(effects):,}. `.columns` holds them all.")
        return [[_HEADINGS.get(name, name) for name in self.columns], *rows], list(map(_printable, lines))

    def __repr__(self) -> str:
        from rich.cells import cell_len  # Japanese characters are two cells wide

        rows, lines = self._cells()
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        is_text = [values.dtype == object for values in self.columns.values()]

        def line(cells: list[str]) -> str:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
            padded = (cell + gap if left else gap + cell for cell, gap, left in zip(cells, gaps, is_text, strict=True))
            return "  ".join(padded).rstrip()

        rule = line(["-" * width for width in widths])
        return "\n".join([_printable(self.title), "", line(rows[0]), rule, *map(line, rows[1:]), "", *lines])

    def _repr_html_(self) -> str:
        rows, lines = self._cells()
        sides = ["left" if values.dtype == object else "right" for values in self.columns.values()]

        def row(cells: list[str], tag: str) -> str:
            pairs = zip(cells, sides, strict=True)
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>' for cell, side in pairs)
                + "</tr>"
            )

        body, below = "".join(row(cells, "td") for cells in rows[1:]), "<br>".join(map(html.escape, lines))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}</strong></p>'
            f"<table><thead>{row(rows[0], 'th')}</thead><tbody>{body}</tbody></table><p>{below}</p></div>"
        )


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\u3000" else repr(each)[1:-1] for each in text)


def _format(name: str, value: Any) -> str:
    if isinstance(value, str):
        return _printable(value)
    if np.isnan(value):
        return ""
    if name == "p_value":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:,.0f}" if isinstance(value, int) or 1e4 <= abs(value) < 1e10 else f"{value + 0.0:.4g}"


def summarize(model: Any, terms: Terms, statistics: Statistics, level: float) -> Summary:
    """Of a fitted `Penalized` model. An unpenalised one is shown against reference levels and a reference class."""
    classes, notes = [str(label) for label in getattr(model, "classes_", ())], []
    coefs = np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])
    names, outputs = [*terms.names(), "(intercept)"], classes
    if len(classes) > 2 and statistics.errors is not None:
        coefs, outputs = coefs[1:] - coefs[0], classes[1:]
        notes.append(f"Each class is set against {classes[0]!r}.")
    _shift_to_references(coefs, names, terms, statistics.references, model.fit_intercept)
    deviation = np.append(terms.deviation / terms.units[1], np.nan)
    numbers = {"coefficient": coefs, "standardized": coefs * deviation}
    if statistics.errors is not None:
        numbers |= _tests(coefs, statistics, level, bool(classes))
        notes.append(f"lower and upper bound a {100 * level:g}% interval.")
    if classes:
        with np.errstate(over="ignore"):
            numbers["odds_ratio"] = np.exp(coefs)
    notes += ["effect is the coefficient times the term's standard deviation.", *_caveats(statistics)]

    order = np.argsort(np.append(terms.sources, -1), kind="stable")[not model.fit_intercept :]
    columns = {"class": np.repeat(np.array(outputs, object), len(order))} if len(classes) > 2 else {}
    columns["term"] = np.tile(np.array(names, object)[order], len(coefs))
    columns |= {name: values[:, order].ravel() for name, values in numbers.items()}
    alpha = getattr(model, "alpha_", None) if hasattr(model, "alphas") else model.alpha
    title = type(model).__name__ + (f", alpha {alpha:.4g}" if alpha else "")
    title += f": log odds of {classes[1]!r} against {classes[0]!r}" if len(classes) == 2 else ""
    return Summary(title, columns, _goodness(statistics, bool(classes), model.fit_intercept), notes)


def _shift_to_references(
    coefs: np.ndarray, names: list[str], terms: Terms, references: np.ndarray, has_intercept: bool
) -> None:
    """Move each reference level's coefficient into the intercept, or into the levels that stand for it."""
    starts = terms.level_starts
    for start, stop, reference in zip(starts, starts[1:], references, strict=False):
        if reference >= 0:
            shift = coefs[:, reference, None].copy()
            coefs[:, start:stop] -= shift
            coefs[:, slice(-1, None) if has_intercept else slice(*starts[:2])] += shift
            names[reference] += " (reference)"
            if (feature := terms.features[start]) >= terms.encoder.schema.n_columns:
                # A missing time has no month or weekday, so its flag must give back what the intercept took.
                time = np.searchsorted(terms.numbers, terms.encoder.sources[feature])
                coefs[:, len(terms.numbers) + np.flatnonzero(terms.flagged == time)] -= shift


def _tests(coefs: np.ndarray, statistics: Statistics, level: float, is_classifier: bool) -> dict[str, np.ndarray]:
    """Wald tests, or t tests where the variance is estimated."""
    freedom = np.inf if is_classifier else statistics.n_rows - statistics.rank or np.nan
    errors = statistics.errors * (1.0 if is_classifier else np.sqrt(2 * statistics.loss / freedom))  # type: ignore[operator]
    with np.errstate(all="ignore"):
        p_values = 2 * special.stdtr(freedom, -np.abs(coefs / errors))
    margin = errors * (special.ndtri((1 + level) / 2) if is_classifier else special.stdtrit(freedom, (1 + level) / 2))
    return {"std_error": errors, "p_value": p_values, "lower": coefs - margin, "upper": coefs + margin}


def _caveats(statistics: Statistics) -> list[str]:
    if statistics.separable:
        return ["The classes are separable, so these sizes mean nothing and there are no p-values. Set alpha above 0."]
    if statistics.errors is None:
        return ["There are p-values only without a penalty, for at most 2,000 coefficients and more rows than those."]
    is_unknown = np.isnan(statistics.errors[0, :-1])
    if is_unknown.sum() > np.sum(statistics.references >= 0):
        return ["A term with no std. error is a reference, or is constant or a combination of other terms."]
    return []


def _goodness(statistics: Statistics, is_classifier: bool, has_intercept: bool) -> dict[str, float]:
    n_rows, loss, null_loss, rank = statistics[:4]
    explained = 1 - loss / null_loss if null_loss else 1.0
    if is_classifier:
        return {"rows": n_rows, "log likelihood": -loss, "McFadden's R²": explained}
    figures = {"rows": n_rows, "R²": explained}
    if 0 < rank < n_rows:
        figures["adjusted R²"] = 1 - (1 - explained) * (n_rows - has_intercept) / (n_rows - rank)
        figures["residual std. error"] = float(np.sqrt(2 * loss / (n_rows - rank)))
    return figures
