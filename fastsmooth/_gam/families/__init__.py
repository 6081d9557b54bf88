"""The families: distributions of y, and losses, as functions of the linear predictor η.

A new family is a subclass of `ExponentialFamily` or `Family` in a module of its own. Listing it in
`FAMILIES` makes its name a value of `additive_model`'s `family`.
"""

from .base import ExponentialFamily, Family
from .beta import Beta
from .binomial import Bernoulli, Binomial
from .gamma import Gamma
from .gaussian import Gaussian, make_working_family
from .negative_binomial import NegativeBinomial
from .pinball import Quantile
from .poisson import Poisson
from .records import NewRows, Observations
from .student_t import StudentT
from .tweedie import Tweedie

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "NegativeBinomial",
    "NewRows",
    "Observations",
    "Poisson",
    "Quantile",
    "make_working_family",
]

FAMILIES: dict[str, type[Family]] = {
    Gaussian.name: Gaussian,
    Binomial.name: Binomial,
    Poisson.name: Poisson,
    NegativeBinomial.name: NegativeBinomial,
    Gamma.name: Gamma,
    Tweedie.name: Tweedie,
    Beta.name: Beta,
    StudentT.name: StudentT,
}
