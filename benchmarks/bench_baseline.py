"""A baseline with nothing to tune, against one call of pybaselines' `arpls` at its best lam."""

import pytest

from .baselines import MAX_ERROR_RATIO, SPECTRA, fit_one_sided, simulate_spectrum, tune_arpls
from .peers import create_python_timer
from .races import Peer, require_error_ratio


@pytest.mark.parametrize("n", [200, 2000, 100_000])
def test_baseline(run_race, n):
    """The target is at most five times the time of `arpls`, which chooses nothing."""
    spectrum = SPECTRA["200 rows" if n == 200 else "narrow"]._replace(row_count=n)
    x, y, truth = simulate_spectrum(spectrum, "humped", 100)
    _, lam = tune_arpls(x, y, truth)
    timer = create_python_timer(
        "pybaselines", lambda module: module.Baseline(x).arpls(y, lam=lam)[0]
    )
    run_race(
        f"baseline under peaks, n = {n:,}",
        lambda: fit_one_sided(x, y),
        Peer("pybaselines arpls", timer, require_error_ratio(truth, MAX_ERROR_RATIO), 1 / 5),
    )
