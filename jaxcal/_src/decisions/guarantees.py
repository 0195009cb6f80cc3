"""What a promise about new rows asks of the rows that it was fitted on."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes.calls import Flags


def check_level(value: Scalar, name: str) -> Scalar:
    """Checks a number between 0 and 1. A traced one passes: test it with `is_level`."""
    if not isinstance(value, int | float):
        value = arguments.number(value, name)
    if not arguments.is_traced(value) and not is_level(float(value)):
        raise arguments.bad_option(name, f"must be between 0 and 1, got {value}.")
    return value


def is_level(value: Any) -> Any:
    """Whether a number, traced or not, is strictly between 0 and 1."""
    return (value > 0) & (value < 1)


def as_observations(samples: Samples) -> tuple[Samples, Flags]:
    """The samples with one class a row and weights that count rows, and what forbids that."""
    most, labels = jnp.max(samples.weights), samples.labels
    counted = samples.weights > 0
    flags: Flags = {
        Fault.UNEQUAL_WEIGHTS: samples.is_sampling & jnp.any(counted & (samples.weights < most)),
        Fault.WEIGHT_KIND: samples.is_ambiguous & (samples.groups is None),
    }
    if samples.is_soft:
        flags[Fault.SOFT_LABELS] = jnp.any(counted & (jnp.max(labels, axis=-1) < 1))
        labels = jnp.argmax(labels, axis=-1).astype(jnp.int32)
    weights = jnp.where(samples.is_sampling, counted.astype(most.dtype), samples.weights)
    return samples._replace(labels=labels, weights=weights), flags


def group_sums(values: jax.Array, groups: jax.Array) -> jax.Array:
    """Each group's sum of a vector, followed by zeros up to its length."""
    return jnp.zeros_like(values).at[groups].add(values, mode="promise_in_bounds")


def largest_group(samples: Samples) -> jax.Array:
    """The most rows that one independent observation holds."""
    if samples.groups is None:
        return jnp.ones((), samples.weights.dtype)
    return jnp.max(group_sums(samples.weights.ravel(), samples.groups.ravel()))


def loosened(log_odds: jax.Array, predictions: Predictions) -> jax.Array:
    """A threshold that the rows tied at `log_odds` reach, however another program rounds them."""
    lower = jnp.where(log_odds > 0, log_odds * (1 - 1e-6), log_odds * (1 + 1e-6)) - 3e-6
    if predictions.is_logits:
        return lower
    # Near 1, a probability given in float32 has few digits of 1 - p.
    reach = jnp.abs(log_odds) if predictions.is_binary else log_odds
    return lower - jnp.log1p(6e-8 * jnp.exp(jnp.minimum(reach, 17)))
