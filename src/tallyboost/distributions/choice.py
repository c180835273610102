"""From the `distribution` parameter to a family."""

from tallyboost.distributions.continuous import Gamma, LogNormal, Normal, StudentT
from tallyboost.distributions.counts import NegativeBinomial, Poisson
from tallyboost.distributions.family import Family, check

FAMILIES: dict[str, Family] = {
    family._name: family
    for family in (Normal(), LogNormal(), Gamma(), StudentT(), Poisson(), NegativeBinomial())
}


def family_of(distribution: str | Family) -> Family:
    if isinstance(distribution, str):
        return FAMILIES[distribution]
    check(distribution)
    return distribution
