import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastsmooth as fs
from tests.internals import compute_true_curve, main, simulate_sample


@pytest.mark.slow
def test_study_prints_results_and_saves_plot(capsys, tmp_path):
    main(["--n", "300", "--seed", "4", "--plot", str(tmp_path / "study.png")])
    text, (x, y) = capsys.readouterr().out, simulate_sample(300, 4)
    assert f"bandwidth {fs.nadaraya_watson(x, y).bandwidth:.4g} in " in text
    row = next(line for line in text.splitlines() if line.startswith("smoothing_spline"))
    error = np.mean((fs.smoothing_spline(x, y).predict(x) - compute_true_curve(x)) ** 2)
    assert float(row.split()[5]) == pytest.approx(error, rel=0.01)
    assert error < 0.002
    assert plt.imread(tmp_path / "study.png").std() > 0.05


@pytest.mark.slow
def test_runs_as_module():
    command = [sys.executable, "-m", "fastsmooth", "--help"]
    assert "--seed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--n", "1"], "--n must be 5 or more, not 1"),
        (["--seed", "-1"], "--seed must be 0 or more, not -1"),
        (["--n", "5", "--plot", "absent/study.png"], "cannot save"),
    ],
)
def test_rejects_invalid_options(options, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(options)
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_missing_matplotlib_fails_before_study():
    # A new process is needed, because another test may already have resolved the lazy import.
    script = """
import sys
sys.modules["matplotlib"] = None
from fastsmooth.__main__ import main
main(["--plot", "study.png"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install matplotlib" in result.stderr
    assert not result.stdout
