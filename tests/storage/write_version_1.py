"""Write version-1.pkl. It ran once, with the code of commit 65f4419, and the file must never be written again."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from cases import MODELS, TERMS, outputs, rows
from sklearn.base import clone

import skzinb as sz

X, y = rows()

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    models = {name: (clone(model).fit(X, y[column]), column) for name, (model, column) in MODELS.items()}
    marginal, hurdle = models["marginal"][0], models["hurdle"][0]
    features = sz.SplineFeatures(TERMS, extrapolation="linear").fit(X)
    results = {
        "summary": marginal.summary(),
        "side by side": sz.side_by_side([marginal, hurdle]),
        "test": sz.wald_test(marginal, "g"),
    }
    distributions = [model.predict_distribution(X[:5]) for model in (marginal, hurdle)]
    stored = {
        "models": {name: (model, column, outputs(model, X, y[column])) for name, (model, column) in models.items()},
        "unfitted": sz.HurdleRegressor("x + g", exposure="t", offset="z"),
        "features": (features, features.transform(X[:20]), features.get_feature_names_out().tolist()),
        "results": {name: (result, result.to_text()) for name, result in results.items()},
        "distributions": [(one, one.pmf(np.arange(4)[:, None]), one.rvs(random_state=0)) for one in distributions],
    }
    # The results hold frames, which only a like version of pandas opens, so they are a pickle of their own.
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored | {"results": pickle.dumps(stored["results"])}))
