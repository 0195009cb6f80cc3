"""Class priors: moving predictions to new class shares, which are known or estimated."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import log, ratio
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import read_predictions
from jaxcal._src.inputs.unlabelled import read_unlabelled
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.protocol import entries, nullable
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.solvers.class_shares import estimate_shares, logits_of, match_shares

_SUM_SLACK = 0.03  # As for a row of probabilities.


class PriorShift(Calibrator):
    """The calibrator softmax(z + bias), from `shift_prior` or `match_prior`.

    A probability of 0 stays 0.

    Attributes:
        bias: `(k,)`, with -inf for a class that no longer occurs. Binary scores have two classes.
        status: How the fit ended.
    """

    raw_logits = True
    eps = 0.0

    bias: jax.Array | np.ndarray
    status: Scalar = 0

    @property
    def required_classes(self) -> int:
        return np.shape(self.bias)[-1]

    @property
    def _only_bias(self) -> jax.Array | np.ndarray | None:
        return self.bias if type(self) is PriorShift else None

    def transform(self, logits: jax.Array) -> jax.Array:
        return logits + jnp.broadcast_to(jnp.asarray(self.bias, logits.dtype), logits.shape)

    def to_entry(self) -> Entry:
        return {"method": "prior_shift", "bias": nullable.write(self.bias, -np.inf)}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        bias = nullable.read(entry, "bias", 1, -np.inf)
        if len(bias) < 2 or not np.isfinite(bias).any():
            raise entries.damaged('"bias" must have one entry for each class, not all null')
        return cls(bias, np.int32(Status.OK))

    def summary(self) -> str:
        b = np.asarray(self.bias, float)
        return (
            f"shift = {b[1] - b[0]:.5g}" if len(b) == 2 else f"shifts up to {np.ptp(b):.3g} apart"
        )


class PriorEstimate(NamedTuple):
    """The class shares of unlabelled rows.

    Attributes:
        prior: In the shape of `source`: a share for each class, or a base rate.
        status: How the fit ended. `NO_SIGNAL` means that all rows have the same prediction.
    """

    prior: jax.Array
    status: jax.Array


def shift_prior(source: Data, target: Data) -> PriorShift:
    """Moves calibrated predictions from the class shares that they assume to new ones.

    It adds log(target / source) to the logits. That is exact if only the shares changed, and each
    class looks as it did.

    Args:
        source: The shares where the model is calibrated: a vector that sums to 1, the count of each
            class, or the base rate of a binary model. None may be 0.
        target: The new shares, in any of those forms. A 0 rules its class out.

    Returns:
        A `PriorShift`. Under `jit`, shares that break a rule give NaN and `INVALID_INPUT`.

    References:
        Saerens, Latinne and Decaestecker, "Adjusting the outputs of a classifier to new a priori
        probabilities", Neural Computation 14(1), 2002.

    Example:
        >>> print(f"{jaxcal.shift_prior(0.5, 0.1)(0.9):.2f}")
        0.50
    """
    old = _read_shares(source, "source")
    return compiled(_shift, old, _read_shares(target, "target", _classes(old), allow_zero=True))


def estimate_prior(
    y_pred: Scores = None, *, logits: Scores = None, sample_weight: Weights = None, source: Data
) -> PriorEstimate:
    """Estimates the class shares of unlabelled rows from calibrated predictions of them.

    It assumes that only the shares changed. It maximises the likelihood of the rows and of half a
    row more that is labelled as `source`, so no share is exactly 0.

    Args:
        y_pred: Probabilities that are calibrated under `source`, with no error of intercept.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        source: The shares under which they are calibrated, as in `shift_prior`.

    Returns:
        A `PriorEstimate`, with `prior` and `status`. Pass the prior to `shift_prior`.

    References:
        Alexandari, Kundaje and Shrikumar, "Maximum likelihood with bias-corrected calibration is
        hard-to-beat at label shift adaptation", ICML 2020.

    Example:
        >>> found = jaxcal.estimate_prior([0.1] * 740 + [0.9] * 260, source=0.5)
        >>> print(f"{found.prior:.2f}")
        0.20
    """
    inputs = read_unlabelled(read_predictions(y_pred, logits), sample_weight)
    shares = _read_shares(source, "source", inputs.predictions.classes)
    flat = (
        "every row has the same prediction, which says nothing of the shares. They are unchanged."
    )
    return _run(_estimate, inputs, shares, {Status.NO_SIGNAL: flat})


def match_prior(
    y_pred: Scores = None,
    prior: Data = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
) -> PriorShift:
    """Fits the shift after which the mean prediction is `prior`, with no labels.

    It removes a model's bias among classes whose true shares are known, such as a language model's
    liking for one option. The predictions need not be calibrated.

    Args:
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        prior: The true shares, as `source` in `shift_prior`. By default they are equal.
        logits: Logits instead of `y_pred`.
        sample_weight: Weights or a boolean mask.

    Returns:
        A `PriorShift`. Its status is `MAX_ITER` if exact zeros put the prior out of reach.

    Example:
        >>> p = [0.75, 0.99, 0.9]
        >>> print(f"{jaxcal.match_prior(p)(p).mean():.2f}")
        0.50
    """
    inputs = read_unlabelled(read_predictions(y_pred, logits), sample_weight)
    classes = inputs.predictions.classes
    shares = _read_shares(np.ones(classes) if prior is None else prior, "prior", classes)
    stuck = "no shift gives that prior. Probabilities of exactly 0 or 1 cannot move; pass logits."
    return _run(_match, inputs, shares, {Status.MAX_ITER: stuck})


def _run(kernel: Any, inputs: Inputs, shares: Any, advice: calls.Advice) -> Any:
    result, diagnostics = calls.execute(kernel, inputs, shares)
    calls.announce(diagnostics, inputs, advice=advice)
    return result


def _classes(shares: Any) -> int:
    return len(shares) if shares.ndim else 2


def _read_shares(
    value: Data, name: str, classes: int | None = None, *, allow_zero: bool = False
) -> Any:
    shares = arguments.as_array(value, name)
    if shares.ndim > 1 or _classes(shares) < 2 or classes not in (None, _classes(shares)):
        wanted = f"{classes or 'k'} class shares, or one base rate for two classes"
        message = f"{name} must be {wanted}, got shape {shares.shape}."
        raise InputError(message, argument=name, fault=Fault.SHAPE)
    if arguments.is_traced(shares):
        return shares
    shares = np.asarray(shares, np.float64)
    if not _are_shares(shares, allow_zero):
        zeros = "" if allow_zero else " No class may have a share of 0."
        complaint = "must be shares that sum to 1, counts, or one base rate from 0 to 1, got"
        raise arguments.bad_option(name, f"{complaint} {value!s:.80}.{zeros}")
    return shares


def _are_shares(x: Any, allow_zero: bool) -> Any:
    """It uses only operators, so that NumPy shares are judged on the host."""
    if not x.ndim:
        return (x >= 0) & (x <= 1) if allow_zero else (x > 0) & (x < 1)
    adds_up = (abs(x.sum() - 1) <= _SUM_SLACK) | ((x == x.round()).all() & (x.sum() > 0))
    return adds_up & arguments.in_range(x, allow_zero=allow_zero).all()


def _normalised(x: jax.Array, dtype: Any, allow_zero: bool = False) -> tuple[jax.Array, jax.Array]:
    """`(k,)` shares that sum to 1, and whether they were valid."""
    x = x.astype(dtype)
    return x / jnp.sum(x) if x.ndim else jnp.stack([1 - x, x]), _are_shares(x, allow_zero)


def _shift(source: jax.Array, target: jax.Array) -> PriorShift:
    dtype = jnp.promote_types(arguments.float_type(source), arguments.float_type(target))
    (old, is_old), (new, is_new) = _normalised(source, dtype), _normalised(target, dtype, True)
    columns = len(old) if source.ndim else None
    shift = PriorShift(log(new) - log(old), jnp.int32(Status.OK), fitted_columns=columns)
    return calls.nan_unless(is_old & is_new, shift)


def _rows(samples: Samples) -> tuple[Predictions, jax.Array]:
    """The predictions and their weights, along one axis."""
    axes, predictions = samples.weights.ndim, dataclasses.replace(samples.raw, floored=None)
    flat = predictions.map_rows(lambda x: x.reshape(-1, *x.shape[axes:]))
    return flat, samples.normalized_weights.ravel()


def _estimate(samples: Samples, source: jax.Array) -> calls.Flagged:
    predictions, weights = _rows(samples)
    z = logits_of(predictions, weights)
    shares, valid = _normalised(source, z.dtype)
    is_flat = jnp.all((weights == 0)[:, None] | (z == z[None, jnp.argmax(weights)]))
    wanted = samples.valid & valid & ~is_flat
    pull = ratio(0.5, samples.total)
    prior, converged = estimate_shares(predictions, weights, shares, pull, wanted)
    status = jnp.where(is_flat, Status.NO_SIGNAL, jnp.where(converged, Status.OK, Status.MAX_ITER))
    found = PriorEstimate(prior if source.ndim else prior[1], status.astype(jnp.int32))
    return calls.Flagged(found, {Fault.OPTION: ~valid})


def _match(samples: Samples, prior: jax.Array) -> calls.Flagged:
    shares, valid = _normalised(prior, samples.raw.dtype)
    bias, converged = match_shares(*_rows(samples), shares, samples.valid & valid)
    status = jnp.where(converged, Status.OK, Status.MAX_ITER).astype(jnp.int32)
    shift = PriorShift(bias, status, fitted_columns=samples.raw.columns)
    return calls.Flagged(shift, {Fault.OPTION: ~valid})
