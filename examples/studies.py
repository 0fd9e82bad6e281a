"""What the simulation studies share."""

import argparse
import warnings

import numpy as np
from joblib import Parallel, delayed

import skzinb as sz

LINEAR = {"mean": "x1 + x2 + x3", "zero": "z1 + z2"}
GRID = np.linspace(0, 1, 101)
# The curves of datasets.make_marginal_zinb: g0 and g1, then h0 and h1.
TRUE_CURVES = np.array([np.sin(np.pi * GRID), 2 * GRID**2, np.sqrt(GRID), np.exp(1 - 2 * GRID)])


def replicates_argument(description, default):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replicates", type=int, default=default)
    return parser.parse_args().replicates


def _quietly(function, seed, arguments):
    with warnings.catch_warnings():
        # Boundary fits are ordinary in a simulation, and they count.
        warnings.simplefilter("ignore", sz.SkzinbWarning)
        return function(seed, *arguments)


def replicate(function, count, *arguments):
    """Return function(seed, *arguments) for each seed, computed on all cores."""
    return np.array(Parallel(-1)(delayed(_quietly)(function, seed, arguments) for seed in range(count)))


def thesis_model(mean_curve, zero_curve):
    return sz.ZINBMarginalRegressor(
        f"{LINEAR['mean']} + {mean_curve}", f"{LINEAR['zero']} + {zero_curve}", knots="uniform"
    )


def fitted_curves(model, X, columns):
    """Return columns of the four fitted curves, with the shape (columns, 4, grid)."""
    at = dict.fromkeys(["x1", "x2", "x3", "z1", "z2"], 0)
    parts = [sz.curve(model, X, "s", by="group", part=part, grid=GRID, at=at) for part in ("mean", "zero")]
    return np.array([np.concatenate([part[name] for part in parts]).reshape(4, -1) for name in columns])
