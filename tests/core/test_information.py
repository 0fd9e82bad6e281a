"""The arrow form against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from skzinb._core.information import ArrowInformation, DenseInformation, principal_axes

WIDTH, STACK = 15, 3
RUNS = {1: (slice(2, 7),), 2: (slice(2, 7), slice(8, 13))}


def arrow_and_array(rng, runs, ties):
    """Return positive definite matrices in which each row of a design meets one level, less a few outer products."""
    design = rng.normal(size=(STACK, 200, WIDTH))
    for run in runs:
        design[..., run] *= np.eye(5)[np.arange(200) % 5]
    plain, rows, weights = design.mT @ design, rng.normal(size=(STACK, ties, WIDTH)), -rng.random((STACK, ties)) / 4
    blocks = np.stack([np.stack([np.einsum("sii->si", plain[:, a, b]) for b in runs], 1) for a in runs], 1)
    arrow = ArrowInformation.of(runs, blocks, np.delete(plain, np.r_[*runs], axis=1), WIDTH).plus_outer(rows, weights)
    return arrow, plain + np.einsum("sqi,sq,sqj->sij", rows, weights, rows)


@pytest.mark.parametrize("form", ["arrow", "dense"])
@pytest.mark.parametrize("ties", [0, 2])
@pytest.mark.parametrize("n_runs", [1, 2])
def test_every_operation_is_numpy_s(n_runs, ties, form):
    rng = np.random.default_rng(0)
    (matrix, A), (other, B) = (arrow_and_array(rng, RUNS[n_runs], count) for count in (ties, 1))
    matrix = matrix if form == "arrow" else DenseInformation(A.copy())
    columns, factors, places = rng.normal(size=(WIDTH, 4)), rng.random((STACK, WIDTH)), np.array([0, 14])
    block = np.zeros((WIDTH, WIDTH))
    block[np.ix_(places, places)] = [[1, 2], [2, 3]]
    for found, expected in [
        (matrix, A),
        (matrix + other, A + B),
        (matrix - other, A - B),
        (matrix.scaled(factors[:, 0]), A * factors[:, :1, None]),
        (matrix.rescaled(factors), A * factors[:, None] * factors[..., None]),
        (matrix.plus_outer(columns.T, 2.0), A + 2 * columns @ columns.T),
        (matrix.plus_block(places, block[np.ix_(places, places)]), A + block),
        (matrix.inverse_blocks(), np.linalg.inv(A)),
        (matrix.take(1).inverse_blocks(), np.linalg.inv(A[1])),
        (matrix.leading(8), A[:, :8, :8]),
        (matrix.take(np.array([2, 0])).put(np.array([1]), other.take(np.array([1]))), [A[2], B[1]]),
        (matrix.concatenate([matrix, matrix]), np.concatenate([A, A])),
    ]:
        assert type(found) is type(matrix)
        assert_allclose(found.dense(), expected, atol=1e-10)
    for found, expected in [
        (matrix.diagonal(), np.einsum("sii->si", A)),
        (matrix.times(columns), A @ columns),
        (matrix.block(np.array([1, 3, 9])), A[:, [1, 3, 9]][..., [1, 3, 9]]),
        (matrix.solve(columns), np.linalg.solve(A, columns)),
        (matrix.logdet(), np.linalg.slogdet(A)[1]),
        (matrix.inverse_blocks().trace_with(other), np.einsum("sii->s", np.linalg.solve(A, B))),
    ]:
        assert_allclose(found, expected, atol=1e-10)
    metric = arrow_and_array(rng, RUNS[n_runs], 0)[0].take(0)
    assert_allclose(principal_axes(matrix, metric).inverse().dense(), np.linalg.inv(A), atol=1e-10)
    shift = linalg.eigvalsh(A[0], metric.dense())[0] * np.array([1.01, 0, 0])
    assert (matrix + metric.scaled(-shift)).is_positive().tolist() == [False, True, True]


def test_an_information_does_not_pass_for_an_array():
    matrix, plain = arrow_and_array(np.random.default_rng(1), RUNS[1], 0)
    for operation in (np.matmul, np.add, np.multiply):
        with pytest.raises(TypeError):
            operation(plain, matrix)
