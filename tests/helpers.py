import os
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd

import keyaki as ky


def plain(kind=ky.GradientBoostingRegressor, n_estimators=30, **settings):
    return kind(n_estimators, **{"early_stopping": False, "min_samples_leaf": 1} | settings)


def plain_classifier(n_estimators=30, **settings):
    return plain(ky.GradientBoostingClassifier, n_estimators, **settings)


def mixed_frame(n_rows, seed=0):
    """A frame with every sort of column, and a target that depends on them."""
    rng = np.random.default_rng(seed)
    size, shop, day = rng.normal(size=n_rows), rng.integers(400, size=n_rows), rng.integers(700, size=n_rows)
    colour = rng.choice(np.array(["赤", "green", "blue", None], object), n_rows)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, size),
            "count": rng.integers(5, size=n_rows),
            "colour": colour,
            "shop": [f"s{number}" for number in shop],
            "day": np.datetime64("2023-01-02") + day,
            "open": rng.random(n_rows) < 0.5,
        }
    )
    return frame, size + (colour == "赤") + shop % 2 + (day % 7 > 4) + rng.normal(0, 0.1, n_rows)


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done
