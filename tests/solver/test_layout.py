"""What the explicit model allows: a third predictor, and penalties that share columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import skzinb as sz
from skzinb._core.design import Design
from skzinb._core.terms import QuadraticPenalty
from skzinb._core.threads import numerics
from skzinb._families import Poisson
from skzinb._solver import Block, LocalRows, Problem, Settings, fitting


@pytest.mark.parametrize("kind", [sz.CountGLMRegressor, sz.ZeroInflatedRegressor])
def test_a_dispersion_with_a_design_needs_no_branch(kind):
    rng, inflated = np.random.default_rng(0), kind is sz.ZeroInflatedRegressor
    X = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["x", "z"])
    size = np.exp(0.7 - 0.6 * X["z"])
    y = rng.negative_binomial(size, size / (size + np.exp(1.5 + 0.3 * X["x"]))) * (rng.random(2000) > 0.3 * inflated)

    def row_logliks(params):
        mean, size = np.exp(params[0] + params[1] * X["x"]), np.exp(-params[-2] - params[-1] * X["z"])
        pi = special.expit(params[2] + params[3] * X["x"]) if inflated else 0
        return np.log(pi * (y == 0) + (1 - pi) * stats.nbinom.pmf(y, size, size / (size + mean))).astype(float)

    def scores(params):
        steps = 1e-5 * np.eye(len(params))
        return np.array([row_logliks(params + step) - row_logliks(params - step) for step in steps]).T / 2e-5

    model = kind("x", dispersion="z", cov_type="HC0").fit(X, y)
    params = model.summary().table["estimate"].to_numpy()
    assert params[-1] == model.dispersion_coef_[0]
    assert_allclose([model.loglik_, model.predict_distribution(X).logpmf(y).sum()], row_logliks(params).sum())
    assert_allclose(scores(params).sum(axis=0), 0, atol=1e-5)
    bread = np.linalg.inv(optimize.approx_fprime(params, lambda at: scores(at).sum(axis=0), 1e-5))
    assert_allclose(np.sqrt(np.diag(model.covariance())), np.linalg.norm(scores(params) @ bread, axis=0), rtol=1e-3)


def test_overlapping_penalties_get_the_strengths_that_reml_gives_them():
    rng, cells = np.random.default_rng(1), np.arange(1800) % 36
    row, column = np.divmod(cells, 6)
    design, y = np.eye(36)[cells], rng.poisson(np.exp(1 + np.sin(row) + 0.3 * np.cos(column / 2))).astype(float)
    margin = np.diff(np.eye(6), 2, axis=0).T @ np.diff(np.eye(6), 2, axis=0)
    matrices = np.array([np.kron(margin, np.eye(6)), np.kron(np.eye(6), margin)])
    penalties = [QuadraticPenalty(slice(0, 36), matrix, 24) for matrix in matrices]
    with numerics():
        problem = Problem.of(
            Poisson(), LocalRows(Block((Design.of(design.T),), (None,), y[None])), [penalties], Settings()
        )
        fit = fitting.fit(problem)

    # The working model at the fit, whose restricted likelihood is written out here with dense algebra.
    information = (design.T * np.exp(design @ fit.params)) @ design
    target = information @ fit.params + design.T @ (y - np.exp(design @ fit.params))
    matrices *= 1800 / np.trace(matrices[0])

    def loss(log_strengths):
        penalty = np.tensordot(np.exp(log_strengths), matrices, 1)
        fitted = target @ np.linalg.solve(information + penalty, target)
        determinants = np.linalg.slogdet(information + penalty)[1] - np.log(np.linalg.eigvalsh(penalty)[4:]).sum()
        return determinants - fitted + ((log_strengths + 4) ** 2).sum() / 900

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-9}).x
    assert_allclose(fit.log_strengths, best, atol=0.01)
    assert best[1] > best[0] + 1
    (surface,) = fit.smooths
    penalty = np.tensordot(np.exp(fit.log_strengths), matrices, 1)
    assert_allclose([surface.edf, fit.df], np.trace(np.linalg.solve(information + penalty, information)), rtol=1e-6)
