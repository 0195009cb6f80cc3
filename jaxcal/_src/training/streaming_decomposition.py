"""The loss decomposition in one pass over a stream of batches."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import EPS, MASK_DEPTH, check_eps, widen
from jaxcal._src.inputs.samples import RowSummary, Samples
from jaxcal._src.metrics.decomposition import Decomposition, from_optimum
from jaxcal._src.passes import calls, softmax, tiles
from jaxcal._src.passes.binary import BinaryRows
from jaxcal._src.passes.limits import LossLimits, loss_limits
from jaxcal._src.passes.softmax import LOWEST_EXPONENT, Rows
from jaxcal._src.solvers.interpolation import interpolate_optimum
from jaxcal._src.solvers.temperature import limiting_optimum
from jaxcal._src.training.accumulator import Accumulator, zero_sums

_GRID_RATIO = 1.37  # The most that neighbouring temperatures differ by. It fixes stored shapes.
_LIMITS_SIZE = len(LossLimits._fields)


class StreamingDecomposition(Accumulator):
    """`loss_decomposition` over batches, in a state of fixed size.

    It sums the loss and four derivatives on a grid of temperatures, and interpolates the optimum
    at the end. Averaging each batch's own refinement loss would be far too optimistic. It fits no
    intercept, since no grid could cover a bias for each class.

    Attributes:
        temperature_range: Where it looks for the optimum.
        eps: The floor of a probability before its logarithm.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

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

        Returns:
            A state to `update`.
        """
        low, high = map(float, temperature_range)
        if not 1e-12 <= low < high <= 1e12:
            complaint = f"must rise within [1e-12, 1e12], got {low, high}."
            raise arguments.bad_option("temperature_range", complaint)
        sums, errors = zero_sums(_LIMITS_SIZE + 5 * len(_grid((low, high))))
        return cls(sums, errors, (low, high), check_eps(eps))

    def compute(self, *, allow_nan: bool = False) -> Decomposition:
        """The decomposition of all rows so far.

        Args:
            allow_nan: Give NaN where there would be an error, as under `jit`.

        Returns:
            The dict of `loss_decomposition`. With the status `OUT_OF_RANGE`, all but `total_loss`
            is NaN.

        Raises:
            InputError: If the stream is empty or invalid, or the best temperature is outside
                `temperature_range`.
        """
        parts = self._conclude(_decompose, allow_nan)
        status = calls.fetch(parts["status"])
        if status == Status.OUT_OF_RANGE and not allow_nan:
            raise out_of_range(self.temperature_range)
        if status is not None and status != Status.INVALID_INPUT:
            warn_of(status)
        return parts

    def _summarize(self, samples: Samples) -> jax.Array:
        return _sums(self.temperature_range, *softmax.read(samples, samples.weights))


def out_of_range(temperature_range: tuple[float, float]) -> InputError:
    """The error for a stream that does not hold its optimum."""
    return InputError(
        f"OUT_OF_RANGE: the best temperature is outside temperature_range={temperature_range}, so "
        "the stream does not know the refinement loss. Widen the range, and add the batches again.",
        argument="temperature_range",
        fault=Fault.OUT_OF_RANGE,
    )


def _grid(temperature_range: tuple[float, float]) -> np.ndarray:
    low, high = temperature_range
    return np.geomspace(1 / high, 1 / low, math.ceil(math.log(high / low, _GRID_RATIO)) + 1)


def _unpack(sums: jax.Array) -> tuple[LossLimits, jax.Array]:
    return LossLimits(*sums[:_LIMITS_SIZE]), sums[_LIMITS_SIZE:].reshape(-1, 5)


def _decompose(state: StreamingDecomposition, weight: jax.Array, sums: jax.Array) -> Decomposition:
    means, table = _unpack(ratio(sums, weight))
    found = interpolate_optimum(_grid(state.temperature_range), table, means.margin, means.loss)
    # Without mistakes, a row's loss is within k·exp(-β·gap) < k / (β·gap) of its infimum.
    constant = lax.stop_gradient(means)
    limit = limiting_optimum(means._replace(margin=constant.margin), 1e6 * constant.closeness)
    best = jax.tree.map(lambda x, y: jnp.where(limit.status == Status.OK, x, y), found, limit)
    known = {"total_loss": best.total_loss, "status": best.status}
    return calls.nan_unless(best.status != Status.OUT_OF_RANGE, from_optimum(best)) | known


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sums(temperature_range: tuple[float, float], rows: Rows, found: RowSummary) -> jax.Array:
    betas = jnp.asarray(_grid(temperature_range), rows.top.dtype)
    if rows.head is None and rows.source.classes == 2 and softmax.is_many(rows.weights):
        z = widen(rows.logits)
        s = jnp.where(rows.weights > 0, z[..., 1] - z[..., 0], 0)
        table = lax.map(BinaryRows(s, s, rows.weights).cumulants, betas)  # It reads no outcome.
    else:
        table = softmax.cumulants_on(rows, betas)
    return jnp.append(jnp.stack(loss_limits(rows, found)), table)


def _sums_jvp(temperature_range: tuple[float, float], primals: Any, tangents: Any) -> Any:
    plain = functools.partial(_plain_sums, _grid(temperature_range))
    return _sums(temperature_range, *primals), tiles.tangent_of(plain, primals, tangents)


_sums.defjvp(_sums_jvp, symbolic_zeros=True)


def _plain_sums(grid: np.ndarray, rows: Rows, found: RowSummary) -> jax.Array:
    """`_sums` in code that can be differentiated, with 0 for those that only decide a status."""
    weights = rows.weights

    def below_top() -> jax.Array:
        return jnp.where(weights[..., None] > 0, widen(rows.logits) - rows.top[..., None], 0)

    @jax.checkpoint  # Or the backward pass would keep the logits once for each temperature.
    def cumulants(beta: jax.Array) -> jax.Array:
        u = jnp.maximum(beta * below_top(), LOWEST_EXPONENT)
        q = jax.nn.softmax(u)
        mean = jnp.sum(q * u, axis=-1)
        second, third, fourth = (jnp.sum(q * (u - mean[..., None]) ** n, -1) for n in (2, 3, 4))
        per_row = [jax.nn.logsumexp(u, axis=-1), mean, second, third, fourth - 3 * second**2]
        return softmax.weighted_sums(per_row, weights)

    unmasked = jnp.sum(below_top() > -MASK_DEPTH, axis=-1, dtype=weights.dtype)
    zero = jnp.zeros_like(weights)
    each = LossLimits(
        softmax.losses_of(found),
        found.margin,
        zero,
        jnp.log(unmasked),
        zero,
        jnp.log(found.ties),
        zero,
    )
    table = lax.map(cumulants, jnp.asarray(grid, weights.dtype))
    return jnp.append(softmax.weighted_sums(list(each), weights), table)
