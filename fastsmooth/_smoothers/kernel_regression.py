"""Nadaraya-Watson and local polynomials: `local` for one predictor, and `surface` for several."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from .._data.sample import read_sample
from .._storage.archive import Archive
from .._storage.header import require
from . import driver
from .local.polynomial import LocalFit, LocalPolynomial
from .surface.fit import Surface, SurfaceFit, check_surface_options, fit_surface


def _fit_kernel_regression(
    name: str, *, x: Any, y: Any, weights: Any, nan_policy: str, progress: bool, **options: Any
) -> LocalFit | SurfaceFit:
    """Fit the method `name`, given every argument of its public function."""
    sample = read_sample(x, y, weights, nan_policy)
    if len(sample.predictors.axes) > 1:
        surface = Surface.from_options(name, sample.predictors, **options)
        return fit_surface(surface, sample, progress=progress)
    method = LocalPolynomial.from_options(name, sample.predictors, **options)
    return driver.fit_curve(LocalFit, method, sample, progress=progress)


def read_kernel_fit(archive: Archive) -> LocalFit | SurfaceFit:
    """Load a kernel regression, on one predictor or several, from a file."""
    fit: LocalFit | SurfaceFit
    column_count = len(archive.header.read_list("columns"))
    if column_count > 1:
        fit = SurfaceFit._load_archive(Surface, archive)
        check_surface_options(fit._method, column_count)
    else:
        fit = LocalFit._load_archive(LocalPolynomial, archive)
    require(fit.method == "local_polynomial" or not fit.degree, "nadaraya_watson has degree 0")
    return fit


def local_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    *,
    degree: int = 1,
    bandwidth: Any = None,
    kernel: str = "gaussian",
    df: float | None = None,
    period: Any = None,
    criterion: str = "auto",
    correlation: float | None = None,
    candidates: Any = None,
    algorithm: Literal["auto", "direct"] = "auto",
    extrapolation: str | None = None,
    weights: ArrayLike | None = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    progress: bool = False,
) -> LocalFit | SurfaceFit:
    """Fit a polynomial around each point, by kernel-weighted least squares.

    The curve at z is p(z), where the polynomial p minimises
    Σ wᵢ·K((z − xᵢ)/bandwidth)·(yᵢ − p(xᵢ))². Where the rows in the window cannot determine
    `degree`, p has the highest degree that they do determine.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
        Numbers, datetimes or timedeltas, in any order; or a dataframe of up to 32 such columns.
    y : array_like, shape (n,)
    degree : int
        From 0 to 5, or to 2 with several predictors.
    bandwidth : float, timedelta, or one per column, optional
        The Gaussian's standard deviation, or another kernel's half-width. It is a timedelta
        where x holds times. By default it is chosen from the data.
    kernel : str
        "gaussian", "uniform", "triangular", "epanechnikov", "biweight", "triweight" or "tricube".
    df : float, optional
        The target effective degrees of freedom, in place of a bandwidth; for one predictor.
    period : float or timedelta, optional
        The length after which x wraps around, such as 24 for hours or 360 for directions. The
        rows repeat with it, and a bandwidth is at most the period. For one predictor.
    criterion : {"auto", "loocv", "gcv", "aicc"}
        The score to minimise. "auto" is based on exact leave-one-out errors, and allows for
        correlated noise, duplicate rows and isolated x. The others are the textbook scores.
    correlation : float, optional
        Of the noise in neighbouring rows, from 0 to below 1, for "auto" and for the intervals.
        By default it is estimated.
    candidates : array_like, optional
        Bandwidths to choose among, in place of a global search.
    algorithm : {"auto", "direct"}
        "auto" takes linear time for one predictor. "direct" sums over every row in each window,
        and gives the same numbers at the same bandwidth. Its search never bins the rows of a
        long curve, so its default bandwidth may differ by a few percent.
    extrapolation : {"damped", "model", "constant", "nan"}, optional
        The curve in wide gaps of x and beyond its ends. "damped" lets the slope decay, and is the
        default if the smoothing is automatic. "model" is the textbook estimator, and the default
        otherwise. "constant" and "nan" damp the gaps, and give the end values or NaN beyond them.
        With several predictors, it applies beyond the bounding box of the rows.
    weights : array_like, shape (n,), optional
        Non-negative. A row of zero weight is left out of the fit, but gets a fitted value.
    nan_policy : {"raise", "omit"}
        Whether rows with a missing value are an error, or are skipped.
    progress : bool
        Show a progress bar during the search.

    Returns
    -------
    LocalFit, or SurfaceFit with several predictors

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 1, 50)
    >>> fit = local_polynomial(x, x**2, degree=2, bandwidth=0.1)
    >>> print(fit.predict([0.25, 0.5], deriv=1).round(9))
    [0.5 1. ]
    """
    return _fit_kernel_regression("local_polynomial", **locals())


def nadaraya_watson(
    x: ArrayLike,
    y: ArrayLike,
    *,
    bandwidth: Any = None,
    kernel: str = "gaussian",
    df: float | None = None,
    period: Any = None,
    criterion: str = "auto",
    correlation: float | None = None,
    candidates: Any = None,
    algorithm: Literal["auto", "direct"] = "auto",
    extrapolation: str | None = None,
    weights: ArrayLike | None = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    progress: bool = False,
) -> LocalFit | SurfaceFit:
    """Smooth by a kernel-weighted mean, with the bandwidth chosen by leave-one-out error.

    The curve at z is Σ wᵢKᵢyᵢ / Σ wᵢKᵢ, with Kᵢ = K((z − xᵢ)/bandwidth). This is
    `local_polynomial` of degree 0, and takes its parameters. With the Gaussian kernel and
    independent noise, the default criterion is plain LOOCV.

    Returns
    -------
    LocalFit, or SurfaceFit with several predictors

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(500)
    >>> fit = nadaraya_watson(x, np.sin(6 * x) + 0.1 * rng.standard_normal(500))
    >>> print(f"{fit.bandwidth:.2f} {fit.sigma:.1f}")
    0.02 0.1
    """
    return _fit_kernel_regression("nadaraya_watson", **locals())
