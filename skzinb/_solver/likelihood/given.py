"""Integrate random effects out of any rows, or draw them, at given parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._core.random_effects import RandomEffect
from skzinb._families import Family
from skzinb._solver.likelihood.modes import NO_MODE, Conditional, Mode, RandomDesign
from skzinb._solver.likelihood.quadrature import Grouping, posterior
from skzinb._solver.likelihood.rows import Block

# Sweeps before the first draw and between later ones, and the spread of a proposal in conditional standard deviations.
_FIRST_SWEEPS, _LATER_SWEEPS, _PROPOSAL_SPREAD = 16, 4, 2.0


def _peak(
    family: Family, block: Block, eta: list[Array], random: Sequence[RandomEffect], loadings: list[Array]
) -> tuple[Conditional, Mode]:
    conditional = Conditional(family, block, block.y[0], RandomDesign(block, random), eta, loadings)
    if (mode := conditional.mode([])) is None:
        raise ValueError(NO_MODE)
    return conditional, mode


def integrated_loglik(
    family: Family, block: Block, eta: list[Array], random: Sequence[RandomEffect], loadings: list[Array], n_nodes: int
) -> float:
    """Return the log-likelihood of one response, with its constants. ``loadings`` multiply standard normal effects."""
    rest = block.total(family.omitted_terms(block.y, eta, block.trials, len(block.designs)))[0]
    if n_nodes:
        assert block.levels is not None
        order = np.argsort(block.levels[0], kind="stable")
        block = replace(block, groups=block.levels[0]).take(order)
        eta = [(predictor[order] if len(predictor) > 1 else predictor)[None] for predictor in eta]
        loglik = posterior(family, block, block.y, eta, random[0].part, loadings[0][order], n_nodes).loglik
        return float(rest + (loglik * (1 if block.repeats is None else block.repeats[0, Grouping(block).starts])).sum())
    conditional, mode = _peak(family, block, eta, random, loadings)
    repeats = block.filled(None if block.repeats is None else block.repeats[0])
    of_effects = (mode.effects**2 + mode.log_pivots()) @ conditional.design.spread(repeats)
    return float(rest + mode.rows.value @ repeats - of_effects / 2)


def effect_draws(
    family: Family,
    block: Block,
    eta: list[Array],
    random: Sequence[RandomEffect],
    loadings: list[Array],
    rng: np.random.Generator,
) -> Iterator[list[Array]]:
    """Yield, without end, the predictors with effects that are drawn from their distribution given y.

    Laplace's approximation gives the first. Metropolis steps, on all the levels of a slot at once, add the skew
    that it misses in small groups.
    """
    conditional, mode = _peak(family, block, eta, random, loadings)
    design, sweeps = conditional.design, _FIRST_SWEEPS
    precision = conditional.information(mode.rows.information)[design.structure.diagonal]
    spread = _PROPOSAL_SPREAD / np.sqrt(precision.clip(min=1))
    effects = mode.effects + mode.precision().correlated(rng.standard_normal(design.width))
    if (drawn := conditional.at(effects)).value == -np.inf:
        drawn = mode
    effects, eta, value = drawn.effects.copy(), list(drawn.eta), drawn.rows.value
    while True:
        for slot in list(range(len(loadings))) * sweeps:
            span, part, codes = design.spans[slot], design.parts[slot], design.codes[slot]
            step = spread[span] * rng.standard_normal(span.stop - span.start)
            moved = [*eta[:part], eta[part] + loadings[slot] * step[codes], *eta[part + 1 :]]
            proposed = conditional.derivatives(moved).value
            gain = design.by_level(slot, proposed - value) - step * (effects[span] + step / 2)
            accepted = gain > -rng.standard_exponential(len(step))
            effects[span] += step * accepted
            in_rows = accepted[codes]
            eta[part], value = np.where(in_rows, moved[part], eta[part]), np.where(in_rows, proposed, value)
        yield list(eta)
        sweeps = _LATER_SWEEPS
