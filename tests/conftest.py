import matplotlib.pyplot as plt
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def two_threads():
    """Give BLAS two threads, whatever the environment says, so that there is something to hold and to lend."""
    with threadpool_limits(2, "blas"):
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}
        yield
