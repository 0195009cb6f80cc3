"""Cross-fitting a temperature in two passes over predictions that do not fit in memory."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import Inputs, are_repeats, kind_of, read_inputs, read_weights
from jaxcal._src.inputs.wrappers import Scores, WeightKind, Weights
from jaxcal._src.metrics.decomposition import Decomposition
from jaxcal._src.passes import calls
from jaxcal._src.passes.diagnosis import refusal
from jaxcal._src.passes.faults import prepare
from jaxcal._src.resampling.cross_fitting import cross_fit
from jaxcal._src.resampling.folds import Division, Folds, SharedFolds, read_group_codes
from jaxcal._src.selection.checkpoint_scores import CheckpointScore, scaled_losses
from jaxcal._src.selection.independence import check_weights
from jaxcal._src.selection.scaling import without_certainty
from jaxcal._src.training.streaming_decomposition import StreamingDecomposition, out_of_range

_OTHER_ROWS = (
    "These rows do not have the weight that update added to each fold. Give score every row, "
    "with the folds and the sample_weight or mask that update had."
)


class StreamingCrossFit(Record):
    """`score_checkpoint` for predictions that are read in batches, twice.

    Give each row a fold, as `assign_folds` does. In the first pass, `update` adds each fold's
    rows. In the second, `held_out_losses` scores each row at the temperature of the other folds.
    `score` then makes what `select_from_scores` takes.

    Attributes:
        streams: A `StreamingDecomposition` for each fold, stacked.

    Example:
        >>> import numpy as np
        >>> y, folds = np.arange(40) % 2, np.arange(40) // 20
        >>> z, state = np.sin(np.arange(40.0)) + y - 0.5, jaxcal.StreamingCrossFit.empty(2)
        >>> state = state.update(0, y[:20], logits=z[:20]).update(1, y[20:], logits=z[20:])
        >>> score = state.score(state.held_out_losses(folds, y, logits=z), folds)
        >>> print(score.losses.mean() > score.decomposition["refinement_loss"])
        True
    """

    streams: StreamingDecomposition

    @classmethod
    def empty(
        cls,
        folds: int = 5,
        temperature_range: tuple[float, float] = (1 / 16, 16),
        *,
        eps: float = EPS,
    ) -> Self:
        """The state before any rows.

        Args:
            folds: The number of folds.
            temperature_range: Where to look for each optimum.
            eps: The floor of a probability before its logarithm.

        Returns:
            A state to `update`.
        """
        count = arguments.count(folds, "folds", 2)
        one = StreamingDecomposition.empty(temperature_range, eps=eps)
        return cls(jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), one))

    @property
    def folds(self) -> int:
        """The number of folds."""
        return len(self.streams.sums)

    def update(
        self,
        fold: int | jax.Array,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
    ) -> Self:
        """Adds a batch whose rows are all in one fold.

        Args:
            fold: That fold's number.
            y_true: Labels: class indices, or one-hot or soft rows.
            y_pred: Probabilities.
            logits: Logits instead, or `Projected`.
            sample_weight: Weights or a boolean mask, as of the fold's rows in a mixed batch.

        Returns:
            The new state.
        """
        number = self._read_numbers(fold, "fold", ())
        stream = compiled(calls.member, self.streams, number)
        stream = stream.update(y_true, y_pred, logits=logits, sample_weight=sample_weight)
        return dataclasses.replace(self, streams=compiled(_put, self.streams, number, stream))

    def compute(self) -> Decomposition:
        """The dict of `loss_decomposition`, for the rows of all folds."""
        return self.streams.reduce().compute()

    def held_out_losses(
        self,
        folds: Data,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
    ) -> jax.Array:
        """Each row's log loss at the temperature fitted without its fold; 0 where the weight is.

        Args:
            folds: Each row's fold number.
            y_true: Labels: class indices, or one-hot or soft rows.
            y_pred: Probabilities.
            logits: Logits instead, or `Projected`.
            sample_weight: Weights or a boolean mask.

        Returns:
            The losses, in the shape of `folds`.
        """
        options = {"tiled": True, "allow_empty": True}
        inputs = read_inputs(y_true, y_pred, logits, sample_weight, self.streams.eps, **options)
        numbers = self._read_numbers(folds, "folds", inputs.predictions.sample_shape)
        if inputs.labels.size == 0:
            return jnp.zeros(numbers.shape, inputs.predictions.dtype)
        betas, status = compiled(_fit_without_each, self.streams)
        if calls.fetch(status) == Status.OUT_OF_RANGE:
            raise out_of_range(self.streams.temperature_range)
        losses, diagnostics = compiled(_held_out_losses, inputs, betas, numbers)
        calls.announce(diagnostics, inputs)
        return losses

    def score(
        self, losses: Data, folds: Data, *, sample_weight: Weights = None, groups: Data = None
    ) -> CheckpointScore:
        """The `CheckpointScore` of the whole stream.

        Args:
            losses: Those of `held_out_losses` for all rows, joined into a vector.
            folds: Each of those rows' fold number.
            sample_weight: Their weights or mask, as `update` had them.
            groups: Their groups, each of which must be in one fold.

        Returns:
            A score for `select_from_scores`.

        Raises:
            InputError: If a fold's weight is not what `update` added to it. Under `jit`, the
                `fold_status` is then `INVALID_INPUT`.
        """
        values = arguments.as_array(losses, "losses")
        if values.ndim != 1:
            message = f"losses must be a vector, got shape {values.shape}."
            raise InputError(message, argument="losses", fault=Fault.SHAPE)
        split = Folds(self._read_numbers(folds, "folds", values.shape), self.folds)
        weights = read_weights(sample_weight, values.shape)
        codes = read_group_codes(groups, len(values), weights)
        parts, (_, status) = (
            without_certainty(self.compute()),
            compiled(_fit_without_each, self.streams),
        )
        kind = kind_of(sample_weight, weights)
        values, status, division, sound = compiled(
            _gather, self.streams, values, status, split, weights, codes, kind=kind
        )
        if not arguments.is_traced(status):
            check_weights(weights, len(values))
            if calls.fetch(status) == Status.INVALID_INPUT:
                other_rows = InputError(_OTHER_ROWS, argument="sample_weight", fault=Fault.FOLDS)
                raise other_rows if calls.fetch(sound) else refusal(Fault.FOLDS)
        return CheckpointScore(parts, values, status, division, self.streams.eps)

    def _read_numbers(self, folds: Data, name: str, shape: tuple[int, ...]) -> Any:
        numbers = arguments.as_array(folds, name)
        if numbers.shape != shape or numbers.dtype.kind not in "iu":
            message = f"{name} must be integers of shape {shape}, got shape {numbers.shape}."
            raise InputError(message, argument=name, fault=Fault.SHAPE)
        known = () if arguments.is_traced(numbers) else np.asarray(numbers)
        if np.any(np.less(known, 0) | np.greater_equal(known, self.folds)):
            message = f"{name} must be from 0 to {self.folds - 1}."
            raise InputError(message, argument=name, fault=Fault.FOLDS)
        return numbers.astype(np.int32)


def _put(
    streams: StreamingDecomposition, fold: jax.Array, stream: StreamingDecomposition
) -> StreamingDecomposition:
    changed = jax.tree.map(lambda stack, one: stack.at[fold].set(one), streams, stream)
    return calls.nan_unless((fold >= 0) & (fold < len(streams.sums)), changed)


def _fit_without_each(streams: StreamingDecomposition) -> tuple[jax.Array, jax.Array]:
    """The inverse temperature without each fold, and the most serious of their statuses."""

    def fit(kept: jax.Array, _: jax.Array) -> Decomposition:
        return jax.tree.map(lambda x: kept[:, None] * x, streams).reduce().compute()

    count = len(streams.sums)
    parts = cross_fit(fit, jnp.ones_like(streams.sums[:, 0]), Folds(jnp.arange(count), count))
    return 1 / without_certainty(parts)["optimal_temperature"], jnp.max(parts["status"])


def _held_out_losses(inputs: Inputs, betas: jax.Array, folds: jax.Array) -> Any:
    samples = prepare(inputs, allow_empty=True)
    beta = betas.at[folds].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    return calls.conclude(scaled_losses(samples, beta), samples)


def _gather(
    streams: StreamingDecomposition,
    losses: jax.Array,
    status: jax.Array,
    folds: Folds,
    given: jax.Array | None,
    groups: jax.Array | None,
    *,
    kind: WeightKind,
) -> tuple[jax.Array, jax.Array, Division, jax.Array]:
    """The fields of a score, and whether its folds are sound."""
    losses = losses.astype(arguments.float_type(losses))
    weights = jnp.broadcast_to(
        jnp.asarray(1 if given is None else given, losses.dtype), len(losses)
    )
    folds = SharedFolds.of(folds, weights, None) if are_repeats(kind, groups) else folds
    division = Division(folds, weights, groups)
    # A masked row's loss is 0, so a mask that is left out here would flatter the checkpoint.
    now = jnp.sum(jnp.where(division.folds.held_out(), weights[None], 0), axis=1)
    before = streams.sums[:, 0].astype(now.dtype)
    if kind is WeightKind.SAMPLING:
        now, before = now / jnp.sum(now), before / jnp.sum(before)
    sound = division.is_sound
    usable = sound & jnp.allclose(now, before, rtol=1e-3, atol=0)
    return losses, jnp.where(usable, status, Status.INVALID_INPUT), division, sound
