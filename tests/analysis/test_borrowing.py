"""fit_many on few rows, and its adjusted p-values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import skzinb as sz
from skzinb._analysis.multiplicity import adjusted
from tests.helpers import quiet

X = pd.DataFrame({"treated": np.repeat([0, 1], 3), "n": 40})


def treated(model, Y, rows=X, **options):
    return sz.fit_many(model, rows, Y, **options).query("term == 'treated' and part == 'mean'")


def test_three_against_three_keeps_its_level_and_finds_real_differences():
    rng = np.random.default_rng(0)
    mean, differs = rng.lognormal(4, 1.2, 3000), np.arange(3000) < 300
    shape = 1 / ((0.1 + 2 / mean) * rng.lognormal(0, 0.6, 3000))
    Y = rng.poisson(rng.gamma(shape, mean * 5.0 ** np.outer(X["treated"], differs) / shape))
    table = treated(sz.CountGLMRegressor("treated"), Y)
    assert 0.035 < (table["p_value"][~differs] < 0.05).mean() < 0.065
    found = table["p_adjusted"] < 0.05
    assert found[differs].mean() > 0.5
    assert (~differs[found]).mean() < 0.1
    assert table["stabilized"].all()
    assert (treated(sz.CountGLMRegressor("treated", prior=None), Y[:, 300:600])["p_value"] < 0.05).mean() > 0.1


@pytest.mark.parametrize(
    "model",
    [
        sz.GLMRegressor("treated", family="betabinomial", trials="n"),
        sz.HurdleRegressor("treated", "1", family="negbin1"),
    ],
    ids=["betabinomial", "hurdle"],
)
def test_other_families_borrow_too(model):
    rng = np.random.default_rng(1)
    table = treated(model, rng.binomial(40, rng.beta(6, 9, (6, 400))))
    assert 0.02 < (table["p_value"] < 0.05).mean() < 0.08


def test_a_borrower_s_coefficients_are_the_best_at_the_dispersion_that_it_reports():
    rng, rows = np.random.default_rng(2), X.assign(x=[0.1, 2, 1, 0.5, 3, 0])
    Y = rng.negative_binomial(4, 0.1, (6, 200))
    Y[:, 1], Y[:3, 2] = 0, 0
    table = sz.fit_many(sz.CountGLMRegressor("treated + x"), rows, Y)
    *coefficients, alpha = table["estimate"][:4]
    design = np.c_[np.ones(6), rows[["treated", "x"]]]
    best = optimize.minimize(
        lambda at: -stats.nbinom.logpmf(Y[:, 0], 1 / alpha, 1 / (1 + alpha * np.exp(design @ at))).sum(), [3, 0, 0]
    )
    assert_allclose([*coefficients, table["loglik"][0]], [*best.x, -best.fun], atol=1e-4)
    assert table.query("term == 'alpha'")["estimate"].median() == pytest.approx(0.25, rel=0.15)
    assert table["status"][:12:4].tolist() == ["ok", "boundary", "boundary"]


def test_a_response_with_enough_rows_or_too_few_neighbours_is_fitted_alone():
    rng, rows = np.random.default_rng(3), pd.concat([X] * 12, ignore_index=True)
    Y = np.c_[rng.negative_binomial(2, 0.2, (72, 12)), rng.negative_binomial(0.2, 0.5, 72)]
    model = sz.CountGLMRegressor("treated")
    table = treated(model, Y, rows)
    assert table["stabilized"].tolist() == [False] * 12 + [True]
    with quiet():
        assert table["p_value"].iloc[0] == pytest.approx(model.fit(rows, Y[:, 0]).summary().table["p_value"][1], 1e-5)
    assert not treated(model, Y[:, -5:], rows)["stabilized"].any()


def test_the_adjustments_are_those_of_p_adjust():
    p_values = np.array([0.01, np.nan, 0.04, 0.03, 0.5])
    assert_allclose(adjusted(p_values, "holm"), [0.04, np.nan, 0.09, 0.09, 0.5])
    assert_allclose(adjusted(p_values, "fdr"), [0.04, np.nan, 0.16 / 3, 0.16 / 3, 0.5])
    table = treated(sz.GLMRegressor("treated"), np.random.default_rng(4).normal(size=(6, 5)), adjust="holm")
    assert_allclose(table["p_adjusted"], adjusted(table["p_value"].to_numpy(), "holm"))
