"""Formulas expand as in R, or are refused."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skzinb as sz
from skzinb._features.expansion import Expansion
from tests.helpers import DATA

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 2, (200, 60))).add_prefix("x").assign(flag=RNG.random(200) < 0.5)


def names(formula, rows=X):
    return list(sz.SplineFeatures(formula).fit(rows).get_feature_names_out())


def total(start, stop):
    return "+".join(f"x{j}" for j in range(start, stop))


def test_random_formulas_have_r_s_terms():
    cases, refused = json.loads((DATA / "formulas.json").read_text()), 0
    for case in cases:
        try:
            found = {frozenset(factor.text for factor in term) for term in Expansion(case["formula"], "abce").terms}
        except ValueError as error:
            refused += "needs a term on each side" in str(error) or pytest.fail(str(error))
            continue
        assert found == {frozenset(term.split(":")) - {"1"} for term in case["terms"]}, case["formula"]
    assert refused < len(cases) / 4


@pytest.mark.parametrize(
    ("columns", "formula", "expected"),
    [
        (["0", "1", "2"], ".", ["0", "1", "2"]),
        (["0", "1", "2"], ". - `1`", ["0", "2"]),
        (["a b", "class"], ".^2", ["a b", "class", "a b:class"]),
        (["x", "z"], "x*z - `z`:`x`", ["x", "z"]),
        (["x", "z"], "x + log(z) - log( `z` ) - z", ["x"]),
        (["µg", "μg"], "log(µg) + sqrt(μg)", ["log(µg)", "sqrt(μg)"]),
        (["m²", "आयु"], "m² + log(आयु):I(m² * 2)", ["m²", "log(आयु):I(m² * 2)"]),
        (["_quoted_0_", "a b"], "log(`a b` * _quoted_0_)", ["log(`a b` * _quoted_0_)"]),
    ],
)
def test_names_of_any_kind(columns, formula, expected):
    assert names(formula, X.iloc[:, : len(columns)].set_axis(columns, axis=1)) == expected


def test_lookalike_names_stay_apart_and_a_level_may_hold_brackets():
    rows = pd.DataFrame({"µg": [1.0, 2], "μg": [3.0, 4], "g": ["(0, 1]", "1)"]})
    assert_allclose(sz.SplineFeatures("I(µg - μg) + C(g, reference='1)')").fit_transform(rows), [[-2, 1], [-2, 0]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (". - typo", "no column 'typo'"),
        ("x0 - log(typo)", "no column 'typo'"),
        ("x0 + 'x1'", "use backticks"),
        ("x0:1", "needs a term on each side"),
        ("(x0 + x1", "ends too soon"),
        ("x0 + x1)", r"'\)' is out of place"),
        ("(x0 + x1)^0.5", "whole number above 0"),
        ("flag / x0", r"write C\(flag\)"),
        ("x0:I(x1 > 1.5)", r"I\(1 \* I\(x1 > 1.5\)\)"),
        ("(.)**4", "too many interactions"),
        (f"(({total(0, 30)})**2)**3", "too many interactions"),
        ("*".join(f"({total(j, j + 10)})" for j in range(0, 60, 10)), "too many interactions"),
        (":".join(f"C(x{j} > 1.5)" for j in range(40)), "limit is 5000"),
        ("(" * 5000 + "x0" + ")" * 5000, "nested too deeply"),
        (f"I({'+'.join(['x0'] * 400)})", "nests over 150"),
        (f"I({'-' * 20_000}x0)", "nests over 150"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        names(formula)


def test_a_small_formula_is_never_refused_however_it_is_written():
    assert len(names(f"({total(0, 7)})**6")) == 126
    assert len(names(f"({total(0, 3)})**1000000000")) == 7
    assert len(names("*".join(["x0", "x1"] * 30))) == 3
    assert len(names("+".join(["x0"] * 5000))) == len(names(f"I({'+'.join(['x0'] * 140)})")) == 1


@pytest.mark.parametrize("formula", ["x0 * {}", "x0 + x0:{}", "x0 / {}"])
def test_a_boolean_in_an_interaction_spans_what_r_s_factor_does(formula):
    y = X["x1"] + X["x0"] * X["flag"]
    assert_allclose(*(sz.GLMRegressor(formula.format(flag)).fit(X, y).predict(X) for flag in ("flag", "C(flag)")))
