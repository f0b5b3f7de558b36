"""Checks on an output path, made before any work is done."""

import contextlib
import os
import sys
from pathlib import Path

from keyaki.files.options import STANDARD_STREAM


def check_output(output: Path, *inputs: Path, flag: str = "--output") -> None:
    if str(output) == STANDARD_STREAM:
        raise ValueError(f"This cannot go to standard output. Give {flag} the name of a file.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give {flag} the name of a file.")
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist. Create it, or choose another {flag}.")
    if any(path.is_dir() and path.resolve() in output.resolve().parents for path in inputs):
        raise ValueError(f"{output} is in the folder that is being read. Choose another {flag}.")
    if output.is_file() and any(_is_same(output, path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be overwritten. Choose another {flag}.")


def check_model_output(output: Path, *inputs: Path) -> None:
    check_output(output, *inputs)
    if output.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl", ".gz", ".html"):
        raise ValueError(f"--output receives a model, but {output} is named like a table. End it in .keyaki.")


def check_report(report: Path, table: Path, model: Path | None) -> None:
    check_output(report, table, flag="--report")
    if report.suffix.lower() not in (".html", ".htm") or (model and model.resolve() == report.resolve()):
        raise ValueError(f"--report receives a page of its own, which {report} is not. End it in .html.")


def _is_same(output: Path, path: Path) -> bool:
    with contextlib.suppress(OSError):  # an input that cannot be opened is reported when it is read
        status = os.fstat(sys.stdin.fileno()) if str(path) == STANDARD_STREAM else path.stat()
        return os.path.samestat(output.stat(), status)
    return False
