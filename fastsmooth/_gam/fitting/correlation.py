"""The dependence between the rows' noise, and the generalised least squares that allows for it.

Along a series the noise is AR(1): rows a gap apart have the correlation r^(gap/median gap). In a
cluster, every two innovations of that process have the intraclass correlation c. A cluster is one
of the user's groups, or else the rows at one time.

Counts and 0/1 outcomes also have sampling noise, which is independent, so only a fraction f of
their variance is AR(1). The sum is fitted as the AR(1) noise with the same variance and the same
long-run variance, which decides the smoothing and the bands. The odds of its correlation are
f·r/(1 − r).
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..basis.sparse import renumber_codes
from ..design import DesignBuilder, ModelDesign
from ..families import Family, Observations, make_working_family
from ..rows.table import InMemoryTable, RowTable, concatenate_rows
from .design_fit import fit_design
from .estimate import Estimate
from .links import Links, select_overlap_rows
from .series import Series, arrange_series
from .sums import add_offset

# This applies to rows whose times nearly tie, and to clusters whose rows nearly agree.
MAX_PAIR_CORRELATION = 1 - 1e-6
CORRELATION_RESOLUTION = 0.01  # This is about the standard error of r on 5,000 rows.
_MIN_HALVED_CORRELATION = 0.2  # So a correlation is halved at most three times.


class Dependence(NamedTuple):
    """The correlation matrix of the noise. By default it is the identity.

    `series` describes some rows, to which `rearrange_rows` adapts it.
    """

    series: Series | None = None
    correlation: float = 0.0  # r
    cluster_size: float = 1.0  # the mean number of rows; without a series, clusters are groups
    intraclass_correlation: float = 0.0  # c
    persistent_fraction: float = 1.0  # f
    links: Links = Links()
    unsolved_correlation: float = 0.0  # a larger r, at which the GEE did not converge

    def __bool__(self) -> bool:
        return bool(self.correlation or self.intraclass_correlation)

    @property
    def working_correlation(self) -> float:
        """The correlation of the AR(1) noise that stands for all of the noise."""
        independent = self.correlation * (1 - self.persistent_fraction)
        return (self.correlation - independent) / (1 - independent)

    def weaken_correlations(self) -> Dependence:
        """Return half of each correlation, or independence if they are weak already."""
        unsolved = max(self.unsolved_correlation, self.correlation)
        if max(self.correlation, self.intraclass_correlation) < _MIN_HALVED_CORRELATION:
            return Dependence(unsolved_correlation=unsolved)
        return self._replace(
            correlation=self.correlation / 2,
            intraclass_correlation=self.intraclass_correlation / 2,
            unsolved_correlation=unsolved,
        )

    def is_close(self, other: Dependence) -> bool:
        """Whether both correlations agree with those of `other`, so that a refit is needless."""
        changes = (
            self.working_correlation - other.working_correlation,
            self.intraclass_correlation - other.intraclass_correlation,
        )
        return max(map(abs, changes)) < CORRELATION_RESOLUTION

    @property
    def order(self) -> Ints | slice:
        return slice(None) if self.series is None else self.series.order

    def rearrange_rows(self, rows: Observations) -> Dependence:
        """Return the same correlations along the same axis, for other `rows` of the table."""
        if self.series is None:
            return self
        return self._replace(series=arrange_series(rows, self.series.axis, self.series.median_gap))

    def relink_table(self, table: RowTable) -> Dependence:
        """Return the dependence for a `table` of the same rows, with other values of y or w."""
        if self.series is None or self.links.boundary_rows is None:
            return self
        return self._replace(links=self.links.read_boundary_rows(table, self.series.axis))

    def annotate_rows(self, rows: Observations) -> Observations:
        """Return the rows in `order`, with the fields from which `Chunks` whitens them."""
        lag_correlation = np.zeros(len(rows.y))
        if self.series is not None:
            lag_correlation = self.working_correlation**self.series.gaps
            lag_correlation = np.minimum(lag_correlation, MAX_PAIR_CORRELATION)
        if self.intraclass_correlation:
            intraclass = np.full(len(rows.y), self.intraclass_correlation)
            if self.series is None:
                assert rows.group is not None
                cluster = renumber_codes(rows.group)
            else:
                cluster = np.unique(self.series.axis.get_times(rows), return_inverse=True)[1]
            rows = rows._replace(cluster=cluster, intraclass_correlation=intraclass)
        return rows.select_rows(self.order)._replace(lag_correlation=lag_correlation)

    def annotate_table(self, table: RowTable) -> RowTable:
        """Apply `annotate_rows` to each partition. Independent rows are left as they are."""
        if not self:
            return table
        if table.partition is not None:
            return table.map(self.annotate_rows)
        return self.links.shuffle_table(table).map(self._link_partition)

    def _link_partition(self, rows: Observations) -> Observations:
        """Annotate a partition, with the overlap row that precedes each of its series."""
        if self.series is None or self.links.boundary_rows is None:
            return self.rearrange_rows(rows).annotate_rows(rows)
        overlap = select_overlap_rows(rows, self.links.boundary_rows, self.series.axis)
        rows = concatenate_rows(overlap, rows)
        dependence = self.rearrange_rows(rows)
        is_overlap = np.arange(len(rows.y))[dependence.order] < len(overlap.y)
        rows = dependence.annotate_rows(rows)
        assert rows.lag_correlation is not None
        return rows._replace(lag_correlation=np.where(is_overlap, np.nan, rows.lag_correlation))

    def fit_whitened(self, design: ModelDesign, family: Family, rows: Observations) -> Estimate:
        """Fit `design` by generalised least squares. `family` is a least-squares family."""
        estimate = fit_design(design, family, InMemoryTable(self.annotate_rows(rows)))
        return estimate._replace(is_whitened=True)


def adapt_designer(designer: DesignBuilder, annotated: RowTable) -> DesignBuilder:
    """Return a designer that eliminates no term whose levels are mixed by whitening."""
    t = designer.eliminated_term
    if t is None or not annotated.reduce(_mixes_levels, designer.terms[t].label_columns[0]):
        return designer
    return designer.without_elimination()


def _mixes_levels(rows: Observations, column: int) -> bool:
    assert rows.lag_correlation is not None
    is_linked = rows.lag_correlation[1:] > 0
    return rows.cluster is not None or bool(np.diff(rows.x[:, column])[is_linked].any())


def find_own_rows(rows: Observations) -> np.ndarray | slice:
    """Return the mask of a partition's rows that are not overlap rows."""
    return slice(None) if rows.lag_correlation is None else ~np.isnan(rows.lag_correlation)


class WorkingModel(NamedTuple):
    """The least-squares problem that a family's deviance is near a fit."""

    estimate: Estimate
    family: Family
    rows: Observations  # with the working response as y, and the working weights as w
    eta: Floats

    @property
    def residuals(self) -> Floats:
        """Pearson's residuals."""
        return (self.rows.y - self.eta) * np.sqrt(self.rows.w)


def linearise_fit(estimate: Estimate, rows: Observations) -> WorkingModel:
    """Return the working model at `estimate`."""
    family, eta = estimate.family, add_offset(estimate.predictor(rows.x), rows)
    return WorkingModel(
        estimate, make_working_family(family), family.linearise_rows(rows, eta), eta
    )
