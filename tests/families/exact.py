"""Compare a family's derivatives with those of a log-likelihood in mpmath."""

from functools import cache
from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
from numpy.testing import assert_allclose


def check_derivatives(family, loglik, y, arguments, trials=None, *, slack=1e-10, digits=60, of_information=1e-7):
    """``loglik`` takes the family's predictors."""
    y, eta, sizes = np.array([float(y)]), np.array(arguments, float)[:, None], trials and np.array([float(trials)])
    with np.errstate(all="ignore"):
        value, score, information = family.derivatives(y, list(eta), sizes)
        value = value + family.constant(y, sizes)
    with mp.workdps(digits):
        loglik, step, at = cache(loglik), mp.mpf(2) ** -40, [mp.mpf(one) for one in eta[:, 0]]

        def exact(which, point=tuple(at)):
            if not which:
                return loglik(*point)
            up, down = (tuple(one + sign * step * (k == which[0]) for k, one in enumerate(point)) for sign in (1, -1))
            return (exact(which[1:], up) - exact(which[1:], down)) / (2 * step)

        assert_allclose(value, float(exact(())), rtol=1e-10, atol=slack)
        for i, own in enumerate(score):
            assert_allclose(own, float(exact((i,))), rtol=1e-8, atol=slack, err_msg=f"score {i}")
        for pair in combinations_with_replacement(range(len(at)), 2):
            assert_allclose(
                -information.get(pair, 0), float(exact(pair)), rtol=of_information, atol=10 * slack, err_msg=str(pair)
            )
