"""How time and memory grow with the rows, and a fit to more data than the workers can hold."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import measure, peak_megabytes
from simulated import simulate

import skzinb as sz

TERMS = "x0 + x1 + x2 + g0 + spline(x3, n_knots=4)"
MODELS = {
    "GLMRegressor": (sz.GLMRegressor(TERMS, family="gamma", link="log"), "gamma"),
    "CountGLMRegressor": (sz.CountGLMRegressor(TERMS), "negbin"),
    "CountGLMRegressor, random intercept": (sz.CountGLMRegressor(TERMS, random_intercept="subject"), "negbin"),
    "ZeroInflatedRegressor": (sz.ZeroInflatedRegressor(TERMS, "x0"), "inflated"),
    "ZINBMarginalRegressor": (sz.ZINBMarginalRegressor(TERMS, "x0"), "inflated"),
    "HurdleRegressor": (sz.HurdleRegressor(TERMS, "x0"), "inflated"),
    "VaryingCoefficientRegressor": (sz.VaryingCoefficientRegressor("x0 + x1", "x2", "x3", "subject"), "gaussian"),
}


def report(seed):
    print("| From 100,000 to 1,000,000 rows, 10 a subject | Time | Memory |\n|:--|--:|--:|")
    frames = [simulate(n, 4, (10,), seed) for n in (10**5, 10**6)]
    for name, (model, y) in MODELS.items():
        jobs = [partial(model.fit, data, data[y]) for data in frames]
        (small, large), (less, more) = (measure(job)[0] for job in jobs), map(peak_megabytes, jobs)
        print(f"| {name} | {large / small:.1f}x | {more / less:.1f}x |", flush=True)


def out_of_core(seed, limit_mb=500, n_files=110, rows=60_000):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    model, columns = sz.ZINBMarginalRegressor(TERMS, "x0"), ["x0", "x1", "x2", "x3", "g0", "inflated"]
    with tempfile.TemporaryDirectory() as folder:
        for k in range(n_files):
            simulate(rows, 32, (10,), seed + k).to_parquet(Path(folder, f"{k:03}.parquet"))
        size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
        options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit_mb * 1e6, "dashboard_address": None}
        with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
            frame, start = dd.read_parquet(folder), time.perf_counter()
            ours, seconds = model.fit(frame, frame["inflated"]).coef_, time.perf_counter() - start
        whole = pd.read_parquet(folder, columns=columns)
    gap = np.abs(ours - model.fit(whole, whole["inflated"]).coef_).max()
    print(
        f"{len(whole):,} rows in {size:,.0f} MB of Parquet, on two workers of {limit_mb} MB: {seconds:.0f} s. "
        f"The coefficients are within {gap:.0e} of the fit in memory."
    )
