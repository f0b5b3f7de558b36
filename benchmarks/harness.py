"""Timing contenders on one case after another, and printing Markdown tables."""

import gc
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

_SECONDS_OF_REPEATS = 1.0
_MOST_REPEATS = 30


class Options(NamedTuple):
    cases: re.Pattern
    libraries: re.Pattern
    threads: int
    data: Path


class Result(NamedTuple):
    fit: float
    predict: float
    loss: float


def best_time(function):
    """The least time of a call, repeated for a second or so, and what it returned."""
    gc.collect()
    time.sleep(0.05)  # for the last library's idle threads to stop spinning
    times = []
    while len(times) < _MOST_REPEATS and sum(times) < _SECONDS_OF_REPEATS * (3 if len(times) == 1 else 1):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def race(title, cases, options):
    """Time and print cases, given as {name: function that returns (dataset, contenders)}.

    Contenders are {library: fit}, where `fit(dataset)` returns a function that predicts a table.
    """
    results = {}
    for case, prepare in cases.items():
        if options.cases.search(case):
            dataset, contenders = prepare()
            chosen = {name: fit for name, fit in contenders.items() if options.libraries.search(name)}
            results[case] = {name: _measure(f"{case}: {name}", fit, dataset) for name, fit in chosen.items()}
    if results:
        _print_comparison(f"{title}: fit, in seconds", results, "fit", 1)
        _print_comparison(f"{title}: predict, in milliseconds", results, "predict", 1000)


def _measure(label, fit, dataset):
    fit_time, predict = best_time(lambda: fit(dataset))
    predict_time, predictions = best_time(lambda: predict(dataset.X_test))
    result = Result(fit_time, predict_time, dataset.loss(predictions))
    print(
        f"{label}: fit {fit_time:.4f} s, predict {predict_time * 1000:.3f} ms, loss {result.loss:.5g}", file=sys.stderr
    )
    return result


def _print_comparison(title, results, measure, factor):
    libraries = list(dict.fromkeys(name for row in results.values() for name in row))
    rows = []
    for case, row in results.items():
        times = {name: getattr(result, measure) for name, result in row.items()}
        cells = [case, *(figure(times[name] * factor) if name in row else "" for name in libraries)]
        if "keyaki" in row and len(row) > 1:
            fastest = min(set(row) - {"keyaki"}, key=times.get)
            cells.append(f"**{times[fastest] / times['keyaki']:.1f}×**")
            cells += [figure(row[name].loss, 4) for name in ("keyaki", fastest) if measure == "fit"]
        rows.append(cells)
    losses = ["Our loss", "Its loss"] if measure == "fit" else []
    print_table(title, ["Case", *libraries, "Against the fastest", *losses], rows)


def figure(number, digits=3):
    return f"{number:,.0f}" if number >= 10 ** (digits - 1) else f"{number:#.{digits}g}"


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in header, ["---", *["--:"] * (len(header) - 1)], *rows:
        print(f"| {' | '.join(cells)} |", flush=True)
