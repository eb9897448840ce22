import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from omuaa.data.dataset import Dataset
from omuaa.data.mean_image import mean_image, outline_of, pooled
from omuaa.data.profile import Profile
from omuaa.learning.mean_damping import MeanDamping
from simulator import simulate
from tests.support.network import Network, small_config


def digits(paper=0):
    """scikit-learn's digits. On white `paper` the mean outweighs all else."""
    loaded = load_digits()
    images = np.kron(15 * loaded.images, np.ones((3, 3)))
    images = np.abs(paper - images).astype(np.uint8)
    return {
        "train": Dataset.from_arrays(images[:1400], loaded.target[:1400]),
        "test": Dataset.from_arrays(images[1400:], loaded.target[1400:]),
    }


@given(st.lists(st.integers(1, 6), min_size=2, max_size=4), st.integers(0, 100))
def test_an_image_that_is_a_product_of_its_axes_is_found_from_its_outline(shape, seed):
    random = np.random.default_rng(seed)
    image = np.array(255.0)
    for length in shape:
        image = np.multiply.outer(image, random.uniform(0.6, 1, length))
    outline = outline_of(np.rint(image).astype(np.uint8)[None])
    assert len(outline) == sum(shape)
    assert 255 * mean_image(outline, tuple(shape)) == pytest.approx(image, rel=0.06)


def test_an_outline_does_not_tell_a_picture_from_another():
    diagonal = 200 * np.eye(8, dtype=np.uint8)
    assert outline_of(diagonal[None]) == outline_of(diagonal[None, ::-1]) == (25,) * 16


def test_devices_count_by_their_rows_in_the_fleets_outline():
    images = np.random.default_rng(0).integers(0, 256, (40, 5, 4, 3), dtype=np.uint8)
    images[:10] //= 4
    outlines = [outline_of(images[:10]), outline_of(images[10:])]
    assert pooled(outlines, [10, 30]) == pytest.approx(outline_of(images), abs=1)


def test_a_profile_whose_outline_has_another_shape_is_refused():
    sent = msgspec.json.encode({"count": 1, "shape": [2, 2], "outline": [1, 2, 3]})
    with pytest.raises(msgspec.ValidationError, match="outline"):
        msgspec.json.decode(sent, type=Profile)


@pytest.mark.parametrize("bias", [0, 1])
def test_damping_is_a_product_with_one_matrix(bias):
    random = np.random.default_rng(0)
    image = random.random((3, 4))
    mean = np.append(image, [1] * bias)
    matrix = np.eye(len(mean)) - 0.9 * np.outer(mean, mean) / (mean @ mean)
    rows = random.normal(size=(2, 5, len(mean))).astype(np.float32)
    damped = MeanDamping(image, len(mean), 0.9)(rows.reshape(2, -1).copy())
    assert damped == pytest.approx((rows @ matrix).reshape(2, -1), abs=1e-5)


def test_black_images_leave_a_gradient_as_it_is():
    image = mean_image(outline_of(np.zeros((3, 2, 2), np.uint8)), (2, 2))
    assert MeanDamping(image, 4, 0.9)(np.ones((1, 8), np.float32)).tolist() == [[1] * 8]


def test_bright_images_train_with_no_blow_up_and_the_model_takes_plain_pixels():
    data = digits(paper=255)
    damped = simulate(rounds=60, **data)
    undamped = simulate(overrides={"training.mean_damping": 0}, rounds=60, **data)
    assert damped.recoveries == 0
    assert damped.accuracy > max(undamped.accuracy + 0.02, 0.85)
    pixels = data["test"].samples.reshape(-1, 24 * 24) / 255
    predicted = (pixels @ damped.params.reshape(10, -1).T).argmax(axis=1)
    assert np.mean(predicted == data["test"].labels) == pytest.approx(damped.accuracy)


@pytest.mark.parametrize(
    ("settings", "damping", "rate"),
    [
        ({}, 0.9, 0.75),
        ({"training.mean_damping": 0.5}, 0.5, 0.6),
        ({"training.learning_rate": 0.1}, 0.9, 0.1),
        ({"training.recipe": "plain"}, 0, 0.3),
        ({"scheme": "omuaa"}, 0, 0.3),
        ({"model": "mlp"}, None, 0.3),
    ],
)
def test_the_default_rate_follows_the_damping(settings, damping, rate):
    training = simulate(overrides=settings, rounds=1).config.training
    assert (training.mean_damping, training.learning_rate) == (damping, pytest.approx(rate))


def test_a_run_that_has_no_use_for_its_damping_resumes():
    network = Network(small_config(rounds=3, **{"training.mean_damping": 0.5}))
    network.finish()
    network.config = small_config(rounds=6, **{"training.mean_damping": 0.5})
    network.start("server")
    assert network.finish().progress.round == 6
