import hashlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal

import keyaki as ky
from keyaki.store.container import read_parts, write_parts

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def frame():
    return mixed_frame(900)[0]


@pytest.fixture
def path(frame, tmp_path):
    plain_classifier(3, max_leaf_nodes=8).fit(frame, np.digitize(mixed_frame(900)[1], [0, 2])).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_is_whole(frame, tmp_path):
    model = ky.GradientBoostingRegressor(categorical_features=pd.Index(["count"]), max_depth=np.int64(4))
    model.fit(frame, mixed_frame(900)[1]).save(tmp_path / "model")
    loaded = ky.load(tmp_path / "model")
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params() | {"categorical_features": ["count"]}
    np.testing.assert_equal(loaded.learning_curve_, model.learning_curve_)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("trees-*.keyaki")))
def test_files_of_format_1_predict_as_when_they_were_saved(name):
    saved, model = json.loads((FIXTURES / "trees.json").read_text("utf-8")), ky.load(FIXTURES / f"{name}.keyaki")
    assert_allclose(
        getattr(model, "predict_proba", model.predict)(pd.DataFrame(saved["rows"])), saved[name], rtol=1e-12
    )


def test_a_cut_or_changed_file_is_refused(path):
    content = path.read_bytes()
    for place in [3, 12, 19, 51, *range(100, len(content), 997), len(content) - 1]:
        for spoiled in content[:place], content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]:
            path.write_bytes(spoiled)
            with pytest.raises(ky.ModelFileError, match=r"damaged|not a keyaki model"):
                ky.load(path)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps([1])])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ky.ModelFileError, match="not a keyaki model"):
        ky.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    parts, body = read_parts(path), path.read_bytes()[:-32]
    body = body[:8] + (99).to_bytes(4, "little") + body[12:]
    path.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(ky.ModelFileError, match=r"format 99.*Upgrade"):
        ky.load(path)
    write_parts(path, parts | {"estimator": "Oracle"})
    with pytest.raises(ky.ModelFileError, match=r"'Oracle'.*Upgrade"):
        ky.load(path)


@pytest.mark.parametrize(
    ("where", "value"),
    [
        *[("splits left", value) for value in (0, 2, 10**6, -(10**6))],
        *[("splits feature", 99), ("splits feature", -1), ("splits kind", 7), ("splits threshold", np.nan)],
        *[("tree_starts", 1), ("tree_outputs", 3), ("set_starts", -1), ("leaf_values", np.inf)],
    ],
)
def test_wrong_numbers_under_a_right_checksum_never_reach_a_kernel(path, where, value):
    parts = read_parts(path)
    array = parts["trees"]
    for key in where.split():
        array = array[key]
    array[0] = value if array.flat[0] != value else 1
    write_parts(path, parts)
    with pytest.raises(ky.ModelFileError, match="damaged"):
        ky.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before, model = path.read_bytes(), plain().fit([[0], [1]], [0, 1])
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_loading_a_booster_imports_no_other_method(tmp_path):
    ky.GradientBoostingRegressor(2).fit([[0], [1]], [0, 1]).save(path := tmp_path / "model.keyaki")
    code = "import sys, keyaki; keyaki.load(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert "keyaki.boosting" in imported.split()
    assert not {"keyaki.linear", "keyaki.svm", "keyaki.files", "matplotlib"} & set(imported.split())
