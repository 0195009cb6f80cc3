"""Structured vector and matrix scaling (Berta et al., arXiv 2511.03685)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.calibrators import entries, tempering
from jaxcal._src.calibrators.base import Calibrator, as_logits, run_fit
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS, MASK_DEPTH, Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.floor import floor_matters
from jaxcal._src.solvers.affine import affine_map, solve_affine
from jaxcal._src.solvers.temperature import find_optimum

_MOST_MATRIX_CLASSES = 2048
_MATERIAL_PENALTY, _MATERIAL_SHIFT = 1e-3, 2e-2  # Shares of the loss.


class Affine(Calibrator):
    """The calibrator softmax(W·x + b), where x is the log of a smoothed temperature scaling.

    Vector and matrix scaling return it. So does `fit_temperature(intercept=True)`, with weights
    of 1 and no smoothing, which make it softmax(z / T + b).

    Attributes:
        temperature: That of the first stage; see `Temperature`.
        smoothing: Likewise.
        weights: W: `(k, k)` for matrix scaling, or else its `(k,)` diagonal.
        bias: b, of shape `(k,)`. Binary scores have two classes.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.

    Example:
        >>> import numpy as np
        >>> print(f"{jaxcal.Affine(1.0, 0.0, np.full(2, 2.0), np.zeros(2))(0.75):.1f}")
        0.9
    """

    temperature: Scalar
    smoothing: Scalar
    weights: jax.Array | np.ndarray
    bias: jax.Array | np.ndarray
    status: Scalar = 0
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        method = "matrix_scaling" if np.ndim(self.weights) == 2 else "vector_scaling"
        fields = entries.plain(self, "temperature", "smoothing", "weights", "bias", "eps")
        return {"method": method} | fields

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        temperature, smoothing = tempering.read(entry)
        weights = entries.read(entry, "weights", 2 if entry["method"] == "matrix_scaling" else 1)
        bias = entries.read(entry, "bias", 1)
        if set(weights.shape) != {len(bias)} or len(bias) < 2:
            raise entries.damaged(f'"weights" has shape {weights.shape}, but "bias" {bias.shape}')
        status = np.int32(Status.OK if rises(weights, smoothing) else Status.NOT_RISING)
        return cls(temperature, smoothing, weights, bias, status, entries.read_eps(entry))

    def summary(self) -> str:
        if np.any(self.smoothing) or np.any(np.asarray(self.weights) != 1):
            return ""
        b = np.asarray(self.bias, float)
        shift = f" = {b[1] - b[0]:.5g}" if len(b) == 2 else f"s from {min(b):.3g} to {max(b):.3g}"
        return f"T = {np.asarray(self.temperature, float):.5g}, intercept{shift}"

    def _fixed_classes(self) -> int:
        return np.shape(self.bias)[-1]

    def _calibrate(self, predictions: Predictions) -> Predictions:
        x = jax.nn.log_softmax(tempering.tempered(predictions, self.temperature, self.smoothing))
        weights, bias = jnp.asarray(self.weights, x.dtype), jnp.asarray(self.bias, x.dtype)
        return as_logits(affine_map(x, weights, bias), predictions)


def with_intercept(
    temperature: jax.Array, bias: jax.Array, status: Scalar, eps: float = EPS
) -> Affine:
    """The calibrator softmax(z / T + b)."""
    return Affine(temperature, jnp.zeros_like(temperature), jnp.ones_like(bias), bias, status, eps)


def rises(w: Any, smoothing: Any) -> Any:
    """False if a map of two classes falls anywhere. More classes have no one ranking.

    It uses only operators, so that NumPy weights are judged on the host.
    """
    if len(w) != 2:
        return True
    zero, one = w if w.ndim == 1 else (w[0, 0] - w[1, 0], w[1, 1] - w[0, 1])
    # The slope at a smoothed chance q has the sign of a line in q, so its ends decide.
    first, last = (one * (1 - q) + zero * q for q in (smoothing / 2, 1 - smoothing / 2))
    return (first >= 0) & (last >= 0) & (first + last > 0)


def fit_vector_scaling(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1.0,
    max_iter: Scalar = 500,
    eps: float = EPS,
) -> Affine:
    """Fits a scale and a bias for each class, for classes that are miscalibrated differently.

    With x the log of a smoothed temperature scaling, it minimises the mean log loss of
    softmax((1 + v)·x + b), plus l2·k/n·(‖v‖² + ‖b‖²). The penalty keeps it near the temperature,
    so for a large shift of the logits use `fit_temperature(intercept=True)`.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead.
        sample_weight: Weights, a boolean mask or `SamplingWeights`. Their sum is n.
        l2: The strength of the penalty.
        max_iter: The most steps of L-BFGS.
        eps: The floor of a probability before its logarithm.

    Returns:
        An `Affine` whose `weights` have shape `(k,)`. It can change the predicted class.

    References:
        Berta et al., "Structured matrix scaling for multi-class calibration", arXiv 2511.03685.

    Example:
        >>> calibrator = jaxcal.fit_vector_scaling([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(calibrator.weights.shape, f"{calibrator(0.5):.2f}")
        (2,) 0.50
    """
    return _run(read_inputs(y_true, y_pred, logits, sample_weight, eps), l2, max_iter, full=False)


def fit_matrix_scaling(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1.0,
    max_iter: Scalar = 500,
    eps: float = EPS,
) -> Affine:
    """Fits a full matrix and a bias, for up to 2,048 classes that have many rows each.

    With x the log of a smoothed temperature scaling, it minimises the mean log loss of
    softmax((I + diag(v) + M)·x + b), plus l2·k/n·(‖v‖² + ‖b‖² + (k - 1)·‖M‖²). M is off-diagonal.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead.
        sample_weight: Weights, a boolean mask or `SamplingWeights`. Their sum is n.
        l2: The strength of the penalty.
        max_iter: The most steps of L-BFGS.
        eps: The floor of a probability before its logarithm.

    Returns:
        An `Affine` whose `weights` have shape `(k, k)`. It can change the predicted class.

    References:
        Berta et al., "Structured matrix scaling for multi-class calibration", arXiv 2511.03685.

    Example:
        >>> calibrator = jaxcal.fit_matrix_scaling([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(calibrator.weights.shape, f"{calibrator(0.5):.2f}")
        (2, 2) 0.50
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    if (classes := inputs.predictions.classes) > _MOST_MATRIX_CLASSES:
        raise InputError(
            f"Matrix scaling takes at most {_MOST_MATRIX_CLASSES} classes, got {classes}. Use "
            "fit_vector_scaling.",
            argument=inputs.predictions.name,
            fault=Fault.CLASSES,
        )
    return _run(inputs, l2, max_iter, full=True)


def _run(inputs: Inputs, l2: Scalar, max_iter: Scalar, *, full: bool) -> Affine:
    l2, max_iter = arguments.number(l2, "l2"), arguments.number(max_iter, "max_iter")
    return run_fit(_fit, inputs, l2, max_iter, full=full)


@calls.uses_eps
def _fit(samples: Samples, l2: jax.Array, max_iter: jax.Array, *, full: bool) -> calls.Flagged:
    first, k = find_optimum(samples), samples.raw.classes
    smoothing = tempering.uniform_share(samples)
    x = tempering.tempered(samples.predictions, 1 / first.beta, smoothing).reshape(-1, k)
    targets, share = samples.targets().reshape(-1, k), samples.share.reshape(-1, 1)
    strength = jnp.asarray(l2, x.dtype) * k
    valid = samples.valid & arguments.in_range(l2)
    unit = strength / samples.total
    weights, bias, converged = solve_affine(x, targets, share, unit, valid, max_iter, full=full)
    ranking = jnp.where(rises(weights, smoothing), Status.OK, Status.NOT_RISING)
    status = jnp.where(converged, jnp.maximum(first.status, ranking), Status.MAX_ITER)
    fitted = Affine(1 / first.beta, smoothing, weights, bias, status, samples.raw.eps)

    log_q = jax.nn.log_softmax(affine_map(x, weights, bias))
    q, loss = jnp.exp(log_q), -jnp.sum(share * targets * log_q)
    # What the biases would gain, were the penalty that of sampling weights.
    other = strength / samples.effective_size
    stiffness = jnp.sum(share * q * (1 - q), axis=0) + 2 * other
    is_penalised = jnp.sum(2 * ((unit - other) * bias) ** 2 / stiffness) > _MATERIAL_PENALTY * loss
    gain = _gain_of_rescaling(samples.predictions.class_logits().reshape(-1, k), targets, share, q)
    rows = jnp.minimum(samples.total, samples.effective_size)
    cautions = {
        Caution.FLOOR: floor_matters(samples, first.beta),
        Caution.SHIFT: (gain > _MATERIAL_SHIFT * loss) & (2 * rows * gain > 15),
        Caution.WEIGHTS_AS_COUNTS: tempering.smoothing_counts_weights(samples)
        | (samples.has_fractional_counts & is_penalised),
    }
    return calls.Flagged(calls.void_unless(valid, fitted), cautions)


def _gain_of_rescaling(
    z: jax.Array, targets: jax.Array, share: jax.Array, q: jax.Array
) -> jax.Array:
    """The loss that adding a positive multiple of the centred logits z would take from q.

    A shift flattens the first stage, whose scale the penalty then keeps the fit from restoring.
    """
    d = z - jnp.max(z, axis=1, keepdims=True)
    live = d > -MASK_DEPTH
    d = jnp.where(live, d, 0)
    d -= jnp.sum(d, axis=1, keepdims=True) / jnp.sum(live, axis=1, keepdims=True)
    h = jnp.where(live, share * q * (1 - q), 0)
    centre = ratio(jnp.sum(h * d, axis=0, keepdims=True), jnp.sum(h, axis=0, keepdims=True))
    d = jnp.where(live, d - centre, 0)
    d -= jnp.sum(q * d, axis=1, keepdims=True)
    return ratio(jnp.maximum(jnp.sum(share * targets * d), 0) ** 2, 2 * jnp.sum(share * q * d * d))


Affine.register("vector_scaling", fit_vector_scaling, aliases=["vector"], complexity=5)
Affine.register(
    "matrix_scaling",
    fit_matrix_scaling,
    aliases=["matrix"],
    complexity=7,
    most_classes=_MOST_MATRIX_CLASSES,
    tried_on=(3, 100),  # On two it adds nothing to vector scaling; on more, k² weights are slow.
)
