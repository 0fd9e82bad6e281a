"""The level and the power of curve_equality_test, by simulation.

The design has a right-skewed variable, unequal groups and different zero-part curves. With 99
resamples a test at the 5% level is still exact, so the replicates buy more than more resamples.
"""

from sklearn.model_selection import GridSearchCV
from studies import replicate, replicates_argument

import skzinb as sz


def splines(**options):
    return sz.ZINBMarginalRegressor(
        "hygiene + employed + spline(sugar, by=age_group)", "hygiene + spline(sugar, by=age_group)", degree=2, **options
    )


SEARCH = GridSearchCV(splines(), {"n_knots": [2, 3, 4]}, scoring=sz.neg_aic_scorer, cv=sz.InSample())
SMOOTH = sz.ZINBMarginalRegressor("hygiene + employed + s(sugar, by=age_group)", "hygiene + s(sugar, by=age_group)")
UNIFORM = splines(knots="uniform", n_knots=4)
# The model, the true difference, the older group's share, and the options of each test.
SETTINGS = {
    "null, default": (splines(), 0, 0.5, [{}, {"up_to_constant": True}, {"method": "relabel"}]),
    "null, groups 3:1": (splines(), 0, 0.25, [{}]),
    "null, groups 3:1, knots by AIC": (SEARCH, 0, 0.25, [{}]),
    "null, s()": (SMOOTH, 0, 0.5, [{}]),
    "null, uniform knots": (UNIFORM, 0, 0.5, [{}, {"studentize": False}]),
    "curves differ, uniform knots": (UNIFORM, 1.5, 0.5, [{}, {"studentize": False}]),
}


def p_values(seed, model, difference, share, tests):
    X, y = sz.datasets.make_caries(curve_difference=difference, older_share=share, random_state=[1, seed])
    model.fit(X, y)
    results = [
        sz.curve_equality_test(model, X, y, "sugar", n_resamples=99, random_state=seed, **options) for options in tests
    ]
    return [(result.pvalue, result.n_failed / 99) for result in results]


if __name__ == "__main__":
    count = replicates_argument(__doc__, 400)
    print(f"Rejections at the 5% level in {count} data sets of 874 rows")
    for name, setting in SETTINGS.items():
        runs = replicate(p_values, count, *setting)
        for options, (p, failed) in zip(setting[3], runs.transpose(1, 2, 0), strict=True):
            print(
                f"{name:32} {options or ''!s:26} {(p <= 0.05).mean():6.1%}   failed refits {failed.mean():.2%}",
                flush=True,
            )
