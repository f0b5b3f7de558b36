"""From the rows under a header to a batch of cells: without empty rows, repeated headers, totals and notes."""

import re
import unicodedata
from collections import defaultdict

import numpy as np
import polars as pl

from keyaki.files.layout import Kind, Layout, cells_that_clash, cells_that_fit, is_ruled_line, kind_of
from keyaki.files.limits import check_sparseness
from keyaki.files.numbers import read_numbers
from keyaki.files.source import Batch, Remark, Row

EMPTY_ROWS = Remark("Skipped empty rows")
_REPEATED_HEADERS = Remark("Skipped the header where it is repeated")
_DECORATION = Remark("Skipped comments and ruled lines")
_SHORT_ROWS = Remark("Some rows end early; their last cells count as missing", is_caution=True)
_NOTE = re.compile(
    r"```|※|[#*]+ |\(\d+ (?:rows?|行).*\)$|\(?(?:注|出典|出所|資料|備考)[\d:)】 ]|(?:data )?(?:note|source)s? ?\d*:",
    re.IGNORECASE,
)
_SUM = re.compile(r"(?:grand|sub|overall)?(?:totals?|sum|summe|gesamt)\b.{0,12}|.*(?:合計|総計|小計)|計|総数|全体")
_MEAN = re.compile(r"average|mean|平均値?")
_MOST_FOOTER_ROWS = 100


def to_batch(rows: list[Row], layout: Layout, is_last: bool) -> Batch:
    remarks: defaultdict[Remark, list[int]] = defaultdict(list)
    if is_last:
        rows = _without_footer(rows, layout, remarks)
    width, kept = len(layout.names), []
    lengths = [len(row.cells) for row in rows if row.cells]
    check_sparseness(len(lengths), width, sum(lengths))
    headers = [row.filled for row in layout.header if cells_that_clash(row, layout.kinds) or len(row.filled) > 1]
    for row in rows:
        if width > 1 and not "".join(row.cells).strip():  # in a lone column, that is a missing value
            remarks[EMPTY_ROWS].append(row.line)
        elif any(header[0] in row.cells and header == row.filled for header in headers):
            remarks[_REPEATED_HEADERS].append(row.line)
        elif len(row.cells) == 1 < width and (is_ruled_line(row) or row.cells[0].startswith("# ")):
            remarks[_DECORATION].append(row.line)
        elif len(row.cells) == width:
            kept.append(row)
        elif "".join(row.cells[width:]).strip():
            raise ValueError(
                f"Line {row.line} has {len(row.cells)} cells, but the table has {width} columns: {row.quote()}. "
                "Put quotation marks around a cell that holds the separator."
            )
        else:
            if row.cells and not layout.unnamed.issuperset(layout.names[len(row.cells) :]):
                remarks[_SHORT_ROWS].append(row.line)
            kept.append(Row(row.line, (row.cells + [""] * width)[:width]))
    columns = zip(*(row.cells for row in kept), strict=True) if kept else [()] * width
    cells = {name: [cell or None for cell in column] for name, column in zip(layout.names, columns, strict=True)}
    return Batch(pl.DataFrame(cells, dict.fromkeys(cells, pl.String)), [row.line for row in kept], remarks)


def _without_footer(rows: list[Row], layout: Layout, remarks: defaultdict[Remark, list[int]]) -> list[Row]:
    filled = [i for i, row in enumerate(rows) if "".join(row.cells).strip()]
    footer: list[tuple[str, int]] = []
    while len(filled) > 1 and len(footer) < _MOST_FOOTER_ROWS:
        row, above = rows[filled[-1]], [rows[i] for i in filled[:-1]]
        last_full = next((i for i in reversed(filled[:-1]) if not _is_sparse(rows[i], layout)), filled[-1])
        follows_gap = not all(rows[i].filled for i in range(last_full, filled[-1]))
        if _is_note(row, above, layout, follows_gap):
            footer.append((f"Skipped below the table: {row.quote()}", row.line))
        elif _is_total(row, above, layout):
            footer.append((f"Skipped a closing total: {row.quote()}", row.line))
        else:
            break
        filled.pop()
    for text, line in reversed(footer):
        remarks[Remark(text, is_caution=True)].append(line)
    return rows[: filled[-1] + 1] if filled else []


def _is_sparse(row: Row, layout: Layout) -> bool:
    return len(row.filled) * 2 <= len(layout.names) - len(layout.unnamed) * bool(layout.header)


def _is_note(row: Row, above: list[Row], layout: Layout, follows_gap: bool) -> bool:
    first, *others = row.filled
    if kind_of(first) is not Kind.WORD:
        return False
    is_misshapen = len(row.cells) != len(above[0].cells)
    if _NOTE.match(unicodedata.normalize("NFKC", first).strip()):
        return is_misshapen or not others or (_is_sparse(row, layout) and not cells_that_fit(row, layout.kinds))
    if follows_gap and (is_misshapen or _is_sparse(row, layout)):
        return len(others) < 2 or not cells_that_fit(row, layout.kinds)
    if others or len(layout.names) == 1:
        return False
    # A lone cell is data with the rest missing, unless it lacks the separators or is far longer than its fellows.
    position = row.cells.index(first)
    longest = max(len("".join(other.cells[position : position + 1])) for other in above)
    return is_misshapen or len(first) > max(2 * longest, 12)


def _is_total(row: Row, above: list[Row], layout: Layout) -> bool:
    """A label is not enough, since Total may be a firm or a category: the figures or the gaps must agree."""
    words = {j: _label(cell) for j, cell in enumerate(row.cells) if kind_of(cell) is Kind.WORD}
    label = next((j for j, word in words.items() if _SUM.fullmatch(word) or _MEAN.fullmatch(word)), None)
    if label is not None and any(other.cells[label : label + 1] == [row.cells[label]] for other in above):
        return False
    labelled = [j for j, cell in enumerate(above[0].cells) if kind_of(cell) in (Kind.WORD, Kind.DATE)]
    has_gaps = any(not "".join(row.cells[j : j + 1]).strip() for j in labelled)
    if label is None and (words or not has_gaps or len(above) < 3):
        return False
    if label is not None and (label in layout.kinds or (has_gaps and len(words) == 1)):
        return True
    figures = _figures([*above, row], layout)
    if label is None:
        telling = [(own, rest) for own, rest in figures if own and (rest != 0).sum() > 2]
        others = [(own, rest) for own, rest in telling if abs(own - rest.sum()) > 1e-9 * abs(own)]
        # Beside its sums, a total may hold rates and means.
        return len(others) < len(telling) and all(rest.min() <= own <= rest.max() for own, rest in others)
    if _MEAN.fullmatch(words[label]):
        return any(abs(own - rest.mean()) <= 0.01 * abs(own) for own, rest in figures)
    # At least the sum, as a large file's earlier rows are not here.
    return not figures or any(abs(own) >= 0.99 * abs(rest.sum()) > 0 for own, rest in figures)


def _label(cell: str) -> str:
    word = unicodedata.normalize("NFKC", cell.strip()[:200]).lower()  # the pattern is slow on a long run of marks
    return re.sub(r"^\W+|\W+$|(?<![a-z])\s+|(?<=grand)\s+", "", word)


def _figures(rows: list[Row], layout: Layout) -> list[tuple[float, np.ndarray]]:
    """The last row's number and the others, for the first columns of numbers."""
    figures = []
    for j in [j for j, kind in layout.kinds.items() if kind is Kind.NUMBER][:20]:
        text = pl.Series(["".join(row.cells[j : j + 1]) for row in rows])
        values = max((read_numbers(text, mark).cast(pl.Float64) for mark in ".,"), key=pl.Series.count)
        if values[-1] is not None and values.count() > 1 and values.is_finite().all():
            figures.append((values[-1], values[:-1].drop_nulls().to_numpy()))
    return figures
