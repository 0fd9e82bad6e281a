"""The COM-Poisson against sums of its textbook form, λ^y / y!^ν, in mpmath."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skzinb._families import FAMILIES, Truncated

FAMILY = FAMILIES["compoisson"]()


@cache
def normalised(log_mu, log_nu, length):
    """Return log λ and the log of the total."""
    nu = mp.exp(log_nu)
    factorials = [nu * mp.loggamma(k + 1) for k in range(length)]
    log_rate = mp.mpf(np.log(np.divide(*FAMILY.distribution(np.array([[log_mu], [-log_nu]], float)).pmf([1, 0]))))
    # That is only a start. Newton's method then doubles the digits at each step.
    for _ in range(5):
        terms = [mp.exp(k * log_rate - factorial) for k, factorial in enumerate(factorials)]
        total, first, second = (mp.fdot(terms, [k**power for k in range(length)]) for power in range(3))
        last, log_rate = log_rate, log_rate - mp.log(first / total / mp.exp(log_mu)) / (second / first - first / total)
    assert abs(last - log_rate) < 1e-50
    assert terms[-1] < 1e-18 * first
    return last, mp.log(total)


@pytest.mark.parametrize(
    ("mu", "nu", "length"),
    [(1.3, 0.6, 80), (4, 3, 40), (1e-9, 0.4, 12), (2.5, 40, 12), (2, 1e-10, 160), (12, 0.03, 450), (150, 2, 260)],
)
@pytest.mark.parametrize("family", [FAMILY, Truncated(FAMILY)], ids=["plain", "truncated"])
def test_derivatives(family, mu, nu, length):
    counts, eta = np.array([0.0, 1, 3, 17, 160][family.least_count :]), np.log([[mu], [1 / nu]])
    value, score, information = family.derivatives(counts, eta)

    def exact(*orders):
        def loglik(y, log_mu, log_dispersion):
            log_nu = -log_dispersion
            log_rate, log_total = normalised(log_mu, log_nu, length)
            kept = mp.log(-mp.expm1(-log_total)) * family.least_count
            return y * log_rate - mp.exp(log_nu) * mp.loggamma(y + 1) - log_total - kept

        at = [mp.mpf(one) for one in eta[:, 0]]
        return [float(mp.diff(lambda *own, y=int(y): loglik(y, *own), at, orders, h=2.0**-40)) for y in counts]

    with mp.workdps(70):
        assert_allclose(value + family.constant(counts), exact(0, 0), rtol=1e-10, atol=1e-12)
        assert_allclose(score[0], exact(1, 0), rtol=1e-8, atol=1e-11)
        assert_allclose(score[1], exact(0, 1), rtol=1e-8, atol=1e-11 * min(nu, 1))
        cells = [-information[key] for key in ((0, 0), (0, 1), (1, 1))]
        assert_allclose(cells, [exact(2, 0), exact(1, 1), exact(0, 2)], rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("mu", [1e-6, 0.4, 7, 900, 3e6, 1e11])
def test_its_ends_are_the_poisson_and_the_geometric_at_any_mean(mu):
    for nu, known in ((1, stats.poisson(mu)), (1e-40, stats.geom(1 / (1 + mu), loc=-1))):
        ours, k = FAMILY.distribution(np.log([[mu], [1 / nu]])), np.floor(mu + known.std() * np.array([-0.9, 0, 1, 4]))
        assert_allclose(ours.var(), mu * (1 + mu * (nu < 1)), rtol=1e-8)
        # SciPy's own tails of a Poisson lose digits at a large mean.
        assert_allclose(ours.cdf(k), known.cdf(k), rtol=1e-5 if mu > 1e6 else 1e-10)
