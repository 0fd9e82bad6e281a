from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from skzinb._families import FAMILIES, Hurdle, Poisson, Truncated, ZeroInflated
from skzinb._families.count_distribution import CountDistribution, HurdleDistribution, weighted_counts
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


@pytest.mark.parametrize("wrap", [lambda base: base, Truncated, Hurdle, ZeroInflated])
@pytest.mark.parametrize("name", ["negbin1", "genpoisson", "compoisson"])
def test_each_family_s_tails_moments_and_draws_are_those_of_its_mass(name, wrap):
    family = wrap(FAMILIES[name]())
    values = {"mean": np.log(MU), "zero": LOGIT, "dispersion": np.log([1.6, 0.8, 1.2])}
    eta = [values[parameter.name] for parameter in family.parameters]
    y = np.broadcast_to(K.astype(float), (400, 3))
    mass = np.exp(family.derivatives(y, eta).value + family.constant(y)) * (family.least_count <= K)
    assert_allclose(mass.sum(axis=0), 1)
    assert_allclose(family.mean(eta), (K * mass).sum(axis=0))
    test_against_scipy(family.distribution(eta), mass)


@pytest.mark.parametrize(
    ("name", "mu", "dispersion"),
    [
        *product(["genpoisson"], [1e-6, 30, 400, 20_000], [1e-12, 3, 150]),
        *product(["compoisson"], [1e-6, 3, 30.5, 400, 20_000], [1e-3, 0.2, 8, 300]),
    ],
)
def test_sums_in_strides_are_the_full_sums_far_into_both_tails(name, mu, dispersion):
    distribution = FAMILIES[name]().distribution(np.log([[mu], [dispersion]]))
    k = np.arange(mu + 40 * distribution.std()[0] + 20_000)
    mass = distribution.pmf(k)
    assert_allclose([mass.sum(), k @ mass, (k - mu) ** 2 @ mass], [1, mu, distribution.var()[0]], rtol=1e-8, atol=1e-15)
    at = np.floor(mu + distribution.std() * np.array([-12, -6, -2, -0.5, 0, 1, 6, 12])).clip(min=0).astype(int)
    assert_allclose(distribution.cdf(at), mass.cumsum()[at], rtol=1e-6)
    assert_allclose(distribution.sf(at), mass[::-1].cumsum()[::-1][at + 1], rtol=1e-6)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["negbin1", "genpoisson", "compoisson"]), st.floats(-20, 22), st.floats(-9, 4))
def test_expectations_and_quantiles_hold_at_any_parameters(name, log_mean, log_dispersion):
    family, eta = FAMILIES[name](), np.array([[log_mean], [log_dispersion]])
    distribution, shares = family.distribution(eta), np.array([0.001, 0.5, 0.999])
    nodes = weighted_counts(distribution, distribution.loglik)
    y, mass = np.transpose([(node.item(), weight.item()) for node, weight in nodes])
    assert_allclose([mass.sum(), y @ mass], [1, np.exp(log_mean)], rtol=1e-6, atol=1e-9)
    k = distribution.ppf(shares)
    assert ((distribution.cdf(k - 1) < shares) & (shares <= distribution.cdf(k) + 1e-12)).all()


@pytest.mark.parametrize("name", ["negbin1", "genpoisson", "compoisson"])
def test_a_new_group_s_mass_is_the_integral_in_any_family(name):
    family, eta, k = FAMILIES[name](), np.log([[20.0], [1.5]]), np.array([[0.0], [3], [20], [150]])
    grid = np.linspace(-8, 8, 641)
    expected = family.distribution([eta[0] + 0.7 * grid, eta[1]]).pmf(k) @ stats.norm.pdf(grid) / 40
    assert_allclose(MixedDistribution(family, list(eta), {0: np.full(1, 0.7)}).pmf(k)[:, 0], expected, rtol=1e-5)
