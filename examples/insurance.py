"""Motor insurance claims, with the policyholders as the exposure inside a cross-validated Pipeline."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import skzinb as sz

X = pd.read_csv(Path(__file__).parents[1] / "tests" / "data" / "insurance.csv")
y = X.pop("claims")
pipe = make_pipeline(
    sz.SplineFeatures(passthrough="holders"), sz.CountGLMRegressor(family="poisson", exposure="holders")
)
formulas = [
    "C(district) + car_group + age_group",
    "C(district) + car_code + age_code",
    "I(district == 4) + car_code + age_code",
]
search = GridSearchCV(
    pipe,
    {"splinefeatures__formula": formulas},
    scoring="neg_mean_poisson_deviance",
    cv=KFold(8, shuffle=True, random_state=0),
)
search.fit(X, y)
print(
    pd.Series(-search.cv_results_["mean_test_score"], formulas, name="held-out deviance").round(3).to_string(),
    end="\n\n",
)
print(
    search.best_estimator_[-1].summary(exponentiate=True),
    sz.drop1(search, X, y).round(4).to_string(index=False),
    sep="\n\n",
)
