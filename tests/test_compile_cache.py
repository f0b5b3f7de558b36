import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import run_python

import keyaki

DRAW = "from keyaki._native.draws import draw_for_rows; print(draw_for_rows(1, 1)[0])"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def draw(cache, **environment):
    """A kernel's result in a new process, and whether that had to compile it."""
    done = run_python(DRAW, KEYAKI_CACHE_DIR=str(cache), **environment)
    assert len(done.stderr.splitlines()) <= 1
    return float(done.stdout), "compiling" in done.stderr


def test_racing_processes_fill_it_and_a_damaged_entry_is_replaced(cache):
    with ThreadPoolExecutor(2) as pool:
        (value, _), (again, _) = pool.map(draw, [cache, cache])
    assert draw(cache) == (value, False) == (again, False)
    (entry,) = cache.glob("*/*")
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert draw(cache) == (value, True)
    assert draw(cache) == (value, False)
    assert draw(cache, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=",") == (value, True)


def test_an_unwritable_folder_only_costs_time(cache):
    cache.write_text("a file where the folder should be")
    assert draw(cache)[1]


def test_changing_a_callee_changes_the_result(cache, tmp_path):
    copy = shutil.copytree(Path(keyaki.__file__).parent, tmp_path / "site" / "keyaki")
    value, _ = draw(cache, PYTHONPATH=str(copy.parent))
    source = copy / "_native" / "draws.py"
    source.write_text(source.read_text().replace("2.0**-53", "0.5 * 2.0**-53"))
    assert draw(cache, PYTHONPATH=str(copy.parent)) == (value / 2, True)
