"""A write that is cut short loses nothing, and many fits leave nothing behind."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from every_estimator import NAMES, fit, scores, small

from keyaki._atomic import replacing

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
WRITERS = {
    "old.keyaki": ["fit", PENGUINS, "--target", "sex", "--model", "tree", "--output"],
    "old.html": ["compare", PENGUINS, "--target", "sex", "--models", "baseline", "--report"],
    "old.onnx": ["export", "model.keyaki", "--output"],
    "old.png": ["explain", "model.keyaki", PENGUINS, "--plot"],
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("output", WRITERS)
def test_a_full_disk_leaves_the_old_file_and_nothing_else(keyaki, output):
    import resource

    assert keyaki(*WRITERS["old.keyaki"], "model.keyaki").code == 0
    Path(output).write_text("precious")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        outcome = keyaki(*WRITERS[output], output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Error: {output}: File too large" in outcome.err
    assert Path(output).read_text() == "precious"
    assert sorted(path.name for path in Path().iterdir()) == ["model.keyaki", output]


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "old").write_text("precious")
    code = f"""if True:
        import runpy, sys
        with runpy.run_path({sys.modules[replacing.__module__].__file__!r})["replacing"](sys.argv[1]) as file:
            file.write(bytes(10**6))
            print(flush=True)
            input()
    """
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        child.kill()
    assert child.returncode == -getattr(signal, "SIGKILL", -1)
    assert path.read_text() == "precious"


def test_a_protected_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "old").write_text("precious")
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root, who may write anything
    with pytest.raises(PermissionError), replacing(path) as file:
        file.write(b"new")
    assert path.read_text() == "precious"


def test_a_thousand_fits_leave_no_memory_and_no_threads():
    rng, n_threads = np.random.default_rng(0), threading.active_count()

    def fit_each(n_times):
        for name in NAMES * n_times:
            X = rng.normal(size=(rng.integers(30, 60), 3))
            model = fit(small(name, n_jobs=2, n_estimators=2, probability=False, alphas=2), X, X[:, 0])
            scores(model, X)
            watched = weakref.ref(model), weakref.ref(X)
        del model, X
        gc.collect()
        assert [each() for each in watched] == [None, None]

    fit_each(4)
    before = sys.getallocatedblocks()  # kernels cannot allocate, so all memory belongs to an object
    fit_each(1000 // len(NAMES))
    assert sys.getallocatedblocks() - before < 1000
    assert threading.active_count() == n_threads
