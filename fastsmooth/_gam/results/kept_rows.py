"""The rows that a fit in memory keeps, and scores on first use."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._data.sample import Sample
from ..._runtime.jit import Floats, Ints
from ..._select.leave_one_out import RowResults
from ..families import Family, Observations
from ..fitting.quantile import bin_response, compute_null_pinball_deviance, compute_pinball_deviance
from ..inputs.reading import make_observations
from ..rows.table import InMemoryTable
from .final_step import FinalStep
from .likelihood import (
    choose_dispersion,
    compute_quantile_log_likelihood,
    count_parameters,
    sum_information,
    sum_log_densities,
)
from .model import TermModel
from .penalties import convert_lam
from .report import compute_term_tests
from .scores import (
    Criteria,
    compute_criteria,
    compute_leverage,
    compute_null_deviance,
    compute_row_results,
    sum_null_model,
)
from .uncertainty import (
    DeferredUncertainty,
)


class FittedRows(NamedTuple):
    """The rows that the last step fitted, if they were merged or whitened."""

    rows: Observations
    family: Family
    indices: Ints  # of each of the sample's rows in `rows`


@dataclass(eq=False)
class KeptRows:
    """The rows of a fit in memory. It has the attributes of `Scores`, computed on first use."""

    model: TermModel
    workings: FinalStep
    sample: Sample
    offsets: Floats | None  # one per input row
    noise_scale: Floats | None  # as in `Observations`
    eta: Floats  # the linear predictor at the sample's rows
    quantile: float | None
    fitted_rows: FittedRows | None
    uncertainty: DeferredUncertainty

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties."""
        return {field.name: vars(self)[field.name] for field in fields(self)}

    @property
    def observations(self) -> Observations:
        return make_observations(self.sample, self.offsets)._replace(noise_scale=self.noise_scale)

    @property
    def row_count(self) -> int:
        return len(self.eta)

    @cached_property
    def results(self) -> RowResults:
        """The results at each row. Rows that were merged share a leverage."""
        rows, family = self.observations, self.model.family
        if self.fitted_rows is None:
            leverage = compute_leverage(rows, family, self.model, self.workings)
        else:
            fitted, fitted_family, indices = self.fitted_rows
            leverage = compute_leverage(fitted, fitted_family, self.model, self.workings)
            leverage = leverage[indices] * rows.w / np.bincount(indices, rows.w)[indices]
        return compute_row_results(rows, family, self.eta, leverage)

    @cached_property
    def criteria(self) -> Criteria:
        w = self.sample.w
        sums = self.results.compute_sums(w)
        return compute_criteria(sums, self.row_count, w.sum(), self.sample.w_unit)

    @cached_property
    def tests(self) -> Floats:
        return compute_term_tests(self.uncertainty.model, self.workings)

    @cached_property
    def deviance(self) -> float:
        if self.quantile is not None:
            y, w = self.sample.y, self.sample.w
            return compute_pinball_deviance(y - self.eta, w, self.quantile) * self.sample.w_unit
        working = self.model.family.compute_working_values(self.observations, self.eta)
        return working.deviance * self.sample.w_unit

    @cached_property
    def null_deviance(self) -> float:
        rows, family = self.observations, self.model.family
        if self.quantile is None:
            sums = sum_null_model(rows, family, self.model.mean_eta)
            deviance = compute_null_deviance(InMemoryTable(rows), family, self.model.mean_eta, sums)
        else:
            deviance = compute_null_pinball_deviance(bin_response(rows), self.quantile)
        return deviance * self.sample.w_unit

    @property
    def _dispersion(self) -> float:
        """The φ of the likelihood. That of a quantile is its mean loss."""
        deviance = self.deviance / self.sample.w_unit
        if self.quantile is not None:
            return deviance / self.row_count / 2
        return choose_dispersion(self.model.family, deviance, self.row_count)

    @cached_property
    def log_likelihood(self) -> float:
        if self.quantile is not None:
            return compute_quantile_log_likelihood(self.sample.w, self._dispersion, self.quantile)
        return sum_log_densities(self.observations, self.model.family, self.eta, self._dispersion)

    @cached_property
    def parameter_count(self) -> float:
        is_independent = self.fitted_rows is None and self.uncertainty.groups is None
        if is_independent and self.quantile is None:
            return count_parameters(self.model, 0.0, self._dispersion)
        model = self.uncertainty.model
        return count_parameters(
            model, sum_information(self.observations, model, self.eta), self._dispersion
        )

    @property
    def lam(self) -> tuple[Floats, ...]:
        return convert_lam(self.model, self.uncertainty.summary.fit, self.sample.w_unit)

    def compute_partial_residuals(self) -> Floats:
        """Return what a plot adds to each effect: deviance residuals, on the scale of the link."""
        if self.model.family.link.is_identity:
            return self.sample.y - self.eta
        working = self.model.family.compute_working_values(self.observations, self.eta)
        magnitudes = np.sqrt(working.row_deviance.clip(0) / working.weight.mean())
        return np.sign(working.score) * magnitudes
