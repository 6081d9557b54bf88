"""`decompose_series`, and the validation of its options."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._data.options import check_choice, check_flag
from ..._data.sample import Sample, read_sample
from ..._data.standardise import convert_to_wall_clock, find_sort_order, standardise_sample
from ..._data.text import format_value
from ..._data.units import Axis
from ..._data.zones import SECONDS_PER_DAY
from .fit import METHOD_NAME, DecompositionFit, make_rows
from .model import MAX_PERIOD, MAX_SEASON_COUNT, MIN_PERIOD, NYQUIST_TOLERANCE, check_state_size
from .selection import select_decomposition
from .timeline import Timeline
from .transform import MODELS, MULTIPLICATIVE

# With monthly dates, a period within this fraction of whole months, such as 365 days, is those.
_MONTH_TOLERANCE = 0.015


def decompose_series(
    x: ArrayLike,
    y: ArrayLike,
    *,
    periods: Any = None,
    model: str = "auto",
    robust: bool = False,
    weights: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> DecompositionFit:
    """Split a series into a trend, seasons that may drift, and a remainder.

    The trend is a random walk plus an integrated one. Each season is a sum of harmonics whose
    amplitudes are random walks. The remainder is AR(1) noise plus white noise. Their variances
    are estimated from the rows, so there is no window to choose.

    Parameters
    ----------
    x : array_like, shape (n,)
        Numbers, datetimes or timedeltas, in any order, and with any gaps or ties. Monthly and
        quarterly dates count as evenly spaced. Times in a zone follow its wall clock, unless none
        of the given `periods` is a whole number of days.
    y : array_like, shape (n,)
    periods : number or timedelta, or a sequence of them, optional
        The length of each season in the units of x, which need not be a whole number of rows. An
        empty sequence gives no season. By default up to four are found, and there may be none. A
        period needs three cycles to be found, or two if it is a conventional one such as a year.
    model : {"auto", "additive", "multiplicative"}
        A multiplicative model decomposes log y. "auto" chooses it if y is positive and its
        likelihood is clearly higher.
    robust : bool
        Whether to give no weight to outliers, which then stay in the remainder.
    weights : array_like, shape (n,), optional
        The inverse variances of the white noise, up to a constant.
    nan_policy : {"raise", "omit"}
        Whether a row with a missing value is an error, or is skipped.

    Returns
    -------
    DecompositionFit
        A `Fit` with `periods`, `model`, `trend`, `seasonal` and `residuals`.

    Examples
    --------
    >>> import numpy as np, fastsmooth as fs
    >>> t = np.arange(144)
    >>> noise = np.random.default_rng(0).normal(0, 0.02, 144)
    >>> fit = fs.decompose_series(t, np.exp(t / 70 + 0.2 * np.sin(2 * np.pi * t / 12) + noise))
    >>> fit
    <decompose_series fit of 144 rows: periods=[12], model=multiplicative>
    >>> fit.seasonal[0, :4].round(1)
    array([1. , 1.1, 1.2, 1.2])
    """
    check_choice(model, ("auto", *MODELS), "model")
    robust = check_flag(robust, "robust")
    sample = read_sample(x, y, weights, nan_policy)
    if sample.x.shape[1] > 1:
        raise ValueError(f"x has {sample.x.shape[1]} columns; pass only the time of each row")
    check_state_size(len(sample.y), ())
    if model == MULTIPLICATIVE and sample.y.min() <= 0:
        raise ValueError(
            f"model='multiplicative' needs positive y, but y has the value {sample.y.min():g}; "
            "use model='additive'"
        )
    lengths = None if periods is None else _read_periods(periods, sample.axis)
    follows_days = not lengths or any(length % SECONDS_PER_DAY == 0 for length in lengths)
    if len(sample.axis.zones) == 1 and follows_days:
        sample = convert_to_wall_clock(sample, SECONDS_PER_DAY)
    sample = _standardise_rows(sample)
    timeline = Timeline.from_rows(sample.x[:, 0], sample.axis)
    decomposition = select_decomposition(
        make_rows(sample, timeline),
        None if lengths is None else _convert_periods(lengths, timeline),
        model,
        timeline.list_conventional_periods(),
        robust=robust,
    )
    return DecompositionFit(METHOD_NAME, sample, None, timeline, decomposition)


def _standardise_rows(sample: Sample) -> Sample:
    """Sort and scale the rows, but do not centre y, whose logarithm may be needed."""
    order = find_sort_order(sample.x[:, 0])
    y = sample.y.copy() if order is None else sample.y[order]
    return standardise_sample(sample)._replace(y=y, y_offset=0.0)


def _read_periods(periods: Any, axis: Axis) -> list[float]:
    """Return ascending lengths in the user's numbers, or in seconds."""
    is_sequence = isinstance(periods, list | tuple | range) or np.ndim(periods) > 0
    items = list(periods) if is_sequence else [periods]
    if len(items) > MAX_SEASON_COUNT:
        raise ValueError(f"periods has {len(items)} values; pass at most {MAX_SEASON_COUNT}")
    return sorted(axis.read_duration(item, "periods") for item in items)


def _convert_periods(lengths: list[float], timeline: Timeline) -> list[float]:
    """Return the periods in spacings, after checking that the rows can show each."""
    periods: list[float] = []
    for length in lengths:
        period = length / timeline.spacing_length
        if timeline.month_offset is not None and abs(round(period) / period - 1) < _MONTH_TOLERANCE:
            period = float(round(period))
        minimum = 2 * (1 - NYQUIST_TOLERANCE) if timeline.is_lattice else MIN_PERIOD
        if not minimum <= period <= MAX_PERIOD or period in periods:
            axis = timeline.axis.with_unit(1.0)
            value, spacing = (
                format_value(axis.decode_length(v)) for v in (length, timeline.spacing_length)
            )
            if period in periods:
                raise ValueError(f"periods has the value {value} twice; pass each period once")
            raise ValueError(
                f"periods has the value {value}, but the spacing of x is {spacing}; pass from "
                f"{minimum:.2g} to {MAX_PERIOD:g} spacings, in the units of x"
            )
        periods.append(period)
    return periods
