"""Physician visits from frame to paper: model choice, diagnostics, effects and a final table."""

from pathlib import Path

import matplotlib.pyplot as plt

import skzinb as sz
from skzinb import plotting

X, y = sz.datasets.load_nmes(return_X_y=True)
X["age"] *= 10  # from decades to years
mean, zero = "health + insurance + gender + s(chronic) + s(age)", "chronic + insurance + gender + school"
models = {
    "Poisson": sz.CountGLMRegressor(mean, family="poisson").fit(X, y),
    "NB": sz.CountGLMRegressor(mean).fit(X, y),
    "Hurdle NB": sz.HurdleRegressor(mean, zero).fit(X, y),
    "Latent ZINB": sz.ZeroInflatedRegressor(mean, zero).fit(X, y),
    "Marginal ZINB": sz.ZINBMarginalRegressor(mean, zero).fit(X, y),
}
print(sz.compare_models(models, X, y).round(1).to_string(), end="\n\n")
print(sz.dispersion_test(models["Poisson"], X, y), sz.zero_inflation_test(models["NB"], X, y), sep="\n\n", end="\n\n")

for name in ("Hurdle NB", "Latent ZINB", "Marginal ZINB"):
    ratio = sz.marginal_effects(models[name], X, variables="insurance", effect="ratio").iloc[0]
    print(f"{name}: the insured make {ratio.estimate:.2f} ({ratio.ci_low:.2f} to {ratio.ci_high:.2f}) times the visits")
final = models["Marginal ZINB"]
print("\nEffects on the probability of no visit")
print(sz.marginal_effects(final, X, variables=["insurance", "chronic"], outcome="zero").round(4).to_string(index=False))

table = sz.side_by_side({name: models[name] for name in ("NB", "Marginal ZINB")}, exponentiate=True)
print("", table, sep="\n")
Path("nmes_table.tex").write_text(table.to_latex(), encoding="utf-8")

figure, axes = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
plotting.HistogramDisplay.from_estimator(
    {name: models[name] for name in ("Poisson", "NB", "Marginal ZINB")}, X, y, ax=axes[0, 0]
)
plotting.RootogramDisplay.from_estimator(final, X, y, ax=axes[0, 1])
plotting.QuantileResidualDisplay.from_estimator(final, X, y, ax=axes[0, 2])
plotting.CurveDisplay.from_estimator(final, X, "age", scale="response", ax=axes[1, 0])
plotting.CurveDisplay.from_estimator(final, X, "chronic", scale="response", ax=axes[1, 1])
plotting.ForestDisplay.from_estimator({name: models[name] for name in ("NB", "Marginal ZINB")}, ax=axes[1, 2])
figure.savefig("nmes_analysis.png", dpi=110)
print("Saved nmes_table.tex and nmes_analysis.png")
