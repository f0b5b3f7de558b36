import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

from keyaki import losses
from keyaki._native.compile import kernel
from keyaki._native.vector import store
from keyaki.losses import LANES, differentiate

CASES = [(losses.SQUARED_ERROR, 1, 0), (losses.BINARY_LOG, 1, 2), (losses.MULTICLASS_LOG, 4, 4)]


@kernel
def evaluate(loss, raw, target, values, derivatives):
    store(values, 0, differentiate(loss, raw, target, 0, derivatives))


def reference(loss, raw, y):
    if loss == losses.SQUARED_ERROR:
        return (raw[0] - y) ** 2 / 2
    if loss == losses.BINARY_LOG:
        return np.logaddexp(0, raw[0]) - y * raw[0]
    return -log_softmax(raw, axis=0)[y.astype(int), np.arange(len(y))]


@pytest.mark.parametrize(("loss", "n_outputs", "n_classes"), CASES)
def test_derivatives_match_finite_differences(loss, n_outputs, n_classes):
    rng = np.random.default_rng(0)
    raw, y = rng.normal(0, 2, (n_outputs, LANES)), rng.integers(n_classes or 9, size=LANES).astype(float)
    raw[0, :2] = 800, -800
    values, derivatives = np.zeros(LANES), np.zeros((2, n_outputs, LANES))
    evaluate(loss, raw, y, values, derivatives)
    assert_allclose(values, reference(loss, raw, y), atol=1e-13)
    for output, step in enumerate(1e-3 * np.eye(n_outputs)[:, :, None]):
        up, down = reference(loss, raw + step, y), reference(loss, raw - step, y)
        assert_allclose(derivatives[0, output], (up - down) / 2e-3, atol=1e-6)
        assert_allclose(derivatives[1, output], (up + down - 2 * values) / 1e-6, atol=2e-4)


@pytest.mark.parametrize(("loss", "n_outputs", "n_classes"), CASES)
def test_the_best_constant_has_no_gradient(loss, n_outputs, n_classes):
    y, weight = np.arange(LANES) % (n_classes or 5), np.random.default_rng(0).random(LANES)
    raw = np.repeat(losses.best_constant(loss, y, weight, n_classes)[:, None], LANES, axis=1)
    derivatives = np.zeros((2, n_outputs, LANES))
    evaluate(loss, raw, y.astype(float), np.zeros(LANES), derivatives)
    assert_allclose(derivatives[0] @ weight, 0, atol=1e-13)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_keep_their_digits_when_tiny(n_classes):
    raw, out = (
        np.random.default_rng(0).normal(0, 30, (n_classes if n_classes > 2 else 1, 32)),
        np.zeros((21, n_classes)),
    )
    losses.to_probabilities(losses.log_loss_for(n_classes), raw, np.zeros((n_classes, LANES)), out)
    expected = softmax(raw, axis=0) if n_classes > 2 else expit([-raw[0], raw[0]])
    assert_allclose(out, expected.T[:21], rtol=1e-13)
