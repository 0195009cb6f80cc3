"""Decomposing a stack of checkpoints, and choosing one honestly."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status
from jaxcal._src.base.table import Table
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.stacks import member_of, pad_stack, read_stack
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Decomposition, Intercept, decompose_samples
from jaxcal._src.passes import calls, faults
from jaxcal._src.passes.reductions import map_in_blocks
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import FOLDS, Division, Folds, divide, read_folds
from jaxcal._src.selection.checkpoint_scores import (
    CheckpointSelection,
    announce_choice,
    choose,
    named,
    score_samples,
)
from jaxcal._src.selection.scaling import read_intercept

# Predictions decomposed at once: a CPU wants them in cache, an accelerator wants few launches.
_BATCH_ELEMENTS = {"cpu": 2**20, "default": 2**28}


def sweep(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    intercept: Intercept = False,
    batch_size: int | None = None,
    eps: float = EPS,
) -> Decomposition:
    """Splits the log loss of each checkpoint of a stack, as `loss_decomposition` does.

    A checkpoint that diverged gets NaN, `INVALID_INPUT` and a warning; it is an error only if
    all do.

    Args:
        y_true: The labels, shared by all checkpoints.
        y_pred: Probabilities, stacked along a first axis of checkpoints. `Binary` or `Multiclass`
            goes around the whole stack, so its `axis` counts that first one.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask, shared by all checkpoints.
        intercept: As in `loss_decomposition`.
        batch_size: Checkpoints at once, which bounds the memory. By default it suits the device.
        eps: As in `loss_decomposition`.

    Returns:
        The dict of `loss_decomposition`, each entry with a first axis of checkpoints. It prints
        as a table.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

    Example:
        >>> parts = jaxcal.sweep([0, 1, 0, 1], [[0.1, 0.4, 0.6, 0.9], [0.3, 0.4, 0.6, 0.7]])
        >>> print(parts["refinement_loss"].argmin())
        0
    """
    stack = read_stack(y_true, y_pred, logits, sample_weight, eps)
    padded, _ = pad_stack(stack, ())
    options = {
        "intercept": read_intercept(intercept),
        "batch_size": _batch_size(batch_size, padded),
    }
    parts, diagnostics = compiled(_sweep, padded, **options)
    _announce(diagnostics, stack)
    return Table(parts)


def select_checkpoint(
    key: jax.Array,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    folds: Data = FOLDS,
    groups: Data = None,
    intercept: Intercept = "auto",
    draws: int = 1000,
    confidence: Scalar = 0.95,
    batch_size: int | None = None,
    eps: float = EPS,
) -> CheckpointSelection:
    """Picks the checkpoint with the least refinement loss, and estimates its loss on new data.

    Each one's scaling is cross-fitted, and the choice is corrected by a bootstrap of the
    out-of-fold losses. For checkpoints that are too large to stack, see `score_checkpoint`.

    Args:
        key: A PRNG key. It splits in two, for the folds and the bootstrap.
        y_true: The labels, shared by all checkpoints.
        y_pred: Probabilities, stacked along a first axis of checkpoints. `Binary` or `Multiclass`
            goes around the whole stack, so its `axis` counts that first one.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask, shared by all checkpoints.
        folds: A number of shuffled folds, stratified if `intercept` is False; a fold number for
            each row; or `(folds, n)` boolean masks of the rows held out.
        groups: An identifier for each row; by default the index on the first of several sample
            axes. A group stays in one fold, and is resampled whole.
        intercept: "auto" adds to the temperature as much of a bias for each class as the data
            earn. False is a temperature alone, and True a free bias.
        draws: The number of resamples.
        confidence: The coverage of the interval.
        batch_size: Checkpoints at once, which bounds the memory. By default it suits the device.
        eps: The calibrator's floor under probabilities.

    Returns:
        A `CheckpointSelection`. A checkpoint that diverged gets a warning, and cannot win.

    References:
        Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
        efficient and accurate cross-validation", Machine Learning, 2018.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> y, z = np.arange(40) % 2, np.sin(np.arange(40.0))
        >>> stack = np.stack([z + c * (y - 0.5) for c in (0.5, 1)])
        >>> choice = jaxcal.select_checkpoint(jax.random.key(0), y, logits=stack)
        >>> print(choice.best, choice.corrected_loss > choice.refinement_loss)
        1 True
    """
    stack = read_stack(y_true, y_pred, logits, sample_weight, eps, groups=groups, clustered=True)
    split = read_folds(folds, stack.predictions.sample_shape[1:])
    padded, split = pad_stack(stack, calls.PerRow(split, is_flat=True))
    options = {"intercept": read_intercept(intercept), "draws": check_draws(draws, confidence)}
    options["batch_size"] = _batch_size(batch_size, padded)
    selection, diagnostics, division = compiled(_select, padded, key, split, confidence, **options)
    if calls.fetch(selection.status) is None:
        return selection
    _announce(diagnostics, stack, least=Status.INVALID_INPUT)
    return announce_choice(selection, division)


def _batch_size(batch_size: int | None, stack: Inputs) -> int:
    if batch_size is not None:
        return arguments.count(batch_size, "batch_size")
    shape = stack.predictions.values.shape[1:]
    budget = _BATCH_ELEMENTS.get(jax.default_backend(), _BATCH_ELEMENTS["default"])
    return max(1, budget // math.prod(shape)) if arguments.is_fixed(shape) else 1


def _announce(diagnostics: calls.Diagnostics, stack: Inputs, least: int = Status.OK) -> None:
    """Announces alike checkpoints together, and of their statuses only those from `least` up."""
    if (fetched := diagnostics.fetched()) is None:
        return
    table, any_valid = fetched.table.copy(), bool((fetched.status != Status.INVALID_INPUT).any())
    table[fetched.status < least, 0] = Status.OK
    for row in np.unique(table[table.any(axis=1)], axis=0)[::-1]:
        alike = (table == row).all(axis=1)
        calls.announce(
            dataclasses.replace(fetched, table=row),
            member_of(stack, int(alike.argmax())),
            subject=named(alike) if any_valid else "Every checkpoint is invalid. In the first, ",
            forgive_predictions=any_valid,
        )


def _map(kernel: Callable[[Samples], Any], stack: Inputs, batch_size: int) -> Any:
    """Applies a kernel to each checkpoint, and returns the results and the diagnostics."""

    def one(predictions: Predictions) -> Any:
        samples = faults.prepare(stack._replace(predictions=predictions))
        return calls.conclude(kernel(samples), samples)

    def batch(part: Predictions) -> Any:
        if len(part.values) > 1:
            return jax.vmap(one)(part)
        return jax.tree.map(lambda x: x[None], one(calls.member(part, 0)))

    return map_in_blocks(batch, stack.predictions, batch_size)


def _sweep(stack: Inputs, *, intercept: Intercept, batch_size: int) -> Any:
    return _map(functools.partial(decompose_samples, intercept=intercept), stack, batch_size)


def _select(
    stack: Inputs,
    key: jax.Array,
    folds: Folds,
    confidence: Any,
    *,
    intercept: Intercept,
    batch_size: int,
    draws: int,
) -> tuple[CheckpointSelection, calls.Diagnostics, Division]:
    # The first checkpoint may have diverged, so its faults must not take rows from the folds.
    first = member_of(stack, 0)
    shared = faults.prepare(first)._replace(weights=faults.inspect(first).weights)
    division = divide(folds, shared, jax.random.split(key)[0], stratify=not intercept)

    def score(samples: Samples) -> calls.Flagged:
        found, cautions = score_samples(samples, division, intercept)
        return calls.Flagged(dataclasses.replace(found, division=None), cautions)

    scores, diagnostics = _map(score, stack, batch_size)
    return choose(key, scores, division, confidence, draws), diagnostics, division
