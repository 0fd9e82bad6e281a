"""Recognise the training rows without keeping them."""

import numpy as np

from skzinb._core import Array
from skzinb._solver import Block

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def scattered(codes: Array) -> Array:
    """Return a number between 0 and 1 for each code, as far from the other codes' as can be."""
    return codes * _GOLDEN_RATIO % 1


def fingerprint(block: Block) -> Array:
    """Return sums that tell these rows from others, in any order, and reveal none of them."""
    y = block.y[0]
    labels = [] if block.levels is None else list(block.levels)
    labels += [codes for codes in (block.clusters, block.strata) if codes is not None]
    probes = np.ones((2 + len(labels), len(y)))
    np.divide(y, 1 + np.abs(y), out=probes[1])
    for probe, codes in zip(probes[2:], labels, strict=True):
        probe[:] = scattered(codes)
    columns = probes[0], y, probes[1], *block.offsets, block.trials
    sums = [np.dot(probes, values) for values in columns if values is not None]
    return np.concatenate([sums, *(design.transpose_dot(probes).T for design in block.designs)])


def same_fingerprint(found: Array, known: Array, sizes: Array) -> bool:
    """Compare up to rounding. ``sizes`` are the typical magnitudes of the designs' columns."""
    # Either may lack the sums for groups, clusters or strata.
    found, known = found[:, : known.shape[1]], known[:, : found.shape[1]]
    slack = np.abs(known).max(axis=1) + known[0, 0] * np.concatenate([np.ones(len(known) - len(sizes)), sizes])
    return found.shape == known.shape and bool((np.abs(found - known) <= 1e-10 * slack[:, None]).all())
