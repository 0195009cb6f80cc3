"""Acting on probabilities: net benefit, abstention and prediction sets."""

from jaxcal._src.decisions.benefit import NetBenefit, net_benefit
from jaxcal._src.decisions.selective_risk import RiskCoverage, risk_coverage

__all__ = [
    "NetBenefit",
    "RiskCoverage",
    "net_benefit",
    "risk_coverage",
]
