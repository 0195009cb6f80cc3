"""Log loss split into refinement and calibration by the best temperature."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.arguments import Data, bad_option
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.solvers import one_read
from jaxcal._src.solvers.intercept import (
    InterceptOptimum,
    find_earned_intercept,
    find_optimum_with_intercept,
)
from jaxcal._src.solvers.shift import shift_matters
from jaxcal._src.solvers.temperature import Optimum, find_optimum

Decomposition = dict[str, jax.Array]
Intercept = bool | Literal["auto"]


def loss_decomposition(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
    intercept: Intercept = False,
) -> Decomposition:
    """Splits log loss into what a temperature removes and what it leaves.

    The refinement loss is the least log loss of softmax(z / T), or with `intercept` of
    softmax(z / T + b). Gradients pass through the optimum implicitly. On two classes, a call
    outside `jit` warns if it has no `intercept` and one would remove much of that loss.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected` unless `intercept=True`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.
        eps: What a probability of 0 is read as, in a row whose true label has one.
        intercept: Also fit a bias for each class, so that a shift of the logits counts as
            calibration. Class weights, downsampling and a new base rate all cause one.
            `True` gives the exact optimum, and `"auto"` the fit that is best for new rows.

    Returns:
        A dict of scalars: `total_loss`; `optimal_temperature`; `refinement_loss`, the loss at
        that temperature; `calibration_loss`, their difference, never negative;
        `calibration_fraction`, its share of the total; and `status`. With `intercept` it also has
        `optimal_bias`, the b of shape `(k,)`, which sums to 0. Binary scores have k = 2, and
        their log-odds gain `b[1] - b[0]`.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

        Alexandari, Kundaje and Shrikumar, "Maximum likelihood with bias-corrected calibration is
        hard-to-beat at label shift adaptation", ICML 2020.

    Example:
        >>> parts = jaxcal.loss_decomposition([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(f"{parts['total_loss']:.4f} {parts['refinement_loss']:.4f}")
        0.5108 0.5105
    """
    if intercept not in (True, False, "auto"):
        raise bad_option("intercept", f'must be True, False or "auto", got {intercept!r}.')
    intercept = intercept if intercept == "auto" else bool(intercept)
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=intercept is not True)
    shortcut = _in_one_read if not intercept and one_read.applies(inputs) else None
    return calls.run(decompose_samples, inputs, intercept=intercept, shortcut=shortcut)


def ts_refinement_loss(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
    intercept: Intercept = False,
) -> jax.Array:
    """The log loss at the best temperature: what temperature scaling cannot remove.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected` unless `intercept=True`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.
        eps: What a probability of 0 is read as, in a row whose true label has one.
        intercept: Also fit a bias for each class, so that a shift of the logits counts as
            calibration. Class weights, downsampling and a new base rate all cause one.
            `True` gives the exact optimum, and `"auto"` the fit that is best for new rows.

    Returns:
        The `refinement_loss` of `loss_decomposition`. Under `jit` it is NaN if the input is
        invalid.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

    Example:
        >>> print(f"{jaxcal.ts_refinement_loss([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.4f}")
        0.5105
    """
    return loss_decomposition(
        y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps, intercept=intercept
    )["refinement_loss"]


def calibration_loss(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
    intercept: Intercept = False,
) -> jax.Array:
    """The log loss that the best temperature removes. It is never negative.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected` unless `intercept=True`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.
        eps: What a probability of 0 is read as, in a row whose true label has one.
        intercept: Also fit a bias for each class, so that a shift of the logits counts as
            calibration. Class weights, downsampling and a new base rate all cause one.
            `True` gives the exact optimum, and `"auto"` the fit that is best for new rows.

    Returns:
        The `calibration_loss` of `loss_decomposition`. Under `jit` it is NaN if the input is
        invalid.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

    Example:
        >>> print(f"{jaxcal.calibration_loss([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.4f}")
        0.0003
    """
    return loss_decomposition(
        y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps, intercept=intercept
    )["calibration_loss"]


def decompose_samples(samples: Samples, intercept: Intercept = False) -> calls.Flagged:
    """`loss_decomposition` on checked data, as a kernel."""
    samples = samples.for_fit() if intercept else samples
    if intercept == "auto":
        fit = find_earned_intercept(samples)
        # The guard can leave calibrated predictions a little worse than they were.
        least = jnp.minimum(fit.refinement_loss, fit.total_loss)
        return flag_optimum(samples, fit._replace(refinement_loss=least))
    solve = find_optimum_with_intercept if intercept else find_optimum
    return flag_optimum(samples, solve(samples))


def flag_optimum(samples: Samples, optimum: Optimum | InterceptOptimum) -> calls.Flagged:
    """The decomposition at a solver's optimum, with its cautions."""
    flags: calls.Flags = {Caution.INFINITE_LOSS: samples.floored}
    if isinstance(optimum, InterceptOptimum):
        return calls.Flagged(from_optimum(optimum) | {"optimal_bias": optimum.bias}, flags)
    if samples.raw.is_binary:  # With more classes, the test would add half to the time.
        flags[Caution.SHIFT] = shift_matters(samples, optimum)
    return calls.Flagged(from_optimum(optimum), flags)


def _in_one_read(inputs: Inputs) -> tuple[Decomposition, jax.Array]:
    optimum, is_right = one_read.find_optimum(inputs)
    return from_optimum(optimum), is_right


def from_optimum(optimum: Optimum | InterceptOptimum) -> Decomposition:
    """The public form of a solver's result."""
    parts = split_loss(optimum.total_loss, optimum.refinement_loss, optimum.status)
    return parts | {"optimal_temperature": 1 / optimum.beta}


def split_loss(total: jax.Array, refinement: jax.Array, status: jax.Array) -> Decomposition:
    """The keys that every decomposition has."""
    return {
        "total_loss": total,
        "refinement_loss": refinement,
        "calibration_loss": total - refinement,
        "calibration_fraction": ratio(total - refinement, total),
        "status": status,
    }
