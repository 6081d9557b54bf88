"""The result of `additive_model`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.options import check_confidence_level
from .._linear.report import CoefficientTable
from .._runtime.blas import limit_blas_threads
from .._runtime.jit import Floats
from .._select.leave_one_out import RowResults
from .._storage.archive import Archive, Contents
from .inputs.reading import ColumnMask
from .results import effects, report, serialization
from .results.comparison_mixin import AdditiveComparisonMixin
from .results.curve_mixin import AdditiveCurveMixin
from .results.damping import Damping, SupportGetter
from .results.effects import Effect
from .results.kept_rows import KeptRows
from .results.model import TermModel
from .results.plot_mixin import AdditivePlotMixin
from .results.report import TermTable
from .results.scores import Scores
from .results.uncertainty import DeferredUncertainty, Uncertainty
from .results.variance_components import VarianceTable, make_variance_table

# In a summary, "df" and "Scale est." are taken.
_PARAMETER_LABELS = {"df": "t df", "scale": "t scale"}

type RowScores = tuple[KeptRows | Scores, Uncertainty | DeferredUncertainty]


@dataclass(eq=False, repr=False)
class AdditiveFit(AdditiveCurveMixin, AdditiveComparisonMixin, AdditivePlotMixin):
    """The result of `additive_model`: a `Fit`, with each term's effect and test.

    Predictions, residuals and intervals are on the scale of y, and effects on that of the link.
    Errors are those of the Bayesian posterior, which allows for smoothing bias on average along a
    curve, with a sandwich for uneven or clustered noise. Leave-one-out residuals keep the penalties
    fixed; they are exact for independent Gaussian noise, and otherwise approximate.

    A fit to a Dask collection, or a loaded fit, holds no rows, and so has no per-row values.

    Attributes
    ----------
    family, link : str
    quantile : float or None
    correlation : float
        Of the noise at the median spacing in time; 0 if it was taken to be independent.
    variance : str
        "auto", or "constant" for the classical errors and intervals.
    extrapolation : str
        How the smooth terms continue away from the rows: "damped", "model", "constant" or "nan".
    """

    family: str
    quantile: float | None
    correlation: float
    # A new fit in memory calls each of its sources on first use, as fitted values need none.
    _model_source: TermModel | Callable[[], TermModel]
    _used: ColumnMask
    # With `Scores`, the sample holds only each column's range, and there is no `_mean`.
    _score_source: RowScores | Callable[[TermModel], RowScores]
    variance: str
    _mean: Floats | None  # at the sample's rows, in internal units
    extrapolation: str = "model"
    _damping_source: Sequence[Damping] | SupportGetter = ()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the sources' results, which are far smaller than the sources."""
        return super().__getstate__() | {
            "_model_source": self._mean_model,
            "_score_source": self._row_scores,
            "_damping_source": self._dampings,
        }

    @property
    def _mean_model(self) -> TermModel:  # type: ignore[override]
        """This serves only point estimates. Errors come from `_model`."""
        if callable(model := self._model_source):
            with limit_blas_threads():
                model = vars(self)["_model_source"] = model()
        return model

    @property
    def _row_scores(self) -> RowScores:
        if callable(scores := self._score_source):
            with limit_blas_threads():
                scores = vars(self)["_score_source"] = scores(self._mean_model)
        return scores

    @property
    def _scores(self) -> KeptRows | Scores:  # type: ignore[override]
        return self._row_scores[0]

    @property
    def _uncertainty(self) -> Uncertainty | DeferredUncertainty:  # type: ignore[override]
        return self._row_scores[1]

    def _get_settings(self) -> dict[str, Any]:
        target = {"family": self.family} if self.quantile is None else {"quantile": self.quantile}
        return {"terms": self.terms, **target}

    @property
    def terms(self) -> tuple[str, ...]:
        """The terms' names, such as ``"spline(age)"``."""
        return tuple(term.title(self._sample.column_names) for term in self._mean_model.terms)

    def _serialise(self) -> Contents:
        options = self.family, self.quantile, self.correlation
        uncertainty = Uncertainty(self._model, self._uncertainty.noise, self._uncertainty.aliases)
        parts = serialization.FitFields(
            self._sample, None, *options, self._model, self._used, self._scores,
            self.variance, uncertainty, self.extrapolation, self._dampings,
        )  # fmt: skip
        return serialization.describe_fit(parts)

    @classmethod
    def _from_archive(cls, archive: Archive) -> AdditiveFit:
        fit = serialization.read_fit(archive)
        return cls(
            "additive_model", fit.sample, None, fit.family, fit.quantile, fit.correlation,
            fit.model, fit.used, (fit.scores, fit.uncertainty), fit.variance, None,
            fit.extrapolation, fit.dampings,
        )  # fmt: skip

    @property
    def _row_count(self) -> int:
        return self._scores.row_count

    # Values at the rows.

    @cached_property
    def _zero_weight_results(self) -> tuple[Any, Any]:
        if (rows := self._sample.zero_weight) is None:
            return None, None
        offsets = self._kept_rows.offsets
        offset = None if offsets is None else offsets[rows.input_indices]
        fitted = self._default_pipeline.run_encoded(rows.x, offset)
        return fitted, rows.y - fitted

    def _compute_mean(self) -> Floats:
        """Return the fitted values of the sample's rows, in internal units."""
        if self._mean is None:
            _ = self._kept_rows  # This raises the error for a fit without rows.
        assert self._mean is not None
        return self._mean

    @cached_property
    def fitted(self) -> Floats:
        """The mean or quantile of y at each row."""
        values = self._compute_mean() + self._sample.y_offset
        return self._restore_input_order(values, self._zero_weight_results[0])

    @cached_property
    def residuals(self) -> Floats:
        """y less the fitted value."""
        values = self._sample.y - self._compute_mean()
        return self._restore_input_order(values, self._zero_weight_results[1])

    def _compute_row_results(self) -> RowResults:
        return self._kept_rows.results

    # Summaries.

    def _compute_score(self, criterion: str, noise: Any = None) -> float:
        if noise is None:
            return getattr(self._scores.criteria, criterion)
        return super()._compute_score(criterion, noise)

    @property
    def df(self) -> float:
        """The effective degrees of freedom, intercept included: the sum of the leverages."""
        return float(1 + self._mean_model.df.sum())

    @property
    def sigma(self) -> float:
        """√φ at unit weight: the Gaussian noise, or the gamma's coefficient of variation.

        For counts, it is how many times wider than the family's their spread is, and at least 1.
        If the variance is uneven, it is the root mean square over the rows.
        For Student's t it is the scale, and for a quantile the size of the residuals.
        """
        if self.quantile is not None:
            return self._scores.criteria.sigma
        model = self._mean_model
        return float(np.sqrt(model.scale * self._sample.w_unit * model.family.deviance_unit))

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self._mean_model.family.link.name

    @property
    def family_parameters(self) -> dict[str, float]:
        """The estimated parameters of the family, by name. Other families have none.

        Tweedie's are ``power`` and ``dispersion``, for the variance dispersion·μ^power/w. The
        beta's is ``precision``, for the variance μ(1 − μ)/(1 + precision). Student's t has ``df``,
        from 2 to 1,000, and ``scale`` at unit weight. The negative binomial has ``theta``.
        """
        return self._mean_model.family.report_parameters(self.sigma**2)

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ, whose variance is μ + μ²/θ; None in other families."""
        return self._mean_model.family.parameters.get("theta")

    @cached_property
    def intercept(self) -> float:
        """The linear predictor where every effect is zero."""
        weights = report.make_intercept_row(self._mean_model)
        return float(weights @ self._mean_model.coefficients) + self._sample.y_offset

    @cached_property
    def coef(self) -> Floats:
        """The coefficients of the linear and factor terms, in the order of `coef_table`.

        With times, slopes are per second. A reference level or an aliased column has none.
        """
        estimates = self.coef_table().estimate[1:]
        estimates.flags.writeable = False
        return estimates

    @cached_property
    def coef_covariance(self) -> Floats:
        """The covariance matrix of `coef`, with the same allowance for the noise as the bands."""
        errors = self.coef_table().standard_error[1:]
        covariance = report.compute_parametric_covariance(self._model, errors)
        covariance.flags.writeable = False
        return covariance

    def coef_table(self, level: float = 0.95) -> CoefficientTable:
        """The intercept and `coef`, each with its standard error, t, p and confidence interval.

        They are on the scale of the link. As in R, this intercept is the linear predictor where the
        linear columns are zero, and so differs from `intercept`. If the dispersion is known, t is
        referred to the normal distribution.

        Parameters
        ----------
        level : float
            The probability that an interval covers its coefficient, between 0 and 1.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> table = fs.additive_model(list("aaabbb"), [1, 2, 3, 5, 6, 7]).coef_table()
        >>> table.name, table.estimate.round(6)
        (('(Intercept)', 'xb'), array([2., 4.]))
        """
        check_confidence_level(level)
        return report.make_parametric_table(self._model, self._sample, level)

    @property
    def lam(self) -> dict[str, Any]:
        """The smoothing parameter λ of each penalised term, by its name.

        The fit minimises the deviance plus λ·∫f″² for each curve, in the units of x and of the
        weights, as `smoothing_spline` does. A random intercept's λ is φ over its variance. A term
        with several has an array: one for each column of a tensor, within each level of `by`.
        """
        if (lam := self._scores.lam) is None:
            raise ValueError("a version 1 file lacks lam; fit the model again")
        pairs = zip(self.terms, lam, strict=True)
        return {name: v.item() if len(v) == 1 else v.copy() for name, v in pairs if len(v)}

    @cached_property
    def variance_components(self) -> VarianceTable:
        """The standard deviations of the random terms and of the noise, with 95% intervals.

        Those of random terms are on the scale of the link. A random slope also has a row for its
        correlation with the intercept, which is given where its column is zero; for dates, at
        their mean, with the slope per second.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> terms = [fs.terms.random(0)]
        >>> fit = fs.additive_model(list("aabbcc"), [0, 2, 3, 5, 6, 8], terms=terms)
        >>> fit.variance_components.sd.round(1)
        array([2.8, 1.4])
        """
        sigma = self.sigma if self.quantile is None else None
        return make_variance_table(
            self._model, self.terms, sigma, self.correlation, self._row_count
        )

    @property
    def deviance(self) -> float:
        """Twice the log likelihood's shortfall from a perfect fit, times φ.

        That is Σwe² in the Gaussian family. For a quantile, it is twice the check loss.
        """
        return self._scores.deviance * self._mean_model.family.deviance_unit

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept and the offset alone."""
        return self._scores.null_deviance * self._mean_model.family.deviance_unit

    def effect(
        self,
        term: Any,
        at: ArrayLike | None = None,
        *,
        deriv: Any = 0,
        level: float = 0.95,
        per: Any = None,
    ) -> Effect:
        """A term's contribution to the linear predictor, or its slope, with pointwise intervals.

        An effect has a mean of zero over the rows; but a factor's is relative to its reference
        level, and a random term's to the population. With `intercept`, they sum to the predictor.

        Parameters
        ----------
        term : str, int or term
            A name from `terms`, a term from `fastsmooth.terms`, or a column that one term has.
        at : array_like or dataframe, optional
            Points, with a column for each of the term's columns, or a tuple of arrays like
            `Effect.at`. Points without `by` are repeated for each level, and those without a
            multiplier take it as 1; so a flat list always holds values of a curve's own column.
            By default, a grid over the data, or every level.
        deriv : int or pair of int
            1 for the slope, or 2. A tensor takes an order for each of its columns.
        level : float
            The chance that an interval covers its target, between 0 and 1.
        per : timedelta, optional
            As for `predict`.

        Returns
        -------
        Effect

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> x = np.random.default_rng(0).random((500, 2))
        >>> fit = fs.additive_model(x, x[:, 0] ** 2 + x[:, 1])
        >>> fit.effect(0, at=[0.25, 0.5], deriv=1).estimate.round(2)
        array([0.5, 1. ])
        """
        index = effects.find_term(self._model.terms, self._sample, self._used, term)
        return effects.compute_effect(
            self._extrapolated, self._sample, index, at, deriv=deriv, level=level, per=per
        )

    def term_table(self) -> TermTable:
        """Each term's degrees of freedom, and an approximate test that it is zero."""
        return report.make_term_table(self._model, self._scores.tests, self.terms)

    def summary(self) -> str:
        """The coefficients, the smooth terms and the scores, laid out like mgcv's ``summary``."""
        explained = 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else 1.0
        notes = {"Deviance explained": f"{explained:.1%}", "df": self.df}
        if self.quantile is None:
            notes["Scale est."] = self.sigma**2
        notes |= {_PARAMETER_LABELS.get(k, k): v for k, v in self.family_parameters.items()}
        notes["AR(1) correlation"] = self.correlation or None
        target = (
            f"Family: {self.family}" if self.quantile is None else f"Quantile: {self.quantile:g}"
        )
        return report.format_summary(
            self._model, self._sample, self.term_table(), self._scores.row_count, target, notes
        )

    # Plots.

    @property
    def _title(self) -> str:
        """The plot title. It names the quantile, as several are often drawn together."""
        target = "" if self.quantile is None else f" quantile {self.quantile:g},"
        return super()._title.replace(",", f",{target}", 1)
