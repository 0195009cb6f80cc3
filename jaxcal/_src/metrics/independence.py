"""The independent parts of checked data, from which tests and intervals get their spread."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes.calls import Advice, Flags
from jaxcal._src.resampling.draws import FEW_GROUPS, Units, units_of

ADVICE: Advice = {
    Caution.FEW_GROUPS: "there are too few groups or rows, or a few of them hold most of the "
    "weight, so intervals and p-values are not reliable."
}


class Independence(NamedTuple):
    """What is independent: groups, rows, or the repeats that bare weights count.

    Attributes:
        units: The groups, or else the rows.
        is_grouped: Whether they are groups.
        are_counts: Whether a row of weight w is w independent rows.
        size: How many independent parts of equal weight would say as much.
        flags: For a kernel to return.
    """

    units: Units
    is_grouped: bool
    are_counts: bool
    size: jax.Array
    flags: Flags

    def spreads(self, *terms: jax.Array) -> jax.Array:
        """√Σg² for each vector of the rows' weighted terms, where g is a unit's sum of them."""
        table = jnp.stack(terms)
        table = jax.vmap(self.units.sums)(table) if self.is_grouped else table
        return jnp.sqrt(jnp.sum(table**2, axis=1))


def independence_of(samples: Samples) -> Independence:
    """Reads the groups and the kind of weights. Rows are flattened."""
    groups = None if samples.groups is None else samples.groups.ravel()
    units = units_of(samples.live.ravel(), groups)
    if groups is not None:
        size = units.size(samples.weights.ravel())
        flags: Flags = {Fault.GROUPS: units.number < 2, Caution.FEW_GROUPS: size < FEW_GROUPS}
        return Independence(units, True, False, size, flags)
    size = jax.lax.stop_gradient(samples.total)
    flags = {
        Caution.WEIGHTS_AS_COUNTS: samples.has_fractional_counts,
        Caution.FEW_GROUPS: (jnp.round(size) < FEW_GROUPS) & samples.is_sampling,
    }
    return Independence(units, False, not samples.is_sampling, size, flags)
