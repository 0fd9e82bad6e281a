import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_info

from skzinb._core.design import Design
from skzinb._core.linalg import solve_positive
from skzinb._core.threads import numerics, thread_map


def design_and_array(rng, mask):
    values, mask = rng.normal(size=(30, len(mask))) * (rng.random((30, len(mask))) < 0.5), np.array(mask, bool)
    if not mask.any():
        return Design(values.T.copy()), values
    return Design(values[:, ~mask].T.copy(), sparse.csr_array(values[:, mask]), mask), values


@pytest.mark.parametrize("stack", [1, 9])
@pytest.mark.parametrize("right_mask", [[0, 0], [1, 0, 1]])
@pytest.mark.parametrize("mask", [[0] * 3, [0] * 45, [0, 1, 1, 0], [1, 1]])
def test_products_equal_the_dense_ones(mask, right_mask, stack):
    rng = np.random.default_rng(0)
    (design, X), (other, Z) = design_and_array(rng, mask), design_and_array(rng, right_mask)
    weights, coef, groups = rng.random((stack, 30)), rng.normal(size=(stack, len(mask))), rng.integers(4, size=30)
    matrix = rng.normal(size=(len(mask), len(right_mask)))
    combinations = np.column_stack([np.eye(len(mask))[:, 1], coef[0]])
    for ours, expected in [
        (design.dot(coef), coef @ X.T),
        (design.transpose_dot(weights), weights @ X),
        (design.cross(design, weights), np.einsum("sn,ni,nj->sij", weights, X, X)),
        (design.cross(other, weights), np.einsum("sn,ni,nj->sij", weights, X, Z)),
        (design.group_sums(weights, groups, 4), np.einsum("sn,ng,ni->sgi", weights, np.eye(4)[groups], X)),
        (design.row_forms(matrix, other), np.einsum("ni,ij,nj->n", X, matrix, Z)),
        (design.recombine(combinations).toarray(), X @ combinations),
        (Design.concatenate([design.take(slice(9)), design.take(np.arange(9, 30))]).toarray(), X),
    ]:
        assert_allclose(ours, expected, atol=1e-12)


def test_cached_products_belong_to_their_partner():
    rng = np.random.default_rng(0)
    (design, X), weights = design_and_array(rng, [0, 0]), rng.random((9, 30))
    for _ in range(20):
        Z = rng.normal(size=(2, 30))
        assert_allclose(design.cross(Design(Z), weights), np.einsum("sn,ni,jn->sij", weights, X, Z))


def test_a_diagonal_block_is_eliminated_exactly():
    rng = np.random.default_rng(0)
    X = np.hstack(
        [
            rng.normal(size=(900, 3)),
            np.eye(4)[rng.integers(4, size=900), 1:],
            np.eye(200)[np.arange(900) % 200],
            rng.normal(size=(900, 1)),
        ]
    )
    assert_allclose(solve_positive((X.T @ X)[None], np.eye(207))[0], np.linalg.inv(X.T @ X), atol=1e-12)
    assert np.isnan(solve_positive((X.T @ X - 4.5 * np.eye(207))[None], np.eye(207))).all()


@pytest.mark.parametrize("stack", [2, 20])
def test_one_indefinite_system_leaves_the_others_alone(stack):
    matrices = np.tile(2 * np.eye(2), (stack, 1, 1))
    matrices[0, 1, 1] = -1
    solved = solve_positive(matrices, np.ones((stack, 2, 1)))
    assert np.isnan(solved[0]).all()
    assert_allclose(solved[1:], 0.5)


def test_blas_gets_its_threads_back_after_an_error():
    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = blas_threads()
    with pytest.raises(ZeroDivisionError), numerics():
        assert set(blas_threads()) == {1}
        list(thread_map(lambda k: 1 / k, [2, 1, 0]))
    assert blas_threads() == before
