"""One sheet of an xlsx workbook."""

import datetime as dt
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from keyaki._messages import listing, suggestion
from keyaki.files.body import to_batch
from keyaki.files.layout import HEAD_ROWS, find_layout
from keyaki.files.limits import MOST_EMPTY_CELLS, check_cell, check_unpacked, is_too_sparse
from keyaki.files.options import Options
from keyaki.files.source import Batch, PlainColumns, Remark, Row, Source
from keyaki.files.words import find_name

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]{0,200}(?<!/)>""")


class Workbook(Source):
    place = "row"

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        try:
            _check_size(path)
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheet, others = _choose_sheet(book, options)
                values = sheet.to_python()
        except (CalamineError, RuntimeError, OSError) as error:  # the last two are zipfile's
            raise ValueError(f"It is not a sound xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
        top = (sheet.start or (0, 0))[0] + 1
        rows = [Row(line, [_as_text(cell, line) for cell in cells]) for line, cells in enumerate(values, top)]
        layout = find_layout(rows[: HEAD_ROWS + (options.header or 0)], options, expected)
        _fill_merged_rows(rows, sheet, layout.first_line)
        self._batch = to_batch([row for row in rows if row.line >= layout.first_line], layout, is_last=True)
        self.names, self.unnamed, self.opening_remarks = layout.names, layout.unnamed, layout.remarks
        self.float_columns = {
            name
            for name, column in zip(self.names, zip(*values, strict=True), strict=False)
            if any(isinstance(cell, float) and cell % 1 for cell in column)
        }
        self.description = f"workbook, sheet {sheet.name!r}"
        if others and options.sheet is None:
            layout.remarks[Remark(f"Other sheets, for {options.spell('sheet')}: {listing(others)}")] = []

    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        yield self._batch


def _check_size(path: Path) -> None:
    """The library holds every cell between a sheet's corners, so one far cell could take all memory."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(entry.file_size for entry in archive.infolist()), path.stat().st_size)
        if not any(name.endswith("workbook.xml") for name in archive.namelist()):
            raise ValueError("It is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
        for name in archive.namelist():
            if "sheet" in name.lower() and name.lower().endswith(".xml"):
                n_cells = n_rows = n_columns = 0
                with archive.open(name) as file:
                    rest = b""
                    while piece := file.read(2**22):
                        if found := _FILLED_CELL.findall(rest + piece):
                            letters, digits = map(set, zip(*found, strict=True))
                            n_columns = max(n_columns, *map(_column_number, letters))
                            n_cells, n_rows = n_cells + len(found), max(n_rows, *map(int, digits))
                        rest = piece[-256:]
                if is_too_sparse(n_rows * n_columns, n_cells):
                    raise ValueError(
                        f"A sheet spans {n_rows:,} rows and {n_columns:,} columns, nearly all empty, past the limit "
                        f"of {MOST_EMPTY_CELLS:,} empty cells. Delete the cells that lie far from the table."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def _choose_sheet(book: CalamineWorkbook, options: Options) -> tuple[CalamineSheet, list[str]]:
    """The sheet asked for, or else the first visible one that is more than a cover; and the others' names."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if options.sheet is None:
        candidates = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    elif isinstance(options.sheet, str) and (name := find_name(options.sheet, names)):
        candidates = [name]
    elif (wanted := str(options.sheet)).isdecimal() and 1 <= int(wanted) <= len(names):
        candidates = [names[int(wanted) - 1]]
    else:
        raise ValueError(f"There is no sheet {wanted!r}.{suggestion(wanted, names)} The sheets are {listing(names)}.")
    chosen = None
    for sheet in (book.get_sheet_by_name(name, load_merged_cells=True) for name in candidates):
        is_table = sheet.width > 1 and sheet.height > 1
        if is_table or (chosen is None and sheet.start is not None):
            chosen = sheet
        if is_table:
            break
    if chosen is not None:
        return chosen, [name for name in names if name != chosen.name]
    raise ValueError(f"The sheet is empty. Choose one of {listing(names)} with {options.spell('sheet')}.")


def _as_text(cell: Any, line: int) -> str:
    """Cells become text, as a column may mix numbers with numbers that were typed as text."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, str):
        check_cell(len(cell), f"row {line}")
        return cell
    return str(cell.total_seconds() if isinstance(cell, dt.timedelta) else cell)


def _fill_merged_rows(rows: list[Row], sheet: CalamineSheet, first_line: int) -> None:
    """A label merged down several rows of the body belongs to each of them."""
    row_zero, column_zero = sheet.start or (0, 0)
    is_filled = [any(row.cells) for row in rows] if sheet.merged_cell_ranges else []
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        i, j = top - row_zero, left - column_zero
        if top + 1 >= first_line and 0 <= i < len(rows) and 0 <= j < len(rows[i].cells):
            for below in range(i + 1, min(bottom - row_zero + 1, len(rows))):
                if is_filled[below]:
                    rows[below].cells[j] = rows[i].cells[j]
