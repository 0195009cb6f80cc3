"""Structured vector and matrix scaling (Berta et al., arXiv 2511.03685)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import entries, temperature
from jaxcal._src.calibrators.base import Calibrator, as_logits
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls

_MOST_MATRIX_CLASSES = 2048


class Affine(Calibrator):
    """The calibrator softmax(W·x + b), where x is the log of a smoothed temperature scaling.

    Attributes:
        temperature: That of the first stage; see `Temperature`.
        smoothing: Likewise.
        weights: W: `(k, k)` for matrix scaling, or its `(k,)` diagonal for vector scaling.
        bias: b, of shape `(k,)`.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.
    """

    temperature: Any
    smoothing: Any
    weights: Any
    bias: Any
    status: Any = 0
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        method = "matrix_scaling" if np.ndim(self.weights) == 2 else "vector_scaling"
        fields = entries.plain(self, "temperature", "smoothing", "weights", "bias", "eps")
        return {"method": method} | fields

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        first = Temperature.from_entry(entry)
        weights = entries.read(entry, "weights", 2 if entry["method"] == "matrix_scaling" else 1)
        bias = entries.read(entry, "bias", 1)
        if set(weights.shape) != {len(bias)} or len(bias) < 2:
            raise ValueError(f'"weights" has shape {weights.shape}, but "bias" has {bias.shape}')
        status = np.int32(Status.OK if rises(weights, first.smoothing) else Status.NOT_RISING)
        return cls(first.temperature, first.smoothing, weights, bias, status, first.eps)

    def _known_classes(self) -> int:
        return np.shape(self.bias)[-1]

    def _check(self, predictions: Predictions) -> None:
        if predictions.classes != jnp.shape(self.bias)[-1]:
            raise ValueError(
                f"This calibrator was fitted on {jnp.shape(self.bias)[-1]} classes, but "
                f"{predictions.name} has shape {predictions.values.shape}."
            )

    def _calibrate(self, predictions: Predictions) -> Predictions:
        x = Temperature(self.temperature, self.smoothing)._log_probabilities(predictions)
        weights, bias = jnp.asarray(self.weights, x.dtype), jnp.asarray(self.bias, x.dtype)
        return as_logits(_transform(x, weights, bias), predictions)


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
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    l2: Any = 1.0,
    max_iter: Any = 500,
    eps: float = EPS,
) -> Affine:
    """Fits a scale and a bias for each class, after a smoothed temperature (SVS).

    It minimises the mean log loss of softmax((1 + v)·x + b), plus l2·k/n·(‖v‖² + ‖b‖²), by L-BFGS.
    """
    return _run(y_true, y_pred, logits, sample_weight, l2, max_iter, eps, full=False)


def fit_matrix_scaling(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    l2: Any = 1.0,
    max_iter: Any = 500,
    eps: float = EPS,
) -> Affine:
    """Fits a full matrix and a bias, after a smoothed temperature (SMS), for up to 2,048 classes.

    It adds to `fit_vector_scaling` an off-diagonal M, with the penalty l2·k(k - 1)/n·‖M‖².
    """
    return _run(y_true, y_pred, logits, sample_weight, l2, max_iter, eps, full=True)


def _run(
    y_true: Data, y_pred: Data, logits: Data, w: Data, l2: Any, steps: Any, eps: float, full: bool
) -> Affine:
    inputs = read_inputs(y_true, y_pred, logits, w, eps)
    if full and inputs.predictions.classes > _MOST_MATRIX_CLASSES:
        raise ValueError(
            f"Matrix scaling takes at most {_MOST_MATRIX_CLASSES} classes, got "
            f"{inputs.predictions.classes}. Use fit_vector_scaling."
        )
    l2, steps = arguments.number(l2, "l2"), arguments.number(steps, "max_iter")
    return calls.run(_fit, inputs, l2, steps, full=full)


@calls.uses_eps
def _fit(samples: Samples, l2: Any, max_iter: Any, *, full: bool) -> Affine:
    first = temperature.fit_samples(samples, True)
    k = samples.raw.classes
    x = first._log_probabilities(samples.predictions).reshape(-1, k)
    targets, share = samples.targets().reshape(-1, k), samples.share.reshape(-1, 1)
    unit = jnp.asarray(l2, x.dtype) * k / samples.total
    identity = jnp.eye(k, dtype=x.dtype) if full else jnp.ones(k, x.dtype)
    penalty = unit * (identity + (1 - identity) * (k - 1))

    # L-BFGS works on centred features, scaled to unit curvature at the start. Raw log
    # probabilities are far from centred, and take several times as many steps.
    curvature = share * jnp.exp(x) * (1 - jnp.exp(x))
    by_bias = jnp.sum(curvature, axis=0) + 2 * unit
    first_moment, second_moment = (_pair(curvature, power, full) for power in (x, x * x))
    centre = first_moment / (by_bias[:, None] if full else by_bias)
    by_weight = jnp.maximum(second_moment - centre * first_moment, 0) + 2 * penalty

    def unpack(params: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        change = params[0] * lax.rsqrt(by_weight)
        offset = jnp.sum(change * centre, axis=1) if full else change * centre
        return change, params[1] * lax.rsqrt(by_bias) - offset

    def objective(params: tuple[jax.Array, jax.Array]) -> jax.Array:
        change, bias = unpack(params)
        log_q = jax.nn.log_softmax(_transform(x, identity + change, bias))
        ridge = jnp.sum(penalty * change**2) + unit * jnp.sum(bias**2)
        return ridge - jnp.sum(share * targets * log_q)

    valid = samples.valid & arguments.in_range(l2)
    start = jnp.zeros_like(by_weight), jnp.zeros_like(by_bias)
    params, converged = _minimise(objective, start, valid, max_iter)
    change, bias = unpack(params)
    ranking = jnp.where(rises(identity + change, first.smoothing), Status.OK, Status.NOT_RISING)
    status = jnp.where(converged, jnp.maximum(first.status, ranking), Status.MAX_ITER)
    fitted = Affine(first.temperature, first.smoothing, identity + change, bias, status, first.eps)
    return calls.void_unless(valid, fitted)


def _minimise(objective: Any, start: Any, valid: jax.Array, max_iter: Any) -> tuple[Any, jax.Array]:
    """Runs L-BFGS until the gradient is small, and says whether it became so."""
    solver = optax.lbfgs()
    tolerance = 1e-8 if start[0].dtype == jnp.float64 else 1e-5

    def is_steep(gradient: Any) -> jax.Array:
        return ~(optax.tree.norm(gradient, ord="inf") <= tolerance)

    def step(carry: Any) -> Any:
        params, state, value, gradient, steps = carry
        updates, state = solver.update(
            gradient, state, params, value=value, grad=gradient, value_fn=objective
        )
        value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        params = optax.apply_updates(params, updates)
        return params, state, value.astype(carry[2].dtype), gradient, steps + 1

    params, _, _, gradient, _ = lax.while_loop(
        lambda carry: valid & is_steep(carry[3]) & (carry[4] < max_iter),
        step,
        (start, solver.init(start), *jax.value_and_grad(objective)(start), 0),
    )
    return params, ~is_steep(gradient)


def _pair(left: jax.Array, right: jax.Array, full: bool) -> jax.Array:
    """Sums over rows of products of columns: all pairs, or each column with its own."""
    return jnp.matmul(left.T, right, precision="highest") if full else jnp.sum(left * right, axis=0)


def _transform(x: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    if weights.ndim == 2:
        scaled = jnp.matmul(x, weights.T, precision="highest")
    else:
        scaled = x * jnp.broadcast_to(weights, x.shape)
    return scaled + jnp.broadcast_to(bias, x.shape)


Affine.register("vector_scaling", fit_vector_scaling, aliases=["vector"], complexity=5)
Affine.register(
    "matrix_scaling",
    fit_matrix_scaling,
    aliases=["matrix"],
    complexity=7,
    most_classes=_MOST_MATRIX_CLASSES,
)
