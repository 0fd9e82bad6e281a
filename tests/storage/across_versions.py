"""Store every kind of model in one environment (`write DIRECTORY`), and open it in another (`check DIRECTORY`)."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from cases import MODELS, outputs, rows
from numpy.testing import assert_allclose
from sklearn.base import clone

import skzinb as sz

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (X, y), directory = rows(), Path(sys.argv[2])
    for name, (model, column) in MODELS.items():
        saved, pickled, results = (directory / f"{name}.{kind}" for kind in ("skzinb", "pkl", "npz"))
        if sys.argv[1] == "write":
            fitted = clone(model).fit(X, y[column])
            fitted = getattr(fitted, "best_estimator_", fitted)
            sz.save(fitted, saved)
            pickled.write_bytes(pickle.dumps(fitted))
            np.savez(results, **outputs(fitted, X, y[column]))
            continue
        expected = np.load(results)
        for loaded in (sz.load(saved), pickle.loads(pickled.read_bytes())):
            found = outputs(loaded, X, y[column])
            assert set(found) == set(expected), name
            assert found.pop("summary") == expected["summary"], name
            for key, values in found.items():
                assert_allclose(values, expected[key], rtol=2e-6, atol=1e-7, err_msg=f"{name}: {key}")
        print(f"{name}: {len(expected)} results agree")
