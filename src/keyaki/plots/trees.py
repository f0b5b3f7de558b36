"""One decision tree, drawn from left to right so that its text has room."""

from typing import Any

from rich.cells import cell_len

from keyaki.plots.canvas import BLUE, GREY, canvas, colour, label
from keyaki.reading.outline import Branch
from keyaki.reading.readable import ReadableTree

_MOST_ENDS = 128
_INCHES_PER_END, _INCHES_PER_CELL = 0.5, 0.068
_MOST_CELLS, _GAP_CELLS = 44, 6


def tree(model: Any, *, max_depth: int | None = 3, ax: Any = None) -> Any:
    """A fitted tree down to `max_depth`. A box has its condition, then its prediction and number of rows.

    For one tree of a forest, pass `forest.estimators_[0]`.
    """
    if not isinstance(model, ReadableTree):
        raise ValueError(
            f"A {type(model).__name__} is not one of keyaki's single trees. Pass one, such as forest.estimators_[0]."
        )
    branches = _list_branches(model, max_depth)
    texts = {branch.node: _lines(model, branch, max_depth) for branch in branches}
    widths = [0] * (max(branch.depth for branch in branches) + 1)
    for branch in branches:
        widths[branch.depth] = max(widths[branch.depth], *map(cell_len, texts[branch.node]))
    lefts = [sum(widths[:depth]) + depth * _GAP_CELLS for depth in range(len(widths) + 1)]
    heights, shades = _heights(branches), _shades(model, branches)
    n_ends = max(heights.values()) + 1
    with canvas(ax, 0.2 + _INCHES_PER_CELL * lefts[-1], 0.2 + _INCHES_PER_END * n_ends) as ax:
        for branch, shade in zip(branches, shades, strict=True):
            left, height = lefts[branch.depth], heights[branch.node]
            if branch.parent is not None:
                turn, start = left - _GAP_CELLS / 2, heights[branch.parent]
                ax.plot([lefts[branch.depth - 1], turn, turn, left], [start, start, height, height], color=GREY, lw=0.8)
            box = {"boxstyle": "round,pad=0.4", "facecolor": shade, "edgecolor": GREY, "linewidth": 0.6}
            ax.text(left, height, "\n".join(texts[branch.node]), va="center", fontsize=8, bbox=box, in_layout=False)
        ax.set(xlim=(-1, lefts[-1] - 1), ylim=(n_ends - 0.5, -0.5))
        ax.set_axis_off()
    return ax.figure


def _list_branches(model: ReadableTree, max_depth: int | None) -> list[Branch]:
    branches, n_ends = [], 0
    for branch in model._outline(max_depth):
        branches.append(branch)
        if (n_ends := n_ends + (branch.node < 0 or branch.depth == max_depth)) > _MOST_ENDS:
            raise ValueError(
                f"A picture holds {_MOST_ENDS} leaves, and this tree has more. Lower max_depth, or use `to_text`."
            )
    return branches


def _lines(model: ReadableTree, branch: Branch, max_depth: int | None) -> list[str]:
    condition = branch.last.describe(model._legend) if branch.last else "all rows"
    is_cut = branch.node >= 0 and branch.depth == max_depth
    return [label(condition, _MOST_CELLS), label(model._summary(branch), _MOST_CELLS) + " …" * is_cut]


def _heights(branches: list[Branch]) -> dict[int, float]:
    """The ends take a line each, and any other node stands midway between its first and last child."""
    children: dict[int | None, list[int]] = {}
    for branch in branches:
        children.setdefault(branch.parent, []).append(branch.node)
    ends = [branch.node for branch in branches if branch.node not in children]
    heights = {node: float(line) for line, node in enumerate(ends)}
    for branch in reversed(branches):
        if below := children.get(branch.node):
            heights[branch.node] = (heights[below[0]] + heights[below[-1]]) / 2
    return heights


def _shades(model: ReadableTree, branches: list[Branch]) -> list[tuple[float, ...]]:
    """A class's colour, deeper as it is surer; or for numbers one colour, deeper as they rise."""
    from matplotlib.colors import to_rgb

    if hasattr(model, "classes_"):
        chance = 1 / len(model.classes_)
        inks = [(colour(int(each.values.argmax())), (each.values.max() - chance) / (1 - chance)) for each in branches]
    else:
        low, high = min(values := [each.values[0] for each in branches]), max(values)
        inks = [(BLUE, (value - low) / ((high - low) or 1)) for value in values]
    return [tuple(1 - 0.4 * max(depth, 0) * (1 - part) for part in to_rgb(ink)) for ink, depth in inks]
