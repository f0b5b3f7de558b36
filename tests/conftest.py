import signal
import sys
from typing import NamedTuple

import pytest

from keyaki.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def keyaki(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. An exception that would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keyaki", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time of packing, and the test processes must agree on every test's name."""
    return argname if isinstance(val, bytes) else None


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the tests that press it would then wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
