"""The look that all plots share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.cells import cell_len, set_cell_size

from keyaki.reading.legend import printable

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b6b6b", "#b5a800")
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#8a8a8a"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # a price in $ is not a formula
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 7),
    "legend.frameon": False,
    "date.converter": "concise",
}


@contextmanager
def sheet(width: float, height: float) -> Iterator[Any]:
    """A new figure, of a size in inches. What is drawn within the block takes the style."""
    import matplotlib

    from keyaki.plots.figure import FONTS, Figure

    with matplotlib.rc_context(_STYLE | {"font.family": FONTS}):
        yield Figure((width, height), layout="constrained")


@contextmanager
def canvas(ax: Any, width: float = 5.6, height: float = 3.8) -> Iterator[Any]:
    """The user's axes, or else those of a new figure."""
    with sheet(width, height) as figure:
        yield (ax := figure.add_subplot() if ax is None else ax)
        settle(ax)


def settle(ax: Any) -> None:
    """Give the style to the texts that it misses: those of the user's axes, and ticks that are made when drawn."""
    from keyaki.plots.figure import FONTS

    ax.tick_params(labelfontfamily=FONTS)
    for text in ax.title, ax.xaxis.label, ax.yaxis.label, *ax.get_xticklabels(), *ax.get_yticklabels():
        text.set(fontfamily=FONTS, parse_math=False)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def label(value: Any, most_cells: int = 32) -> str:
    """A user's text or number, on one line of bounded width. A Japanese character takes two cells."""
    text = printable(value)
    return text if cell_len(text) <= most_cells else set_cell_size(text, most_cells - 1).rstrip() + "…"


def number(value: float) -> str:
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e12 else f"{value:.4g}"


def add_legend(ax: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Labels are set afterwards, as some versions of Matplotlib drop one that starts with an underscore."""
    for text, wanted in zip(ax.legend(handles, ["-"] * len(labels), **options).get_texts(), labels, strict=True):
        text.set_text(wanted)
