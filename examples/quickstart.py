"""Do the age curves of men's and women's physician visits differ?"""

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import skzinb as sz

X, y = sz.datasets.load_nmes(return_X_y=True)
X["age"] *= 10  # from decades to years

model = sz.ZINBMarginalRegressor(
    mean="health + chronic + insurance + spline(age, by=gender)", zero="chronic + insurance + gender", degree=2
)
search = GridSearchCV(model, {"n_knots": [2, 3, 4]}, scoring=sz.neg_aic_scorer, cv=sz.InSample()).fit(X, y)
print("Knots chosen by AIC:", search.best_params_["n_knots"], end="\n\n")
print(search.best_estimator_.summary(exponentiate=True), end="\n\n")

# Each fold chooses its own knots, so the tuning is judged too.
folds = KFold(5, shuffle=True, random_state=0)
plain = clone(search).set_params(estimator=sz.CountGLMRegressor(model.mean, degree=2))
for name, own in (("Marginal ZINB", search), ("Negative binomial", plain)):
    deviance = -cross_val_score(own, X, y, scoring=sz.neg_deviance_scorer, cv=folds).mean()
    print(f"{name}: nested cross-validated deviance {deviance:.3f}")
print()

visits = sz.curve(search, X, "age", by="gender", scale="response", grid=[70, 80, 90])
print("Visits of a typical person", visits.round(2).to_string(index=False), sep="\n", end="\n\n")

for parallel in (False, True):
    test = sz.curve_equality_test(
        search, X, y, "age", by="gender", up_to_constant=parallel, n_resamples=499, random_state=0
    )
    print(f"H0: {test.hypothesis}. p = {test.pvalue:.3f}")
