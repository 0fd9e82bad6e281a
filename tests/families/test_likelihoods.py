"""Log-likelihoods and their derivatives against mpmath."""

from functools import cache, partial
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skzinb import _families
from skzinb._families import Hurdle, NegativeBinomial, Poisson, Truncated, ZeroInflated
from skzinb._families.links import LINKS

mp.mp.dps = 120
_log_gamma_at = cache(lambda x, precision: mp.loggamma(x))


def log_gamma(x):
    return _log_gamma_at(x, mp.mp.prec)


def exact_negbin(y, log_mu, log_alpha):
    mu = mp.exp(log_mu)
    if log_alpha is None:
        return y * log_mu - mu - log_gamma(y + 1)
    size = mp.exp(-log_alpha)
    gammas = log_gamma(y + size) - log_gamma(size) - log_gamma(y + 1)
    return gammas - y * mp.log1p(size / mu) - size * mp.log1p(mu / size)


def exact_generalised(y, log_mu, log_alpha):
    root = mp.sqrt(1 + mp.exp(log_alpha))
    founders, children = mp.exp(log_mu) / root, 1 - 1 / root
    return mp.log(founders) + (y - 1) * mp.log(founders + children * y) - founders - children * y - log_gamma(y + 1)


EXACT = {
    "negbin1": lambda y, log_mu, log_alpha: exact_negbin(y, log_mu, log_alpha - log_mu),
    "genpoisson": exact_generalised,
}


def names(family):
    return [parameter.name for parameter in family.parameters]


def exact(family, y, *arguments):
    y, log_alpha = mp.mpf(y), arguments[-1] if "dispersion" in names(family) else None
    exact_count = EXACT.get(getattr(family, "base", family).name, exact_negbin)
    if "zero" not in names(family):
        kept = -mp.expm1(exact_count(0, arguments[0], log_alpha)) if isinstance(family, Truncated) else 1
        return exact_count(y, arguments[0], log_alpha) - mp.log(kept)
    odds = mp.exp(arguments[1])
    if family.zero_link == "probit":
        odds = mp.ncdf(arguments[1]) / mp.ncdf(-arguments[1])
    elif family.zero_link == "cloglog":
        odds = mp.expm1(odds) ** (-1 if isinstance(family, Hurdle) else 1)
    log_mu = arguments[0] + (mp.log1p(odds) if getattr(family, "marginal", False) else 0)
    count = exact_count(y, log_mu, log_alpha)
    if isinstance(family, Hurdle):
        return (count - mp.log(-mp.expm1(exact_count(0, log_mu, log_alpha))) if y else mp.log(odds)) - mp.log1p(odds)
    return (count if y else mp.log(odds + mp.exp(count))) - mp.log1p(odds)


BASES = [NegativeBinomial(), Poisson(), *(_families.FAMILIES[name]() for name in EXACT)]
FAMILIES = BASES + [
    kind(base) for kind in (ZeroInflated, Hurdle, partial(ZeroInflated, marginal=True)) for base in BASES
]
# y, log μ, logit π and α.
POINTS = [
    (0, 0.3, -0.4, 0.7),
    (3, 1.2, 0.8, 0.2),
    (25, 2.0, -3.0, 1e-12),
    (0, 1.0, -1.0, 1e-12),
    (1, -25.0, 0.5, 1e-5),
    (7, 0.5, 2.0, 1e4),
    (0, 20.0, -30.0, 1e4),
    (0, 25.3, 1.0, 0.01),
    (10**11, np.log(1.00001e11), -40.0, 1e-12),
    (10**11, 25.0, -1.0, 0.5),
    (2, -400.0, 0.1, 0.5),
    (0, 2.0, -900.0, 1.0),
    (0, 2.0, 900.0, 1.0),
]


LINKED = [
    kind(NegativeBinomial(), zero_link=link)
    for link in ("probit", "cloglog")
    for kind in (Hurdle, ZeroInflated, partial(ZeroInflated, marginal=True))
]


TRUNCATED = product(map(Truncated, BASES), [point for point in POINTS if point[0]])


@pytest.mark.parametrize(
    ("family", "point"), [*product(FAMILIES, POINTS), *product(LINKED, POINTS[:6]), *TRUNCATED], ids=str
)
def test_counts(family, point):
    y, values = np.array([float(point[0])]), {"mean": point[1], "zero": point[2], "dispersion": np.log(point[3])}
    arguments, eta = ([kind(values[name]) for name in names(family)] for kind in (mp.mpf, np.atleast_1d))
    with np.errstate(all="ignore"):
        value, score, information = family.derivatives(y, eta)
        extra = family.dispersion_terms(y, eta[-1]) or (0, 0, 0)
    last = len(arguments) - 1

    def derivative(*which):
        orders = tuple(which.count(k) for k in range(len(arguments)))
        return float(mp.diff(lambda *own: exact(family, point[0], *own), arguments, orders))

    assert_allclose(value + family.constant(y) + extra[0], derivative(), rtol=1e-10, atol=1e-12)
    # exp(η) is rounded, which at y = 1e11 moves y - μ by 1e-4.
    slack = 1e-11 + 1e-14 * point[0]
    for i in range(last + 1):
        assert_allclose(score[i] + (i == last) * extra[1], derivative(i), rtol=1e-8, atol=slack)
        for j in range(i, last + 1):
            assert_allclose(
                information.get((i, j), 0) + (i == last) * extra[2], -derivative(i, j), rtol=1e-7, atol=slack
            )


def test_the_score_of_a_tiny_alpha_keeps_its_digits():
    y, family, eta = np.array([4.0]), NegativeBinomial(), np.log([[1.5], [1e-14]])
    score = family.derivatives(y, eta).score[1] + family.dispersion_terms(y, eta[1])[1]
    assert_allclose(score / 1e-14, ((4 - 1.5) ** 2 - 4) / 2, rtol=1e-9)


INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": mp.exp,
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: 1 / mp.sqrt(eta),
    "sqrt": lambda eta: eta**2,
}
KERNELS = {
    "gaussian": lambda y, mu: -((y - mu) ** 2) / 2,
    "gamma": lambda y, mu: -y / mu - mp.log(mu),
    "inverse_gaussian": lambda y, mu: -y / (2 * mu**2) + 1 / mu,
    "binomial": lambda y, mu: y * mp.log(mu) + (5 - y) * mp.log(1 - mu),
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", KERNELS)
def test_glms(name, link):
    family, y, trials = _families.FAMILIES[name](link), np.array([2.0]), np.array([5.0]) if name == "binomial" else None
    eta = family.link.forward(np.array([0.3]))
    value, (score,), information = family.derivatives(y, [eta], trials)
    expected = [
        float(mp.diff(lambda own: KERNELS[name](2, INVERSE_LINKS[link](own)), eta[0], order)) for order in range(3)
    ]
    saturated = float(KERNELS[name](2, mp.mpf(2) / (5 if name == "binomial" else 1)))
    assert_allclose([value[0] + saturated, score[0], -information[0, 0][0]], expected, rtol=1e-10)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.title)
def test_expected_information_is_the_mean_squared_score(family):
    y = np.arange(300.0)
    values = {"mean": np.full(300, 0.9), "zero": np.full(300, -0.3), "dispersion": np.log([0.4])}
    eta = [values[name] for name in names(family)]
    mass, scores = family.distribution(eta).pmf(y), family.derivatives(y, eta).score
    cells = {
        key: cell for key, cell in family.expected_information(eta).items() if names(family)[key[1]] != "dispersion"
    }
    assert (0, 0) in cells
    for (i, j), cell in cells.items():
        assert cell[0] == pytest.approx(mass @ (scores[i] * scores[j]), rel=1e-9)
