"""The record of how a fit's smoothing was chosen."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._plot.axes import Axes
from .._plot.scores import draw_scores, draw_varying_smoothing
from .._runtime.jit import Floats

_CRITERION_LABELS = {"auto": "score", "loocv": "LOOCV", "gcv": "GCV", "aicc": "AICc"}


class VaryingSmoothing(NamedTuple):
    """The values of a smoothing parameter that varies along x, and their axis label."""

    x: NDArray[Any]
    values: Floats
    label: str


@dataclass(frozen=True, eq=False)
class Selection:
    """How a fit's smoothing was chosen.

    Attributes
    ----------
    parameter : str
        ``"bandwidth"``, ``"span"`` or ``"lam"``.
    criterion : str
        ``"auto"``, ``"loocv"``, ``"gcv"`` or ``"aicc"``.
    candidates, scores : ndarray
        Every value that was scored, and its score: in the order given, or else ascending.
    index : int
        The index of the chosen value.
    at_boundary : bool
        Whether it is the smallest or the largest value with a finite score, or is close above
        values at which the score is not finite.
    along : (x, values, label) or None
        An adaptive smoothing. The candidates are then values of its geometric mean.
    """

    parameter: str
    criterion: str
    candidates: NDArray[Any]
    scores: Floats
    index: int
    at_boundary: bool
    along: VaryingSmoothing | None = None

    def __post_init__(self) -> None:
        self.candidates.setflags(write=False)
        self.scores.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the score against the smoothing, mark the chosen value, and return the axes.

        An adaptive smoothing is drawn against x instead.
        """
        if self.along is not None:
            return draw_varying_smoothing(ax, *self.along, self.parameter)
        return draw_scores(
            ax,
            self.candidates,
            self.scores,
            self.index,
            parameter=self.parameter,
            criterion=_CRITERION_LABELS[self.criterion],
            at_boundary=self.at_boundary,
        )
