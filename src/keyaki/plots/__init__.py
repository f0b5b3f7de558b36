"""Pictures of models and their errors, as Matplotlib figures.

    keyaki.plots.tree(model).savefig("tree.png")

A figure shows itself in a notebook. To draw on your own axes, or in a pyplot window, pass `ax`.
"""

from keyaki.plots.drivers import effects, importances, reasons
from keyaki.plots.errors import calibration, confusion, residuals, roc
from keyaki.plots.learning import learning_curve
from keyaki.plots.plane import boundary
from keyaki.plots.trees import tree

__all__ = [
    "boundary",
    "calibration",
    "confusion",
    "effects",
    "importances",
    "learning_curve",
    "reasons",
    "residuals",
    "roc",
    "tree",
]
