"""Quick looks at a block of delimited text, for what polars' parser would let pass."""

from collections.abc import Iterator

import numpy as np

QUOTE, NEWLINE, _RETURN, _ZERO, _COMMA = b'"\n\r0,'
_PIECE_BYTES = 2**17  # stays in the cache


def _pieces(data: bytes, overlap: int = 0) -> Iterator[np.ndarray]:
    values = np.frombuffer(data, np.uint8)
    return (values[start : start + _PIECE_BYTES + overlap] for start in range(0, len(values), _PIECE_BYTES))


def count_byte(data: bytes, byte: int) -> int:
    """Several times as fast as `bytes.count`."""
    return sum(int(np.count_nonzero(piece == byte)) for piece in _pieces(data)) if byte in data else 0


def may_have_line_over(data: bytes, n_bytes: int) -> bool:
    step = n_bytes // 2
    return any(data.find(NEWLINE, start, start + step) < 0 for start in range(0, len(data), step))


def quotes_are_regular(data: bytes, separator: int) -> bool:
    """Whether quotation marks only open cells, close them and double each other, as polars assumes."""
    values = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(values == QUOTE)
    may_adjoin = np.zeros(256, bool)
    may_adjoin[[separator, QUOTE, NEWLINE, _RETURN]] = True
    before, after = values.take(quotes[::2] - 1), values.take(quotes[1::2] + 1, mode="clip")
    return len(quotes) % 2 == 0 and bool(may_adjoin.take(before).all() and may_adjoin.take(after).all())


def may_have_padded_integer(data: bytes, separator: int) -> bool:
    """Whether any cell may be digits with a zero in front, such as 007."""
    for piece in _pieces(data, overlap=3):
        # After the separator, or a line end, tab, space or quotation mark, all of which sort below a comma.
        opens = piece[:-3] <= _COMMA if separator == _COMMA else (piece[:-3] <= QUOTE) | (piece[:-3] == separator)
        opens &= piece[1:-2] == _ZERO
        opens &= piece[2:-1] >= _ZERO
        if opens.any():
            opens &= piece[2:-1] - _ZERO < 10
            opens &= (piece[3:] - ord("-") > 2) & (piece[3:] != ord(":"))  # not 05-, 05., 05/ or 05:
            if opens.any():
                return True
    return False
