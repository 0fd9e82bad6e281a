"""Salamander counts at 23 streams: what ignoring the streams does to the effect of mining."""

from pathlib import Path

import pandas as pd
from sklearn.base import clone

import skzinb as sz

X = pd.read_csv(Path(__file__).parents[1] / "tests" / "data" / "salamanders.csv")
y, plain = X.pop("count"), sz.CountGLMRegressor("spp + mined")
models = {
    "rows independent": plain,
    "cluster-robust": clone(plain).set_params(cov_type="cluster", cluster="site"),
    "random intercept": clone(plain).set_params(random_intercept="site"),
    "marginal ZIP with one": sz.ZINBMarginalRegressor(
        "spp + mined", "mined", family="poisson", random_intercept="site"
    ),
}
table = sz.side_by_side({name: model.fit(X, y) for name, model in models.items()}).table
print(
    table.query("part == 'mean' and term == 'mined[T.yes]'")[["model", "estimate", "std_error"]]
    .round(2)
    .to_string(index=False)
)
print(
    "",
    sz.compare_models(models, X, y).round(1).to_string(),
    "",
    models["random intercept"].summary(exponentiate=True),
    sep="\n",
)
