"""Two analyses in the manner of glmmTMB's: salamanders in streams, and ticks on grouse chicks. It needs matplotlib."""

from pathlib import Path

import pandas as pd

import skzinb as sz
from skzinb import plotting

DATA = Path(__file__).parents[1] / "tests" / "data"


def salamanders():
    """Seven species were counted at each of 23 streams. Does mining lower their numbers?"""
    X = pd.read_csv(DATA / "salamanders.csv")
    y, groups = X.pop("count"), "mined + (1 | site) + (1 | spp)"
    models = {
        "NB, rows independent": sz.CountGLMRegressor("mined"),
        "Poisson": sz.CountGLMRegressor(groups, family="poisson"),
        "NB": sz.CountGLMRegressor(groups),
        "NB, mining by species": sz.CountGLMRegressor("mined + (1 | site) + (1 + mined | spp)"),
        "ZIP": sz.ZeroInflatedRegressor(groups, groups, family="poisson"),
        "hurdle NB": sz.HurdleRegressor("mined + (1 | spp)", groups),
    }
    for model in models.values():
        model.fit(X, y)
    print(sz.compare_models(models, X, y, cv=None)[["loglik", "df", "aic", "expected_zeros"]].round(1), end="\n\n")

    print("Does mining affect the species differently?")
    print(sz.anova([models["NB"], best := models["NB, mining by species"]], X, y).round(4), end="\n\n")
    print(best.summary(exponentiate=True), end="\n\n")
    print("Mined against unmined streams, for each species:")
    ratios = sz.marginal_effects(best, X, variables="mined", effect="ratio", by="spp")
    print(ratios[["spp", "estimate", "ci_low", "ci_high"]].round(2).to_string(index=False), end="\n\n")
    plotting.CaterpillarDisplay.from_estimator(best).figure_.savefig("salamanders.png", dpi=150)


def grouse_ticks():
    """Chicks sit in broods, and broods in locations. At which level do their ticks vary?"""
    X = pd.read_csv(DATA / "grouseticks.csv")
    y = X.pop("ticks")
    model = sz.CountGLMRegressor("year + height + (1 | location/brood)").fit(X, y)
    print(model.summary(exponentiate=True), end="\n\n")
    print(sz.profile_intervals(model, X, y, terms=["sd(location)", "sd(location:brood)"]).round(2), end="\n\n")

    chicks = X.iloc[[0, 0, 0]].assign(brood=[501, -1, -1], location=[32, 32, -1])
    chicks.index = ["a chick of a known brood", "a new brood there", "a new location"]
    print(model.predict_interval(chicks, kind="prediction").round(1))
    plotting.CaterpillarDisplay.from_estimator(model).figure_.savefig("grouse_ticks.png", dpi=150)
    plotting.QuantileResidualDisplay.from_estimator(model, X, y).figure_.savefig("grouse_residuals.png", dpi=150)
    print("Saved salamanders.png, grouse_ticks.png and grouse_residuals.png.")


if __name__ == "__main__":
    salamanders()
    grouse_ticks()
