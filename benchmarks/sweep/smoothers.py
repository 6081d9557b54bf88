"""The smoothers and linear regression, with each option and member."""

import numpy as np
import pandas as pd
import polars as pl

import fastsmooth as fs

from ..bandwidths import create_kernelsmooth_timer, require_loocv_excess
from ..peers import create_python_timer
from ..races import require_max_error
from .cases import SAME_ESTIMATOR, Job, register_case


def create_kernel_job(data, call, x, degree):
    """Race a fit at a bandwidth of 2 against statsmodels, on a sample of the points."""

    def fit_statsmodels(module):
        estimator, bandwidths = "ll" if degree else "lc", [2.0] * x.shape[1]
        model = module.KernelReg(data.y, x, "c" * x.shape[1], estimator, bandwidths)
        return model.fit(x[: data.sample_size])[0]

    timer = data.create_sampled_timer("statsmodels.nonparametric.api", fit_statsmodels)
    agreement = SAME_ESTIMATOR.select(lambda fitted: np.asarray(fitted)[: data.sample_size])
    return Job(call, {"statsmodels": timer}, agreement)


def create_bandwidth_job(data, call, x, degree, **bounds):
    """Race a selection of bandwidths against kernelsmooth, whose cost is quadratic in n."""
    peers = {"kernelsmooth": create_kernelsmooth_timer(x, data.y, degree)} if data.n <= 1000 else {}
    return Job(call, peers, require_loocv_excess(x, data.y, degree, **bounds))


def create_spline_job(data, call, peers):
    """Race a spline at a given lam, on the sizes at which SciPy and csaps are accurate.

    Their normal equations lose digits on nearly tied x, and are wrong by 4% to 200% at n = 1e5.
    """
    agreement = require_max_error(data.select_by_size(1e-9, 1e-4))
    return Job(call, peers if data.n <= 1000 else {}, agreement)


def create_scipy_spline_timer(data, evaluate):
    """Return a timer of SciPy's equivalent of `fit_spline`, then ``evaluate(module, spline)``."""

    def fit_and_evaluate(module):
        x, y, weights = (column[data.order] for column in (data.x, data.y, data.weights))
        return evaluate(module, module.make_smoothing_spline(x, y, weights, lam=data.lam))

    return create_python_timer("scipy.interpolate", fit_and_evaluate)


def fit_spline(data):
    return fs.smoothing_spline(data.x, data.y, weights=data.weights, lam=data.lam)


def fit_ols(data, module):
    return module.OLS(data.y, module.add_constant(data.table)).fit()


@register_case("`nadaraya_watson`, given bandwidth")
def build_fixed_nadaraya_watson(data):
    return create_kernel_job(
        data, lambda: fs.nadaraya_watson(data.x, data.y, bandwidth=2).fitted, data.x[:, None], 0
    )


@register_case("`nadaraya_watson`, uniform kernel, ties")
def build_uniform_kernel(data):
    code = "ksmooth(tied_x, y, 'box', 4.05, x.points = tied_x)$y"
    return Job(
        lambda: fs.nadaraya_watson(data.tied_x, data.y, bandwidth=2.025, kernel="uniform").fitted,
        {"R": data.create_r_timer(f"{code}[rank(tied_x, ties.method = 'first')]")},
        SAME_ESTIMATOR,
    )


@register_case("`nadaraya_watson`, automatic")
def build_automatic_nadaraya_watson(data):
    """The default criterion is not LOOCV, so our LOOCV may be 1% above the peer's."""
    return create_bandwidth_job(
        data, lambda: fs.nadaraya_watson(data.x, data.y).bandwidth, data.x, 0, lower=-0.01
    )


@register_case("`local_polynomial`, given bandwidth, pandas")
def build_fixed_local_linear(data):
    x, y = pd.Series(data.x), pd.Series(data.y)
    return create_kernel_job(
        data, lambda: fs.local_polynomial(x, y, bandwidth=2).fitted, data.x[:, None], 1
    )


@register_case("`local_polynomial`, LOOCV, polars")
def build_loocv_local_linear(data):
    x, y = pl.Series(data.x), pl.Series(data.y)
    # On 30 rows, kernelsmooth stops at half the optimal bandwidth, with 2.2 times the LOOCV.
    upper = data.select_by_size(1.5, 0.1)
    return create_bandwidth_job(
        data, lambda: fs.local_polynomial(x, y, criterion="loocv").bandwidth, data.x, 1, upper=upper
    )


@register_case("`local_polynomial`, automatic, dates")
def build_local_linear_on_dates(data):
    return Job(lambda: fs.local_polynomial(data.dates, data.y).fitted)


@register_case("`local_polynomial`, automatic, biweight, degree 2, weights")
def build_local_quadratic(data):
    options = {"kernel": "biweight", "degree": 2, "weights": data.weights}
    return Job(lambda: fs.local_polynomial(data.x, data.y, **options).fitted)


@register_case("`local_polynomial`, degree 5, second derivative")
def build_second_derivative(data):
    return Job(
        lambda: fs.local_polynomial(data.x, data.y, degree=5, bandwidth=5).predict(data.x_new, 2)
    )


@register_case("`local_polynomial`, 3 predictors, given bandwidths", max_size=1000)
def build_fixed_surface(data):
    return create_kernel_job(
        data, lambda: fs.local_polynomial(data.table, data.y, bandwidth=2).fitted, data.table, 1
    )


@register_case("`nadaraya_watson`, 3 predictors, automatic", max_size=1000)
def build_automatic_surface(data):
    return create_bandwidth_job(
        data, lambda: fs.nadaraya_watson(data.table, data.y).bandwidth, data.table, 0, lower=-0.01
    )


@register_case("`gradient` on 100 points, 3 predictors")
def build_gradient(data):
    fit = fs.local_polynomial(data.table, data.y, bandwidth=2)

    def compute_gradient(module):
        return module.KernelReg(data.y, data.table, "ccc", "ll", [2.0] * 3).fit(data.table[:100])[1]

    peers = {"statsmodels": create_python_timer("statsmodels.nonparametric.api", compute_gradient)}
    return Job(lambda: fit.gradient(data.table[:100]), peers, SAME_ESTIMATOR)


@register_case("`loess`, degree 1, robust")
def build_robust_loess(data):
    options = {"iterations": 2, "boundary_policy": "noboundary", "scaling_method": "mar"}
    timer = create_python_timer(
        "fastlowess", lambda module: module.Lowess(0.4, delta=0.0, **options).fit(data.x, data.y).y
    )
    return Job(
        lambda: fs.loess(data.x, data.y, span=0.4, degree=1, robust_iterations=2).fitted,
        {"fastlowess": timer} if data.n <= 1000 else {},
        require_max_error(1e-7),
    )


@register_case("`loess`, degree 2, weights, ties")
def build_weighted_loess(data):
    options = "weights = weights, span = 0.6, surface = 'direct', statistics = 'none'"
    timer = data.create_r_timer(f"fitted(loess(y ~ tied_x, {options}))")
    return Job(
        lambda: fs.loess(data.tied_x, data.y, span=0.6, weights=data.weights).fitted,
        {"R": timer} if data.n <= 1000 else {},
        SAME_ESTIMATOR,
    )


@register_case("`loess`, automatic, robust")
def build_automatic_loess(data):
    return Job(lambda: fs.loess(data.x, data.y, robust_iterations=3).fitted)


@register_case("`smoothing_spline`, given lam, weights")
def build_fixed_spline(data):
    x, y, weights = (column[data.order] for column in (data.x, data.y, data.weights))
    options = {"weights": weights, "smooth": 1 / (1 + data.lam)}
    peers = {
        "csaps": create_python_timer("csaps", lambda module: module.csaps(x, y, data.x, **options)),
        "SciPy": create_scipy_spline_timer(data, lambda _, spline: spline(data.x)),
    }
    return create_spline_job(data, lambda: fit_spline(data).fitted, peers)


@register_case("`smoothing_spline`, automatic, ties, pandas")
def build_automatic_spline(data):
    x, y = pd.DataFrame({"x": data.tied_x}), pd.Series(data.y)
    return Job(
        lambda: fs.smoothing_spline(x, y).fitted,
        {"R": data.create_r_timer("fitted(smooth.spline(tied_x, y, all.knots = TRUE))")},
        data.require_rms_error(0.1, 0.02, 0.005),
    )


@register_case("`smoothing_spline`, given df, dates")
def build_spline_at_df(data):
    return Job(
        lambda: fs.smoothing_spline(data.dates, data.y, df=9).fitted,
        {"R": data.create_r_timer("predict(smooth.spline(x, y, df = 9), x)$y")},
        require_max_error(1e-3),  # R uses fewer knots, and matches df approximately.
    )


@register_case("`smoothing_spline`, then `predict` a slope")
def build_spline_slope(data):
    timer = create_scipy_spline_timer(data, lambda _, spline: spline(data.x_new, 1))
    return create_spline_job(
        data, lambda: fit_spline(data).predict(data.x_new, 1), {"SciPy": timer}
    )


@register_case("`smoothing_spline`, then `to_ppoly`")
def build_spline_ppoly(data):
    timer = create_scipy_spline_timer(
        data, lambda module, spline: module.PPoly.from_spline(spline)(45.0)
    )
    return create_spline_job(data, lambda: fit_spline(data).to_ppoly()(45.0), {"SciPy": timer})


@register_case("`smoothing_spline`, then leverages and every score")
def build_spline_scores(data):
    def fit_and_score():
        fit = fs.smoothing_spline(data.x, data.y)
        return fit, fit.df, fit.sigma, fit.loocv, fit.gcv, fit.aicc, fit.summary(), fit.leverage

    # R merges x that are closer than its tolerance, so the curves are compared at R's own x.
    timer = data.create_r_timer("with(smooth.spline(x, y), c(x, y))")
    agreement = data.require_rms_error(0.3, 0.02, 0.005)

    def compare_curves(answer, peer_answer):
        unique_x, fitted = np.split(peer_answer, 2)
        return agreement.compute_difference(answer[0].predict(unique_x), fitted)

    return Job(fit_and_score, {"R": timer}, agreement._replace(compute_difference=compare_curves))


@register_case("`smoothing_spline`, then `standard_error`")
def build_standard_error(data):
    return Job(lambda: fit_spline(data).standard_error(data.x_new))


@register_case("`local_polynomial`, then a prediction `interval`")
def build_prediction_interval(data):
    def compute_interval():
        fit = fs.local_polynomial(data.x, data.y, bandwidth=2)
        return fit.interval(data.x_new, kind="prediction")

    return Job(compute_interval)


@register_case("`loess`, then a confidence `interval`")
def build_confidence_interval(data):
    def predict_with_interval():
        fit = fs.loess(data.x, data.y, span=0.4)
        return (fit.predict(data.x_new), fit.interval(data.x_new))[0]

    code = "predict(loess(y ~ x, span = 0.4, surface = 'direct'), x_new, se = TRUE)$fit"
    peers = {"R": data.create_r_timer(code)} if data.n <= 1000 else {}
    return Job(predict_with_interval, peers, SAME_ESTIMATOR)


@register_case("`linear_regression`, weights")
def build_weighted_regression(data):
    def fit_scikit_learn(module):
        return module.LinearRegression().fit(data.table, data.y, data.weights).predict(data.table)

    return Job(
        lambda: fs.linear_regression(data.table, data.y, weights=data.weights).fitted,
        {
            "scikit-learn": create_python_timer("sklearn.linear_model", fit_scikit_learn),
            "R": data.create_r_timer("fitted(lm(y ~ table, weights = weights))"),
        },
        SAME_ESTIMATOR,
    )


@register_case("`linear_regression`, then `summary`, polars")
def build_regression_summary(data):
    """Each side formats its summary, and answers with the residual standard deviation."""
    frame, y = pl.DataFrame(data.table), pl.Series(data.y)

    def summarize_fit():
        fit = fs.linear_regression(frame, y)
        return (str(fit.summary()), fit.sigma)[1]

    def summarize_ols(module):
        fit = fit_ols(data, module)
        return (str(fit.summary()), np.sqrt(fit.scale))[1]

    code = "report <- summary(lm(y ~ table)); capture.output(report); report$sigma"
    peers = {
        "statsmodels": create_python_timer("statsmodels.api", summarize_ols),
        "R": data.create_r_timer(code),
    }
    return Job(summarize_fit, peers, SAME_ESTIMATOR)


@register_case("`linear_regression`, then `interval`")
def build_regression_interval(data):
    peers = {
        "statsmodels": create_python_timer(
            "statsmodels.api", lambda module: fit_ols(data, module).get_prediction().conf_int().T
        ),
        "R": data.create_r_timer("predict(lm(y ~ table), interval = 'confidence')[, 2:3]"),
    }
    return Job(
        lambda: fs.linear_regression(data.table, data.y).interval(data.table), peers, SAME_ESTIMATOR
    )


@register_case("`linear_regression`, then `loo_residuals`")
def build_loo_residuals(data):
    return Job(
        lambda: fs.linear_regression(data.table, data.y).loo_residuals,
        {"R": data.create_r_timer("rstandard(lm(y ~ table), type = 'predictive')")},
        SAME_ESTIMATOR,
    )


@register_case("`smoothing_spline`, degree 5, then a second derivative")
def build_quintic_spline(data):
    def fit_and_differentiate():
        fit = fs.smoothing_spline(data.x, data.y, degree=5)
        return (fit.fitted, fit.predict(data.x_new, 2))[0]

    code = "fitted(bam(y ~ s(x, bs = 'ps', m = c(4, 3), k = 20), discrete = TRUE))"
    peers = {"R bam": data.create_r_timer(code, "mgcv")}
    return Job(fit_and_differentiate, peers, data.require_rms_error(0.15, 0.03))


@register_case("`smoothing_spline`, automatic degree")
def build_automatic_degree(data):
    return Job(lambda: fs.smoothing_spline(data.x, data.y, degree="auto").fitted)


@register_case("`smoothing_spline`, periodic")
def build_periodic_spline(data):
    code = "fitted(bam(y ~ s(x, bs = 'cc', k = 20), knots = list(x = c(20, 70)), discrete = TRUE))"
    return Job(
        lambda: fs.smoothing_spline(data.x, data.y, period=50).fitted,
        {"R bam": data.create_r_timer(code, "mgcv")},
        data.require_rms_error(0.15),  # mgcv's 20 knots cannot resolve the jump at the wrap.
    )


@register_case("`local_polynomial`, periodic, dates")
def build_periodic_local_linear(data):
    period = np.timedelta64(50, "D")
    return Job(lambda: fs.local_polynomial(data.dates, data.y, period=period).fitted)


@register_case("`loess`, periodic, given df")
def build_periodic_loess(data):
    return Job(lambda: fs.loess(data.x, data.y, period=50, df=8).fitted)


@register_case("`local_polynomial`, given df")
def build_local_linear_at_df(data):
    return Job(lambda: fs.local_polynomial(data.x, data.y, df=8).fitted)


@register_case("`smoothing_spline`, robust, weights")
def build_robust_spline(data):
    y = data.y + 20 * (data.subject == 0)
    return Job(lambda: fs.smoothing_spline(data.x, y, weights=data.weights, robust=True).fitted)


@register_case("`smoothing_spline`, robust, given lam")
def build_fixed_robust_spline(data):
    y = data.y + 20 * (data.subject == 0)
    return Job(lambda: fs.smoothing_spline(data.x, y, lam=data.lam, robust=True).fitted)


@register_case("`smoothing_spline`, adaptive")
def build_adaptive_spline(data):
    code = "fitted(bam(y ~ s(x, bs = 'ad', k = 25), discrete = TRUE))"
    return Job(
        lambda: fs.smoothing_spline(data.x, data.y, adaptive=True).fitted,
        {"R bam": data.create_r_timer(code, "mgcv")},
        data.require_rms_error(0.1, 0.03, 0.01),
    )


@register_case("`smoothing_spline`, correlated noise, then `interval`")
def build_correlated_spline(data):
    y = data.y[data.order] + np.convolve(data.table[:, 2], np.ones(5), "same")
    return Job(lambda: fs.smoothing_spline(data.days, y).interval())


@register_case("`local_polynomial`, then `to_ppoly` at a tolerance")
def build_local_linear_ppoly(data):
    return Job(lambda: fs.local_polynomial(data.x, data.y, bandwidth=2).to_ppoly(1e-3)(45.0))


@register_case("`linear_regression`, labels")
def build_regression_on_labels(data):
    frame = pd.DataFrame({"x": data.x, "label": np.array(list("abc"))[data.label]})
    peers = {"R": data.create_r_timer("fitted(lm(y ~ x + factor(letters[label + 1])))")}
    return Job(lambda: fs.linear_regression(frame, data.y).fitted, peers, SAME_ESTIMATOR)
