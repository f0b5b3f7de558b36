"""Compiling several methods at once. One process compiles on one core only, so helpers fill the disk cache."""

import contextlib
import io
import os
from dataclasses import replace

from keyaki._native.cache import announce_compilation, cache_folder
from keyaki._native.team import thread_count
from keyaki._progress import watcher
from keyaki.selection.fitting import ask
from keyaki.selection.methods import STANDARD, Context, Method
from keyaki.selection.sample import Sample

# Methods that share kernels go together, the slowest to compile first.
_FAMILIES = ("boosting",), ("tree", "forest", "adaboost"), ("linear",), ("svm",), ("knn",)
_MOST_ROWS = 400


def compile_side_by_side(methods: list[Method], sample: Sample, context: Context) -> None:
    """It only saves time: whatever fails here is compiled where it is needed."""
    folder, wanted = cache_folder(), {method.name for method in methods if method == STANDARD.get(method.name)}
    marks = {name: folder / f"warm-{name}-{context.task}" for name in wanted}
    families = [[name for name in family if name in wanted and not marks[name].exists()] for family in _FAMILIES]
    families = [family for family in families if family]
    n_helpers = thread_count(context.n_jobs, len(families))
    with contextlib.suppress(Exception):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if n_helpers > 1 and os.access(folder, os.W_OK):
            small = replace(sample.thin(_MOST_ROWS, 0), source=None)
            _share_out(families, small, context._replace(n_jobs=1), n_helpers)
            for mark in marks.values():
                mark.touch()


def _share_out(families: list[list[str]], sample: Sample, context: Context, n_helpers: int) -> None:
    from concurrent.futures import as_completed

    from joblib.externals.loky import ProcessPoolExecutor  # unlike Python's own, it does not run the user's script

    announce_compilation()
    pool, report = ProcessPoolExecutor(n_helpers), watcher.get()
    try:
        report("compiling", 0, len(families))
        jobs = [pool.submit(_rehearse, family, sample, context) for family in families]
        for n_done, _ in enumerate(as_completed(jobs), 1):
            report("compiling", n_done, len(families))
    finally:
        pool.shutdown(kill_workers=True)


def _rehearse(names: list[str], sample: Sample, context: Context) -> None:
    with contextlib.redirect_stderr(io.StringIO()):
        for name in names:
            ask(STANDARD[name].fit(sample, context).model, sample)
