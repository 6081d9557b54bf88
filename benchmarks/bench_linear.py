"""Linear regression with standard errors and fitted values, against coefficients alone."""

import numpy as np
import pytest

import fastsmooth as fs

from .peers import create_python_timer
from .races import Peer, require_max_error


@pytest.mark.parametrize(
    ("n", "column_count", "sklearn_target", "lstsq_target"),
    [(1_000_000, 20, 3, 3), (100, 3, 3, None), (10_000, 5, None, None), (20_000, 300, None, None)],
)
def test_linear_regression(run_race, n, column_count, sklearn_target, lstsq_target):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, column_count))
    y = 1 + x @ rng.standard_normal(column_count) + rng.standard_normal(n)
    design = np.column_stack([np.ones(n), x])

    def fit_with_errors():
        fit = fs.linear_regression(x, y)
        return (fit.coef, fit.coef_table(), fit.fitted)[0]

    sklearn_timer = create_python_timer(
        "sklearn.linear_model", lambda module: module.LinearRegression().fit(x, y).coef_
    )
    lstsq_timer = create_python_timer("numpy.linalg", lambda module: module.lstsq(design, y)[0][1:])
    run_race(
        f"Linear regression with errors, {n:,} × {column_count}",
        fit_with_errors,
        Peer("scikit-learn", sklearn_timer, require_max_error(1e-12), sklearn_target),
        Peer("NumPy lstsq", lstsq_timer, require_max_error(1e-12), lstsq_target),
    )
