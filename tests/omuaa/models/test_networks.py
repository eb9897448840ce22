"""The built-in mlp and cnn."""

import numpy as np
import pytest
from scipy.signal import correlate

from omuaa.config.run import ModelSettings
from omuaa.data.dataset import Dataset
from omuaa.errors import OmuaaError
from omuaa.models import cnn
from omuaa.models.base import output_error
from omuaa.models.cnn import Cnn
from omuaa.models.mlp import Mlp
from simulator import simulate

CASES = [
    pytest.param(kind, shape, hidden, outputs, id=f"{kind.__name__}-{shape}-{hidden}-{outputs}")
    for kind, shape, hidden in [
        (Mlp, (5,), (6, 4)),
        (Mlp, (3, 4, 2), (5,)),
        (Mlp, (5,), ()),
        (Cnn, (9, 8), ()),
        (Cnn, (8, 10, 3), ()),
        (Cnn, (12, 3), ()),
        (Cnn, (11,), ()),
        (Cnn, (4,), ()),
    ]
    for outputs in (1, 3)
]


def draw(model, shape, outputs, dtype, devices=2, batch=5):
    random = np.random.default_rng(0)
    params = random.normal(0, 0.3, (devices, model.size)).astype(dtype)
    inputs = random.normal(size=(devices, batch, *shape)).astype(dtype)
    if outputs == 1:
        return params, inputs, random.normal(size=(devices, batch)).astype(dtype)
    return params, inputs, random.integers(outputs, size=(devices, batch))


@pytest.mark.parametrize(("kind", "shape", "hidden", "outputs"), CASES)
def test_gradient_matches_finite_differences_of_predict(kind, shape, hidden, outputs):
    model = kind(shape, outputs, ModelSettings(hidden=hidden))
    params, inputs, targets = draw(model, shape, outputs, np.float64)

    def loss(point):
        return output_error(model.predict(point, inputs[1])[None], targets[1:])[0][0]

    steps = 1e-6 * np.eye(model.size)
    numerical = [(loss(params[1] + step) - loss(params[1] - step)) / 2e-6 for step in steps]
    losses, gradients = model.gradients(params, inputs, targets)
    assert losses[1] == pytest.approx(loss(params[1]))
    np.testing.assert_allclose(gradients[1], numerical, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("kind", "shape", "hidden", "outputs"), CASES)
def test_a_device_alone_gets_its_row_of_the_simulator(kind, shape, hidden, outputs):
    model = kind(shape, outputs, ModelSettings(hidden=hidden))
    params, inputs, targets = draw(model, shape, outputs, np.float32)
    _, together = model.gradients(params[0], inputs, targets)
    _, alone = model.gradients(params[0], inputs[1:], targets[1:])
    assert together.dtype == np.float32
    np.testing.assert_array_equal(together[1], alone[0])
    assert model.predict(params[0], inputs[0, :0]).shape == (0, outputs)


def test_cnn_is_the_talks():
    model = Cnn((28, 28), 10, ModelSettings())
    assert model.size == 48_910
    (params, _), (images, _), _ = draw(model, (28, 28), 10, np.float64)
    filters, filter_bias, dense, dense_bias = np.split(params, [490, 500, 48_900])
    maps = [correlate(images[0], f.reshape(7, 7), "valid") for f in filters.reshape(49, 10).T]
    features = np.maximum(np.stack(maps, axis=-1) + filter_bias, 0).ravel()
    expected = features @ dense.reshape(-1, 10) + dense_bias
    np.testing.assert_allclose(model.predict(params, images)[0], expected)


def test_cnn_gives_the_same_in_small_groups(monkeypatch):
    whole = Cnn((9, 8), 3, ModelSettings())
    monkeypatch.setattr(cnn, "PATCH_VALUES", 2 * 49 * 6)
    grouped = Cnn((9, 8), 3, ModelSettings())
    arguments = draw(whole, (9, 8), 3, np.float64)
    for ours, theirs in zip(
        grouped.gradients(*arguments), whole.gradients(*arguments), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_cnn_refuses_volumes():
    with pytest.raises(OmuaaError, match=r"shape \(8, 8, 8, 1\)"):
        Cnn((8, 8, 8, 1), 3, ModelSettings())


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_learns_the_digits_at_its_default_rate(model):
    assert simulate(model=model, scheme="error-free", rounds=80, eval_every=0).accuracy > 0.85


@pytest.mark.parametrize("model", ["mlp", "cnn"])
@pytest.mark.parametrize("columns", [8, 300])
def test_regresses_on_correlated_columns_at_its_default_rate(model, columns):
    random = np.random.default_rng(0)
    causes = random.normal(size=(1200, 3))
    rows = causes @ random.normal(size=(3, columns))
    data = Dataset.from_arrays(rows, causes[:, 0] + np.abs(causes[:, 1]))
    result = simulate(train=data, model=model, scheme="error-free", devices=3, rounds=200)
    assert result.accuracy > 0.8  # R²; a straight line reaches 0.73
