"""Run NumPy work on threads without oversubscribing BLAS or an outer pool."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
# The size of an array that, once freed, makes glibc keep the memory of smaller ones.
_ALLOCATOR_CELLS = 31 << 17


class _Budget:
    """The threads that BLAS would have used, lent to one map at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrower = threading.Lock()
        self.users = 0
        self.before: list[int] = []
        # It ends with the last user, so that no thread is left to trouble a fork.
        self.pool: ThreadPoolExecutor | None = None


_budget = _Budget()
if hasattr(os, "register_at_fork"):
    # A forked worker has none of its parent's threads, nor whoever holds their locks.
    os.register_at_fork(after_in_child=lambda: vars(_budget).update(vars(_Budget())))


@cache
def _blas_libraries() -> list[Any]:
    # Freeing one large array raises glibc's trim threshold. Without that, every block's
    # temporaries go back to the system and are faulted in again, which doubles a pass.
    np.empty(_ALLOCATOR_CELLS)
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: Sequence[int] = ()) -> None:
    for library, count in zip(_blas_libraries(), counts or repeat(1), strict=False):
        library.set_num_threads(count)
        # Newer versions of threadpoolctl ignore every other thread until this one lets go of OpenBLAS.
        if let_go := getattr(library, "clear_controlling_thread", None):
            let_go()


def _start_worker() -> None:
    # Some BLAS libraries keep a limit for each thread. A worker may start only after the last user has left.
    with _budget.lock:
        if _budget.users:
            _set_blas_threads()


@contextmanager
def numerics() -> Iterator[None]:
    """Hold BLAS to one thread and silence floating-point warnings. It also serves as a decorator.

    Our matrix products are small, so whole blocks on threads beat a threaded BLAS, and results do
    not depend on the number of cores. Overflow in a trial step is expected and handled.
    """
    with _budget.lock:
        if not _budget.users:
            _budget.before = [library.get_num_threads() for library in _blas_libraries()]
            _set_blas_threads()
        _budget.users += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        pool = None
        with _budget.lock:
            _budget.users -= 1
            if not _budget.users:
                pool, _budget.pool = _budget.pool, None
                _set_blas_threads(_budget.before)
        if pool is not None:
            pool.shutdown()


def thread_map(function: Callable[[T], R], items: Sequence[T], least: int = 2) -> Iterator[R]:
    """Yield ``function(item)`` in order; for ``least`` items or more, on as many threads as BLAS was allowed."""
    workers = min(_budget.before, default=1) if len(items) >= least and _budget.users else 1
    if workers < 2 or not _budget.borrower.acquire(blocking=False):
        yield from map(function, items)
        return

    def quietly(item: T) -> R:
        with np.errstate(all="ignore"):
            return function(item)

    # The caller works too, on what no other thread has begun: waking one can take longer than a task.
    tasks: dict[int, Future[R]] = {}
    finished, untaken = {}, (k for k in range(len(items)) if k in tasks and tasks[k].cancel())
    try:
        _budget.pool = _budget.pool or ThreadPoolExecutor(workers - 1, "skzinb", _start_worker)
        tasks.update((k, _budget.pool.submit(quietly, item)) for k, item in enumerate(items))
        for k in range(len(items)):
            while k not in finished and not tasks[k].done() and (j := next(untaken, None)) is not None:
                finished[j] = quietly(items[j])
            task = tasks.pop(k)
            yield finished.pop(k) if k in finished else task.result()
    finally:
        wait([task for task in tasks.values() if not task.cancel()])
        _budget.borrower.release()


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Cut rows into equal pieces of at most this size, in an even number so that threads finish together."""
    if n_rows <= size:
        return [slice(0, n_rows)]
    count = min(2 * -(-n_rows // (2 * size)), n_rows)
    return [slice(k * n_rows // count, (k + 1) * n_rows // count) for k in range(count)]
