"""Plots of calibration and of model selection, on matplotlib.

Each function draws on the axes `ax`, or on a new figure, and returns the axes. Names and labels
are shown as they are, without mathtext.
"""

from jaxcal._extras import needs

with needs("plot"):
    from jaxcal.plot._decisions import decision_curve, risk_coverage_curve
    from jaxcal.plot._decomposition import decomposition_curve
    from jaxcal.plot._estimates import paired_differences, selection_estimates, subgroup_estimates
    from jaxcal.plot._reliability import (
        needs_log_odds,
        reliability_diagram,
        smooth_reliability_diagram,
    )

__all__ = [
    "decision_curve",
    "decomposition_curve",
    "needs_log_odds",
    "paired_differences",
    "reliability_diagram",
    "risk_coverage_curve",
    "selection_estimates",
    "smooth_reliability_diagram",
    "subgroup_estimates",
]
