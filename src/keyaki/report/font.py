"""The few Japanese characters that a report uses, as a font within it, for machines that have none."""

import base64
import io

from keyaki.plots.figure import JAPANESE_FONT_FILE

_FIRST_CJK = "\u2e80"


def font_address(text: str) -> str | None:
    """A data URL, or None if the text needs no such font."""
    if not (characters := {character for character in text if character >= _FIRST_CJK}):
        return None
    from fontTools import subset

    options = subset.Options(flavor="woff", hinting=False, layout_features=[])
    cutter = subset.Subsetter(options)
    cutter.populate(text="".join(characters))
    with subset.load_font(JAPANESE_FONT_FILE, options) as font:
        cutter.subset(font)
        subset.save_font(font, packed := io.BytesIO(), options)
    return f"data:font/woff;base64,{base64.b64encode(packed.getvalue()).decode()}"
