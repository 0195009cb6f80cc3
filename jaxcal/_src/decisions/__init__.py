"""Acting on probabilities: net benefit, abstention and prediction sets."""

from jaxcal._src.decisions.abstention import Abstention, fit_abstention
from jaxcal._src.decisions.benefit import NetBenefit, net_benefit
from jaxcal._src.decisions.selective_risk import RiskCoverage, risk_coverage
from jaxcal._src.decisions.sets import PredictionSets, fit_sets

__all__ = [
    "Abstention",
    "NetBenefit",
    "PredictionSets",
    "RiskCoverage",
    "fit_abstention",
    "fit_sets",
    "net_benefit",
    "risk_coverage",
]
