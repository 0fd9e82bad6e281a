"""Simulators. None of them returns real data."""

from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._families import NegativeBinomial, ZeroInflated


def _draw(log_mean: Array, logit_pi: Array, alpha: float, rng: np.random.Generator) -> Array:
    family = ZeroInflated(NegativeBinomial(), marginal=True)
    return family.distribution([log_mean, logit_pi, np.log([alpha])]).rvs(random_state=rng)


def make_marginal_zinb(n_samples: int = 1000, *, random_state: Any = None) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate the marginal ZINB design of Yang (2016).

    log E[Y] = 0.5 x1 + x2 - 0.5 x3 + g(s), logit π = -1.5 z1 + 0.5 z2 + h(s) and α = 1. In group 0,
    g = sin(πs) and h = √s; in group 1, g = 2s² and h = exp(1 - 2s).

    Parameters
    ----------
    n_samples : int, default=1000
        Rows.
    random_state : int or numpy.random.Generator, optional
        Seed.

    Returns
    -------
    X : DataFrame
        ``x1``, ``x2``, ``x3``, ``z1``, ``z2``, ``s`` and ``group``.
    y : Series
    """
    rng, n = np.random.default_rng(random_state), n_samples
    x1, x2, x3 = rng.integers(2, size=n), rng.uniform(0, 2, n), rng.normal(1, 2, n)
    z1, z2, s, group = rng.random(n), rng.normal(size=n), rng.random(n), rng.integers(2, size=n)
    log_mean = 0.5 * x1 + x2 - 0.5 * x3 + np.where(group, 2 * s**2, np.sin(np.pi * s))
    logit_pi = -1.5 * z1 + 0.5 * z2 + np.where(group, np.exp(1 - 2 * s), np.sqrt(s))
    X = pd.DataFrame({"x1": x1, "x2": x2, "x3": x3, "z1": z1, "z2": z2, "s": s, "group": group})
    return X, pd.Series(_draw(log_mean, logit_pi, 1.0, rng), name="y")


def make_caries(
    n_samples: int = 874, *, curve_difference: float = 1.0, older_share: float = 0.5, random_state: Any = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate caries counts of young children. The data are invented, and say nothing about teeth.

    Sugar intake is right-skewed, and the two age groups have different zero-part curves.

    Parameters
    ----------
    n_samples : int, default=874
        Children.
    curve_difference : float, default=1.0
        How far the older group's curve of log E[Y] departs from the younger one's; at 0 they are equal.
    older_share : float, default=0.5
        The share of children in the older group.
    random_state : int or numpy.random.Generator, optional
        Seed.

    Returns
    -------
    X : DataFrame
        ``hygiene`` (a standardised score), ``employed``, ``sugar`` (grams a day) and ``age_group``.
    y : Series
        Named ``simulated_dft``.
    """
    rng, n = np.random.default_rng(random_state), n_samples
    hygiene, employed, older = rng.normal(size=n), rng.integers(2, size=n), rng.random(n) < older_share
    sugar = rng.gamma(3.0, 35.0, n)
    dose = sugar / (sugar + 100) - 0.5
    log_mean = 0.7 - 0.3 * hygiene - 0.2 * employed + 0.8 * dose + curve_difference * older * (0.2 + 1.5 * dose)
    logit_pi = 0.4 * hygiene + np.where(older, -0.5 - 1.0 * dose, 0.1 - 0.3 * dose)
    X = pd.DataFrame(
        {"hygiene": hygiene, "employed": employed, "sugar": sugar, "age_group": np.where(older, "4-5", "2-3")}
    )
    return X, pd.Series(_draw(log_mean, logit_pi, 0.4, rng), name="simulated_dft")


def make_varying_coefficient(
    n_subjects: int = 50,
    *,
    n_visits: int = 4,
    subject_variance: float = 2.0,
    residual_variance: float = 0.5,
    random_state: Any = None,
) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate a partially linear varying-coefficient mixed model, after Li (2016).

    y = 3 x1 + 1.5 x2 + 2 x5 + 2 sin(2πt) z1 + 8t(1 - t) z2 + a subject's intercept + noise. The x
    are normal with correlations 0.5^|i - j|; the other x and z have no effect.

    Parameters
    ----------
    n_subjects : int, default=50
        Subjects.
    n_visits : int, default=4
        Rows for each subject.
    subject_variance, residual_variance : float, default=2.0 and 0.5
        The variance components.
    random_state : int or numpy.random.Generator, optional
        Seed.

    Returns
    -------
    X : DataFrame
        ``x1`` to ``x8``, ``z1`` to ``z5``, ``t`` and ``subject``.
    y : Series
    """
    rng, n = np.random.default_rng(random_state), n_subjects * n_visits
    lags = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    x, z, t = rng.normal(size=(n, 8)) @ np.linalg.cholesky(0.5**lags).T, rng.normal(size=(n, 5)), rng.random(n)
    subject = np.arange(n_subjects).repeat(n_visits)
    y = x @ [3, 1.5, 0, 0, 2, 0, 0, 0] + 2 * np.sin(2 * np.pi * t) * z[:, 0] + 8 * t * (1 - t) * z[:, 1]
    y += rng.normal(0, np.sqrt(subject_variance), n_subjects)[subject] + rng.normal(0, np.sqrt(residual_variance), n)
    names = [f"x{j}" for j in range(1, 9)] + [f"z{k}" for k in range(1, 6)]
    return pd.DataFrame(np.hstack([x, z]), columns=names).assign(t=t, subject=subject), pd.Series(y, name="y")
