"""On real data, the maximum-likelihood fit against 200 random starts, pscl and glmmTMB."""

import warnings

import numpy as np
from harness import run_r, send_to_r
from real_data import real_models

import skzinb as sz
from skzinb._analysis.binding import Model
from skzinb._core.linalg import whiten
from skzinb._core.threads import numerics
from skzinb._solver.maximum.starts import constant_direction, first_guess
from skzinb._solver.optimiser.newton import maximise


@numerics()
def random_search(model, X, y, seed):
    """Climb from 200 random starts, which share nothing with the wide search's."""
    problem, rng = Model.of(model).on(X, y).problem, np.random.default_rng(seed)
    span, starts = problem.layout["zero"], first_guess(problem, None).repeat(200, axis=0)
    whitener = whiten(problem.metric.dense())[span, span]
    slopes = rng.normal(size=(200, len(whitener))) * rng.choice([0.5, 1, 2, 4], (200, 1))
    starts[:, span] = slopes @ whitener.T + constant_direction(problem, 1) * rng.normal(-1.5, 1.5, (200, 1))
    starts[:, -1] *= rng.lognormal(0, 0.5, 200)
    return (
        maximise(problem.likelihood, starts, np.zeros(200, int), tolerance=1e-5).value.max()
        + problem.totals.constant[0]
    )


def report(seed):
    """Print each fit's log-likelihood less that of the others: negative is a miss."""
    warnings.simplefilter("ignore", sz.SkzinbWarning)
    print("| Data | Latent - search | Marginal - search | Latent - pscl | Latent - glmmTMB |\n|:--|--:|--:|--:|--:|")
    gaps = []
    for name, data, response, r_terms, terms in real_models():
        y, kinds = data[response], (sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor)
        latent, marginal = (kind(terms, prior=None).fit(data, y) for kind in kinds)
        send_to_r(data)
        _, pscl = run_r(f'logLik(zeroinfl({response} ~ {r_terms}, d, dist = "negbin"))')
        tmb = run_r(f"-glmmTMB({response} ~ {r_terms}, d, nbinom2, ~ {r_terms})$fit$objective")[1]
        gaps.append(
            [model.loglik_ - random_search(model, data, y, seed) for model in (latent, marginal)]
            + [latent.loglik_ - pscl, latent.loglik_ - tmb]
        )
        print(
            f"| {name} |",
            *(f"{round(gap, 2) + 0:.2f} |".replace("nan", "fails") for gap in gaps[-1]),
            flush=True,
        )
    for label, counted in (("Not below", np.array(gaps) >= -0.01), ("The other failed", np.isnan(gaps))):
        print(f"| **{label}, of {len(gaps)}** |", *(f"{count} |" for count in counted.sum(axis=0)))
