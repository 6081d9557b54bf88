"""The limit on each step in log λ, or in the log of a family's parameter, between two fits."""

MAX_RADIUS = 8.0
_RADIUS_GROWTH = 1.2
# A reversal counts if it exceeds this fraction of the previous step. The radius allows exactly a
# half, so at 0.5 rounding would decide the test.
_MIN_REVERSAL_FRACTION = 0.49


class TrustRegion:
    """How far each log λ may move in one iteration.

    The working model changes with λ, so the choices of λ can cycle. When a log λ reverses, its
    radius becomes half of that step, which makes any cycle die out.
    """

    def __init__(self, count: int, radius: float):
        self.radii = [radius] * count
        self._last_steps = [0.0] * count

    def update_radii(self, steps: list[float]) -> None:
        for j, (step, last_step) in enumerate(zip(steps, self._last_steps, strict=True)):
            if step * last_step < 0 and abs(step) > _MIN_REVERSAL_FRACTION * abs(last_step):
                self.radii[j] = abs(step) / 2
            else:
                self.radii[j] = min(self.radii[j] * _RADIUS_GROWTH, MAX_RADIUS)
        self._last_steps = steps
