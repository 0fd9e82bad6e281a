"""Survey designs against R's survey package, and what sampling units cannot estimate."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, DATA, load, quiet

R = json.loads((DATA / "surveys.json").read_text())
NESTED = {"strata": "stratum", "cluster": "psu"}
DESIGNS = {
    "weights": {},
    "strata": {"strata": "stratum", "survey_options": {"fpc": "share"}},
    "clusters": {"cluster": "unit"},
    "nested": NESTED,
    "finite": NESTED | {"survey_options": {"fpc": "size"}},
} | {
    rule: {"strata": "stratum", "cluster": "lone", "survey_options": {"lonely_psu": rule}}
    for rule in ("adjust", "average", "certainty", "remove")
}


def survey(name, mean="fem + ment", **options):
    """Return the model and the rows of surveys.R. Outside a subpopulation, nothing but the design is known."""
    (design, rows), X = name.split(), load("biochemists")
    i = np.arange(len(X))
    X = X.assign(stratum=i % 9, psu=i // 9 % (2 + i % 9 % 3), w=20 + 15 * (i % 7) + 30 * (X["ment"] > 5))
    X = X.eval("size = 5 + stratum\nshare = 0.1 + stratum / 20\nlone = psu * (stratum >= 2)\nunit = 10 * stratum + psu")
    if rows == "inside":
        inside = X.eval("kid5 < 2 and not (stratum == 4 and psu == 1) and stratum != 8")
        X = X.assign(w=X["w"] * inside, **{column: X[column].where(inside) for column in ("ment", "fem", "art")})
    options = {"family": "poisson", "cov_type": "survey", "weights": "w"} | DESIGNS[design] | options
    return (sz.GLMRegressor if options["family"] == "gaussian" else sz.CountGLMRegressor)(mean, **options), X, X["art"]


@pytest.mark.parametrize("name", R)
def test_errors_degrees_of_freedom_and_margins_are_r_s(name):
    (model, X, y), expected = survey(name), R[name]
    summary = model.fit(X, y).summary()
    assert_allclose(summary.table["std_error"], expected["se"], rtol=1e-6)
    assert model.df_residual_ == summary.statistics["df_residual"] == expected["df"]
    assert f"tests have {expected['df']} degrees of freedom" in " ".join(summary.notes)
    assert_allclose(summary.table["p_value"], 2 * stats.t.sf(summary.table["statistic"].abs(), expected["df"]))
    for key, by in (("mean", None), ("by", "fem")):
        margins = sz.marginal_effects(model, X, y, effect="prediction", by=by)
        assert_allclose([*margins["estimate"], *margins["std_error"]], expected[key], rtol=1e-5)


@pytest.mark.parametrize("name", ["nested inside", "finite inside", "strata all", "adjust all", "clusters inside"])
def test_the_bootstrap_of_a_margin_follows_the_design(name):
    model, X, y = survey(name)
    options = {"effect": "prediction", "method": "bootstrap", "n_resamples": 1500, "random_state": 0}
    found = sz.marginal_effects(model.fit(X, y), X, y, **options)
    assert found["std_error"].item() == pytest.approx(R[name]["mean"][1], rel=0.07)


def test_margins_without_y_still_count_the_covariates_but_other_rows_are_fixed():
    model, X, y = survey("weights all")
    errors = [
        sz.marginal_effects(model.fit(X, y), *data, effect="prediction")["std_error"].item()
        for data in ((X, y), (X,), (pd.concat([X, X]),))
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)
    assert errors[2] < 0.97 * errors[1]


def test_repeats_count_as_rows_in_a_margin():
    (model, X, y), times = survey("weights inside"), 1 + np.arange(915) % 3
    rows = X.loc[X.index.repeat(times)]
    found = sz.marginal_effects(clone(model).fit(X, y, times), X, y, effect="ratio", sample_weight=times)
    expected = sz.marginal_effects(model.fit(rows, rows["art"]), rows, rows["art"], effect="ratio")
    assert_allclose(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-6)


def test_intervals_of_a_survey_s_slopes_and_ratios_cover():
    rng, covered = np.random.default_rng(0), []
    truth = np.exp(0.5 + 0.8**2 / 2 * 0.5) * 0.8
    for _ in range(300):
        X = pd.DataFrame({"psu": np.arange(400) // 10, "stratum": np.arange(400) // 40, "w": rng.uniform(1, 3, 400)})
        X["x"] = rng.normal(0, 0.5, 40)[X["psu"]] + rng.normal(0, 0.5, 400)
        y = rng.poisson(np.exp(0.5 + 0.8 * X["x"]))
        model = sz.CountGLMRegressor("x", family="poisson", cov_type="survey", weights="w", **NESTED).fit(X, y)
        rows = pd.concat([sz.marginal_effects(model, X, y, effect=effect) for effect in ("slope", "ratio")])
        covered.append((rows["ci_low"] < [truth, np.exp(0.8)]) & (rows["ci_high"] > [truth, np.exp(0.8)]))
    assert (np.abs(np.mean(covered, axis=0) - 0.94) < 0.04).all()


@pytest.mark.parametrize("name", ["nested all", "finite inside"])
def test_a_gaussian_aic_is_the_pseudo_likelihood_and_the_design_effects(name):
    model, X, y = survey(name, family="gaussian")
    loglik, effects = R[name]["gaussian"]
    assert model.fit(X, y).loglik_ == pytest.approx(loglik)
    assert model.aic_ + 2 * model.loglik_ == pytest.approx(2 * (effects + 1), rel=5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"survey_options": None}, "Stratum 0, 1 of 'stratum' has only one sampling unit"),
        ({"survey_options": {"lonely": "adjust"}}, "Did you mean 'lonely_psu'"),
        ({"survey_options": {"fpc": "w"}}, "has several values of the fpc 'w'"),
        ({"survey_options": {"fpc": "stratum"}}, "Stratum 0, 2 of 'stratum' has an impossible fpc"),
        ({"cov_type": "cluster", "strata": None}, "would ignore survey_options"),
        ({"cov_type": "bootstrap", "survey_options": None}, "only one sampling unit"),
    ],
)
def test_a_faulty_design_is_named(options, message):
    model, X, y = survey("adjust all", **options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_r_s_rule_can_leave_no_degrees_of_freedom_and_then_says_so():
    model, X, y = survey("nested all", "poly(ment, 9) + poly(phd, 9)")
    assert model.fit(X, y).df_residual_ == 18
    with pytest.warns(sz.BoundaryWarning, match="no degrees of freedom"):
        model.set_params(mean=f"{model.mean} + fem", survey_options={"df": "residual"}).fit(X, y)
    assert model.summary().table[["p_value", "ci_low"]].isna().all(axis=None)


def test_a_subpopulation_in_one_unit_has_no_errors():
    model, X, y = survey("nested all", family="negbin")
    with pytest.warns(sz.BoundaryWarning, match="no degrees of freedom"):
        model.fit(X.assign(w=X["w"] * (X["unit"] == 30)), y)
    assert model.summary().table[["std_error", "p_value"]].isna().all(axis=None)


def test_every_function_sees_only_the_subpopulation():
    model, X, y = survey("nested inside", "kid5 + spline(ment, by=fem, n_knots=2, degree=1)")
    model, inside = model.fit(X, y), X.query("w > 0")
    pd.testing.assert_frame_equal(sz.curve(model, X, "ment"), sz.curve(model, inside, "ment"))
    assert_allclose(*(sz.marginal_effects(model, rows)["estimate"] for rows in (X, inside)))
    assert_allclose(*(sz.compare_models([model], rows, rows["art"])["cv_deviance"] for rows in (X, inside)))
    assert_allclose(sz.fit_many(model, X, X[["art"]])["std_error"], model.summary().table["std_error"])
    assert sz.curve_equality_test(model, X, y, "ment", n_resamples=9).n_failed == 0
    assert len(sz.plotting.CurveDisplay.from_estimator(model, X, "ment").data) == 200


@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_a_survey_aic_exists_where_alpha_is_zero(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600), "w": rng.uniform(1, 3, 600)})
    with quiet():
        model = kind("x", cov_type="survey", weights="w").fit(X, rng.binomial(6, 0.3, 600))
    assert model.dispersion_ == 0
    assert model.aic_ == pytest.approx(2 * (model.df_ - model.loglik_), abs=4)


def test_sampling_weights_under_the_model_s_covariance_warn():
    _, X, y = survey("weights all")
    with pytest.warns(sz.DataWarning, match="'w' look like sampling weights"):
        sz.CountGLMRegressor("ment", weights="w").fit(X.assign(w=X["w"] / 7), y)
    with pytest.warns(sz.DataWarning, match="sample_weight look like"):
        sz.GLMRegressor("ment").fit(X, y, 100 * X["w"])
    sz.CountGLMRegressor("ment", weights="w").fit(X.assign(w=X["w"] // 20), y)


@pytest.mark.parametrize(
    "options", [{"cov_type": "cluster"}, {"cov_type": "survey"}, {"cov_type": "bootstrap", "n_resamples": 30}]
)
@pytest.mark.parametrize(
    ("term", "unseen"),
    [
        ("C(unit)", slice(None)),
        ("I(unit == 30)", slice(1, None)),
        ("I(unit != 30)", slice(None)),
        ("I(unit < 2)", slice(0)),
    ],
)
def test_what_rests_on_one_cluster_has_no_error(options, term, unseen):
    model, X, y = survey("clusters all", f"ment + {term}", **options, random_state=0)
    with quiet():
        summary = model.fit(X, y).summary()
    errors = summary.table.set_index("term")["std_error"]
    assert errors.index[errors.isna()].tolist() == errors.drop("ment").index[unseen].tolist()
    assert ("single cluster" in summary.notes[-1]) == errors.isna().any()
    if errors.isna().any():
        with pytest.warns(sz.BoundaryWarning, match="single cluster"):
            assert sz.drop1(model, X, y)["p_value"].isna().tolist() == [True, False, True]
        with pytest.warns(sz.BoundaryWarning, match="single cluster"):
            assert model.predict_interval(X.query("unit == 30"))["ci_low"].isna().all()


def test_effects_nested_in_the_clusters_leave_the_small_sample_factor_alone():
    rng, firm = np.random.default_rng(9), np.repeat(np.arange(500), 2)
    X = pd.DataFrame({"firm": firm, "x": rng.normal(size=1000)})
    y = X["x"] + rng.normal(size=500)[firm] + rng.normal(size=1000)
    model = sz.GLMRegressor("x + C(firm)", cov_type="cluster", cluster="firm").fit(X, y)
    dx, dy = np.diff(X["x"])[::2], np.diff(y)[::2]
    plain = np.linalg.norm(dx * (dy - model.coef_[0] * dx)) / (dx @ dx)
    assert model.summary().table["std_error"][1] == pytest.approx(plain * np.sqrt(500 / 499 * 999 / 998))
    assert sz.marginal_effects(model, X, variables="x")["std_error"].notna().all()


def test_too_few_clusters_for_a_term_are_explained():
    model, X, y = survey("clusters all", "C(stratum)", cov_type="cluster", cluster="kid5")
    with pytest.warns(sz.BoundaryWarning, match="too low a rank for 8 hypotheses"):
        assert np.isnan(sz.drop1(model.fit(X, y), X, y)["p_value"][1])


def test_a_quasi_binomial_has_pearson_s_dispersion_and_no_likelihood():
    X = load("esoph").eval("n = ncases + ncontrols")
    model = sz.GLMRegressor("C(age_group)", family="binomial", trials="n", cov_type="quasi", prior=None).fit(
        X, X["ncases"]
    )
    pearson = (sz.residuals(model, X, X["ncases"], kind="pearson") ** 2).sum() / (len(X) - 6)
    assert model.dispersion_ == model.summary().statistics["dispersion"] == pytest.approx(pearson)
    assert np.isnan([model.loglik_, model.aic_, model.bic_, *sz.drop1(model, X, X["ncases"])["aic"]]).all()


@pytest.mark.parametrize("design", ["nested all", "strata inside"])
def test_rows_without_exposure_count_in_a_margin_as_in_a_mean_of_y(design):
    model, X, y = survey(design, "1", exposure="t")
    X["t"] = 1.0 * ((X["unit"] != 30) & (X.index % 5 > 0))
    found = sz.marginal_effects(model.fit(X, y * X["t"]), X, y * X["t"], effect="prediction")
    expected = sz.marginal_effects(model.set_params(exposure=None).fit(X, y * X["t"]), X, effect="prediction")
    assert_allclose(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-6)


def test_a_bootstrap_of_an_effect_cannot_see_one_cluster_either():
    model, X, y = survey("clusters all", "ment + treated", cov_type="cluster")
    X["treated"] = X["unit"] == 30
    with pytest.warns(sz.BoundaryWarning, match="single cluster"):
        found = sz.marginal_effects(model.fit(X, y), X, y, method="bootstrap", n_resamples=20, random_state=0)
    assert found["ci_low"].isna().tolist() == found["p_value"].isna().tolist() == [False, True]


@pytest.mark.parametrize("year", [0, 1e4])
def test_one_subject_s_own_term_has_no_sandwich_error(year):
    X, y = sz.datasets.load_cd4(return_X_y=True)
    X = X.assign(alone=1.0 * (X["id"] == X["id"].iloc[0]), age=X["age"] + year)
    summary = sz.VaryingCoefficientRegressor("age + alone", time="time", subject="id", penalty=None).fit(X, y).summary()
    assert summary.table["std_error"][:2].isna().tolist() == [False, True]
    assert "single cluster" in summary.notes[-1]


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "bootstrap"])
@pytest.mark.parametrize("kind", [sz.GLMRegressor, sz.CountGLMRegressor])
def test_a_level_with_one_row_has_no_robust_error(kind, cov_type):
    X = load("biochemists").assign(alone=np.arange(915) == 900)
    with quiet():
        table = kind("ment + alone", cov_type=cov_type, n_resamples=20, random_state=0).fit(X, X["art"]).summary().table
    assert table["std_error"][:3].isna().tolist() == [False, False, True]
