import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from skzinb._families import Poisson
from skzinb._families.count_distribution import CountDistribution, HurdleDistribution
from skzinb._families.mixed_distribution import MixedDistribution

MU, LOGIT, K = np.array([0.2, 3.0, 11.0]), np.array([-1.0, 0.3, 1.5]), np.arange(400)[:, None]


def cases():
    for alpha in (0.0, 1e-5, 0.6):
        plain, pi = (
            (stats.nbinom(1 / alpha, 1 / (1 + alpha * MU)) if alpha else stats.poisson(MU)).pmf(K),
            special.expit(LOGIT),
        )
        yield CountDistribution(np.log(MU), alpha), plain
        yield CountDistribution(np.log(MU), alpha, LOGIT), (1 - pi) * plain + pi * (K == 0)
        yield HurdleDistribution(np.log(MU), alpha, LOGIT), np.where(K == 0, pi, (1 - pi) * plain / (1 - plain[0]))
    other = stats.nbinom(2 * MU, 0.7)
    yield CountDistribution.of(other, LOGIT), (1 - pi) * other.pmf(K) + pi * (K == 0)
    yield HurdleDistribution.of(other, None), (K > 0) * other.pmf(K) / other.sf(0)
    mixed = integrate.quad_vec(lambda u: stats.norm.pdf(u) * stats.poisson.pmf(K, MU * np.exp(0.4 * u)), -9, 9)[0]

    def draw(rng, count):
        return {0: rng.normal(0, 0.4, (count, 3))}

    yield MixedDistribution(Poisson(), [np.log(MU)], {0: np.full(3, 0.4)}, draw=draw), mixed


@pytest.mark.parametrize(("distribution", "mass"), list(cases()))
def test_against_scipy(distribution, mass):
    mean = (K * mass).sum(axis=0)
    assert_allclose(distribution.pmf(K), mass, rtol=1e-7, atol=1e-9)
    assert_allclose(distribution.cdf(K[:30]), mass.cumsum(axis=0)[:30], rtol=1e-7)
    assert_allclose(distribution.sf(K[:30]) + distribution.cdf(K[:30]), 1)
    assert_allclose([distribution.mean(), distribution.var()], [mean, ((K - mean) ** 2 * mass).sum(axis=0)], rtol=1e-7)
    for share in (0.01, 0.5, 0.999):
        assert_array_equal(distribution.ppf(share), (mass.cumsum(axis=0) >= share).argmax(axis=0))
    assert not distribution.pmf([[-1], [0.5]]).any()
    draws = distribution.rvs((20_000, 3), random_state=0)
    assert_allclose([(draws == k).mean(axis=0) for k in range(15)], mass[:15], atol=0.012)


def test_structural_zero_probability():
    assert_allclose(CountDistribution(np.log(MU), 1.0, LOGIT).structural_zero_probability, special.expit(LOGIT))
    assert_array_equal(CountDistribution(np.log(MU), 1.0).structural_zero_probability, [0, 0, 0])
