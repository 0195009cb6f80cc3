"""Structured vector and matrix scaling (Berta et al., arXiv 2511.03685)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import tempering
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.calibrator import Calibrator, samples_of, traced
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.affine import affine_map, solve_affine
from jaxcal._src.solvers.intercept import InterceptOptimum, find_earned_intercept

_MOST_MATRIX_CLASSES = 2048
_LEAST_SMOOTHING, _DEEPEST, _PROHIBITIVE = 1e-30, -1e4, 1e15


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

    raw_logits = learns_eps = True

    temperature: Scalar
    smoothing: Scalar
    weights: jax.Array | np.ndarray
    bias: jax.Array | np.ndarray
    status: Scalar = 0
    eps: Floor = static(default=EPS)

    @property
    def required_classes(self) -> int | None:
        return None if self._may_be_a_temperature() else np.shape(self.bias)[-1]

    def transform(self, logits: jax.Array) -> jax.Array:
        x = jax.nn.log_softmax(tempering.tempered(logits, self.temperature, self.smoothing))
        weights, bias = jnp.asarray(self.weights, x.dtype), jnp.asarray(self.bias, x.dtype)
        if len(bias) != x.shape[-1]:
            return x + jnp.where(jnp.all((weights == 1) & (bias == 0)), 0, jnp.nan)
        return affine_map(x, weights, bias)

    def _may_be_a_temperature(self) -> bool:
        """Whether it is as a stopper holds one that met only streams, which serves any classes."""
        shapes = np.shape(self.weights), np.shape(self.bias)
        if self.fitted_columns is not None or shapes[0] != shapes[1] or shapes[1][-1] != 2:
            return False
        if arguments.is_traced(self.weights) or arguments.is_traced(self.bias):
            return True
        return bool(np.all((np.asarray(self.weights) == 1) & (np.asarray(self.bias) == 0)))

    @classmethod
    def estimate(
        cls,
        targets: jax.Array,
        logits: jax.Array,
        weights: jax.Array,
        l2: Scalar = 1.0,
        max_iter: Scalar = 100,
        full: bool = False,
    ) -> Any:
        k = logits.shape[-1]
        if full and k > _MOST_MATRIX_CLASSES:
            raise InputError(
                f"Matrix scaling takes at most {_MOST_MATRIX_CLASSES} classes, got {k}. Use "
                "fit_vector_scaling.",
                argument="logits",
                fault=Fault.CLASSES,
            )
        samples = samples_of(targets, logits, weights)
        return scale_after(find_earned_intercept(samples), samples, l2, max_iter, full)

    def to_entry(self) -> Entry:
        if self._may_be_a_temperature():
            first = entries.plain(self, "temperature", "smoothing", "eps")
            return {"method": "temperature"} | first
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


def scale_after(
    first: InterceptOptimum,
    samples: Samples,
    l2: Scalar = 1.0,
    max_iter: Scalar = 100,
    full: bool = False,
) -> Affine:
    """Vector or matrix scaling inside a kernel, given the intercept that the same samples earn."""
    k, share = samples.raw.classes, samples.normalized_weights.ravel()
    logits = samples.predictions.class_logits().reshape(-1, k)
    labels = samples.labels.reshape((-1, k) if samples.is_soft else -1)
    # The smoothing comes before the intercept, which must not magnify it.
    smoothing = tempering.uniform_share(samples.total) * jnp.exp(-jnp.ptp(first.bias))
    smoothing = jnp.where(smoothing > _LEAST_SMOOTHING, smoothing, 0)
    x = jax.nn.log_softmax(tempering.tempered(logits, 1 / first.beta, smoothing))
    start = first.bias - jnp.sum(share * jax.nn.logsumexp(x + first.bias[None], axis=1))
    x = jnp.maximum(x + start[None], _DEEPEST)

    valid = samples.valid & arguments.in_range(l2)
    ridge = on_bias = jnp.full(k, jnp.asarray(l2, x.dtype) * k / samples.total)
    if full:  # Without smoothing a mask is unbounded, and must not reach other classes.
        off_diagonal = jnp.where(smoothing > 0, k - 1, _PROHIBITIVE)
        ridge = on_bias[None] * jnp.where(jnp.eye(k, dtype=bool), 1, off_diagonal)
    scales, bias, converged = solve_affine(x, labels, share, (ridge, on_bias), valid, max_iter)
    if full:
        scales = jnp.where((smoothing > 0) | jnp.eye(k, dtype=bool), scales, 0)
    ranking = jnp.where(rises(scales, smoothing), Status.OK, Status.NOT_RISING)
    status = jnp.where(converged, jnp.maximum(first.status, ranking), Status.MAX_ITER)
    fitted = Affine(1 / first.beta, smoothing, scales, affine_map(start, scales, bias), status)
    return calls.nan_unless(valid, fitted)


def with_intercept(
    temperature: jax.Array, bias: jax.Array, status: Scalar, eps: Floor = EPS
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
    max_iter: Scalar = 100,
    eps: float | None = None,
) -> Affine:
    """Fits a scale and a bias for each class, for classes that are miscalibrated differently.

    It starts from `fit_temperature(intercept=True)`. With x the logits of that, smoothed and
    centred as log probabilities are, it minimises the mean log loss of softmax((1 + v)·x + b), plus
    l2·k/n·(‖v‖² + ‖b‖²).

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead.
        sample_weight: Weights, a boolean mask or `SamplingWeights`. Their sum is n.
        l2: The strength of the penalty.
        max_iter: The most Newton steps.
        eps: The floor of a probability before its logarithm. By default the fit learns it.

    Returns:
        An `Affine` whose `weights` have shape `(k,)`. It can change the predicted class.

    References:
        Berta et al., "Structured matrix scaling for multi-class calibration", arXiv 2511.03685.

    Example:
        >>> calibrator = jaxcal.fit_vector_scaling([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(calibrator.weights.shape, f"{calibrator(0.5):.2f}")
        (2,) 0.50
    """
    options = _options(l2, max_iter) | {"eps": eps, "full": False}
    return Affine.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, **options)


def fit_matrix_scaling(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1.0,
    max_iter: Scalar = 100,
    eps: float | None = None,
) -> Affine:
    """Fits a full matrix and a bias, for up to 2,048 classes that have many rows each.

    With x as in `fit_vector_scaling`, it minimises the mean log loss of
    softmax((I + diag(v) + M)·x + b), plus l2·k/n·(‖v‖² + ‖b‖² + (k - 1)·‖M‖²). M is off-diagonal.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead.
        sample_weight: Weights, a boolean mask or `SamplingWeights`. Their sum is n.
        l2: The strength of the penalty.
        max_iter: The most Newton steps.
        eps: The floor of a probability before its logarithm. By default the fit learns it.

    Returns:
        An `Affine` whose `weights` have shape `(k, k)`. It can change the predicted class.

    References:
        Berta et al., "Structured matrix scaling for multi-class calibration", arXiv 2511.03685.

    Example:
        >>> calibrator = jaxcal.fit_matrix_scaling([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(calibrator.weights.shape, f"{calibrator(0.5):.2f}")
        (2, 2) 0.50
    """
    options = _options(l2, max_iter) | {"eps": eps, "full": True}
    return Affine.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, **options)


def _options(l2: Scalar, max_iter: Scalar) -> dict[str, Any]:
    return traced(l2=arguments.number(l2, "l2"), max_iter=arguments.number(max_iter, "max_iter"))


Affine.register("vector_scaling", fit_vector_scaling, aliases=["vector"], complexity=5)
Affine.register(
    "matrix_scaling",
    fit_matrix_scaling,
    aliases=["matrix"],
    complexity=7,
    most_classes=_MOST_MATRIX_CLASSES,
)
