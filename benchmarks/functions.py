"""The public functions of the matrix, each beside R's where R has one."""

from functools import partial

import numpy as np
from harness import Cell, run_r, send_to_r
from simulated import simulate

import skzinb as sz

TERMS = "x0 + x1 + x2 + x3 + g0"
GLM = f"glm(poisson ~ {TERMS}, poisson, d)"
poisson = partial(sz.CountGLMRegressor, family="poisson")


def cells(n, seed):
    """Yield the cells for n rows. What resamples or needs pscl is left out beyond 10,000."""
    data, small_enough = simulate(n, 4, (5,), seed).assign(unit=np.arange(n) % 50), n <= 10_000
    y, zeros, Y = data["poisson"], data["inflated"], data[["poisson", "negbin", "inflated"]]
    model, small = poisson(TERMS).fit(data, y), poisson("x0").fit(data, y)
    zinb = sz.ZeroInflatedRegressor(TERMS, "x0").fit(data, zeros)
    curves = poisson("spline(x0, by=g0)", n_knots=2).fit(data, y)
    features = sz.SplineFeatures(f"{TERMS} + spline(time)", n_knots=5).fit(data)
    send_to_r(data)
    run_r(f"m <- {GLM}; small <- glm(poisson ~ x0, poisson, d); f <- fepois(poisson ~ {TERMS}, d, 'iid'); 0")

    def error(**options):
        return poisson(TERMS, **options).fit(data, y).summary().table["std_error"].iat[1]

    def stats(code):
        return {"R stats": code}

    at_new_rows = 'predict(m, d, "response")'
    jobs = {
        "SplineFeatures.transform": (
            lambda: features.transform(data)[0, 0],
            stats(f"model.matrix(~ {TERMS} + bs(time, 6), d)[1, 2]"),
        ),
        "predict_interval": (
            lambda: model.predict_interval(data)["std_error"].iat[0],
            stats('predict(m, d, "response", TRUE)$se.fit[1]'),
        ),
        "predict_distribution": (
            lambda: model.predict_distribution(data).pmf(0)[0],
            stats(f"dpois(0, {at_new_rows})[1]"),
        ),
        "Fit with HC3": (partial(error, cov_type="HC3"), {"sandwich": f"sqrt(vcovHC({GLM})[2, 2])"}),
        "Fit with clusters": (
            partial(error, cov_type="cluster", cluster="unit"),
            {
                "fixest": f"se(fepois(poisson ~ {TERMS}, d, ~unit))[2]",
                "sandwich": f"sqrt(vcovCL({GLM}, d$unit, 'HC1')[2, 2])",
            },
        ),
        "log_likelihood_scorer": (
            lambda: sz.log_likelihood_scorer(model, data, y),
            stats(f"mean(dpois(d$poisson, {at_new_rows}, TRUE))"),
        ),
        "neg_deviance_scorer": (
            lambda: sz.neg_deviance_scorer(model, data, y),
            stats(f"-mean(poisson()$dev.resids(d$poisson, {at_new_rows}, rep(1, nrow(d))))"),
        ),
        "neg_aic_scorer": (lambda: sz.neg_aic_scorer(model, data, y), {}),
        "neg_bic_scorer": (lambda: sz.neg_bic_scorer(model, data, y), {}),
        "drop1": (lambda: sz.drop1(model, data, y)["statistic"].iat[1], stats('drop1(m, test = "LRT")$LRT[2]')),
        "anova": (lambda: sz.anova([small, model], data, y)["statistic"].iat[1], stats("anova(small, m)$Deviance[2]")),
        "residuals": (lambda: sz.residuals(model, data, y).iat[0], stats("residuals(m)[1]")),
        "influence": (lambda: sz.influence(model, data, y)["cooks_distance"].iat[0], stats("cooks.distance(m)[1]")),
        "wald_test": (
            lambda: sz.wald_test(model, "g0").statistic,
            {"fixest": 'wald(f, "g0", print = FALSE)$stat * 4'},
        ),
        "curve": (lambda: sz.curve(zinb, data, "x0"), {}),
        "marginal_effects": (lambda: sz.marginal_effects(zinb, data, variables="x0"), {}),
        "dispersion_test": (lambda: sz.dispersion_test(model, data, y), {}),
        "side_by_side": (lambda: sz.side_by_side([small, model]).table, {}),
        "fit_many, 3 responses": (
            lambda: sz.fit_many(poisson(TERMS), data, Y)["estimate"].iat[1],
            {"fixest": f"coef(fepois(c(poisson, negbin, inflated) ~ {TERMS}, d)[[1]])[2]"},
        ),
    }
    if small_enough:
        jobs |= {
            "profile_intervals": (
                lambda: sz.profile_intervals(model, data, y)["ci_low"].iat[1],
                stats("confint(m)[2, 1]"),
            ),
            "zero_inflation_test": (lambda: sz.zero_inflation_test(model, data, y), {}),
            "compare_standard_errors": (lambda: sz.compare_standard_errors(model, data, y, strata="g0"), {}),
            "compare_models": (lambda: sz.compare_models([zinb], data, zeros), {}),
            "curve_equality_test": (lambda: sz.curve_equality_test(curves, data, y, "x0", random_state=0), {}),
        }
    for name, (job, peers) in jobs.items():
        yield Cell(name, job, peers, rtol=5e-3)
