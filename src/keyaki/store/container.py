"""The model file's container: nested, named parts of plain values and arrays. It holds no code.

    magic (8 bytes) | version (uint32) | header size (uint64) | header (JSON) | array bytes | SHA-256 of all before

Numbers are little-endian. In the header, an array is {"$array": [dtype, shape, offset]}.
"""

import datetime as dt
import hashlib
import json
import math
import os
import struct
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from keyaki._atomic import replacing

VERSION = 1
Parts = dict[str, Any]

_MAGIC = b"\x89KEYAKI\n"
_PREFIX = struct.Struct("<8sIQ")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_ARRAY_KINDS = "biufMmSU"

# Values that JSON lacks but labels and parameters may hold: type, to JSON, from JSON. Subclasses come first.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "$date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "$time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "$duration": (
        dt.timedelta,
        lambda span: span // dt.timedelta.resolution,
        lambda n: n * dt.timedelta.resolution,
    ),
    "$decimal": (Decimal, str, Decimal),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
}


class ModelFileError(ValueError):
    """A file that cannot be opened as a keyaki model."""


def damaged(path: str | os.PathLike[str]) -> ModelFileError:
    return ModelFileError(f"{path} is damaged or cut short. Copy it again from its source, or fit the model again.")


def _to_json(value: Any, arrays: list[np.ndarray], offsets: list[int]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item, arrays, offsets) for key, item in value.items()}
        return {"$dict": _to_json([list(pair) for pair in value.items()], arrays, offsets)}
    if isinstance(value, list | tuple):
        items = [_to_json(item, arrays, offsets) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        arrays.append(np.asarray(value, value.dtype.newbyteorder("<"), order="C"))
        offsets.append(offsets[-1] + value.nbytes)
        return {"$array": [arrays[-1].dtype.str, value.shape, offsets[-2]]}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"$objects": _to_json(value.tolist(), arrays, offsets)}
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    raise ValueError(
        f"A model file cannot hold {value!r}, a {type(value).__name__}. Use text, numbers or dates instead."
    )


def write_parts(path: str | os.PathLike[str], parts: Parts) -> None:
    arrays: list[np.ndarray] = []
    header = json.dumps(_to_json(parts, arrays, [0]), separators=(",", ":")).encode()
    pieces: list[Any] = [_PREFIX.pack(_MAGIC, VERSION, len(header)), header]
    checksum = hashlib.sha256()
    with replacing(path) as file:
        for piece in pieces + [array.reshape(-1).view(np.uint8) for array in arrays]:
            checksum.update(piece)
            file.write(piece)
        file.write(checksum.digest())


class _Reader:
    """Turns the header's tagged objects back into values."""

    def __init__(self, array_bytes: memoryview) -> None:
        self._bytes, self._position = array_bytes, 0

    def __call__(self, entry: Parts) -> Any:
        match list(entry.items()):
            case [("$array", [dtype, shape, offset])]:
                return self._array(np.dtype(dtype), shape, offset)
            case [("$objects", items)]:
                return np.fromiter(items, object, len(items))
            case [("$tuple", items)]:
                return tuple(items)
            case [("$dict", pairs)]:
                return dict(pairs)
            case [(tag, value)] if tag in _TAGGED:
                return _TAGGED[tag][2](value)
        return entry

    def _array(self, dtype: np.dtype, shape: list[int], offset: int) -> np.ndarray:
        # Arrays must follow one another, so that together they cannot outgrow the file.
        if dtype.kind not in _ARRAY_KINDS or offset != self._position or min(shape, default=0) < 0:
            raise ValueError("bad array")
        array = np.frombuffer(self._bytes, dtype, math.prod(shape), offset)
        self._position += array.nbytes
        return array.astype(dtype.newbyteorder("=")).reshape(shape)


def read_parts(path: str | os.PathLike[str]) -> Parts:
    with Path(path).open("rb") as file:
        content = file.read(len(_MAGIC))
        if not content or not _MAGIC.startswith(content):
            raise ModelFileError(f"{path} is not a keyaki model. Give a file written by `keyaki fit` or `model.save`.")
        content += file.read()
    if len(content) < _PREFIX.size + _CHECKSUM_SIZE:
        raise damaged(path)
    _, version, header_size = _PREFIX.unpack_from(content)
    if version > VERSION:
        raise ModelFileError(
            f"{path} has format {version}, from a newer keyaki; this one reads up to format {VERSION}. Upgrade keyaki."
        )
    body, header_end = memoryview(content)[:-_CHECKSUM_SIZE], _PREFIX.size + header_size
    if version < 1 or hashlib.sha256(body).digest() != content[-_CHECKSUM_SIZE:]:
        raise damaged(path)
    try:
        return json.loads(bytes(body[_PREFIX.size : header_end]), object_hook=_Reader(body[header_end:]))
    except (ValueError, TypeError, ArithmeticError, RecursionError, SyntaxError):
        raise damaged(path) from None
