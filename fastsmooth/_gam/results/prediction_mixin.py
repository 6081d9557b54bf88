"""The methods with which an additive model gives values, draws and contrasts at new points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._data.libraries import is_dask
from ..._data.options import check_choice, check_flag
from ..._results.effect import Effect
from ..._results.inference_mixin import EncodedPoints, contrast_points, sample_points
from ..._results.joint import JointDistribution
from ..._results.prediction import (
    DEFAULT_QUERY,
    INTERVAL,
    PREDICTED,
    STANDARD_ERROR,
    Pipeline,
    Query,
    dispatch,
)
from ..._results.prediction_mixin import make_simultaneous
from ..._results.simultaneous import Tube
from ..._results.univariate import UnivariateFit
from ..._runtime.jit import Floats
from ..families.links import IdentityLink
from ..inputs.reading import ColumnMask, make_range_sample
from ..terms import Term
from .damping import Damping, SupportGetter, estimate_dampings
from .effects import find_term
from .extrapolation import ExtrapolatedModel
from .joint import JointModel, exclude_terms, find_contrast_df
from .kept_rows import KeptRows
from .model import TermModel
from .prediction import Target, make_pipeline
from .scores import Scores
from .uncertainty import DeferredUncertainty, Uncertainty

_MAX_CACHED_MODELS = 8  # Each set of excluded terms has its own copy of the covariance.


class AdditivePredictionMixin(UnivariateFit):
    """The part of `AdditiveFit` that answers queries at new points."""

    # These are fields of `AdditiveFit`.
    family: str
    extrapolation: str
    _mean_model: TermModel
    _used: ColumnMask
    _scores: KeptRows | Scores
    _uncertainty: Uncertainty | DeferredUncertainty
    _damping_source: Sequence[Damping] | SupportGetter

    @property
    def _model(self) -> TermModel:
        """The model with its final covariance, which a fit in memory computes on first use."""
        return self._uncertainty.model

    @property
    def _kept_rows(self) -> KeptRows:
        if not isinstance(self._scores, KeptRows):
            raise ValueError(
                "this fit holds no rows, as it was fitted on Dask or loaded from a file; "
                "pass x to predict, standard_error or interval for the values at those rows"
            )
        return self._scores

    @cached_property
    def _dampings(self) -> Sequence[Damping]:
        if self.extrapolation == "model":
            return ()
        source = self._damping_source
        return estimate_dampings(self._mean_model, source) if callable(source) else source

    @cached_property
    def _x_range(self) -> Floats:
        return make_range_sample(self._sample).x

    @cached_property
    def _joint_models(self) -> dict[tuple[tuple[int, ...], bool], JointModel]:
        return {}

    def _get_joint_model(
        self, excluded: tuple[int, ...] = (), *, errors: bool = True
    ) -> JointModel:
        """Return the model without the `excluded` terms. Without `errors`, it serves only means."""
        cache = self._joint_models
        if (cached := cache.get((excluded, errors))) is not None:
            return cached
        model, aliases = self._mean_model, None
        if errors:
            model, aliases = self._model.include_smoothing_error(), self._uncertainty.aliases
        if excluded:
            for t in excluded:
                if aliases is not None:
                    aliases = aliases[~aliases[:, model.get_span(t)].any(axis=1)]
            model = exclude_terms(model, excluded)
        dampings = [damping for damping in self._dampings if damping.term_index not in excluded]
        result = JointModel(
            ExtrapolatedModel(model, dampings, self.extrapolation, self._x_range, aliases)
        )
        if len(cache) >= _MAX_CACHED_MODELS:
            cache.clear()
        return cache.setdefault((excluded, errors), result)

    @property
    def _extrapolated(self) -> ExtrapolatedModel:
        return self._get_joint_model().extrapolated

    def _check_deriv(self, deriv: int) -> None:
        if deriv and (self._sample.x.shape[1] > 1 or self._sample.axis.levels):
            raise ValueError("deriv needs a single numeric predictor; use effect(term, deriv=1)")
        link = self._mean_model.family.link
        max_deriv = 2 if link.is_identity else 1
        if deriv > max_deriv:
            raise ValueError(
                f"deriv must be at most {max_deriv} for a {self.family} model "
                f"with link={link.name!r}, not {deriv}"
            )

    @cached_property
    def _default_target(self) -> Target:
        return Target(self._mean_model.family.link, self._sample.predictors, self._used)

    def _select_target(self, scale: str, exclude_terms: Any) -> Target:
        """Validate the options `scale` and `exclude_terms`."""
        target, model = self._default_target, self._mean_model
        if check_choice(scale, ("response", "link"), "scale") == "link":
            target = target._replace(link=IdentityLink())
        if isinstance(exclude_terms, str | Term) or not np.iterable(exclude_terms):
            exclude_terms = () if exclude_terms is None else [exclude_terms]
        indices = {find_term(model.terms, self._sample, self._used, t) for t in exclude_terms}
        return (
            target.exclude_terms(model, self._sample, tuple(sorted(indices))) if indices else target
        )

    def _make_pipeline(self, query: Query, target: Target | None = None) -> Pipeline:
        target = target or self._default_target
        model = self._get_joint_model(target.excluded, errors=query.outputs != PREDICTED)
        noise = self._uncertainty.noise if query.is_prediction_interval else None
        return make_pipeline(model.extrapolated, self._sample, target, query, noise)

    @cached_property
    def _default_pipeline(self) -> Pipeline:
        """The pipeline of ``predict(x_new)``. It is cached to keep one-point predictions fast."""
        return self._make_pipeline(DEFAULT_QUERY)

    def _encode_points(
        self, x_new: ArrayLike | None, name: str = "x_new", target: Target | None = None
    ) -> EncodedPoints:
        if x_new is None:
            return self._kept_rows.sample.input_x, (self._sample.input_size,)
        return (target or self._default_target).encode_points(x_new, name)

    def _choose_offset(self, x_new: Any, offset: Any) -> Any:
        """Return `offset`. At the fit's own rows, it defaults to theirs."""
        return self._kept_rows.offsets if x_new is None and offset is None else offset

    def _run_query(
        self, query: Query, target: Target | None, x_new: Any, offset: Any, weights: Any = None
    ) -> Any:
        """Answer `query` at `x_new`, or at the input rows if that is None."""
        is_default = query is DEFAULT_QUERY and target is None
        pipeline = self._default_pipeline if is_default else self._make_pipeline(query, target)
        if x_new is None:
            offset = self._choose_offset(x_new, offset)
            pipeline = replace(pipeline, encode=self._encode_points)
        return dispatch(pipeline.run, query.outputs, x_new, offset=offset, weights=weights)

    def predict(
        self,
        x_new: ArrayLike | None = None,
        deriv: int = 0,
        *,
        per: Any = None,
        offset: ArrayLike | None = None,
        scale: str = "response",
        exclude_terms: Any = (),
    ) -> Any:
        """The mean or quantile of y at new points, or with one predictor a derivative.

        Parameters
        ----------
        x_new, deriv, per
            As for `Fit.predict`. A new level of a random term gets the population's value. A Dask
            array gives a lazy array, and a Dask dataframe a lazy series.
        offset : array_like, optional
            One value, or one per point; an index or coordinates must equal those of `x_new`.
            By default it is 0 at new points, which gives a rate per unit of exposure, and the
            fit's own at its own rows.
        scale : {"response", "link"}
            The scale of y, or that of the linear predictor, which includes the offset.
        exclude_terms : term or sequence of terms
            Terms, given as for `effect`, whose effects are set to zero. That leaves a curve's mean
            over the rows, a factor's reference level, and a random term's population. `x_new` may
            omit a column that only these terms use.

        Returns
        -------
        ndarray or float

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> cases, years = [2, 6, 30, 10], np.array([1, 3, 3, 1])
        >>> fit = fs.additive_model(list("aabb"), cases, family="poisson", offset=np.log(years))
        >>> fit.predict(["a", "b"], offset=np.log(10)).round()
        array([ 20., 100.])
        """
        is_plain = scale == "response" and type(exclude_terms) is tuple and not exclude_terms
        target = None if is_plain else self._select_target(scale, exclude_terms)
        return self._run_query(self._make_query(PREDICTED, deriv, per), target, x_new, offset)

    def standard_error(
        self,
        x_new: ArrayLike | None = None,
        deriv: int = 0,
        *,
        per: Any = None,
        offset: ArrayLike | None = None,
        scale: str = "response",
        exclude_terms: Any = (),
    ) -> Any:
        """The pointwise standard error of `predict`, with the same arguments."""
        query = self._make_query(STANDARD_ERROR, deriv, per)
        return self._run_query(query, self._select_target(scale, exclude_terms), x_new, offset)

    def interval(
        self,
        x_new: ArrayLike | None = None,
        level: float = 0.95,
        kind: str = "confidence",
        deriv: int = 0,
        *,
        per: Any = None,
        simultaneous: bool = False,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        scale: str = "response",
        exclude_terms: Any = (),
    ) -> tuple[Any, Any]:
        """As `Fit.interval`, with the options of `predict`. Limits lie in the family's range.

        A prediction interval is for new rows with these `weights` or trials, and by default with
        those of their neighbours. For counts, it holds whole numbers.
        """
        query = self._make_query(INTERVAL, deriv, per, level, kind)
        target = self._select_target(scale, exclude_terms)
        if query.is_prediction_interval and (target.excluded or scale == "link"):
            option = f"exclude_terms={exclude_terms!r}" if target.excluded else "scale='link'"
            raise ValueError(
                f"kind='prediction' is for a new y, which has every term and y's scale; with "
                f"{option}, use kind='confidence'. For a new subject, pass a new level of its "
                "random term"
            )
        if simultaneous is False or not check_flag(simultaneous, "simultaneous"):
            return self._run_query(query, target, x_new, offset, weights)
        if is_dask(x_new):
            raise ValueError("simultaneous=True needs all points at once; call .compute() on x_new")
        x, shape = self._encode_points(x_new, target=target)
        target.number_new_levels((x_new, x))
        query = make_simultaneous(query, x, self._get_joint_model(target.excluded).measure_tube)
        pipeline = self._make_pipeline(query, target)
        pipeline.encode = lambda _: (x, shape)
        lower, upper = pipeline.run(x_new, self._choose_offset(x_new, offset), weights)
        return lower, upper

    # Draws and contrasts.

    def _compute_joint(self, points: Floats, deriv: int) -> JointDistribution:
        link, dof = self._default_target.link, self._model.error_df
        without_offset = np.pad(points, [(0, 0), (0, 1)])
        return self._get_joint_model().compute_joint(without_offset, deriv, link, {}, dof)

    def _measure_tube(self, points: Floats, deriv: int) -> Tube:
        return self._get_joint_model().measure_tube(points, deriv)

    def _append_offset(self, x_new: Any, encoded: EncodedPoints, offset: Any) -> EncodedPoints:
        """Return the `encoded` points, with the offset as their last column."""
        pipeline = replace(self._default_pipeline, encode=lambda _: encoded)
        x, shape, offsets, _ = pipeline.read_points(x_new, 0.0 if offset is None else offset)
        return np.c_[x, offsets], shape

    def sample_curves(
        self,
        x_new: ArrayLike | None = None,
        size: int = 1000,
        *,
        deriv: int = 0,
        per: Any = None,
        rng: Any = None,
        offset: ArrayLike | None = None,
        scale: str = "response",
        exclude_terms: Any = (),
    ) -> Floats:
        """As `Fit.sample_curves`, with the options of `predict`.

        The draws are normal on the scale of the link, so they lie in the family's range. Each new
        level of a random term gets an effect of its own. Like the band, the draws ignore the
        constraint of a monotone term. Dask points are computed, and give a NumPy array.
        """
        query = self._make_query(PREDICTED, deriv, per)
        target = self._select_target(scale, exclude_terms)
        encoded = self._encode_points(x_new, target=target)
        evaluate = partial(
            self._get_joint_model(target.excluded).compute_joint,
            deriv=query.deriv,
            link=target.link,
            new_level_counts=target.number_new_levels((x_new, encoded[0])),
            dof=self._model.error_df,
        )
        points = self._append_offset(x_new, encoded, self._choose_offset(x_new, offset))
        return self._make_pipeline(query).convert_units(sample_points(evaluate, points, size, rng))

    def compute_contrast(
        self,
        x1: ArrayLike | None,
        x2: ArrayLike | None,
        *,
        average: bool = False,
        level: float = 0.95,
        simultaneous: bool = False,
        offset: ArrayLike | None = None,
        scale: str = "response",
        exclude_terms: Any = (),
    ) -> Effect:
        """As `Fit.compute_contrast`, with the options of `predict`.

        Both points of a pair have the same `offset`. If `x1` or `x2` is None, that defaults to the
        fit's own. On the scale of y, errors come from the delta method. With ``scale="link"``, a
        contrast is the log of a rate ratio or of an odds ratio.

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> cases, years = [2, 6, 30, 10], np.array([1, 3, 3, 1])
        >>> fit = fs.additive_model(list("aabb"), cases, family="poisson", offset=np.log(years))
        >>> excess = fit.compute_contrast(None, "a", average=True)
        >>> print(f"{4 * excess.estimate:.0f} ± {4 * excess.standard_error:.0f}")
        32 ± 7
        """
        target = self._select_target(scale, exclude_terms)
        first, second = self._encode_points(x1, "x1", target), self._encode_points(x2, "x2", target)
        counts = target.number_new_levels((x1, first[0]), (x2, second[0]))
        offset = self._choose_offset(x2, self._choose_offset(x1, offset))
        model, sizes = self._get_joint_model(target.excluded), {len(first[0]), len(second[0])}
        if len(sizes - {1}) > 1:  # `contrast_points` reports the mismatch.
            offset, dof = None, np.nan
        else:
            dof = find_contrast_df(model.model, first[0], second[0])
        return contrast_points(
            partial(
                model.compute_joint, deriv=0, link=target.link, new_level_counts=counts, dof=dof
            ),
            (x1, x2),
            (self._append_offset(x1, first, offset), self._append_offset(x2, second, offset)),
            average=average,
            level=level,
            simultaneous=simultaneous,
        )
