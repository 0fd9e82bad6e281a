"""Run NumPy work on threads without oversubscribing BLAS or an outer pool."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _Budget:
    """The threads that BLAS would have used, lent to one map at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrower = threading.Lock()
        self.users = 0
        self.before: list[int] = []


_budget = _Budget()


@cache
def _blas_libraries() -> list[Any]:
    # Freeing one large array raises glibc's trim threshold. Without that, every block's
    # temporaries go back to the system and are faulted in again, which doubles a pass.
    np.empty(31 << 17)
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def numerics() -> Iterator[None]:
    """Hold BLAS to one thread and silence floating-point warnings.

    Our matrix products are small, so whole blocks on threads beat a threaded BLAS, and results do
    not depend on the number of cores. Overflow in a trial step is expected and handled.
    """
    with _budget.lock:
        if not _budget.users:
            _budget.before = [library.get_num_threads() for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _budget.users += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _budget.lock:
            _budget.users -= 1
            if not _budget.users:
                for library, count in zip(_blas_libraries(), _budget.before, strict=True):
                    library.set_num_threads(count)


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``function(item)`` in order, on as many threads as BLAS was allowed."""
    workers = min(min(_budget.before, default=1), len(items)) if _budget.users else 1
    if workers < 2 or not _budget.borrower.acquire(blocking=False):
        yield from map(function, items)
        return

    def quietly(item: T) -> R:
        with np.errstate(all="ignore"):
            return function(item)

    try:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(quietly, items)
    finally:
        _budget.borrower.release()
