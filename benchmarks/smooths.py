"""Surfaces beside mgcv's bam, and the error of shaped curves beside scam's."""

import harness
import numpy as np
import pandas as pd
from harness import Cell, run_r, send_to_r

import skzinb as sz

# The shape, scam's basis for it, and the log of the mean.
CURVES = {
    "line": ("increasing", "mpi", lambda x: x),
    "sigmoid": ("increasing", "mpi", lambda x: 1.5 / (1 + np.exp(-14 * (x - 0.5)))),
    "flat, then rising": ("increasing", "mpi", lambda x: 5 * (x - 0.5).clip(min=0) ** 2),
    "decay": ("decreasing", "mpd", lambda x: 1.5 * np.exp(-5 * x)),
    "bowl": ("convex", "cx", lambda x: 4 * (x - 0.4) ** 2),
    "exponential": ("convex", "cx", lambda x: 2 * np.exp(4 * (x - 1))),
    "plateau": ("concave", "cv", lambda x: 1.5 * np.tanh(4 * x)),
    "root": ("concave", "cv", lambda x: 1.5 * np.sqrt(x)),
}
REPLICATES = 40


def cells(seed):
    rng = np.random.default_rng(seed)
    for n_rows in (2_000, 20_000, 200_000):
        data = pd.DataFrame({"x": rng.random(n_rows), "z": rng.random(n_rows)})
        mean = np.exp(0.5 + np.sin(3 * data["x"]) * np.cos(4 * data["z"]))
        for family, theirs, spread in (("poisson", "poisson", 1), ("negbin", "nb()", rng.gamma(2, 0.5, n_rows))):
            send_to_r(data.assign(y=(y := rng.poisson(mean * spread))))
            call = f"logLik(bam(y ~ te(x, z, bs = 'ps', k = 7, np = FALSE), {theirs}, d, discrete = TRUE))"
            model = sz.CountGLMRegressor("te(x, z)", family=family)
            name = f"{family} surface, {n_rows:,} rows"
            yield Cell(
                name, lambda model=model, data=data, y=y: model.fit(data, y).loglik_, {"mgcv::bam": call}, rtol=1e-3
            )


def _squared_errors(rng, n_rows, shape, basis, curve):
    data = pd.DataFrame({"x": (x := rng.random(n_rows)), "truth": curve(x), "y": rng.poisson(np.exp(curve(x)))})
    fitted = sz.CountGLMRegressor(f"s(x, shape='{shape}')", family="poisson").fit(data, data["y"]).predict(data)
    send_to_r(data, collect=False)
    theirs = run_r(f"mean((predict(scam::scam(y ~ s(x, bs = '{basis}'), poisson, data = d)) - d$truth)^2)")[1]
    return np.mean((np.log(fitted) - data["truth"]) ** 2), theirs


def report_shapes(seed):
    """Print our root mean squared error over scam's."""
    rng, table = np.random.default_rng(seed), pd.DataFrame()
    for name, setting in CURVES.items():
        for n_rows in (200, 2_000):
            ours, theirs = np.mean([_squared_errors(rng, n_rows, *setting) for _ in range(REPLICATES)], axis=0)
            table.loc[name, n_rows] = np.sqrt(ours / theirs)
    print(table.round(2).to_string())


def report(seed, only):
    harness.report(cells(seed), only)
