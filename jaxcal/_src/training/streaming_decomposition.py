"""The loss decomposition in one pass over a stream of batches."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import polynomial

from jaxcal._src.base.numerics import bisect
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.inputs.predictions import EPS, check_eps
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.decomposition import Decomposition, from_optimum
from jaxcal._src.passes import calls, softmax
from jaxcal._src.passes.survey import Survey, survey
from jaxcal._src.solvers.temperature import Optimum, limiting_optimum
from jaxcal._src.training.accumulator import Accumulator, zero_sums

_GRID_RATIO = 1.37  # The most that neighbouring temperatures differ by.
_SURVEY_SIZE = len(Survey._fields)
_BISECTIONS = 28

# Maps a function and its first three derivatives at 0, then at 1, to the coefficients of the
# polynomial of degree 7 that matches them, highest first.
_HERMITE = np.linalg.inv(
    [
        polynomial.polyval(t, polynomial.polyder(np.eye(8), order))
        for t in (0, 1)
        for order in range(4)
    ]
)[::-1]
# 630·t⁴(1 - t)⁴, which adds 1 to the integral over [0, 1] and nothing at its ends.
_BUMP = 630 * np.poly([0] * 4 + [1] * 4)


class StreamingDecomposition(Accumulator):
    """`loss_decomposition` over batches, in a state of fixed size.

    It sums the loss and four derivatives on a grid of temperatures, and interpolates the optimum
    at the end. Averaging each batch's own refinement loss would be far too optimistic.

    Example:
        >>> stream = jaxcal.StreamingDecomposition.empty()
        >>> stream = stream.update([0, 1], [0.1, 0.4]).update([0, 1], [0.6, 0.9])
        >>> print(f"{stream.compute()['optimal_temperature']:.3f}")
        1.050
    """

    temperature_range: tuple[float, float] = static()
    eps: float = static()

    @classmethod
    def empty(
        cls, temperature_range: tuple[float, float] = (1 / 16, 16), *, eps: float = EPS
    ) -> Self:
        """The state before any rows.

        Args:
            temperature_range: Where to look for the optimum. An update makes one pass for each
                factor of 1.37 in the range, so a narrow one is faster.
            eps: The floor of a probability before its logarithm.
        """
        low, high = map(float, temperature_range)
        if not 1e-12 <= low < high <= 1e12:
            raise ValueError(f"temperature_range must rise within [1e-12, 1e12], got {low, high}.")
        sums, errors = zero_sums(_SURVEY_SIZE + 5 * len(_grid((low, high))))
        return cls(sums, errors, (low, high), check_eps(eps))

    def compute(self) -> Decomposition:
        """The dict of `loss_decomposition`. An optimum outside the range is `OUT_OF_RANGE`."""
        parts = self._conclude(_decompose)
        if (status := calls.fetch(parts["status"])) is not None:
            warn_of(status)
        return parts

    def _summarize(self, samples: Samples) -> jax.Array:
        rows, found = softmax.read(samples, samples.weights)
        betas = jnp.asarray(_grid(self.temperature_range), rows.top.dtype)
        return jnp.append(jnp.stack(survey(rows, found)), softmax.cumulants(rows, betas))


def _grid(temperature_range: tuple[float, float]) -> np.ndarray:
    low, high = temperature_range
    return np.geomspace(1 / high, 1 / low, math.ceil(math.log(high / low, _GRID_RATIO)) + 1)


def _decompose(state: StreamingDecomposition, weight: jax.Array, sums: jax.Array) -> Decomposition:
    means, table = (
        Survey(*sums[:_SURVEY_SIZE] / weight),
        sums[_SURVEY_SIZE:].reshape(-1, 5) / weight,
    )
    grid = _grid(state.temperature_range)
    betas, growth = jnp.asarray(grid, sums.dtype), float(grid[1] / grid[0] - 1)
    losses, slopes = table[:, 0] + betas * means.margin, table[:, 1] + betas * means.margin

    # Across a cell β = left·(1 + growth·t). The slope in t matches three derivatives at each
    # end, and its integral the change in loss.
    cell = jnp.clip(jnp.sum(slopes < 0) - 1, 0, len(grid) - 2)
    derivatives = lax.dynamic_slice_in_dim(table[:, 1:].at[:, 0].set(slopes), cell, 2)
    scale = np.array([[growth], [growth / (1 + growth)]]) ** np.arange(1, 5)
    ends = (derivatives * jnp.asarray(scale, sums.dtype)).reshape(1, 8)
    slope = jnp.append(0, jnp.sum(jnp.asarray(_HERMITE, sums.dtype) * ends, axis=1))
    missed = losses[cell + 1] - losses[cell] - jnp.sum(jnp.polyint(slope))
    slope += missed * jnp.asarray(_BUMP, sums.dtype)

    t = bisect(lambda t: jnp.polyval(slope, t), _BISECTIONS, weight)
    loss = losses[cell] + jnp.polyval(jnp.polyint(slope), t)
    slack = 1e-4 * table[:, 2]  # An optimum this near an end is on it.
    outside = (slopes[0] > slack[0]) | (slopes[-1] < -slack[-1])
    status = jnp.where(outside, Status.OUT_OF_RANGE, Status.OK).astype(jnp.int32)
    found = Optimum(
        betas[cell] * (1 + growth * t), means.loss, jnp.clip(loss, 0, means.loss), status
    )

    # Without mistakes, a row's loss is within k·exp(-β·gap) < k / (β·gap) of its infimum.
    limit = limiting_optimum(means, 1e6 * means.closeness)
    either: Any = jax.tree.map(
        lambda x, y: jnp.where(limit.status == Status.OK, x, y), found, limit
    )
    return from_optimum(either)
