"""Which baseline covariates shape the fall of CD4 cells after HIV infection? After Li (2016)."""

import matplotlib.pyplot as plt

import skzinb as sz
from skzinb.plotting import CurveDisplay, RegularizationPathDisplay

X, y = sz.datasets.load_cd4(return_X_y=True)
for name in ("precd4", "age"):
    X[name] = (X[name] - X[name].mean()) / X[name].std()

model = sz.VaryingCoefficientRegressor(
    "precd4 * age + I(precd4**2) + I(age**2)", varying="smoke", time="time", subject="id"
)
print(model.fit(X, y).summary())

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
CurveDisplay.from_estimator(model, X, "time", terms="Intercept", ax=axes[0])
RegularizationPathDisplay.from_estimator(model, ax=axes[1])
figure.savefig("cd4.png", dpi=120)

model.set_params(random="1 + time", variance_components="reml").fit(X, y)
print("\nWith a random slope too, it keeps", model.selected_, "and D is", model.random_covariance_.round(2), sep="\n")
print("Saved cd4.png")
