"""On real data, how well the default fits predict held-out rows, and how long they take, beside pscl and gpboost."""

import warnings

import numpy as np
import pandas as pd
from gpboost_peer import fit_zinb, with_constant, zinb_job
from harness import measure, run_r, send_to_r, times
from real_data import real_models
from scipy import special, stats
from sklearn.model_selection import KFold

import skzinb as sz

OURS = {"Marginal": sz.ZINBMarginalRegressor, "Latent": sz.ZeroInflatedRegressor, "Hurdle": sz.HurdleRegressor}
SMALL, LOSS = 200, 0.05


def our_fold(kind):
    def predict(X, y, new, new_y):
        distribution = kind().fit(X, y).predict_distribution(new)
        return distribution.logpmf(new_y), distribution.mean()

    return predict


def latent_predictions(coefficients, size, new, new_y):
    count, logit = coefficients @ with_constant(new).T
    counted = special.log_expit(-logit) + stats.nbinom.logpmf(new_y, size, 1 / (1 + np.exp(count) / size))
    loglik = np.where(new_y == 0, np.logaddexp(special.log_expit(logit), counted), counted)
    return loglik, np.exp(count + special.log_expit(-logit))


def pscl_fold(X, y, new, new_y):
    send_to_r(pd.DataFrame(X).add_prefix("x").assign(y=y), collect=False)
    run_r('m <- zeroinfl(y ~ ., d, dist = "negbin"); found <- c(coef(m), m$theta); 0')
    *coefficients, size = (run_r(f"found[{j + 1}]")[1] for j in range(2 * X.shape[1] + 3))
    return latent_predictions(np.reshape(coefficients, (2, -1)), size, new, new_y)


def gpboost_fold(X, y, new, new_y):
    try:
        return latent_predictions(*fit_zinb(with_constant(X), y)[1:], new, new_y)
    except Exception:
        # It is not installed, or refuses the data.
        return np.full((2, len(new)), np.nan)


CONTENDERS = {name: our_fold(kind) for name, kind in OURS.items()} | {"pscl": pscl_fold, "gpboost": gpboost_fold}


def cross_validate(predict, X, y, seed):
    """Return the held-out log-likelihood and Poisson deviance a row."""
    loglik, mean = np.empty((2, len(y)))
    for train, test in KFold(5, shuffle=True, random_state=seed).split(X):
        loglik[test], mean[test] = predict(X[train], y[train], X[test], y[test])
    return np.array([loglik.mean(), 2 * special.kl_div(y, mean).mean()])


def problems(seed):
    """Yield each set whole and at 200 rows. The prior's constants were chosen on every other set, from the first."""
    for position, (name, data, response, _, terms) in enumerate(real_models()):
        X, y = sz.SplineFeatures(terms).fit_transform(data), data[response].to_numpy(float)
        half = "Held out" if position % 2 else "Tuned on"
        yield (half, "whole", name), X, y
        if len(y) > SMALL:
            rows = np.random.default_rng(seed).choice(len(y), SMALL, replace=False)
            yield (half, f"{SMALL} rows", name), X[rows], y[rows]


def table_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(seed):
    """Print each problem's log-likelihood a row less the plain NB's and its deviance over the NB's, and sum them up."""
    warnings.simplefilter("ignore")
    table_row("Data", "Rows", *CONTENDERS)
    table_row(":--", ":--", *["--:"] * len(CONTENDERS))
    results = []
    for (half, size, name), X, y in problems(seed):
        plain = cross_validate(our_fold(sz.CountGLMRegressor), X, y, seed)
        found = {model: cross_validate(predict, X, y, seed) for model, predict in CONTENDERS.items()}
        own = [
            (half, size, model, loglik - plain[0], deviance / plain[1]) for model, (loglik, deviance) in found.items()
        ]
        table_row(name, size, *(f"{gain:+.3f}, {ratio:.2f}" for *_, gain, ratio in own))
        results += own

    print()
    columns = "Problems", "Failed or not finite", f"Lose over {LOSS}", "Mean gain", "Worst", "Median deviance ratio"
    table_row("Sets", "Rows", "Model", *columns)
    table_row(*[":--"] * 3, *["--:"] * len(columns))
    frame = pd.DataFrame(results, columns=["half", "size", "model", "gain", "ratio"])
    for keys, own in frame.groupby(["half", "size", "model"], sort=False):
        finite = own[np.isfinite(own["gain"] + own["ratio"])]
        counts, gain = (len(own), len(own) - len(finite), (finite["gain"] < -LOSS).sum()), finite["gain"]
        table_row(*keys, *counts, f"{gain.mean():+.3f}", f"{gain.min():+.3f}", f"{finite['ratio'].median():.3f}")


def report_speed():
    """Print how many times as fast as each peer the default latent fit is, on each whole set."""
    table_row("Data", "Rows", "skzinb, ms", "pscl", "gpboost")
    table_row(":--", *["--:"] * 4)
    ratios = []
    for name, data, response, r_terms, terms in real_models():
        send_to_r(data)
        y = data[response]
        ours, *peers = (
            measure(job)[0]
            for job in (
                lambda: sz.ZeroInflatedRegressor(terms).fit(data, y).loglik_,  # noqa: B023
                f'logLik(zeroinfl({response} ~ {r_terms}, d, dist = "negbin"))',
                zinb_job(sz.SplineFeatures(terms).fit_transform(data), y),
            )
        )
        ratios.append([len(y), *np.divide(peers, ours)])
        table_row(name, len(y), f"{1e3 * ours:.1f}", *(times(own) if own > 0 else "failed" for own in ratios[-1][1:]))
    sizes, ratios = np.array(ratios)[:, 0], np.array(ratios)[:, 1:]
    for label, chosen in (("all", sizes > 0), ("under 1,000 rows", sizes < 1000), ("the others", sizes >= 1000)):
        table_row(f"**Median, {label}**", "", "", *map(times, np.nanmedian(ratios[chosen], axis=0)))
