"""What a fit reports beyond its curve: joint inference, features, tests and extrapolation."""

import numpy as np

import fastsmooth as fs
from fastsmooth.terms import linear

from ..peers import create_python_timer
from ..races import require_max_error
from .cases import Job, register_case

GRID = np.linspace(25, 65, 200)


@register_case("`smoothing_spline`, then `predict` beyond the ends")
def build_extrapolation(data):
    x_new = 2 * data.x_new - 45
    return Job(lambda: fs.smoothing_spline(data.x, data.y).predict(x_new))


@register_case("`smoothing_spline`, then a simultaneous `interval` and `sample_curves`")
def build_joint_inference(data):
    def fit_and_sample():
        fit = fs.smoothing_spline(data.x, data.y)
        return fit.interval(GRID, simultaneous=True), fit.sample_curves(GRID, size=100, rng=0)

    return Job(fit_and_sample)


@register_case("`local_polynomial`, then peaks, crossings, an integral and a contrast")
def build_curve_features(data):
    def fit_and_describe():
        fit = fs.local_polynomial(data.x, data.y)
        effects = fit.compute_integral(30, 60), fit.compute_contrast(30, 60)
        return fit.find_peaks(), fit.find_crossings(0), effects

    return Job(fit_and_describe)


@register_case("`smoothing_spline`, then `run_diagnostics`")
def build_diagnostics(data):
    return Job(lambda: fs.smoothing_spline(data.x, data.y).run_diagnostics().warnings)


@register_case("`additive_model`, twice, then `compute_anova`")
def build_anova(data):
    def fit_and_compare():
        line = fs.additive_model(data.x, data.y, terms=[linear(0)])
        return fs.compute_anova(line, fs.additive_model(data.x, data.y))

    return Job(fit_and_compare)


@register_case("`linear_regression`, subjects as `groups`")
def build_clustered_regression(data):
    def fit_statsmodels(module):
        model = module.OLS(data.y, module.add_constant(data.table))
        return model.fit(cov_type="cluster", cov_kwds={"groups": data.subject}).params[1:]

    def fit_and_report():
        fit = fs.linear_regression(data.table, data.y, groups=data.subject)
        return (fit.coef, fit.coef_covariance)[0]

    peers = {"statsmodels": create_python_timer("statsmodels.api", fit_statsmodels)}
    return Job(fit_and_report, peers, require_max_error(1e-9))
