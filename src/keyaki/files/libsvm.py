"""LIBSVM files: a label, then index:value for each feature that is not zero."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from keyaki.files.limits import MOST_LIBSVM_INDEX
from keyaki.files.records import read_line
from keyaki.files.source import excerpt

LABEL = "label"
BLOCK_BYTES = 8 * 2**20
_NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_START = re.compile(rb"[ \t]*(?:%s[ \t]+(?:qid:\d+[ \t]+)?)?\d+:%s(?:[ \t]+\d+:|[ \t]*(?:#|\r?$))" % (_NUMBER, _NUMBER))
_LABEL_ALONE = re.compile(rb"\s*%s\s*" % _NUMBER)
_CLOCK = re.compile(rb"\s*(?:\d+\s+)?\d\d?:\d\d\s*")
_NO_LABEL = re.compile(rb"^(?=[ \t]*\d+:)", re.MULTILINE)


def is_libsvm(head: bytes) -> bool:
    lines = [line for line in head.splitlines()[:20] if line.strip() and not line.startswith(b"#")]
    lines = [line for line in lines if not _LABEL_ALONE.fullmatch(line)]
    return bool(lines and _START.match(lines[0])) and not all(map(_CLOCK.fullmatch, lines))


class Libsvm:
    description = "LIBSVM"

    def __init__(self, path: Path, start: int) -> None:
        self._path, self._start = path, start

    def blocks(self) -> Iterator[tuple[Any, np.ndarray]]:
        """CSR matrices whose column numbers are the file's indices, and labels, which are NaN where there is none."""
        line = 1
        with self._path.open("rb") as file:
            file.seek(self._start)
            while data := file.read(BLOCK_BYTES) + read_line(file):
                try:
                    block = _parse(data)
                except (ValueError, OverflowError):
                    raise _fault(data.split(b"\n"), line) from None
                yield block
                line += data.count(b"\n")

    def read(self) -> tuple[Any, np.ndarray, int]:
        """All the features and labels, and the index of the first column: 1, unless the file uses 0."""
        matrices, labels = zip(*self.blocks(), strict=True)
        first = 0 if any(map(uses_index_zero, matrices)) else 1
        n_columns = max(matrix.shape[1] for matrix in matrices) - first
        features = sparse.vstack([select_columns(matrix, first, n_columns) for matrix in matrices], "csr")
        y = np.concatenate(labels)
        return features, y.astype(np.int64) if (np.abs(y) < 2**53).all() and not (y % 1).any() else y, first


def uses_index_zero(matrix: Any) -> bool:
    return bool((matrix.indices == 0).any())


def select_columns(matrix: Any, first: int, n_columns: int) -> Any:
    """Exactly `n_columns` columns, from index `first` on."""
    matrix.resize(matrix.shape[0], first + n_columns)
    return matrix[:, first:] if first else matrix


def _parse(data: bytes) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    matrix, labels = load_svmlight_file(io.BytesIO(_NO_LABEL.sub(b"nan ", data)), zero_based=True)
    if matrix.shape[1] > MOST_LIBSVM_INDEX + 1:
        raise OverflowError
    return matrix, labels


def _fault(lines: list[bytes], first_line: int) -> ValueError:
    """The error for the first bad line, found by halving, as the library does not say which it is."""
    while len(lines) > 1:
        half = len(lines) // 2
        try:
            _parse(b"\n".join(lines[:half]))
            lines, first_line = lines[half:], first_line + half
        except (ValueError, OverflowError):
            lines = lines[:half]
    if any(len(index) > 12 or int(index) > MOST_LIBSVM_INDEX for index in re.findall(rb"(?<!\S)(\d+):", lines[0])):
        return ValueError(f"Line {first_line} has an index past the limit of {MOST_LIBSVM_INDEX:,}. Renumber them.")
    return ValueError(
        f"Line {first_line} is not LIBSVM: {excerpt(lines[0].decode(errors='replace'))}. "
        "It should have a number, then index:value pairs with rising indices."
    )
