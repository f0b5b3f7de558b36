"""What is needed of Matplotlib itself. It is slow to import, so `canvas.py` imports this on first use."""

import importlib.metadata
import io

import matplotlib.figure
from matplotlib import font_manager


def _add_japanese_font() -> str:
    """The font comes with a package that is not imported, because that would restyle all of the user's own plots."""
    package = importlib.metadata.distribution("matplotlib-fontja")
    font_manager.fontManager.addfont(str(package.locate_file("matplotlib_fontja/fonts/ipaexg.ttf")))
    return "IPAexGothic"


FONTS = ["DejaVu Sans", _add_japanese_font()]  # each character takes the first that has it


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been started."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
