"""Every likelihood estimator against fits made with R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skzinb as sz
from tests.helpers import FITS, R, by_r_name, entries, load, r_name, reference_model


def assert_same(ours, theirs, rtol=1e-5):
    theirs = {name: value for name, value in theirs.items() if "bs(" not in name and name != "log_alpha"}
    assert_allclose([ours[name] for name in theirs], list(theirs.values()), rtol=rtol, err_msg=str(list(theirs)))


def fitted(name, **options):
    model, X, y = reference_model(FITS[name])
    return model.set_params(prior=None, **options).fit(X, y), X, y


@pytest.mark.parametrize("name", entries(lambda e: not (e["boundary"] or {"group", "smooths", "splines"} & e.keys())))
def test_estimates(name):
    entry, (model, X, _) = FITS[name], fitted(name)
    table, sign = model.summary().table, -1 if "hurdle" in name else 1
    assert model.converged_
    assert_same(by_r_name(table, "estimate"), entry["coef"])
    assert_same(by_r_name(table, "std_error"), entry.get("se_observed", entry["se"]))
    if entry["loglik"] is None:
        assert np.isnan(model.aic_)
    else:
        assert_allclose([model.loglik_, model.aic_ / 2], [entry["loglik"], entry["aic"] / 2], rtol=0, atol=1e-6)
    if entry["zero"]:
        assert_same(by_r_name(table.assign(estimate=sign * table["estimate"]), "estimate", "zero"), entry["zero_coef"])
        assert_same(by_r_name(table, "std_error", "zero"), entry["zero_se"])
    if entry.get("alpha_se"):
        assert_allclose(
            table.iloc[-1][["estimate", "std_error"]].tolist(), [entry["dispersion"], entry["alpha_se"]], rtol=1e-5
        )
    if entry["deviance"] is not None:
        ours = [model.deviance_, model.null_deviance_, model.df_residual_]
        assert_allclose(ours, [entry["deviance"], entry["null_deviance"], entry["df_residual"]], rtol=1e-6)
        assert model.dispersion_ == pytest.approx(0 if entry["family"] == "poisson" else entry["dispersion"], rel=1e-6)
    if "vcov" in entry:
        assert_allclose(model.covariance(), entry["vcov"], rtol=1e-5, atol=1e-12)
    if "first_rows" in entry:
        assert_allclose(model.predict(X[:5]), entry["first_rows"]["mean"], rtol=1e-6)
        assert_allclose(
            model.predict_distribution(X[:5]).structural_zero_probability, entry["first_rows"]["pi"], rtol=1e-5
        )


# Weak inflation: the zero part's predictor, or the share of structural zeros, has a large standard error.
VAGUE = {"biochemists_zinb_latent", "biochemists_small_zinb_latent", "biochemists_small_zinb_marginal"}
VAGUE |= {"epil_exposure_zip_marginal", "epil_exposure_zinb_latent"}


@pytest.mark.filterwarnings("ignore::skzinb.BoundaryWarning")
@pytest.mark.parametrize(
    "name", entries(lambda e: e["data"] != "cd4" and "zero_part_separation" not in (e["boundary"] or ()))
)
def test_the_default_is_maximum_likelihood_where_the_data_determine_it(name):
    plain, X, y = fitted(name)
    default = clone(plain).set_params(prior="auto").fit(X, y)
    assert default.stabilized_ == (name in VAGUE)
    if name not in VAGUE:
        tables = (own.summary().table[["estimate", "std_error"]] for own in (default, plain))
        assert_allclose(*tables, rtol=1e-2 if "smooths" in FITS[name] else 1e-4, atol=1e-6)


@pytest.mark.parametrize("name", entries(lambda e: e["zero"] and "splines" in e))
def test_spline_models(name):
    entry, (model, X, _) = FITS[name], fitted(name)
    table, curves = model.summary().table, entry["curves"]
    assert model.loglik_ == pytest.approx(entry["loglik"], abs=1e-6)
    for part, prefix in (("mean", ""), ("zero", "zero_")):
        # The levels depend on the basis.
        slopes = set(entry[f"{prefix}coef"]) - {"(Intercept)", "gendermale"}
        assert_same(by_r_name(table, "estimate", part), {term: entry[f"{prefix}coef"][term] for term in slopes})
        assert_same(by_r_name(table, "std_error", part), {term: entry[f"{prefix}se"][term] for term in slopes})
    ages = sz.curve(model, X, "age", grid=curves["age"], at=curves["at"])
    assert_allclose(ages["estimate"], curves["log_mean_female"] + curves["log_mean_male"], atol=1e-5)
    at = {"chronic": 1, "insurance": "yes", "gender": "female"}
    assert_allclose(
        sz.curve(model, X, "school", part="zero", grid=curves["school"], at=at)["estimate"],
        curves["logit_pi_female"],
        atol=1e-5,
    )


@pytest.mark.parametrize("name", entries(lambda e: e["boundary"]))
def test_boundary_fits(name):
    entry = FITS[name]
    words = {
        "alpha_zero": "no overdispersion",
        "no_inflation": "no excess zeros",
        "zero_part_separation": "Separation in the zero",
    }
    with pytest.warns(sz.BoundaryWarning, match=words[entry["boundary"][0]]) as caught:
        model, _, _ = fitted(name)
    assert len(caught) == 1
    assert model.converged_
    assert model.loglik_ > entry["loglik"] - 1e-6
    if "zero_part_separation" not in entry["boundary"]:
        assert model.loglik_ == pytest.approx(entry["loglik"], abs=1e-6)
        assert_same(by_r_name(model.summary().table, "estimate"), entry["coef"])
        assert_same(by_r_name(model.summary().table, "std_error"), entry["se"])


@pytest.mark.parametrize(
    "name", entries(lambda e: ("se_sandwich" in e or "se_sandwich_joint" in e) and "splines" not in e)
)
def test_sandwiches(name):
    entry = FITS[name]
    expected = entry.get("se_sandwich_joint") or entry["se_sandwich"]
    column = entry.get("se_sandwich", {}).get("cluster_column")
    for kind in sorted({"HC0", "HC1", "HC2", "HC3", column and "CR0"} & expected.keys()):
        cluster = column if kind == "CR0" else None
        model, X, _ = fitted(name, cov_type="cluster" if cluster else kind, cluster=cluster)
        table = model.summary().table
        ours = by_r_name(table, "std_error") | {
            f"zero:{k}": v for k, v in by_r_name(table, "std_error", "zero").items()
        }
        theirs = expected[kind]
        if cluster:
            n, groups = len(X), X[cluster].nunique()
            factor = np.sqrt(groups / (groups - 1) * (n - 1) / (n - len(table)))
            theirs = expected.get("CR1") or {term: value * factor for term, value in theirs.items()}
        assert_same(ours, theirs)
        if "log_alpha" in theirs:
            assert table["std_error"].iloc[-1] / model.dispersion_ == pytest.approx(theirs["log_alpha"], rel=1e-5)


@pytest.mark.parametrize("name", entries(lambda e: "profile_ci_95" in e))
def test_profile_intervals(name):
    table = sz.profile_intervals(*fitted(name))
    ours = {r_name(row.term): [row.ci_low, row.ci_high] for row in table.itertuples()}
    ours["log_alpha"] = np.log(ours.pop("alpha", np.nan))
    for term, limits in FITS[name]["profile_ci_95"].items():
        assert_allclose(ours[term], limits, rtol=1e-5, err_msg=term)


@pytest.mark.parametrize("name", entries(lambda e: "drop1" in e))
def test_drop1(name):
    expected, data = FITS[name]["drop1"], fitted(name)
    terms = [term.replace("factor(", "C(") for term in expected["term"]]
    table = sz.drop1(*data, terms=terms).set_index("term").loc[terms]
    for column in ("df", "deviance", "aic", "statistic", "p_value"):
        if expected.get(column):
            assert_allclose(table[column], expected[column], rtol=1e-5, err_msg=column)
    if "score_statistic" in expected:
        assert_allclose(
            sz.drop1(*data, terms=terms, test="score")["statistic"][1:], expected["score_statistic"], rtol=1e-5
        )


@pytest.mark.parametrize("name", entries(lambda e: "diagnostics" in e))
def test_diagnostics(name):
    model, X, y = fitted(name)
    table = sz.influence(model, X, y).dropna()
    ours = {"fitted": table["fitted"] / X.get("trials", 1), "hat": table["leverage"]}
    ours["cooks_distance"] = table["cooks_distance"]
    for key, kind in (("deviance", "deviance"), ("pearson", "pearson"), ("std_deviance", "standardized")):
        ours[f"resid_{key}"] = sz.residuals(model, X, y, kind=kind).dropna()
    for key, expected in FITS[name]["diagnostics"].items():
        assert_allclose(ours[key], expected, rtol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", entries(lambda e: "quadrature" in e))
def test_random_intercepts(name):
    expected, (model, X, y) = FITS[name]["quadrature"], fitted(name)
    table = model.summary().table
    assert_same(by_r_name(table, "estimate"), expected["coef"], 1e-4)
    assert_same(by_r_name(table, "std_error"), expected["se"], 1e-4)
    assert model.loglik_ == pytest.approx(expected["loglik"], abs=1e-4)
    alpha = expected["dispersion"] if "_nb_" in name else 0
    assert_allclose([model.random_sd_, model.dispersion_], [expected["random_sd"], alpha], rtol=1e-4)
    # The reference modes are the Laplace fit's.
    modes = FITS[name]["random_modes"]
    assert_allclose(model.random_effects_.rename(str)[list(modes)], list(modes.values()), atol=0.01)
    assert sz.log_likelihood_scorer(model, X, y) * len(y) == pytest.approx(model.loglik_)


@pytest.mark.parametrize("name", entries(lambda e: "smooths" in e))
def test_smooths_follow_mgcv(name):
    model, X, _ = fitted(name)
    edf = dict(zip(FITS[name]["smooths"], model.summary().curves["df"], strict=True))
    for variable, expected in FITS[name]["smooths"].items():
        ours = sz.curve(model, X, variable, grid=expected["grid"])["estimate"]
        ours -= sz.curve(model, X, variable, grid=X[variable])["estimate"].mean()
        assert (np.abs(ours - expected["estimate"]) < 0.25 * np.array(expected["se"])).all()
        assert edf[variable] == pytest.approx(expected["edf"], abs=0.5)


@pytest.mark.parametrize("name", R["survey"])
def test_survey_designs(name):
    X = load("epil").eval("stratum = subject % 6\npsu = subject // 6 % 4\nw = age * period")
    X["w"] *= (X["base"] > 15) | (X["psu"] == 0) | (name != "domain")
    model = {"gaussian": sz.GLMRegressor(), "probit": sz.GLMRegressor(family="binomial", link="probit")}.get(name)
    model = clone(model or sz.CountGLMRegressor(family="poisson"))
    model.set_params(
        mean="lbase + trt", cov_type="survey", weights="w", strata="stratum", cluster=None if name == "rows" else "psu"
    )
    model.set_params(survey_options={"df": "residual"})
    table = model.fit(X, X["seizures"] > 3 if name == "probit" else X["seizures"]).summary().table
    for column, key in (("estimate", "coef"), ("std_error", "se"), ("p_value", "p")):
        assert_allclose(table[column], R["survey"][name][key], rtol=1e-5, err_msg=column)
    assert np.isnan(model.bic_)


@pytest.mark.parametrize("name", R["links"])
def test_other_links_with_prior_weights(name):
    family = next(own for own in ("inverse_gaussian", "gaussian", "gamma") if name.startswith(own))
    X, expected = load("fruitfly"), R["links"][name]
    model = sz.GLMRegressor(
        "thorax + activity_code", family=family, link=name[len(family) + 1 :], weights="activity_code"
    )
    table = model.fit(X, X["longevity"]).summary().table
    assert_allclose(table[["estimate", "std_error"]].T, [expected["coef"], expected["se"]], rtol=1e-5)
    assert_allclose([model.aic_, model.null_deviance_], [expected["aic"], expected["null_deviance"]], rtol=1e-7)


def test_weighted_least_squares():
    X, expected = load("fruitfly"), R["weighted_lm"]
    model = sz.GLMRegressor("thorax + activity", weights="activity_code").fit(X, X["longevity"])
    assert_allclose(
        [model.loglik_, model.summary().statistics["r_squared"]], [expected["loglik"], expected["r_squared"]]
    )
    for kind in ("confidence", "prediction"):
        assert_allclose(model.predict_interval(X[:3], kind=kind).drop(columns="std_error"), expected[kind], rtol=1e-7)
    assert_allclose(sz.drop1(model, X, X["longevity"], test="chi2")["p_value"][1:], expected["drop1_p"], rtol=1e-6)


def test_anova_and_prediction_errors():
    X = load("fruitfly")
    models = [
        sz.GLMRegressor(terms, family="gamma", link="log").fit(X, X["longevity"])
        for terms in ("thorax", "thorax + activity")
    ]
    for test, p_value in R["anova"].items():
        assert sz.anova(models, X, X["longevity"], test=test)["p_value"].iloc[-1] == pytest.approx(
            p_value, rel=1e-5, abs=0
        )
    assert_allclose(models[1].predict_interval(X[:3])["std_error"], R["predict_se"], rtol=1e-6)


def test_orthogonal_polynomials():
    X = load("fruitfly")
    assert_allclose(sz.GLMRegressor("poly(thorax, 3)").fit(X, X["longevity"]).coef_, R["poly"][1:], rtol=1e-8)
