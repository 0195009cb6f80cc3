"""Calibrators and named heads."""

from jaxcal._src.calibrators.affine import Affine, fit_matrix_scaling, fit_vector_scaling
from jaxcal._src.calibrators.beta import Beta, fit_beta
from jaxcal._src.calibrators.chain import Chain, chain
from jaxcal._src.calibrators.curve_scaling import CurveScaling, fit_curve_scaling
from jaxcal._src.calibrators.heads import apply_head, fit_heads
from jaxcal._src.calibrators.isotonic import Isotonic, fit_isotonic
from jaxcal._src.calibrators.platt import Platt, fit_platt
from jaxcal._src.calibrators.priors import (
    PriorEstimate,
    PriorShift,
    estimate_prior,
    match_prior,
    shift_prior,
)
from jaxcal._src.calibrators.spline import Spline, fit_spline
from jaxcal._src.calibrators.temperature import (
    Temperature,
    apply_temperature_scaling,
    find_optimal_temperature,
    fit_temperature,
)
from jaxcal._src.calibrators.top_label import top_label
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.registry import Method, reserve_names

__all__ = [
    "Affine",
    "Beta",
    "Calibrator",
    "Chain",
    "CurveScaling",
    "Isotonic",
    "Method",
    "Platt",
    "PriorEstimate",
    "PriorShift",
    "Spline",
    "Temperature",
    "apply_head",
    "apply_temperature_scaling",
    "chain",
    "estimate_prior",
    "find_optimal_temperature",
    "fit_beta",
    "fit_curve_scaling",
    "fit_heads",
    "fit_isotonic",
    "fit_matrix_scaling",
    "fit_platt",
    "fit_spline",
    "fit_temperature",
    "fit_vector_scaling",
    "match_prior",
    "shift_prior",
    "top_label",
]

reserve_names()
