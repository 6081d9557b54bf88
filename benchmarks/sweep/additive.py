"""Additive models, with each term and family, against the faster of mgcv's two fitters."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, ndtr

import fastsmooth as fs
from fastsmooth import sklearn
from fastsmooth.terms import factor, linear, random, spline, tensor

from ..races import require_error_ratio
from .cases import Job, register_case

X_TERM = "s(x, bs = 'cr', k = K)"
Z_TERM = "s(z, bs = 'cr', k = K)"
R_FRAME = "data.frame(x, y, w = weights, z = table[, 2], f = factor(label), g = factor(subject))"
# These bound the RMS difference at each size. On 30 rows mgcv has 6 basis functions, which cannot
# follow the chirp, so that tolerance rejects only a fit that has lost the curve's shape.
TOLERANCES = (0.6, 0.1, 0.03)
FAMILY_TOLERANCES = (0.2, 0.1, 0.03)


def build_columns(data):
    label = np.array(list("abc"))[data.label]
    return {"x": data.x, "z": data.table[:, 1], "label": label, "subject": data.subject}


def format_formula(data, terms, k=20):
    return f"y ~ {terms.replace('K', str(min(k, data.n // 5)))}"


def create_mgcv_timers(data, terms, *options, y=None, answer="fitted(model)", k=20, **arrays):
    arguments = ", ".join([format_formula(data, terms, k), f"data = {R_FRAME}", *options])
    calls = {"R bam": f"bam({arguments}, discrete = TRUE)"}
    if data.n <= 1000:
        calls["R gam"] = f"gam({arguments}, method = 'REML')"
    y = data.y if y is None else y
    return {
        name: data.create_r_timer(f"model <- {call}; {answer}", "mgcv", y=y, **arrays)
        for name, call in calls.items()
    }


def create_fit_call(data, terms, y=None, **options):
    frame, y = pd.DataFrame(build_columns(data)), data.y if y is None else y
    return lambda: fs.additive_model(frame, y, terms=terms, **options).fitted


@register_case("`additive_model`, default terms, polars with labels")
def build_default_terms(data):
    frame = pl.DataFrame(build_columns(data)).drop("subject")
    return Job(
        lambda: fs.additive_model(frame, data.y).fitted,
        create_mgcv_timers(data, f"{X_TERM} + {Z_TERM} + f"),
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`additive_model`, a curve for each level")
def build_factor_smooth(data):
    return Job(
        create_fit_call(data, [spline("x", by="label")]),
        create_mgcv_timers(data, "f + s(x, bs = 'cr', k = K, by = f)"),
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`additive_model`, periodic, linear and factor terms, weights")
def build_mixed_terms(data):
    terms = [spline("x", period=50), linear("z"), factor("label")]
    options = "weights = w", "knots = list(x = c(20, 70))"
    return Job(
        create_fit_call(data, terms, weights=data.weights),
        create_mgcv_timers(data, "s(x, bs = 'cc', k = K) + z + f", *options),
        # The chirp jumps where the period wraps, and mgcv's 20 knots cannot resolve that.
        data.require_rms_error(0.6, 0.15, 0.15),
    )


@register_case("`additive_model`, monotone")
def build_monotone(data):
    return Job(create_fit_call(data, [spline("x", monotone="decreasing"), factor("label")]))


@register_case("`additive_model`, random intercepts")
def build_random_intercepts(data):
    y = data.y + np.sin(data.subject)
    return Job(
        create_fit_call(data, [spline("x"), random("subject")], y),
        create_mgcv_timers(data, f"{X_TERM} + s(g, bs = 're')", y=y) if data.n <= 1000 else {},
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`additive_model`, tensor")
def build_default_tensor(data):
    """The default basis underfits the chirp, and differs from mgcv's fit by 30% of its SD.

    The two do not solve the same problem, so only `build_fixed_tensor` has a peer.
    """
    return Job(create_fit_call(data, [tensor("x", "z")]))


@register_case("`additive_model`, tensor, given k")
def build_fixed_tensor(data):
    k = min(round(np.sqrt(data.n / 8)) + 2, 10)
    return Job(
        create_fit_call(data, [tensor("x", "z", k=k)]),
        create_mgcv_timers(data, "te(x, z, k = K)", k=k),
        # At n = 1e5 the fits differ by 0.09, and our error from the true curve is twice mgcv's.
        data.require_rms_error(1e-3, 0.01, 0.12),
    )


@register_case("`additive_model`, varying coefficient")
def build_varying_coefficient(data):
    y = data.y + (data.table[:, 1] - 1) * data.truth
    return Job(
        create_fit_call(data, [spline("x", multiplier="z")], y),
        create_mgcv_timers(data, "s(x, bs = 'cr', k = K, by = z)", y=y),
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`additive_model`, random slopes")
def build_random_slopes(data):
    z = data.table[:, 1]
    y = data.y - data.truth + 2 * np.sin(data.subject) + z * np.cos(3 * data.subject)
    call = f"lmer(y ~ z + (z | g), {R_FRAME}, control = lmerControl(calc.derivs = FALSE))"
    return Job(
        create_fit_call(data, [linear("z"), random("subject", slope="z")], y),
        {"R lme4": data.create_r_timer(f"fitted({call})", "lme4", y=y)},
        data.require_rms_error(0.2, 0.05),
    )


@register_case("`additive_model`, random curves")
def build_random_curves(data):
    y = data.y + data.label * np.sin(data.x / 8)
    r_terms = f"{X_TERM} + s(x, f, bs = 'fs', xt = 'cr', k = 6)"
    return Job(
        create_fit_call(data, [spline("x"), spline("x", by="label", random=True)], y),
        create_mgcv_timers(data, r_terms, y=y),
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`additive_model`, isotropic surface")
def build_isotropic_surface(data):
    x, z = data.x / 10, data.table[:, 1]
    truth = 5 * np.exp(-((x - 4) ** 2) / 2 - (z - 3) ** 2 / 4)
    y, coordinates = data.y - data.truth + truth, np.c_[x, z]
    terms = [tensor(0, 1, isotropic=True)]
    return Job(
        lambda: fs.additive_model(coordinates, y, terms=terms).fitted,
        create_mgcv_timers(data, "s(x, z, k = K)", y=y, k=30, x=x),
        require_error_ratio(truth, 1.3),
    )


def register_family(family, r_family, sample_response, link=None):
    @register_case(f"`additive_model`, {family.replace('_', ' ')}{f', {link}' if link else ''}")
    def build_family(data):
        y = 1.0 * sample_response(np.random.default_rng(0), data)
        offset = np.log(data.weights) if family == "poisson" else None
        r_terms = f"{X_TERM} + f" + ("" if offset is None else " + offset(log(w))")
        options = {"family": family, "offset": offset} | ({"link": link} if link else {})
        return Job(
            create_fit_call(data, [spline("x"), factor("label")], y, **options),
            create_mgcv_timers(data, r_terms, f"family = {r_family}", y=y),
            data.require_rms_error(*FAMILY_TOLERANCES),
        )


register_family("binomial", "binomial", lambda rng, data: rng.random(data.n) < expit(2 * data.eta))
register_family(
    "poisson", "poisson", lambda rng, data: rng.poisson(data.weights * np.exp(1 + data.eta))
)
register_family(
    "negative_binomial", "nb()", lambda rng, data: rng.poisson(rng.gamma(3, np.exp(data.eta)))
)
register_family("gamma", "Gamma(log)", lambda rng, data: rng.gamma(4, np.exp(data.eta)))
register_family("tweedie", "tw()", lambda rng, data: rng.gamma(rng.poisson(3 * np.exp(data.eta))))
register_family(
    "beta", "betar()", lambda rng, data: rng.beta(20 * expit(data.eta), 20 * expit(-data.eta))
)
register_family("student_t", "scat()", lambda rng, data: 8 * data.eta + rng.standard_t(4, data.n))
register_family(
    "binomial",
    "binomial('probit')",
    lambda rng, data: rng.random(data.n) < ndtr(data.eta),
    link="probit",
)


@register_case("`additive_model`, quantile")
def build_quantile(data):
    call = f"qgam({format_formula(data, X_TERM)}, data.frame(x, y), 0.9)"
    timer = data.create_r_timer(f"capture.output(model <- {call}); fitted(model)", "qgam")
    return Job(
        create_fit_call(data, [spline("x")], quantile=0.9),
        {"R qgam": timer} if data.n <= 1000 else {},
        data.require_rms_error(0.9, 0.2),
    )


@register_case("`additive_model`, trend and season under correlated noise")
def build_trend_and_season(data):
    noise = np.convolve(data.table[:, 2], np.ones(3), "same")
    y = data.y[data.order] + noise + np.sin(np.arange(data.n) * 0.9)
    terms = [spline(0), spline(0, period=np.timedelta64(7, "D"))]
    return Job(lambda: fs.additive_model(data.days, y, terms=terms).fitted)


@register_case("`additive_model`, then `interval`, `effect` and `summary`")
def build_inference(data):
    def fit_and_summarize():
        fit = fs.additive_model(data.table[:, :2], data.y)
        return [fit.fitted, fit.interval(), fit.effect(0), fit.summary()][0]

    answer = "predict(model, se = TRUE); summary(model); fitted(model)"
    peers = create_mgcv_timers(data, f"{X_TERM} + {Z_TERM}", answer=answer)
    return Job(fit_and_summarize, peers, data.require_rms_error(*TOLERANCES))


@register_case("`additive_model`, Dask arrays in 4 partitions")
def build_dask(data):
    chunk_size = data.n // 4 + 1
    x, y = da.from_array(data.table[:, :2], (chunk_size, -1)), da.from_array(data.y, chunk_size)
    return Job(lambda: fs.additive_model(x, y).predict(x).compute())


@register_case("`additive_model`, subjects as `groups`, then `interval`")
def build_grouped_rows(data):
    y = data.y + np.sin(data.subject)
    return Job(lambda: fs.additive_model(data.x, y, groups=data.subject).interval())


@register_case("`additive_model`, an indicator for missing x")
def build_missing_indicator(data):
    table = data.table[:, :2].copy()
    table[::5, 1] = np.nan
    return Job(lambda: fs.additive_model(table, data.y, nan_policy="indicator").fitted)


@register_case("`sklearn.AdditiveRegressor`, pandas with labels")
def build_regressor(data):
    frame, model = pd.DataFrame(build_columns(data))[["x", "label"]], sklearn.AdditiveRegressor()
    return Job(
        lambda: model.fit(frame, data.y).predict(frame),
        create_mgcv_timers(data, f"{X_TERM} + f", answer="predict(model)"),
        data.require_rms_error(*TOLERANCES),
    )


@register_case("`sklearn.AdditiveClassifier`")
def build_classifier(data):
    x, y, model = data.x[:, None], data.y > 0, sklearn.AdditiveClassifier()
    answer = "predict(model, type = 'response')"
    return Job(
        lambda: model.fit(x, y).predict_proba(x)[:, 1],
        create_mgcv_timers(data, X_TERM, "family = binomial", y=y, answer=answer),
        # On 30 rows the classes are nearly separable, and mgcv's 6 basis functions underfit them.
        require_error_ratio(ndtr(data.truth), 1) if data.n == 30 else data.require_rms_error(0.15),
    )
