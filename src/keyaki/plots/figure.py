"""What is needed of Matplotlib itself. It is slow to import, so `canvas.py` imports this on first use."""

import importlib.metadata
import io

import matplotlib.figure
from matplotlib import font_manager

# The font comes with a package that is not imported, because that would restyle all of the user's own plots.
_PACKAGE = importlib.metadata.distribution("matplotlib-fontja")
JAPANESE_FONT_FILE = str(_PACKAGE.locate_file("matplotlib_fontja/fonts/ipaexg.ttf"))
font_manager.fontManager.addfont(JAPANESE_FONT_FILE)

FONTS = ["DejaVu Sans", "IPAexGothic"]  # each character takes the first that has it


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been started."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
