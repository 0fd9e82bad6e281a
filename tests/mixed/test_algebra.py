"""The sparse elimination against dense algebra, and Laplace's derivatives against differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import skzinb as sz
from skzinb._analysis.binding import Model
from skzinb._core import thresholds
from skzinb._core.elimination import Structure
from skzinb._core.threads import numerics
from skzinb._solver import restack
from skzinb._solver.maximum.starts import first_guess
from tests.helpers import quiet
from tests.mixed.helpers import schools


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 1000), st.lists(st.integers(0, 4), min_size=1, max_size=6), st.sampled_from([0, 1e9]))
def test_elimination_is_dense_algebra(seed, chosen, products_per_pair):
    rng = np.random.default_rng(seed)
    fine = rng.permutation(60) % 20
    candidates = [fine, fine // 4, fine // 8, rng.permutation(60) % 7, rng.permutation(60) % 11]
    used, groupings = np.unique(chosen, return_inverse=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thresholds, "PRODUCTS_PER_LISTED_PAIR", products_per_pair)
        structure = Structure([candidates[k] for k in used], groupings.tolist())
    loadings, Z, values = rng.normal(size=(len(chosen), 60)), np.zeros((60, structure.width)), structure.identity()
    positions = [span.start + candidates[k] for span, k in zip(structure.spans, chosen, strict=True)]
    Z[np.arange(60), positions] = loadings
    for (a, b), (index, places) in structure.pairs.items():
        values[places] += np.bincount(index, loadings[a] * loadings[b])
    factor, inverse = structure.factorise(values), np.linalg.inv(np.eye(structure.width) + Z.T @ Z)

    assert_allclose(np.log(factor.pivots).sum(), -np.linalg.slogdet(inverse)[1])
    assert_allclose(factor.solve(Z.T), inverse @ Z.T, atol=1e-12)
    selected, rows = factor.selected_inverse(), rng.normal(size=(3, structure.width))
    for (a, b), (index, places) in structure.pairs.items():
        assert_allclose(selected[places][index], inverse[positions[a], positions[b]], atol=1e-12)
    assert_allclose(factor.inverse().forms(sparse.csr_array(rows)), np.vecdot(rows @ inverse, rows))
    root = np.array([factor.correlated(unit) for unit in np.eye(structure.width)])
    assert_allclose(root.T @ root, inverse, atol=1e-12)


MODELS = {
    "crossed": (sz.CountGLMRegressor("x + (x | school) + (1 | rater)", exposure="t", weights="w"), "inflated"),
    "marginal": (
        sz.ZINBMarginalRegressor("x + (1 | school)", "x + (1 | school) + (1 | rater)", zero_link="probit"),
        "inflated",
    ),
    "hurdle": (sz.HurdleRegressor("x + (1 | district/school)", "(x || rater)", exposure="t"), "inflated"),
    "gamma": (sz.GLMRegressor("x + (x | school)", family="gamma", link="log", weights="w"), "exp(amount)"),
    "inverse Gaussian": (sz.GLMRegressor("x + (1 | school)", family="inverse_gaussian"), "amount + 9"),
    "reml": (sz.GLMRegressor("x + (x | school) + (1 | rater)", weights="w"), "amount"),
}


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_differences_of_the_value(name):
    (model, response), X = MODELS[name], schools(n=72 if name == "marginal" else 120)[0]
    with quiet():
        # Only the problem is wanted.
        bound = Model.of(model.set_params(max_iter=1, prior=None).fit(X, y := X.eval(response).to_numpy())).on(X, y)
    likelihood, first = bound.problem.laplace, np.zeros(1, int)
    likelihood = likelihood.restricted(None) if name == "reml" else likelihood
    point, sizes = first_guess(bound.problem, None)[0], bound.problem.metric.diagonal() ** -0.5
    # Wide effects on few rows give a mixture the flat peaks whose pivots are eased.
    point[bound.problem.layout["random"]] = 1.1 if name == "marginal" else 0.4
    with numerics():
        _, (gradient,), information = likelihood.precise().evaluate(point[None], first)
        up, down = (
            likelihood.value_and_gradient(point + sign * 1e-4 * np.diag(sizes), first.repeat(len(point)))
            for sign in (1, -1)
        )
        assert (likelihood.expansion(point).mode.factor.pivots.min() < 0.99) == (name == "marginal")
    assert_allclose(gradient * sizes, (up[0] - down[0]) / 2e-4, rtol=1e-5, atol=2e-5)
    assert_allclose(
        information.dense()[0] * np.outer(sizes, sizes), (down[1] - up[1]) * sizes / 2e-4, rtol=2e-3, atol=3e-2
    )


def test_a_resample_counts_a_group_as_often_as_it_was_drawn():
    X, y = schools(n=240)
    model, times = sz.CountGLMRegressor("x + (x | school) + (1 | district)"), np.array([2, 0, 1, 1, 3, 0, 1, 0])
    copies = [
        X.assign(y=y, school=X["school"] + 100 * k, district=X["district"] + 100 * k)[times[X["district"]] > k]
        for k in range(3)
    ]
    with quiet():
        original = Model.of(model.fit(X, y)).on(X, y)
    written_out = original.model.on(drawn := pd.concat(copies), drawn["y"])
    rows, point = original.problem.rows.whole, original.model.fit.working[None] + 0.1
    stack = restack(original.problem, repeats=times[rows.groups][None] * 1.0)
    with numerics():
        ours, theirs = (
            problem.likelihood.evaluate(point, np.zeros(1, int)) for problem in (stack, written_out.problem)
        )
    assert_allclose(np.append(*ours[:2]), np.append(*theirs[:2]), rtol=1e-6, atol=1e-5)
    assert_allclose(ours[2].dense(), theirs[2].dense(), rtol=1e-4, atol=1e-4)
