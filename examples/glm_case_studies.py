"""The three case studies of Cui (2009): oesophageal cancer, ship damage and fruit flies."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import skzinb as sz
from skzinb.plotting import DiagnosticsDisplay, HalfNormalDisplay, MeanVarianceDisplay

DATA = Path(__file__).parents[1] / "tests" / "data"


def show(title, *results):
    print(
        f"\n=== {title} ===",
        *(own.round(4).to_string() if isinstance(own, pd.DataFrame) else own for own in results),
        sep="\n\n",
    )


def save_plots(name, model, X, y):
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    DiagnosticsDisplay.from_estimator(model, X, y, ax=axes[:, :2])
    HalfNormalDisplay.from_estimator(model, X, y, ax=axes[0, 2])
    MeanVarianceDisplay.from_estimator(model, X, y, ax=axes[1, 2])
    figure.savefig(f"{name}.png", dpi=110)
    print(f"\nSaved {name}.png")


# The thesis used R's 2009 data, whose "controls" included the cases. These trials reproduce its tables.
esoph = pd.read_csv(DATA / "esoph.csv").eval("trials = ncases + ncontrols_2009")
main, cases = "age_code + tobacco_code + alcohol_code", esoph["ncases"]
pairs, chosen = (
    sz.GLMRegressor(terms, family="binomial", trials="trials").fit(esoph, cases)
    for terms in (f"({main})**2", f"{main} + tobacco_code:alcohol_code")
)
show("Oesophageal cancer: linear model", sz.GLMRegressor(main).fit(esoph, cases).summary())
show(
    "Oesophageal cancer: binomial GLM",
    sz.drop1(pairs, esoph, cases, test="F"),
    chosen.summary(),
    sz.profile_intervals(chosen, esoph, cases),
)
save_plots("esoph", chosen, esoph, cases)

ships = pd.read_csv(DATA / "ships.csv")
terms, incidents = "service + type_code + year + period", ships["incidents"]
thesis = sz.CountGLMRegressor(terms, family="poisson").fit(ships, incidents)
rates = sz.CountGLMRegressor("type + C(year) + C(period)", family="quasipoisson", exposure="service").fit(
    ships, incidents
)
show("Ship damage: linear model", sz.GLMRegressor(terms).fit(ships, incidents).summary())
show("Ship damage: the thesis's Poisson GLM", thesis.summary(), sz.profile_intervals(thesis, ships, incidents))
show("Ship damage: service as the exposure", rates.summary(exponentiate=True))
save_plots("ships", thesis, ships, incidents)

flies = pd.read_csv(DATA / "fruitfly.csv")
terms, longevity = "thorax + activity_code", flies["longevity"]
gamma = sz.GLMRegressor(terms, family="gamma", link="log").fit(flies, longevity)
show("Fruit flies: linear model", sz.GLMRegressor(terms).fit(flies, longevity).summary())
show("Fruit flies: Gamma GLM", gamma.summary(), sz.profile_intervals(gamma, flies, longevity))
save_plots("fruitfly", gamma, flies, longevity)
