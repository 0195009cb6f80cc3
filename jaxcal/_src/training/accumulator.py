"""What streaming metrics share: compensated sums that merge in any order."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.record import Record
from jaxcal._src.base.sharding import compiled
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare

_HEADER = 2  # The total weight, and the number of invalid batches.


class Accumulator(Record):
    """A state of fixed size whose leaves add, so that `jax.lax.psum` merges it across devices.

    Attributes:
        sums: The weight seen, the number of invalid batches, then the metric's own sums.
        errors: What rounding has taken from each sum.
    """

    sums: jax.Array
    errors: jax.Array

    @classmethod
    def empty(cls) -> Self:
        """The state before any rows."""
        raise NotImplementedError

    @classmethod
    def from_model_output(cls, **outputs: Any) -> Self:
        """The state of one batch, as CLU and metrax ask for it. See `add_model_output`."""
        return cls.empty().add_model_output(**outputs)

    def add_model_output(
        self,
        *,
        labels: Data,
        logits: Data = None,
        predictions: Data = None,
        mask: Data = None,
        sample_weight: Data = None,
        sample_weights: Data = None,
        **_: Any,
    ) -> Self:
        """`update` with the keywords of Flax, CLU and metrax. Others are for other metrics.

        `predictions` are probabilities, and are ignored if there are `logits`. The weights, in
        either spelling, are multiplied by the `mask`.
        """
        if sample_weight is not None and sample_weights is not None:
            raise TypeError("Pass sample_weight or sample_weights, not both.")
        weights = sample_weights if sample_weight is None else sample_weight
        if mask is not None:
            mask = jnp.asarray(mask)
            weights = mask if weights is None else jnp.where(mask, mask * jnp.asarray(weights), 0)
        y_pred = predictions if logits is None else None
        return self.update(labels, y_pred, logits=logits, sample_weight=weights)

    def update(
        self, y_true: Data, y_pred: Data = None, *, logits: Data = None, sample_weight: Data = None
    ) -> Self:
        """Adds a batch, which may be empty or wholly masked.

        Under `jit`, an invalid batch makes every later result NaN.
        """
        eps = getattr(self, "eps", None)
        inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps or EPS, allow_empty=True)
        if inputs.labels.size == 0:
            return self
        state, report = compiled(_update, self, inputs)
        calls.announce(report, inputs, uses_eps=eps is not None)
        return state

    def merge(self, other: Self) -> Self:
        """The state of both streams' rows."""
        if len({jax.tree.structure(self), jax.tree.structure(other)}) > 1:
            raise ValueError("Only streams of one kind, made with the same options, can merge.")
        return compiled(_add, self, other.sums, other.errors)

    def reduce(self) -> Self:
        """Merges states that are stacked along a first axis."""
        return compiled(_reduce, self)

    def _summarize(self, samples: Samples) -> jax.Array:
        """The metric's own sums over one batch."""
        raise NotImplementedError

    def _conclude(self, kernel: Any, **options: Any) -> Any:
        """`kernel(self, weight, sums, **options)` under the failure rules."""
        result, header = compiled(_compute, self, kernel=kernel, **options)
        if (fetched := calls.fetch(header)) is not None:
            if fetched[1] != 0:
                raise ValueError(
                    "A batch added under jit was invalid, as with a NaN or a label out of range. "
                    "Call update plainly on it to see the row."
                )
            if fetched[0] == 0:
                raise ValueError("The stream is empty: no row of positive weight was added.")
        return result


def zero_sums(size: int) -> tuple[jax.Array, jax.Array]:
    """The leaves of an empty accumulator with `size` sums of its own."""
    return jnp.zeros(_HEADER + size, float), jnp.zeros(_HEADER + size, float)


def _add(state: Any, sums: jax.Array, errors: Any) -> Any:
    # Knuth's two-sum, then a renormalisation that keeps the errors small enough to add exactly.
    total = state.sums + sums
    from_new = total - state.sums
    lost = (state.sums - (total - from_new)) + (sums - from_new) + (state.errors + errors)
    rounded = total + lost
    return dataclasses.replace(state, sums=rounded, errors=lost - (rounded - total))


def _update(state: Any, inputs: Inputs) -> tuple[Any, jax.Array]:
    samples = prepare(lax.stop_gradient(inputs), allow_empty=True)
    header = jnp.stack([samples.total, ~samples.valid])
    batch = jnp.concatenate([header, state._summarize(samples)]).astype(state.sums.dtype)
    # Behind the barrier, XLA cannot simplify the compensation away or fuse a product into it.
    state, batch = lax.optimization_barrier((state, batch))
    return _add(state, batch, 0), calls.conclude(None, samples)[1]


def _reduce(states: Any) -> Any:
    nothing = jax.tree.map(jnp.zeros_like, calls.member(states, 0))
    return lax.scan(lambda total, state: (total.merge(state), None), nothing, states)[0]


def _compute(state: Any, *, kernel: Any, **options: Any) -> tuple[Any, jax.Array]:
    if state.sums.ndim != 1:
        raise ValueError("These are stacked states. Call reduce() first, or use jax.vmap.")
    sums = state.sums + state.errors
    result = kernel(state, sums[0], sums[_HEADER:], **options)
    return calls.void_unless((sums[0] > 0) & (sums[1] == 0), result), sums[:_HEADER]
