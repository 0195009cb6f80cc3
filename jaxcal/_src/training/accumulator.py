"""What streaming metrics share: compensated sums that merge in any order."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Caution, Status, warn
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import Inputs, WeightKind, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls, tiles
from jaxcal._src.passes.faults import prepare
from jaxcal._src.training import model_outputs

A = TypeVar("A", bound="Accumulator")

HEADER = 2  # The total weight, and the marks that batches leave.
# Checkpoints fix the size of a state, so one sum holds both marks: an invalid batch adds 1, and a
# batch of sampling weights adds this, which no number of batches brings to 1.
_SAMPLING_MARK = 2.0**-64

_INVALID = (
    "A batch was invalid, as with a NaN or a label out of range, so the stream has no result. "
    "Call update on it outside jit to see the row."
)


class Accumulator(Record):
    """A state of fixed size whose leaves add, so that `jax.lax.psum` merges it across devices.

    Attributes:
        sums: The weight seen, marks of invalid and weighted batches, then the metric's own sums.
        errors: What rounding has taken from each sum.
    """

    sums: jax.Array
    errors: jax.Array

    @classmethod
    def empty(cls) -> Self:
        """The state before any rows."""
        raise NotImplementedError

    def compute(self, *, allow_nan: bool = False) -> Any:
        """The result for all rows so far."""
        raise NotImplementedError

    def update(
        self,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
    ) -> Self:
        """Adds a batch, which may be empty or wholly masked.

        Args:
            y_true: Labels: class indices, or one-hot or soft rows.
            y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or
                `Multiclass`.
            logits: Logits instead, in the same forms, or `Projected`.
            sample_weight: Weights on one scale for all batches, or a boolean mask.

        Returns:
            The new state. Under `jit`, an invalid batch makes every later result NaN.
        """
        return self._add(self._read(y_true, y_pred, logits, sample_weight), forgiving=False)

    def merge(self, other: Self) -> Self:
        """Joins two streams, in either order.

        Args:
            other: A stream of the same class and options.

        Returns:
            The state of both streams' rows.
        """
        if len({jax.tree.structure(self), jax.tree.structure(other)}) > 1:
            message = "Only streams of one kind, made with the same options, can merge."
            raise InputError(message, argument="other", fault=Fault.OPTION)
        return compiled(_add, self, other.sums, other.errors)

    def reduce(self) -> Self:
        """Merges states that are stacked along a first axis, as by `vmap` or `all_gather`.

        Returns:
            One state.
        """
        return compiled(_reduce, self)

    def add_model_output(
        self,
        *,
        labels: Data,
        logits: Scores = None,
        predictions: Scores = None,
        mask: Data = None,
        sample_weight: Weights = None,
        sample_weights: Weights = None,
        weights: Weights = None,
        **_: object,
    ) -> Self:
        """`update` with the keywords of Flax, CLU and metrax. It ignores other metrics' keywords.

        Args:
            labels: Class indices, or one-hot or soft rows.
            logits: Logits, in any form that `update` takes.
            predictions: Probabilities. They are ignored if there are `logits`.
            mask: The rows that count. As in CLU, it is aligned with the first axes: a `(batch,)`
                mask drops whole sequences.
            sample_weight: Weights, which are multiplied by the mask.
            sample_weights: The same, in metrax's spelling.
            weights: The same, if neither of those is given.

        Returns:
            The new state. After invalid predictions, as of a run that diverged, `compute` warns
            and gives NaN. It does not raise, which would lose the metrics beside it.
        """
        if sample_weight is not None and sample_weights is not None:
            raise TypeError("Pass sample_weight or sample_weights, not both.")
        given = next((w for w in (sample_weight, sample_weights) if w is not None), weights)
        inputs = self._read(labels, predictions if logits is None else None, logits, given)
        return self._add(model_outputs.masked(inputs, mask), forgiving=True)

    @classmethod
    def from_model_output(cls, **outputs: Any) -> Self:
        """The state of one batch, as CLU and metrax ask for it.

        Args:
            **outputs: Those of `add_model_output`.

        Returns:
            A state to `merge` with others.
        """
        return cls.empty().add_model_output(**outputs)

    @classmethod
    def as_metric(cls, **options: Any) -> type[Self]:
        """A subclass for a CLU `Collection`, whose `compute` gives NaN if the stream is empty.

        Args:
            **options: Those of `empty`, which a `Collection` calls without any.

        Returns:
            The class. Make it once: states merge only with those of the same class.
        """
        cls.empty(**options)
        return model_outputs.metric_class(cls, options, None)

    @classmethod
    def from_fun(cls, fun: Callable[..., Mapping[str, Any]]) -> type[Self]:
        """Like `as_metric`, for a model whose outputs have other names or need converting.

        Args:
            fun: Takes the model's outputs as keywords, and returns a dict of those of
                `add_model_output`. As in CLU, the model's `mask` is kept unless it returns one.

        Returns:
            The class.
        """
        return model_outputs.metric_class(cls, {}, fun)

    def compute_value(self) -> Any:
        """The result as CLU's `compute_values` and metric writers take it.

        Returns:
            A `clu.values.Scalar` of the calibration error, or of a decomposition's refinement
            loss. It is NaN if the stream is empty or invalid.
        """
        from clu import values

        result = self.compute(allow_nan=True)
        return values.Scalar(result["refinement_loss"] if isinstance(result, dict) else result)

    def _summarize(self, samples: Samples) -> jax.Array:
        """The metric's own sums over one batch."""
        raise NotImplementedError

    def _read(self, y_true: Data, y_pred: Scores, logits: Scores, weights: Weights) -> Inputs:
        eps = getattr(self, "eps", EPS)
        return read_inputs(y_true, y_pred, logits, weights, eps, tiled=True, allow_empty=True)

    @property
    def _has_sampling_weights(self) -> jax.Array:
        return self.sums[1] > 0

    def _add(self, inputs: Inputs, *, forgiving: bool) -> Self:
        if inputs.labels.size == 0:
            return self
        padded, _ = padding.pad(inputs, self)
        state, diagnostics = compiled(_update, self, padded, forgiving=forgiving)
        calls.announce(diagnostics, inputs, forgive_predictions=forgiving)
        return state

    def _conclude(self, kernel: Callable[..., Any], allow_nan: bool, **options: Any) -> Any:
        """`kernel(self, weight, sums, **options)` under the failure rules."""
        result, header = compiled(_compute, self, kernel=kernel, **options)
        if (fetched := calls.fetch(header)) is None:
            return result
        weight, invalid = fetched[0], not fetched[1] < 1
        if invalid and not allow_nan:
            raise InputError(_INVALID, argument="stream", fault=Fault.NOT_FINITE)
        if invalid or not weight < jnp.inf:
            warn(f"INVALID_INPUT: {_INVALID}", Status.INVALID_INPUT)
        elif weight == 0 and not allow_nan:
            raise InputError(
                "The stream is empty: no row of positive weight was added. For NaN instead, pass "
                "allow_nan=True, or give a CLU Collection the class from as_metric().",
                argument="stream",
                fault=Fault.EMPTY,
            )
        return result


def zero_sums(size: int) -> tuple[jax.Array, jax.Array]:
    """The leaves of an empty accumulator with `size` sums of its own."""
    return jnp.zeros(HEADER + size, float), jnp.zeros(HEADER + size, float)


def _add(state: A, sums: jax.Array, errors: jax.Array | float) -> A:
    # Knuth's two-sum, then a renormalisation that keeps the errors small enough to add exactly.
    total = state.sums + sums
    from_new = total - state.sums
    lost = (state.sums - (total - from_new)) + (sums - from_new) + (state.errors + errors)
    rounded = total + lost
    return dataclasses.replace(state, sums=rounded, errors=lost - (rounded - total))


def _update(state: A, inputs: Inputs, *, forgiving: bool) -> tuple[A, calls.Diagnostics]:
    given, kind = inputs.predictions, inputs.weight_kind

    def of_batch(inputs: Inputs) -> tuple[jax.Array, calls.Diagnostics]:
        # Scaling each batch's sampling weights to its own size would change the batches' shares.
        samples = prepare(inputs._replace(weight_kind=WeightKind.COUNTS), allow_empty=True)
        w = samples.weights
        counts = jnp.round(w) if kind is WeightKind.BARE else jnp.sign(w)
        mark = _SAMPLING_MARK * (not kind.is_counted and jnp.any(w != counts))
        if forgiving:  # A weight of NaN makes the result NaN, where a mark would make it an error.
            header = [jnp.where(samples.valid, samples.total, jnp.nan), mark]
        else:
            header = [samples.total, ~samples.valid + mark]
        sums = jnp.append(jnp.array(header), state._summarize(samples)).astype(state.sums.dtype)
        flags = {Caution.INFINITE_LOSS: samples.floored} if hasattr(state, "eps") else {}
        return sums, calls.conclude(calls.Flagged(None, flags), samples)[1]

    def of_tile(z: jax.Array, labels: jax.Array, weights: jax.Array) -> Any:
        return of_batch(Inputs(labels, dataclasses.replace(given, values=z, head=None), weights))

    if given.head is None:
        sums, diagnostics = of_batch(inputs)
    else:
        # Each tile is a batch of its own, so that all passes share one product.
        weights = jnp.asarray(1 if inputs.weights is None else inputs.weights, given.dtype)
        columns = inputs.labels, jnp.broadcast_to(weights, given.sample_shape)
        sums, diagnostics = tiles.each_tile(of_tile, tiles.Source.of(given), *columns)
        sums, diagnostics = jnp.sum(sums, axis=0), diagnostics.merged()
    # Behind the barrier, XLA cannot simplify the compensation away or fuse a product into it.
    state, sums = lax.optimization_barrier((state, sums))
    return _add(state, sums, 0), diagnostics


def _reduce(states: A) -> A:
    nothing = jax.tree.map(jnp.zeros_like, calls.member(states, 0))
    return lax.scan(lambda total, state: (total.merge(state), None), nothing, states)[0]


def _compute(
    state: Accumulator, *, kernel: Callable[..., Any], **options: Any
) -> tuple[Any, jax.Array]:
    if state.sums.ndim != 1:
        message = "These are stacked states. Call reduce() first, or use jax.vmap."
        raise InputError(message, argument="stream", fault=Fault.SHAPE)
    sums = state.sums + state.errors
    result = kernel(state, sums[0], sums[HEADER:], **options)
    header = lax.stop_gradient(sums[:HEADER])
    return calls.nan_unless((sums[0] > 0) & (sums[1] < 1), result), header
