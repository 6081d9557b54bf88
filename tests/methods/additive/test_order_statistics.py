"""Histograms and order statistics over partitions, compared with sorting."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.internals import order_statistics

RNG = np.random.default_rng(0)
SAMPLES = {
    "normal": RNG.normal(size=3000),
    "offset": 1e9 + RNG.random(3000),
    "wide": RNG.choice([-1, 1], 3000) * RNG.lognormal(0, 40, 3000),
    "tied": RNG.normal(size=3000).round(),
    "mostly zero": np.where(RNG.random(3000) < 0.7, 0, RNG.random(3000)),
}


class SplitTable:
    """One column in three partitions, of which one has only NaN."""

    partition = None

    def __init__(self, values):
        self.partitions = [[part] for part in np.split(np.append(np.nan, values), [1, 700])]

    def reduce(self, function, *args, merge):
        return reduce(merge, (function(partition, *args) for partition in self.partitions))


@pytest.fixture
def limit_bins(monkeypatch):
    monkeypatch.setattr(order_statistics, "_MAX_BIN_COUNT", 64)


@pytest.mark.usefixtures("limit_bins")
@pytest.mark.parametrize("name", SAMPLES)
def test_histogram_ignores_partitions(name):
    values, w = SAMPLES[name], np.linspace(1, 2, 3000)
    make_histogram, splits = order_statistics.Histogram.from_values, [0, 1, 40, 40, 2000]
    parts = map(make_histogram, np.split(values, splits), np.split(w, splits), strict=True)
    actual, expected = (
        reduce(order_statistics.Histogram.merge_summary, parts),
        make_histogram(values, w),
    )
    assert len(expected.minima) <= 64
    assert_array_equal(actual[:2], expected[:2])
    assert_allclose(actual.sums, expected.sums, rtol=1e-12)
    assert expected.compute_average(expected.means) == pytest.approx(np.average(values, weights=w))


@pytest.mark.usefixtures("limit_bins")
@pytest.mark.parametrize("name", SAMPLES)
def test_selection_by_rank_is_exact(name):
    table, ranks = SplitTable(SAMPLES[name]), [0, 7, 1500, 2999]
    actual = order_statistics.select_by_rank(table, [(0, rank) for rank in ranks])
    assert_array_equal(actual, np.sort(SAMPLES[name])[ranks])


@pytest.mark.parametrize("name", SAMPLES)
def test_predictive_quantiles_use_weibull_positions(name):
    levels = np.linspace(0, 1, 41)
    histogram = order_statistics.Histogram.from_values(SAMPLES[name])
    expected = np.quantile(SAMPLES[name], levels, method="weibull")
    assert_allclose(histogram.compute_predictive_quantiles(levels), expected, rtol=1e-9, atol=1e-12)
