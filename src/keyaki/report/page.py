"""Filling in the templates. They escape everything, so users' text stays text."""

import functools
import os
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import jinja2

from keyaki._atomic import replacing
from keyaki._messages import escape
from keyaki.selection.comparison import Comparison
from keyaki.selection.methods import BASELINE


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("keyaki.report", "."),
        autoescape=True,
        finalize=lambda value: escape(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_summary(comparison: Comparison) -> str:
    """The verdict, the table and the findings, for a notebook."""
    return _templates().get_template("summary.html").render(_summary(comparison))


def write_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    from keyaki.report.font import font_address
    from keyaki.report.sections import draw_sections

    page = _templates().get_template("report.html")
    content = _summary(comparison) | draw_sections(comparison)._asdict() | {"version": _version()}
    text = page.render(content, font=font_address(page.render(content, font=None)))
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _summary(comparison: Comparison) -> dict[str, Any]:
    headings, *rows = comparison.cells()
    best, constant = comparison.results[0].score or 0.0, comparison[BASELINE].score or 0.0
    # A bar shows how far a method has come from the constant's score towards the best.
    gains = [
        0.0 if each.score is None else (each.score - constant) / (best - constant or 1) for each in comparison.results
    ]
    lines = zip(comparison.results, rows, (round(100 * max(gain, 0)) for gain in gains), strict=True)
    return {"comparison": comparison, "headings": headings, "lines": list(lines)}


def _version() -> str:
    try:
        return version("keyaki")
    except PackageNotFoundError:  # run from a checkout
        return ""
