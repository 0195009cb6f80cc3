"""The scaling by which a checkpoint is judged: a temperature, with or without an intercept."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.affine import Affine, with_intercept
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.decomposition import Decomposition, Intercept, flag_optimum
from jaxcal._src.passes import calls
from jaxcal._src.protocol import floors
from jaxcal._src.protocol.calibrator import with_layout
from jaxcal._src.solvers.intercept import (
    InterceptOptimum,
    find_earned_intercept,
    find_optimum_with_intercept,
)
from jaxcal._src.solvers.temperature import Optimum, find_optimum


def read_intercept(intercept: Any) -> Intercept:
    """Checks the option."""
    if not isinstance(intercept, str):
        return bool(intercept)
    if intercept != "auto":
        raise arguments.bad_option(
            "intercept", f"must be True, False or 'auto', got {intercept!r}."
        )
    return "auto"


def as_calibrated(samples: Samples, intercept: Intercept) -> Samples:
    """The samples to fit. With "auto" they have the clip that the calibrator will apply."""
    samples = samples.for_fit()
    if intercept != "auto":
        return samples
    return samples._replace(raw=floors.apply(samples.raw, samples.raw.eps, clip=False))


def fit_scaling(samples: Samples, intercept: Intercept) -> Optimum | InterceptOptimum:
    """The guarded fit for "auto"; otherwise the exact optimum, unless that is a certainty.

    Then the scale and the bias are the guarded ones, beside the exact loss and `SEPARABLE`.
    """
    if intercept == "auto":
        return find_earned_intercept(samples)
    exact: Any = (find_optimum_with_intercept if intercept else find_optimum)(samples)

    def guarded() -> Any:
        if not intercept:
            return exact._replace(beta=find_optimum(samples, guarded=True).beta)
        found = find_earned_intercept(samples)
        return exact._replace(beta=found.beta, bias=found.bias)

    return lax.cond(exact.status == Status.SEPARABLE, guarded, lambda: exact)


def describe(samples: Samples, fit: Any, intercept: Intercept) -> calls.Flagged:
    """The decomposition at a fit. With "auto" its `optimism` is what the bias gained by chance."""
    parts, flags = flag_optimum(samples, fit)
    if intercept == "auto":
        parts["optimism"] = ratio(fit.degrees_of_freedom, samples.total)
    return calls.Flagged(parts, flags)


def assess(samples: Samples, *, intercept: Intercept) -> calls.Flagged:
    """The decomposition by which a decider judges these predictions, as a kernel."""
    samples = as_calibrated(samples, intercept)
    return describe(samples, fit_scaling(samples, intercept), intercept)


def ranking_loss(parts: Any) -> jax.Array:
    """What checkpoints are ranked by. It is NaN where a decomposition failed."""
    return parts["refinement_loss"] + parts.get("optimism", 0)


def without_certainty(parts: Any) -> Decomposition:
    """A measured decomposition whose scaling leaves the model alone if the rows separate.

    Its optimum is then a certainty, and the rows are no longer at hand for a guarded fit.
    """
    separable = parts["status"] == Status.SEPARABLE
    neutral = {"optimal_temperature": 1, "optimal_bias": 0}
    changed = {
        key: jnp.where(separable, x, parts[key]) for key, x in neutral.items() if key in parts
    }
    return dict(parts) | changed


def calibrator_of(parts: Any, eps: float, columns: int | None) -> Temperature | Affine:
    """The scaling that a decomposition found."""
    temperature, status = parts["optimal_temperature"], parts["status"]
    if "optimal_bias" in parts:
        return with_layout(with_intercept(temperature, parts["optimal_bias"], status, eps), columns)
    return with_layout(Temperature(temperature, jnp.zeros_like(temperature), status, eps), columns)
