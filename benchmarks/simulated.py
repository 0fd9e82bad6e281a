"""The synthetic data that the benchmarks share."""

import numpy as np
import pandas as pd
from scipy import special


def simulate(n, numeric, levels, seed):
    """Return numeric columns x0..., categories g0..., one response of each kind, and subjects of 10 rows."""
    rng = np.random.default_rng([n, numeric, seed])
    values = rng.normal(size=(n, numeric))
    data = pd.DataFrame(values).add_prefix("x")
    eta = 0.8 + values @ np.resize([0.5, -0.4, 0.3], numeric) / np.sqrt(numeric)
    for k, count in enumerate(levels):
        codes = rng.permutation(n) % count
        data[f"g{k}"] = pd.Categorical.from_codes(codes, [f"level{j:04}" for j in range(count)])
        eta += rng.normal(0, 0.2, count)[codes]
    negbin = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 0.7)))
    responses = {"gaussian": eta + rng.normal(size=n), "binomial": 1 * (rng.random(n) < special.expit(eta - 0.8))}
    responses |= {"gamma": rng.gamma(3, np.exp(eta) / 3), "poisson": rng.poisson(np.exp(eta)), "negbin": negbin}
    responses["inflated"] = negbin * (rng.logistic(size=n) > values[:, 0] / 2 - 0.7)
    subject, time = np.arange(n) // 10, rng.random(n)
    own = rng.normal(0, 0.5, n // 10 + 1)[subject]
    responses["clustered"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta + own)))
    responses["longitudinal"] = responses["gaussian"] + own + np.sin(3 * time)
    return pd.concat([data, pd.DataFrame(responses | {"subject": subject, "time": time})], axis=1)
