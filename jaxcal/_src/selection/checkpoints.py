"""Decomposing a stack of checkpoints, and choosing one honestly."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status, warn, warn_of, warn_of_floor
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import one_of, read_predictions
from jaxcal._src.metrics.cross_fitting import folds_for
from jaxcal._src.metrics.decomposition import Decomposition, decompose_samples
from jaxcal._src.passes import calls, softmax
from jaxcal._src.passes.faults import prepare
from jaxcal._src.passes.reductions import map_in_blocks
from jaxcal._src.resampling.folds import all_folds_used, held_out, read_folds
from jaxcal._src.selection import bias
from jaxcal._src.selection.bias import BootstrapEstimate, TibshiraniEstimate
from jaxcal._src.solvers.temperature import find_optimum

# Predictions decomposed at once: a CPU wants them in cache, an accelerator wants few launches.
_BATCH_ELEMENTS = {"cpu": 2**20, "default": 2**28}


class CheckpointSelection(NamedTuple):
    """The result of `select_checkpoint`.

    Attributes:
        best: The index of the checkpoint with the least refinement loss.
        calibrator: Its temperature, fitted on all rows.
        corrected_loss: The estimate of its log loss on new data, after the calibrator. This is
            the bootstrap's, corrected for the fit and for the choice.
        interval: The bootstrap's interval.
        refinement_loss: Its loss in-sample, corrected for neither.
        cv_loss: Its cross-fitted loss, corrected for the fit alone.
        tibshirani: Tibshirani's correction of that, in full.
        bootstrap: The bootstrap's, in full.
        decomposition: What `sweep` gives.
        status: The most serious status of the best checkpoint's fits, on all rows or on a fold.
            It is also `SEPARABLE` if a rival is so on a fold, which inflates `corrected_loss`.
    """

    best: jax.Array
    calibrator: Temperature
    corrected_loss: jax.Array
    interval: jax.Array
    refinement_loss: jax.Array
    cv_loss: jax.Array
    tibshirani: TibshiraniEstimate
    bootstrap: BootstrapEstimate
    decomposition: Decomposition
    status: jax.Array


def sweep(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    batch_size: int | None = None,
    eps: float = EPS,
) -> Decomposition:
    """`loss_decomposition` for each checkpoint of a stack, a batch at a time.

    A checkpoint that diverged gets NaN, `INVALID_INPUT` and a warning; it is an error only if
    all do.

    Args:
        y_true: The labels, shared by all checkpoints.
        y_pred: Probabilities, stacked along a first axis of checkpoints.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask, shared by all checkpoints.
        batch_size: Checkpoints at once, which bounds the memory. By default it suits the device.
        eps: The floor of a probability before its logarithm.
    """
    stack = _read_stack(y_true, y_pred, logits, sample_weight, eps)
    parts, reports = compiled(_sweep, stack, batch_size=_batch_size(batch_size, stack))
    _announce(reports, stack)
    return parts


def select_checkpoint(
    key: jax.Array,
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    folds: Data = 5,
    draws: int = 1000,
    confidence: float = 0.95,
    batch_size: int | None = None,
    eps: float = EPS,
) -> CheckpointSelection:
    """Picks the checkpoint with the least refinement loss, and estimates its loss on new data.

    Temperatures are cross-fitted, and the choice is corrected from the out-of-fold losses.
    `key` splits in two, for the folds and the bootstrap. `folds` is as in `decompose_with`,
    `draws` and `confidence` as in `bootstrap_bias`, and the rest as in `sweep`.
    """
    stack = _read_stack(y_true, y_pred, logits, sample_weight, eps)
    fold, count = read_folds(folds, math.prod(stack.predictions.sample_shape[1:]))
    options = {"count": count, "draws": bias.check_draws(draws, confidence)}
    options["batch_size"] = _batch_size(batch_size, stack)
    selection, reports = compiled(_select, stack, key, fold, confidence, **options)
    if (status := calls.fetch(selection.status)) is not None:
        _announce(reports, stack, only=(Status.INVALID_INPUT,))
        if status == Status.INVALID_INPUT:
            raise ValueError(f"Some of the {count} folds have no row of positive weight.")
        best = calls.fetch(selection.best)
        warn_of(status, f"The corrected loss of checkpoint {best} is unreliable. A fit ended as ")
    return selection


def _read_stack(y_true: Data, y_pred: Data, logits: Data, weights: Data, eps: float) -> Inputs:
    """Inputs whose predictions have a first axis of checkpoints."""
    name, given = one_of(y_pred, logits)
    given = arguments.as_array(given, name)
    if given.ndim < 2 or not len(given):
        raise ValueError(f"{name} must be a stack (checkpoints, n, ...), got shape {given.shape}.")

    def as_given(values: Data) -> tuple[Data, Data]:
        return (values, None) if logits is None else (None, values)

    stacked = read_predictions(*as_given(given[..., None] if given.ndim == 2 else given), eps)
    # The shapes are checked on a stand-in for one checkpoint, which has no memory behind it.
    stand_in = jax.tree.map(lambda x: np.broadcast_to(np.float32(0), x.shape[1:]), stacked)
    try:
        one = read_inputs(y_true, *as_given(stand_in), weights, eps)
    except ValueError as error:
        raise ValueError(f"For each of the {len(stacked.values)} checkpoints: {error}") from None
    if stacked.is_binary:
        stacked = jax.tree.map(lambda x: x.reshape(x.shape[:2]), stacked)
    return one._replace(predictions=stacked)


def _batch_size(batch_size: int | None, stack: Inputs) -> int:
    if batch_size is not None:
        return arguments.count(batch_size, "batch_size")
    budget = _BATCH_ELEMENTS.get(jax.default_backend(), _BATCH_ELEMENTS["default"])
    return max(1, budget // math.prod(stack.predictions.values.shape[1:]))


def _announce(reports: jax.Array, stack: Inputs, only: Any = tuple(Status)) -> None:
    """Warns once for each kind of trouble, naming the checkpoints that have it."""
    if (fetched := calls.fetch(reports)) is None:
        return
    statuses, floored = fetched[:, 0], fetched[:, 1] & 1
    for status in sorted(set(statuses.tolist()) & set(only) - {Status.OK}, reverse=True):
        which = np.flatnonzero(statuses == status)
        subject = f"Checkpoints {np.array2string(which, separator=', ', threshold=10)}: "
        if status != Status.INVALID_INPUT:
            warn_of(status, subject)
            continue
        first = stack._replace(predictions=compiled(calls.member, stack.predictions, int(which[0])))
        cause = calls.find_cause(first)
        if len(which) == len(statuses):
            raise ValueError(f"Every checkpoint is invalid. In the first, {cause}")
        warn(f"{subject}INVALID_INPUT: in the first of them, {cause}")
    if floored.any():
        warn_of_floor(stack.predictions.eps, f"Checkpoint {floored.argmax()}: ")


def _map(kernel: Callable[[Samples], Any], stack: Inputs, batch_size: int) -> Any:
    """Applies a kernel to each checkpoint, and returns the results and the reports."""

    def one(predictions: Predictions) -> Any:
        samples = prepare(stack._replace(predictions=predictions))
        return calls.conclude(kernel(samples), samples)

    def batch(part: Predictions) -> Any:
        if len(part.values) > 1:
            return jax.vmap(one)(part)
        return jax.tree.map(lambda x: x[None], one(calls.member(part, 0)))

    return map_in_blocks(batch, stack.predictions, batch_size)


def _sweep(stack: Inputs, batch_size: int) -> tuple[Decomposition, jax.Array]:
    return _map(decompose_samples, stack, batch_size)


def _select(
    stack: Inputs, key: Any, fold: Any, confidence: Any, *, batch_size: int, count: int, draws: int
) -> tuple[CheckpointSelection, jax.Array]:
    parts, reports = _sweep(stack, batch_size)
    best = jnp.argmin(jnp.nan_to_num(parts["refinement_loss"], nan=jnp.inf))
    chosen = prepare(stack._replace(predictions=calls.member(stack.predictions, best)))
    fold_key, draw_key = jax.random.split(key)
    fold = folds_for(chosen, fold, count, fold_key)
    masks = held_out(fold, count)

    def cross_fit(samples: Samples) -> tuple[jax.Array, jax.Array]:
        fitting = samples.weights[None] * ~masks
        fits = jax.vmap(lambda weights: find_optimum(samples._replace(weights=weights)))(fitting)
        rows = softmax.rows_of(samples, samples.weights)
        return softmax.row_losses(rows, fits.beta[fold]).ravel(), jnp.max(fits.status)

    (losses, statuses), _ = _map(cross_fit, stack, max(1, batch_size // count))
    w = chosen.weights.ravel()
    by_fold = masks.reshape(count, -1) * w[None]
    fold_losses = lax.map(lambda v: jnp.sum(v[None] * losses, axis=1) / jnp.sum(v), by_fold)
    bootstrap = bias.bootstrap(draw_key, losses.T, w, confidence, False, draws=draws)
    temperature, status = parts["optimal_temperature"][best], parts["status"][best]
    # A separable rival wins some draws, and brings the huge loss of its held-out mistake.
    rival = jnp.any((statuses == Status.SEPARABLE) & (parts["status"] != Status.INVALID_INPUT))
    fold_status = jnp.maximum(statuses[best], jnp.where(rival, Status.SEPARABLE, Status.OK))
    selection = CheckpointSelection(
        best,
        Temperature(temperature, jnp.zeros_like(temperature), status, chosen.raw.eps),
        bootstrap.corrected_loss,
        bootstrap.interval,
        parts["refinement_loss"][best],
        chosen.mean(losses[best].reshape(fold.shape)),
        bias.tibshirani(fold_losses, False, best),
        bootstrap,
        {},
        jnp.maximum(jnp.maximum(status, fold_status), bootstrap.status),
    )
    selection = calls.void_unless(all_folds_used(fold, count, chosen.live), selection)
    return selection._replace(decomposition=parts), reports
