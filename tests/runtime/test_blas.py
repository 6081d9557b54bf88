"""Fits leave the BLAS thread limits, and their ownership, as they were."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import scipy.linalg  # noqa: F401  (This loads SciPy's BLAS before the limits are set.)
from threadpoolctl import threadpool_info, threadpool_limits

import fastsmooth as fs
from tests.internals import limit_blas_threads


def get_limits():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def set_limits(limits):
    threadpool_limits(limits, "blas")
    with threadpool_limits(None):
        pass  # The exit releases this thread's ownership of the limit.


@pytest.fixture(autouse=True)
def three_blas_threads():
    original = threadpool_info()
    if not get_limits():
        pytest.skip("threadpoolctl does not control this BLAS")
    set_limits(3)
    yield
    set_limits(original)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def test_other_thread_can_set_limit_after_fit(wave, pool):
    def get_limits_inside_block():
        with threadpool_limits(2):
            return get_limits()

    fs.additive_model(*wave)
    assert pool.submit(get_limits_inside_block).result() == {2}
    assert get_limits() == {3}


def test_limit_lasts_until_last_overlapping_fit_exits(pool):
    with ExitStack() as second_fit:
        with limit_blas_threads():
            assert get_limits() == {1}
            pool.submit(second_fit.enter_context, limit_blas_threads()).result()
        during_second_fit = pool.submit(get_limits).result()
        pool.submit(second_fit.close).result()
    assert during_second_fit == {1}
    assert get_limits() == pool.submit(get_limits).result() == {3}


def test_limit_is_restored_after_exception():
    with pytest.raises(KeyboardInterrupt), limit_blas_threads(), limit_blas_threads():
        raise KeyboardInterrupt
    assert get_limits() == {3}


def test_fit_restores_callers_limit():
    with threadpool_limits(2):
        with limit_blas_threads():
            assert get_limits() == {1}
        assert get_limits() == {2}
    assert get_limits() == {3}


def test_fit_does_not_restore_other_threads_expired_limit(pool):
    with ExitStack() as fit:
        with threadpool_limits(2):
            pool.submit(fit.enter_context, limit_blas_threads()).result()
        pool.submit(fit.close).result()
    assert get_limits() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_child_forked_during_other_threads_fit_has_original_limit(pool):
    with ExitStack() as fit:
        pool.submit(fit.enter_context, limit_blas_threads()).result()
        if (child := os.fork()) == 0:
            try:
                history = [get_limits()]
                with limit_blas_threads():
                    history.append(get_limits())
                os._exit(int([*history, get_limits()] != [{3}, {1}, {3}]))
            finally:
                os._exit(2)
        pool.submit(fit.close).result()
    assert os.waitpid(child, 0)[1] == 0
    assert get_limits() == {3}
