import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import plain, run_python
from numpy.testing import assert_array_equal

from keyaki._native.compile import kernel
from keyaki._native.team import for_each, meet, run_team, thread_count


@kernel
def add_up_in_turns(member, board, out):
    for turn in range(len(out)):
        board[member.rank] = turn * member.rank
        if not meet(member):
            return
        for number in board:
            out[turn] += number
        if not meet(member):
            return


def test_members_see_each_others_writes_after_meeting():
    board, sums = np.zeros(5, np.int64), np.zeros((5, 100), np.int64)
    run_team(5, lambda member: add_up_in_turns(member, board, sums[member.rank]))
    assert_array_equal(sums, [10 * np.arange(100)] * 5)


def test_a_failing_member_releases_the_rest():
    def work(member):
        if member.rank == 1:
            raise KeyError("failed")
        add_up_in_turns(member, np.zeros(3, np.int64), np.zeros(9, np.int64))

    before = threading.active_count()
    with pytest.raises(KeyError, match="failed"):
        run_team(3, work)
    assert threading.active_count() == before


def test_every_item_is_done_once():
    done = []
    for_each(range(100), done.append, 3)
    assert sorted(done) == list(range(100))


def test_threads_are_limited_by_n_jobs_and_by_the_work():
    assert [thread_count(8, 3.5), thread_count(2, 99), thread_count(8, 0.1), thread_count(-9999, 99)] == [3, 2, 1, 1]
    assert thread_count(None, 9999) == thread_count(-1, 9999) <= os.cpu_count()


def test_several_python_threads_fit_and_predict_at_once():
    X = np.random.default_rng(0).normal(size=(30_000, 8))

    def job(column):
        return plain(n_estimators=5, n_jobs=2).fit(X, X[:, column]).predict(X)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(job, range(4))), [job(column) for column in range(4)])


MODELS = ["GradientBoostingRegressor(10, n_jobs=2)", "RandomForestRegressor(2, n_jobs=2)"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("model", MODELS)
def test_a_forked_child_gets_the_same_predictions(model):
    run_python(f"""
        import os, sys, numpy as np, keyaki as ky
        X = np.random.default_rng(0).normal(size=(30_000, 8))
        expected = ky.{model}.fit(X, X[:, 0]).predict(X)
        if os.fork() == 0:
            os._exit(int((ky.{model}.fit(X, X[:, 0]).predict(X) != expected).any()))
        sys.exit(os.wait()[1] != 0)
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    "model",
    ["GradientBoostingRegressor(10**6, early_stopping=False, n_jobs=2)", "RandomForestRegressor(10**6, max_depth=4)"],
)
def test_ctrl_c_ends_a_fit_and_its_threads(model):
    done = run_python(f"""
        import os, signal, threading, numpy as np, keyaki as ky
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).normal(size=(200_000, 8))
        ky.{model}.set_params(n_estimators=1).fit(X, X[:, 0])
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            ky.{model}.fit(X, X[:, 0])
        except KeyboardInterrupt:
            for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
                thread.join()
            print("stopped")
    """)
    assert done.stdout == "stopped\n"
