"""Markdown tables of results."""

import statistics
from collections.abc import Iterable, Sequence

from .records import SWEEP_SIZES, Difference, Measurement, ModuleResults, Race, SweepResult

RACE_HEADER = ("job", "peer", "ours", "peer's", "ratio", "target", "answers differ by")
SWEEP_HEADER = ("case", *(f"n = {n:,}" for n in SWEEP_SIZES), "1e6 over 1e5", "peer", "differs by")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{format_number(seconds * scale)} {unit}"


def mark_missed(text: str, missed: bool) -> str:
    return f"{text} **missed**" if missed else text


def _format_difference(difference: Difference | None) -> str:
    if difference is None:
        return ""
    if difference.metric is None:
        return f"{difference.value:.0e}"
    bounds = f"in {difference.lower:g} to" if difference.lower else "≤"
    return f"{difference.value:.0e} ({difference.metric} {bounds} {difference.upper:g})"


def _format_race(race: Race) -> list[str]:
    peer_cells = ["skipped", ""]
    if race.peer_seconds is not None:
        peer_cells = [format_duration(race.peer_seconds), f"{format_number(race.ratio)}×"]
    target = mark_missed(f"{race.target:g}×", race.missed) if race.target else ""
    difference = _format_difference(race.difference)
    return [race.job, race.peer, format_duration(race.seconds), *peer_cells, target, difference]


def _format_measurement(row: Measurement) -> list[str]:
    limit = "" if row.limit is None else mark_missed(f"{row.limit:g}{row.unit}", row.missed)
    return [row.name, f"{format_number(row.value)}{row.unit}", limit]


def _format_sweep_result(row: SweepResult) -> list[str]:
    cells = dict.fromkeys(SWEEP_SIZES, "")
    for timing in row.timings:
        cells[timing.n] = format_duration(timing.seconds)
        if timing.ratio:
            cells[timing.n] += mark_missed(f", {format_number(timing.ratio)}×", timing.missed)
    growth = mark_missed(f"{row.growth:.1f}", row.missed) if row.growth else ""
    peers = ", ".join([*row.peers, *(f"{name} (skipped)" for name in row.skipped_peers)])
    return [row.case, *cells.values(), growth, peers, _format_difference(row.difference)]


def format_results(results: ModuleResults) -> str:
    blocks = []
    if results.races:
        blocks.append(format_table(RACE_HEADER, map(_format_race, results.races)))
    if results.sweep:
        blocks.append(format_table(SWEEP_HEADER, map(_format_sweep_result, results.sweep)))
    if ratios := [timing.ratio for row in results.sweep for timing in row.timings if timing.ratio]:
        mean = format_number(statistics.geometric_mean(ratios))
        blocks.append(f"The geometric mean of the {len(ratios)} ratios is {mean}× (target 10×).")
    if results.measurements:
        rows = map(_format_measurement, results.measurements)
        blocks.append(format_table(["figure", "measured", "limit"], rows))
    return "\n\n".join(blocks)


def format_environment(results: ModuleResults) -> str:
    return ", ".join([results.machine, *map(" ".join, results.versions.items())])
