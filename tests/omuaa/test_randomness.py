import numpy as np
import pytest
from scipy import stats

from omuaa.randomness import complex_normal, device_keys, uniform

KEYS = device_keys(0, [f"dev-{index}" for index in range(200)])


@pytest.mark.parametrize("count", [500, 2000])  # each side of the switch of generator
def test_complex_normals_are_circular_gaussian(count):
    drawn = complex_normal(KEYS, "test", 1, count)
    assert stats.kstest(drawn.real.ravel() * 2**0.5, "norm").pvalue > 0.001
    assert stats.kstest(np.abs(drawn.ravel()) ** 2, "expon").pvalue > 0.001
    assert abs(np.mean(drawn**2)) < 0.02
    for other in (complex_normal(KEYS, "test", 2, count), complex_normal(KEYS, "x", 1, count)):
        assert abs(np.mean(drawn * other.conj())) < 0.02
    assert abs(np.mean(drawn[1:] * drawn[:-1].conj())) < 0.02


@pytest.mark.parametrize("draw", [uniform, complex_normal])
@pytest.mark.parametrize("count", [3, 2000])
def test_a_device_draws_the_same_alone_as_in_a_crowd(draw, count):
    alone = draw(device_keys(0, ["dev-7"]), "test", 5, count)[0]
    assert np.allclose(alone, draw(KEYS, "test", 5, count)[7], rtol=1e-6)
