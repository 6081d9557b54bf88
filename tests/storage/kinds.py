"""A small fit of every kind, and helpers that save, unpack and repack files."""

import datetime as dt
import io
import json
import zipfile
from functools import cache

import cftime
import numpy as np
import pandas as pd

import fastsmooth as fs

N = 60
rng = np.random.default_rng(0)
U, V = rng.random((2, N))
Y = 5 + np.sin(2 * np.pi * U) + 0.1 * rng.standard_normal(N)
Y_WITH_OUTLIERS = np.where(np.arange(N) % 20 == 7, Y + 9, Y)
PEAK = np.exp(-(((U - 0.5) / 0.05) ** 2)) + 0.01 * rng.standard_normal(N)
Y_WITH_NAN = np.where(np.arange(N) % 13 == 5, np.nan, Y)
NAMED_Y = pd.Series(Y_WITH_NAN, name="load")
WEIGHTS = np.arange(N) % 7 * 30.0  # Some weights are zero.
NOISE = np.convolve(rng.normal(0, 0.1, 179), 0.8 ** np.arange(30), "valid")
SERIES = np.sin(np.arange(150) * np.pi / 24) + NOISE
DURATIONS = pd.to_timedelta(np.round(U * 1e4), "min")
ZONED = pd.Series(pd.Timestamp("2024-03-28", tz="Europe/Paris") + DURATIONS, name="when")
DATES_360_DAY = [cftime.Datetime360Day(2001, 1, 1) + dt.timedelta(days=700 * u) for u in U]
TABLE = pd.DataFrame(
    {"when": ZONED, "größe": 1e3 * V, "site": np.array(list("bca"))[np.arange(N) % 3]}
)
DAY = np.timedelta64(1, "D")
WEIGHTED_OPTIONS = {"weights": WEIGHTS, "nan_policy": "omit"}

# Each entry has the function, x, y and the options. Its key names a fixture in version1/.
KINDS = {
    "nadaraya_watson": (fs.nadaraya_watson, ZONED, NAMED_Y, WEIGHTED_OPTIONS),
    "local_polynomial": (fs.local_polynomial, U, Y, {"degree": 2, "kernel": "biweight", "df": 7}),
    "local_periodic": (fs.local_polynomial, 360 * U - 180, Y, {"period": 360}),
    "local_widest": (fs.nadaraya_watson, 0.7 * V, U, {"period": 0.7, "df": 1}),
    "local_direct": (fs.local_polynomial, DURATIONS, Y, {"bandwidth": DAY, "algorithm": "direct"}),
    "local_huge_integers": (fs.nadaraya_watson, 2**62 + (U * 1e6).astype(int), Y, {}),
    "loess": (fs.loess, U, Y_WITH_OUTLIERS, {"robust_iterations": 2}),
    "loess_as_r": (
        fs.loess,
        U.round(1),
        Y_WITH_OUTLIERS,
        {"span": 0.6, "degree": 1, "robust_iterations": 3},
    ),
    "loess_periodic": (fs.loess, ZONED, Y, {"period": 7 * DAY, "candidates": [0.5, 0.3, 2]}),
    "smoothing_spline": (fs.smoothing_spline, DATES_360_DAY, Y_WITH_NAN, WEIGHTED_OPTIONS),
    "spline_robust": (
        fs.smoothing_spline,
        U,
        Y_WITH_OUTLIERS,
        {"robust": True, "weights": WEIGHTS},
    ),
    "spline_adaptive": (fs.smoothing_spline, 1e3 * U, PEAK, {"adaptive": True}),
    "spline_adaptive_df": (fs.smoothing_spline, U, PEAK, {"adaptive": True, "period": 1, "df": 12}),
    "spline_adaptive_line": (fs.smoothing_spline, U[:9], V[:9], {"adaptive": True}),
    "spline_laps": (fs.smoothing_spline, np.arange(150) * 0.51, NOISE, {"period": 24.5}),
    "spline_correlated": (fs.smoothing_spline, np.arange(150), SERIES, {"correlation": 0.5}),
    "spline_interpolating": (fs.smoothing_spline, U, Y, {"lam": 0}),
    "spline_near_ties": (fs.smoothing_spline, U.round(1) + 1e-11 * V, Y, {"criterion": "aicc"}),
    "surface": (fs.local_polynomial, TABLE[["when", "größe"]], Y_WITH_NAN, WEIGHTED_OPTIONS),
    "surface_given": (fs.nadaraya_watson, np.c_[U, V, 0 * U], Y, {"bandwidth": [0.1, 0.5, 1]}),
    "linear_regression": (
        fs.linear_regression,
        TABLE,
        Y_WITH_NAN,
        {"covariance": "hc3", **WEIGHTED_OPTIONS},
    ),
    "linear_from_zero": (fs.linear_regression, DURATIONS, Y, {"intercept": False}),
}


@cache
def get_fit(kind):
    function, x, y, options = KINDS[kind]
    return function(x, y, **options)


def save_to_bytes(fit):
    file = io.BytesIO()
    fit.save(file)
    return file.getvalue()


def round_trip(fit):
    return fs.load(io.BytesIO(save_to_bytes(fit)))


def unpack_file(data):
    """A file's header and arrays, by NumPy alone."""
    arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
    return json.loads(arrays.pop("header.json")), arrays


def pack_file(header, arrays, *, relist=True, compression=zipfile.ZIP_STORED):
    """Build a file with valid checksums. An array may be given as the bytes of its member."""
    if relist:
        header = header | {"arrays": {name: np.shape(array) for name, array in arrays.items()}}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                member.write(array) if isinstance(array, bytes) else np.save(member, array)
    return file
