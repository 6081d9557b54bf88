"""Every public function and fit member, through every interface, against its fastest peer.

The curve and the designs of x appear in no other benchmark.
"""

import pytest

from .races import Peer, race_peer
from .records import SWEEP_SIZES, SweepResult, SweepTiming
from .sweep.cases import CASES, SweepData
from .timing import time_warm_call

BUDGET_FRACTION = 1 / 3  # The sweep has about 450 timings, so each gets a smaller budget.


@pytest.mark.parametrize("name", CASES)
def test_sweep(results, budget, name):
    case, budget = CASES[name], BUDGET_FRACTION * budget
    timings, all_races, fastest_peers = [], [], set()
    for n in (n for n in SWEEP_SIZES if n <= case.max_size):
        job = case.build(SweepData(n))
        timing = time_warm_call(job.call, budget)
        peers = (Peer(peer_name, timer, job.agreement) for peer_name, timer in job.peers.items())
        races = [race_peer(f"{name}, n = {n:,}", timing, peer, budget) for peer in peers]
        fastest = min((race for race in races if race.ratio), key=lambda r: r.ratio, default=None)
        timings.append(SweepTiming(n, timing.seconds, fastest and fastest.peer_seconds))
        fastest_peers |= {fastest.peer} if fastest else set()
        all_races += races
    growth = None
    if n == SWEEP_SIZES[-1]:
        growth = time_warm_call(case.build(SweepData(10 * n)).call, budget).seconds / timing.seconds
    skipped_peers = sorted({race.peer for race in all_races if not race.ratio})
    differences = [race.difference for race in all_races if race.difference]
    largest = max(differences, key=lambda difference: abs(difference.value), default=None)
    results.sweep.append(
        SweepResult(name, timings, growth, sorted(fastest_peers), skipped_peers, largest)
    )
