import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_info

from skzinb._core.design import Design
from skzinb._core.information import ArrowInformation
from skzinb._core.linalg import solve_positive
from skzinb._core.stores import Band, BandLayout, Dense, Sparse
from skzinb._core.threads import numerics, thread_map

N = 600


def store_and_array(rng, kind):
    if kind in ("dense", "wide", "by_row"):
        X = rng.normal(size=(N, 45 if kind == "wide" else 3))
        return Dense(X.T if kind == "by_row" else X.T.copy()), X
    if kind in ("sparse", "crowded"):
        X = rng.normal(size=(N, 90)) * (rng.random((N, 90)) < (0.03 if kind == "sparse" else 0.12))
        return Sparse(sparse.csr_array(X)), X
    if kind == "spline":
        values, mixing, stored = rng.normal(size=(3, N)), rng.normal(size=(5, 4)), np.zeros((N, 10))
        first, kept = 5 * rng.integers(2, size=N) + rng.integers(3, size=N), rng.permutation(8)[:7]
        stored[np.arange(N), first + np.arange(3)[:, None]] = values
        return Band(first, values, BandLayout(2, 5, kept, mixing)), (stored @ np.kron(np.eye(2), mixing))[:, kept]
    count = 200 if kind == "levels" else 4
    codes, slope = rng.integers(count, size=N), rng.normal(size=(1, N)) if kind == "slopes" else None
    X = np.eye(count)[codes, 1:] * (1 if slope is None else slope.T)
    return Band(codes, slope, BandLayout(count, 1, slice(1, None))), X


def design_and_array(rng, kinds):
    stores, arrays = zip(*(store_and_array(rng, kind) for kind in kinds.split()), strict=True)
    edges = np.cumsum([0] + [X.shape[1] for X in arrays]).tolist()
    return Design(list(zip(stores, map(slice, edges, edges[1:]), strict=True)), edges[-1]), np.hstack(arrays)


@pytest.mark.parametrize("stack", [1, 7])
@pytest.mark.parametrize("right", ["dense", "sparse spline category by_row"])
@pytest.mark.parametrize(
    "left", ["dense", "wide", "sparse dense", "crowded", "spline slopes spline by_row", "dense levels category sparse"]
)
def test_products_equal_the_dense_ones(left, right, stack):
    rng = np.random.default_rng(0)
    (design, X), (other, Z) = design_and_array(rng, left), design_and_array(rng, right)
    weights, groups = rng.random((stack, N)) - 0.2, rng.integers(4, size=N)
    coef, matrix = rng.normal(size=(stack, design.width)), rng.normal(size=(design.width, other.width))
    combinations = np.column_stack([np.eye(design.width)[:, 1], coef[0], np.eye(design.width)[:, 2:]])
    shuffled = rng.permutation(design.width)[1:]
    for own in (design, *design.packed([slice(0, N)])):
        for ours, expected in [
            (own.dot(coef), coef @ X.T),
            (np.vstack([part.toarray() for part in own.packed([slice(0, 9), slice(9, N)])]), X),
            (own.transpose_dot(weights), weights @ X),
            (own.cross(own, None)[0], X.T @ X),
            (own.cross(own, weights), (X.T * weights[:, None]) @ X),
            (own.cross(other, weights), (X.T * weights[:, None]) @ Z),
            (own.group_sums(weights, groups, 4).toarray(), np.vstack((np.eye(4)[groups].T * weights[:, None]) @ X)),
            (own.tocsr().toarray(), X),
            (own.scaled(weights[0]).toarray(), X * weights[0, :, None]),
            (own.row_forms(matrix, other), ((X @ matrix) * Z).sum(axis=1)),
            (own.recombine(combinations).toarray(), X @ combinations),
            ((some := own.select(shuffled)).cross(some, None)[0], X[:, shuffled].T @ X[:, shuffled]),
            (Design.concatenate([own.take(slice(9)), own.take(np.arange(9, N))]).toarray(), X),
        ]:
            assert_allclose(np.asarray(ours), expected, atol=1e-10)
        assert (own.magnitude().toarray() >= np.abs(X) - 1e-12).all()


def test_cached_products_belong_to_their_partner():
    rng = np.random.default_rng(0)
    (design, X), weights = design_and_array(rng, "dense"), rng.random((9, N))
    for _ in range(20):
        Z = rng.normal(size=(2, N))
        assert_allclose(design.cross(Design.of(Z), weights), np.einsum("sn,ni,jn->sij", weights, X, Z))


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
    form = ArrowInformation.of((slice(6, 206),), np.ones((1, 1, 200)), np.eye(207)[[*range(6), 206]], 207)
    positive, indefinite = (form.with_entries(X.T @ X - shift * np.eye(207)) for shift in (0, 4.5))
    assert isinstance(positive, ArrowInformation)
    assert_allclose(positive.solve(np.eye(207)), np.linalg.inv(X.T @ X), atol=1e-12)
    assert np.isnan(indefinite.solve(np.eye(207))).all()


@pytest.mark.parametrize("stack", [2, 20])
def test_one_indefinite_system_leaves_the_others_alone(stack):
    matrices = np.tile(2 * np.eye(2), (stack, 1, 1))
    matrices[0, 1, 1] = -1
    solved = solve_positive(matrices, np.ones((stack, 2, 1)))
    assert np.isnan(solved[0]).all()
    assert_allclose(solved[1:], 0.5)


def test_a_map_on_threads_runs_each_item_once_and_keeps_their_order(two_threads):
    calls, threads = [], set()

    def work(k):
        calls.append(k)
        threads.add(threading.current_thread())
        time.sleep(0.001 * (k % 3))
        return list(thread_map(abs, [-k, k]))

    with numerics():
        assert list(thread_map(work, range(40))) == [[k, k] for k in range(40)]
        abandoned = thread_map(abs, range(40))
        next(abandoned)
        abandoned.close()
        assert list(thread_map(abs, [-1, -2])) == [1, 2]
    assert sorted(calls) == list(range(40))
    assert len(threads) == 2


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_blas_is_held_and_released_by_whichever_threads_come_first_and_last(two_threads):
    before, first, last = blas_threads(), numerics(), numerics()
    with numerics():
        pass
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(last.__enter__).result()
        held = one.submit(blas_threads).result()
        one.submit(first.__exit__, None, None, None).result()
        other.submit(last.__exit__, None, None, None).result()
    assert set(held) == {1}
    assert blas_threads() == before


def test_blas_gets_its_threads_back_after_an_error(two_threads):
    before = blas_threads()
    with pytest.raises(ZeroDivisionError), numerics():
        assert set(blas_threads()) == {1}
        list(thread_map(lambda k: 1 / k, [2, 1, 0]))
    assert blas_threads() == before
