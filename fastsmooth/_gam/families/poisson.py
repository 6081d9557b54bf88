"""The Poisson family."""

from dataclasses import dataclass

import scipy

from ..._runtime.jit import Floats
from .discrete import CountFamily, OverdispersibleFamily
from .links import LogLink
from .records import Observations, WorkingValues


@dataclass(frozen=True)
class Poisson(CountFamily, OverdispersibleFamily):
    """Counts of variance μ/w, which may be overdispersed."""

    name = "poisson"

    def compute_variance(self, mu: Floats) -> Floats:
        return mu

    def compute_unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * scipy.special.kl_div(y, mu)

    def compute_working_values(self, rows: Observations, eta: Floats) -> WorkingValues:
        if not isinstance(self.link, LogLink):
            return super().compute_working_values(rows, eta)
        y, w = rows.y, rows.w
        mu = self.link.compute_mean(eta)
        weight = w * mu
        return WorkingValues(w * self.compute_unit_deviance(y, mu), w * (y - mu), weight, weight)
