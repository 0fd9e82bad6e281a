"""The public functions of the matrix, each beside R's where R has one."""

from functools import partial

import numpy as np
from harness import Cell, run_r, send_to_r
from simulated import simulate

import skzinb as sz

# The numeric columns, and the levels of the category.
SHAPES = {"": (4, 5), ", 200 columns": (196, 5), ", 1,000 levels": (4, 1000)}
poisson = partial(sz.CountGLMRegressor, family="poisson")


def cells(n, shape, seed, wanted):
    """Yield the cells for n rows. What resamples or refits each parameter is left out of large and wide data."""
    numeric, levels = SHAPES[shape]
    data, small_enough = simulate(n, numeric, (levels,), seed).assign(unit=np.arange(n) % 50), n <= 10_000 and not shape
    plain = " + ".join(f"x{j}" for j in range(numeric))
    terms, absorbed = f"{plain} + g0", f"{plain} {'|' if levels > 5 else '+'} g0"
    glm = f"glm(poisson ~ {terms}, poisson, d)"
    y, zeros, Y = data["poisson"], data["inflated"], data[["poisson", "negbin", "inflated"]]
    model, small = poisson(terms).fit(data, y), poisson("x0").fit(data, y)
    zinb = sz.ZeroInflatedRegressor(terms, "x0").fit(data, zeros)
    features = sz.SplineFeatures(f"{terms} + spline(time)", n_knots=5).fit(data)

    def error(**options):
        return poisson(terms, **options).fit(data, y).summary().table["std_error"].iat[1]

    def stats(code):
        return {"R stats": code}

    at_new_rows = 'predict(m, d, "response")'
    jobs = {
        "SplineFeatures.transform": (
            lambda: features.transform(data)[0, 0],
            stats(f"model.matrix(~ {terms} + bs(time, 6), d)[1, 2]"),
        ),
        "predict_interval": (
            lambda: model.predict_interval(data)["std_error"].iat[0],
            stats('predict(m, d, "response", TRUE)$se.fit[1]'),
        ),
        "predict_distribution": (
            lambda: model.predict_distribution(data).pmf(0)[0],
            stats(f"dpois(0, {at_new_rows})[1]"),
        ),
        "Fit with HC3": (partial(error, cov_type="HC3"), {"sandwich": f"sqrt(vcovHC({glm})[2, 2])"}),
        "Fit with clusters": (
            partial(error, cov_type="cluster", cluster="unit"),
            {
                "fixest": f"se(fepois(poisson ~ {absorbed}, d, ~unit))[2]",
                "sandwich": f"sqrt(vcovCL({glm}, d$unit, 'HC1')[2, 2])",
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
        "drop1": (
            lambda: sz.drop1(model, data, y, terms=["x0", "x1"] if shape else None)["statistic"].iat[1],
            stats(f'drop1(m, {"~ x0 + x1, " * bool(shape)}test = "LRT")$LRT[2]'),
        ),
        "anova": (lambda: sz.anova([small, model], data, y)["statistic"].iat[1], stats("anova(small, m)$Deviance[2]")),
        "residuals": (lambda: sz.residuals(model, data, y).iat[0], stats("residuals(m)[1]")),
        "influence": (lambda: sz.influence(model, data, y)["cooks_distance"].iat[0], stats("cooks.distance(m)[1]")),
        "curve": (lambda: sz.curve(zinb, data, "x0"), {}),
        "marginal_effects": (lambda: sz.marginal_effects(zinb, data, variables="x0"), {}),
        "dispersion_test": (lambda: sz.dispersion_test(model, data, y), {}),
        "fit_many, 3 responses": (
            lambda: sz.fit_many(poisson(terms), data, Y)["estimate"].iat[1],
            {"fixest": f"coef(fepois(c(poisson, negbin, inflated) ~ {absorbed}, d)[[1]])[2]"},
        ),
    }
    if small_enough:
        curves = poisson("spline(x0, by=g0)", n_knots=2).fit(data, y)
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
    if jobs := {name + shape: own for name, own in jobs.items() if wanted(name + shape)}:
        send_to_r(data)
        run_r(f"m <- {glm}; small <- glm(poisson ~ x0, poisson, d); 0")
    for name, (job, peers) in jobs.items():
        yield Cell(name, job, peers, rtol=5e-3)
