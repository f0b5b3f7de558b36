"""Sizes past which a file is refused. docs/files.md states them."""

MOST_COLUMNS = 100_000
MOST_CELL_CHARACTERS = 1_000_000
MOST_LINE_BYTES = 32 * 2**20
MOST_LIBSVM_INDEX = 10_000_000
MOST_EMPTY_CELLS = 20_000_000  # those that a file does not write out, yet each takes memory
MOST_PREFIX_CHARACTERS = 500  # of a group's or a JSON object's name, which all the columns under it repeat
MOST_JSON_DEPTH = 100
_ALWAYS_UNPACKED = 256 * 2**20
_MOST_PACKING = 250


def check_columns(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns, past the limit of {MOST_COLUMNS:,}. "
            "Keep fewer, or save a sparse table in LIBSVM format."
        )


def check_cell(n_characters: int, place: str) -> None:
    if n_characters > MOST_CELL_CHARACTERS:
        raise ValueError(
            f"A cell on {place} is past the limit of {MOST_CELL_CHARACTERS:,} characters. "
            "Shorten it, or close the quotation mark that opens it."
        )


def is_too_sparse(n_cells: int, n_written: int) -> bool:
    return n_cells > max(MOST_EMPTY_CELLS, 20 * n_written)


def check_sparseness(n_rows: int, n_columns: int, n_written: int) -> None:
    if is_too_sparse(n_rows * n_columns, n_written):
        raise ValueError(
            f"{n_rows:,} rows fill almost none of {n_columns:,} columns, past the limit of {MOST_EMPTY_CELLS:,} "
            "empty cells. Give every row the same columns, or save a sparse table in LIBSVM format."
        )


def check_unpacked(n_unpacked: int, n_packed: int) -> None:
    if n_unpacked > max(_ALWAYS_UNPACKED, _MOST_PACKING * n_packed):
        raise ValueError(
            f"It unpacks to more than {_ALWAYS_UNPACKED >> 20} MiB and more than {_MOST_PACKING} times its size, "
            "which is the limit. If you trust it, save it as plain CSV."
        )
