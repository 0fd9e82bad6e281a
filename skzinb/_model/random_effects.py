"""What the random terms do to some rows: their known effects, and the spread and draws of the others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.random_effects import runs, square_root
from skzinb._families import Layout
from skzinb._solver import Block, Effects


def _terms(block: Block, widths: list[int]) -> Iterator[tuple[Array, Array]]:
    """Yield each term's levels and columns."""
    assert block.levels is not None and block.random is not None
    return zip(block.levels, (block.random[slots] for slots in runs(widths)), strict=False)


def _with_covariances(block: Block, layout: Layout, params: Array) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield each term's part, levels, columns and covariance."""
    rows = _terms(block, [effect.width for effect in layout.random])
    for (effect, span), (levels, columns) in zip(layout.random_spans, rows, strict=True):
        yield effect.part, levels, columns, effect.covariance(params[..., span])


def known_effects(block: Block, effects: Effects) -> Iterator[tuple[int, Array]]:
    """Yield each term's part, and what its modes add to that: 0 in the rows of a new level."""
    rows = _terms(block, [term.modes.shape[1] for term in effects.terms])
    for term, (levels, columns) in zip(effects.terms, rows, strict=True):
        yield term.part, (levels >= 0) * np.einsum("jn,jn->n", columns, term.modes.T.take(levels, axis=1, mode="clip"))


def effect_gradients(block: Block, effects: Effects, derivatives: list[Array]) -> Any:
    """Return the rows' derivatives in all the modes as a sparse array, given those in each part."""
    out, rows = [], _terms(block, [term.modes.shape[1] for term in effects.terms])
    for term, (levels, columns) in zip(effects.terms, rows, strict=True):
        values, places = columns * derivatives[term.part] * (levels >= 0), levels.clip(min=0)[:, None] * len(columns)
        starts = np.arange(block.n_rows + 1) * len(columns)
        stored = values.T.ravel(), (places + np.arange(len(columns))).ravel(), starts
        out.append(sp.csr_array(stored, (block.n_rows, term.modes.size)))
    return sp.hstack(out, "csr")


def spreads(block: Block, layout: Layout, params: Array, is_new: Array) -> dict[int, Array]:
    """Return by part the standard deviation of the effects that are not known. ``is_new`` has a row for each term."""
    variances: dict[int, Array] = {}
    for (part, _, columns, covariance), new in zip(_with_covariances(block, layout, params), is_new, strict=False):
        if new.any():
            variances[part] = variances.get(part, 0) + new * (covariance @ columns * columns).sum(axis=-2)
    return {part: np.sqrt(variance.clip(min=0)) for part, variance in variances.items()}


def draw_effects(
    block: Block, layout: Layout, params: Array, is_new: Array, rng: np.random.Generator, count: int
) -> dict[int, Array]:
    """Return by part what some draws of the new levels' effects add, with shape (count, rows)."""
    out: dict[int, Array] = {}
    for (part, levels, columns, covariance), new in zip(_with_covariances(block, layout, params), is_new, strict=False):
        distinct, codes = np.unique(levels, return_inverse=True)
        for loading in square_root(covariance).T @ columns * new:
            out[part] = out.get(part, 0) + rng.standard_normal((count, len(distinct)))[:, codes] * loading
    return out


def loadings(block: Block, layout: Layout, params: Array, known: Effects | None = None) -> list[Array]:
    """Return what multiplies each standard normal effect in each row. A ``known`` level has only its error left."""
    out: list[Array] = []
    for t, (_, levels, columns, covariance) in enumerate(_with_covariances(block, layout, params)):
        values = square_root(covariance).T @ columns
        if known is not None and (errors := known.terms[t].covariances) is not None:
            roots = square_root(errors).take(levels, axis=0, mode="clip")
            values = np.where(levels >= 0, np.einsum("nja,jn->an", roots, columns), values)
        out += list(values)
    return out
