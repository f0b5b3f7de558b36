"""From a path to a source of the right format. Content decides, never the extension."""

import codecs
import gzip
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from polars.exceptions import PanicException, PolarsError

from keyaki.files.delimited import Delimited
from keyaki.files.libsvm import Libsvm, is_libsvm
from keyaki.files.limits import check_unpacked
from keyaki.files.options import STANDARD_STREAM, Options, display_name
from keyaki.files.source import Source
from keyaki.files.typed import JsonLines, Parquet, is_json_lines

_HEAD_BYTES = 200_000
_PIECE_BYTES = 2**22
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp1252"]
_DAMAGE = EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, PolarsError, PanicException
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"\x89KEYAKI": "a keyaki model",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "packed by something other than gzip",
    rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\n]*+)*+@relation\s": "in Weka's ARFF format",
    rb"%PDF-": "a PDF document",
    rb"\s*<(?:\?xml|!DOCTYPE|!doctype|html|table)": "HTML or XML",
    rb"\s*\[\s*[{\[]": "one JSON array, not JSON Lines",
}


@contextmanager
def naming_file(path: str | os.PathLike[str], options: Options) -> Iterator[None]:
    """Whatever goes wrong with a file's content becomes a ValueError that begins with the file's name."""
    try:
        yield
    except UnicodeError as error:
        name = str(getattr(error, "encoding", options.encoding)).replace("charmap", options.encoding or "cp1252")
        raise ValueError(
            f"{display_name(path)}: It is not all {name} text. "
            f"Name its encoding, as in {options.spell('encoding', 'cp932')}."
        ) from None
    except ValueError as error:
        raise ValueError(f"{display_name(path)}: {error}") from None
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"{display_name(path)}: It is damaged or cut short ({cause}). Save it again.") from error


@contextmanager
def open_source(
    path: str | os.PathLike[str], options: Options, expected: Collection[str] = ()
) -> Iterator[Source | Libsvm]:
    """`expected` are the columns that a model knows.

    Piped, packed and re-encoded content goes to temporary files, so that it can be read twice and never held whole.
    """
    with ExitStack() as cleanup:

        def new_file() -> Path:
            return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keyaki-"))) / "table"

        file = Path(path)
        if os.fspath(path) == STANDARD_STREAM:
            file = _spool(sys.stdin.buffer, new_file())
        elif not file.is_file():
            with file.open("rb") as pipe:
                file = _spool(pipe, new_file())
        if _head(file).startswith(b"\x1f\x8b"):
            file = _unpack(file, new_file())
        head = _head(file)
        if head.startswith(b"PK\x03\x04"):
            from keyaki.files.workbook import Workbook

            yield Workbook(file, options, expected)
            return
        if options.sheet is not None:
            raise ValueError(f"It is not a workbook, so it has no sheets. Leave out {options.spell('sheet')}.")
        if re.match(rb"PAR1[\x00-\x08\x15]", head):
            yield Parquet(file)
            return
        encoding = _encoding(head, options)
        if encoding not in ("utf-8", "utf-8-sig") or re.search(rb"\r[^\n]", head):
            file = _recode(file, encoding, new_file())
        yield _text_source(file, encoding, options, expected)


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _spool(stream: BinaryIO, copy: Path) -> Path:
    with copy.open("wb") as out:
        shutil.copyfileobj(stream, out)
    return copy


def _unpack(file: Path, copy: Path) -> Path:
    with gzip.open(file) as stream, copy.open("wb") as out:
        while piece := stream.read(_PIECE_BYTES):
            check_unpacked(out.tell() + len(piece), file.stat().st_size)
            out.write(piece)
    return copy


def _encoding(head: bytes, options: Options) -> str:
    import chardet

    for signature, kind in _OTHER_FORMATS.items():
        if re.match(signature, head):
            raise ValueError(f"It is {kind}. Give a table as CSV, xlsx, Parquet, JSON Lines or LIBSVM.")
    detect = partial(chardet.detect, include_encodings=_ENCODINGS, no_match_encoding="cp932", compat_names=False)
    name = options.encoding or detect(head)["encoding"]
    if name is None:
        raise ValueError(f"It is not text. If it is, name its encoding, as in {options.spell('encoding', 'utf-8')}.")
    try:
        b"".decode(name), "".encode(name)
    except LookupError:
        raise ValueError(f"There is no encoding {name!r}. Try utf-8, utf-16, cp932 or cp1252.") from None
    return codecs.lookup(name).name.replace("ascii", "utf-8")


def _recode(file: Path, encoding: str, copy: Path) -> Path:
    """To UTF-8, with any line end as a line feed."""
    with file.open(encoding=encoding) as text, copy.open("w", encoding="utf-8", newline="") as out:
        shutil.copyfileobj(text, out, _PIECE_BYTES)
    return copy


def _text_source(file: Path, encoding: str, options: Options, expected: Collection[str]) -> Source | Libsvm:
    head = _head(file)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if options.separator is None and is_json_lines(head[start:]):
        return JsonLines(file, start, encoding, expected)
    if options.separator is None and is_libsvm(head[start:]):
        return Libsvm(file, start)
    return Delimited(file, start, encoding, options, expected)
