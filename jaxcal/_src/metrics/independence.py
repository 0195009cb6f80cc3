"""The independent parts of checked data, from which tests and intervals get their spread."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio, sums
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes.calls import Advice, Flags
from jaxcal._src.resampling.draws import FEW_GROUPS, Units, units_of

ADVICE: Advice = {
    Caution.FEW_GROUPS: "there are too few groups or rows, or a few of them hold most of the "
    "weight, so intervals and p-values are not reliable. With several sample axes, the first is "
    "the groups unless you pass groups."
}


class Independence(NamedTuple):
    """What is independent: groups, rows, or the repeats that counts stand for.

    Attributes:
        units: The groups, or else the rows.
        weights: Those of the rows.
        is_grouped: Whether the units are groups.
        is_sampling: Whether a row is one observation whatever its weight. It may be traced.
        size: How many independent parts of equal weight would say as much.
        flags: For a kernel to return.
    """

    units: Units
    weights: jax.Array
    is_grouped: bool
    is_sampling: jax.Array | np.bool_
    size: jax.Array
    flags: Flags

    @property
    def are_counts(self) -> jax.Array | np.bool_:
        """Whether a row of weight w is w independent rows."""
        return ~self.is_sampling & (not self.is_grouped)

    @property
    def squared_weights(self) -> jax.Array:
        """What multiplies a row's variance in that of a weighted sum, groups aside."""
        return self.weights * jnp.where(self.is_sampling, self.weights, 1)

    def variances(self, *terms: jax.Array) -> jax.Array:
        """The sandwich variance of the weighted sum of each vector of the rows' terms."""
        table = jnp.stack(terms)
        if self.is_grouped:
            return jnp.sum(jax.vmap(self.units.sums)(table * self.weights[None]) ** 2, axis=1)
        return jnp.sum(table**2 * self.squared_weights[None], axis=1)

    def design_effect(self, terms: jax.Array, variance: jax.Array) -> jax.Array:
        """The `variance` of a sum of `terms`, over what it would be if weights counted rows.

        Groups never bring it below what the weights alone make it.
        """
        alone, plain = sums(self.squared_weights * terms**2, self.weights * terms**2)
        return jnp.where(plain > 0, ratio(jnp.maximum(variance, alone), plain), 1)


def independence_of(samples: Samples) -> Independence:
    """Reads the groups and the kind of weights. Rows are flattened."""
    groups = None if samples.groups is None else samples.groups.ravel()
    units, weights = units_of(samples.mask.ravel(), groups), samples.weights.ravel()
    flags: Flags = {Fault.WEIGHT_KIND: samples.is_ambiguous}
    if groups is None:
        size = jax.lax.stop_gradient(samples.total)
        flags[Caution.FEW_GROUPS] = (jnp.round(size) < FEW_GROUPS) & samples.is_sampling
    else:
        size = units.size(weights)
        flags |= {Fault.GROUPS: units.number < 2, Caution.FEW_GROUPS: size < FEW_GROUPS}
    return Independence(units, weights, groups is not None, samples.is_sampling, size, flags)
