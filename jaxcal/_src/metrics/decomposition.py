"""Log loss split into refinement and calibration by the best temperature."""

import jax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.floor import floor_matters
from jaxcal._src.solvers.temperature import Optimum, find_optimum

Decomposition = dict[str, jax.Array]


def loss_decomposition(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> Decomposition:
    """Splits log loss into what a temperature removes and what it leaves.

    See Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.
    Gradients pass through the optimal temperature implicitly.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` or `(n, 1)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.
        eps: The floor of a probability before its logarithm.

    Returns:
        A dict of scalars: `total_loss`; `optimal_temperature`; `refinement_loss`, the loss at
        that temperature; `calibration_loss`, their difference, never negative;
        `calibration_fraction`, its share of the total; and `status`.

    Example:
        >>> parts = jaxcal.loss_decomposition([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(f"{parts['total_loss']:.4f} {parts['refinement_loss']:.4f}")
        0.5108 0.5105
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=True)
    return calls.run(decompose_samples, inputs)


def ts_refinement_loss(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> jax.Array:
    """The log loss at the best temperature: `loss_decomposition`'s `refinement_loss`."""
    parts = loss_decomposition(y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps)
    return parts["refinement_loss"]


def calibration_loss(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> jax.Array:
    """The log loss that the best temperature removes: `loss_decomposition`'s `calibration_loss`."""
    parts = loss_decomposition(y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps)
    return parts["calibration_loss"]


@calls.uses_eps
def decompose_samples(samples: Samples) -> calls.Flagged:
    """`loss_decomposition` on checked data, as a kernel."""
    optimum = find_optimum(samples)
    return calls.Flagged(
        from_optimum(optimum), {Caution.FLOOR: floor_matters(samples, optimum.beta)}
    )


def from_optimum(optimum: Optimum) -> Decomposition:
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
