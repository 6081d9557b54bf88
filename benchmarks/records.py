"""The results of one benchmark module, and their JSON file in benchmarks/results/."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

RESULTS_DIRECTORY = Path(__file__).parent / "results"
SWEEP_SIZES = (30, 200, 1000, 100_000)
MAX_GROWTH = 13  # This limits the time for ten times the rows, and allows for an n log n sort.
MIN_ROWS_FOR_LEAD = 200  # From here the sweep's target is twice a peer's speed; below, no loss.


@dataclass
class Difference:
    """The difference between two answers, with the metric and bounds of its check, if any."""

    value: float
    metric: str | None = None
    lower: float | None = None
    upper: float | None = None


@dataclass
class Race:
    job: str
    peer: str
    seconds: float
    peer_seconds: float | None  # This is None if the peer is not installed.
    target: float | None
    difference: Difference | None

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds and self.peer_seconds / self.seconds

    @property
    def missed(self) -> bool:
        return self.ratio is not None and self.ratio < (self.target or 0)


@dataclass
class Measurement:
    name: str
    value: float
    unit: str
    limit: float | None = None

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit


@dataclass
class SweepTiming:
    n: int
    seconds: float
    peer_seconds: float | None  # This is the time of the fastest peer.

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds and self.peer_seconds / self.seconds

    @property
    def missed(self) -> bool:
        if self.peer_seconds is None:
            return False
        return self.ratio < (2 if self.n >= MIN_ROWS_FOR_LEAD else 1)


@dataclass
class SweepResult:
    case: str
    timings: list[SweepTiming]
    growth: float | None  # This is the time at n = 1e6 over that at n = 1e5.
    peers: list[str]  # These are the fastest at some size.
    skipped_peers: list[str]
    difference: Difference | None  # This is the largest over all sizes and peers.

    @property
    def missed(self) -> bool:
        return self.growth is not None and self.growth > MAX_GROWTH


@dataclass
class ModuleResults:
    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    races: list[Race] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    sweep: list[SweepResult] = field(default_factory=list)

    def save(self, module: str, directory: Path = RESULTS_DIRECTORY) -> None:
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False, allow_nan=False)
        (directory / f"{module}.json").write_text(text + "\n", "utf-8")

    @classmethod
    def load(cls, module: str, directory: Path = RESULTS_DIRECTORY) -> Self:
        data = json.loads((directory / f"{module}.json").read_text("utf-8"))
        for row in data["races"] + data["sweep"]:
            row["difference"] = row["difference"] and Difference(**row["difference"])
        for row in data["sweep"]:
            row["timings"] = [SweepTiming(**timing) for timing in row["timings"]]
        return cls(
            data["machine"],
            data["versions"],
            [Race(**row) for row in data["races"]],
            [Measurement(**row) for row in data["measurements"]],
            [SweepResult(**row) for row in data["sweep"]],
        )
