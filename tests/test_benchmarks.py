"""The performance page matches the stored results, and a race fails if its answers disagree."""

import numpy as np
import pytest

from benchmarks import page, peers, races, records, tables
from benchmarks.timing import Timing

ANSWER = np.array([1.0, 2.0, 4.0])
REQUIREMENTS = [races.require_max_error, races.require_rms_error, races.require_median_error]


def run_race(answer, peer_answer, agreement, target=None):
    peer = races.Peer("peer", lambda _: Timing(3.0, peer_answer), agreement, target)
    return races.race_peer("job", Timing(2.0, answer), peer, budget=0)


def test_page_matches_stored_results():
    for path, text in page.render_pages().items():
        assert path.read_text("utf-8") == text, "run python -m benchmarks.page"


def test_every_module_has_results_and_a_section():
    modules = sorted(path.stem for path in records.RESULTS_DIRECTORY.parent.glob("bench_*.py"))
    assert sorted(path.stem for path in records.RESULTS_DIRECTORY.glob("*.json")) == modules
    assert sorted(module for section in page.SECTIONS for module in section.modules) == modules


def test_results_survive_a_round_trip(tmp_path):
    race = run_race(ANSWER, ANSWER, races.require_max_error(1e-9))
    timings = [records.SweepTiming(30, 1.0, None)]
    sweep = records.SweepResult("case", timings, 9.5, [], ["R"], race.difference)
    measurement = records.Measurement("name", 1.5, "×", 2)
    results = records.ModuleResults("machine", {"R": "4"}, [race], [measurement], [sweep])
    results.save("module", tmp_path)
    assert records.ModuleResults.load("module", tmp_path) == results


def test_agreeing_race_records_ratio_and_difference():
    race = run_race([1, 2.2, 4], ANSWER, races.require_max_error(0.1), target=2)
    row = tables.format_results(records.ModuleResults(races=[race])).splitlines()[-1]
    assert row == "| job | peer | 2 s | 3 s | 1.5× | 2× **missed** | 5e-02 (max ≤ 0.1) |"


@pytest.mark.parametrize("require_error", REQUIREMENTS)
@pytest.mark.parametrize(
    ("answer", "peer_answer"),
    [
        (ANSWER + 0.1, ANSWER),
        ([1, 2, np.nan], ANSWER),
        ([1, 2, np.inf], ANSWER),
        (ANSWER, [1, 2, np.nan]),
        ([1, 2, np.nan], [1, 2, np.nan]),
        (ANSWER, ANSWER[:2]),
        (1.0, np.ones(3)),
        ([], []),
        (None, None),
    ],
)
def test_disagreeing_race_fails(require_error, answer, peer_answer):
    with pytest.raises(races.DisagreementError):
        run_race(answer, peer_answer, require_error(0.01))


@pytest.mark.parametrize("difference", [-0.02, 0.2, np.nan])
def test_signed_difference_outside_its_bounds_fails(difference):
    agreement = races.Agreement("LOOCV", lambda *_: difference, -0.01, 0.1)
    with pytest.raises(races.DisagreementError, match=rf"LOOCV.*{difference}"):
        run_race(1.0, 1.0, agreement)


def test_nan_is_allowed_only_where_both_answers_have_it():
    agreement, answer = races.require_max_error(0).allow_matching_nan(), np.array([1, np.nan, 4])
    assert run_race(answer, answer, agreement).difference.value == 0
    for pair in [(answer, ANSWER), (ANSWER, answer), (np.nan * answer, np.nan * answer)]:
        with pytest.raises(races.DisagreementError):
            run_race(*pair, agreement)


def test_race_without_an_agreement_fails():
    with pytest.raises(races.DisagreementError, match="agreement"):
        run_race(ANSWER, ANSWER, None)


def test_missing_peer_environment_shows_as_skipped(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTSMOOTH_PEER_ENV", str(tmp_path))
    timer = peers.create_isolated_timer("gamrs", ANSWER, ANSWER)
    peer = races.Peer("gamrs", timer, races.require_max_error(0), 1)
    race = races.race_peer("job", Timing(2.0, ANSWER), peer, budget=0)
    row = tables.format_results(records.ModuleResults(races=[race])).splitlines()[-1]
    assert row == "| job | gamrs | 2 s | skipped |  | 1× |  |"
