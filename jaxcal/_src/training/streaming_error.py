"""Binned calibration error and the reliability curve over a stream of batches."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxcal._src.base.record import static
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics import binned
from jaxcal._src.metrics.binned import ReliabilityCurve, Tally
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.training.accumulator import Accumulator, zero_sums


class StreamingCalibrationError(Accumulator):
    """`calibration_error` and `reliability_curve` over batches, with equal-width bins."""

    bins: int = static()

    @classmethod
    def empty(cls, bins: int = 15) -> Self:
        """The state before any rows."""
        bins = arguments.count(bins, "bins", 1, binned.MOST_BINS)
        return cls(*zero_sums(len(Tally._fields) * bins), bins)

    def compute(self, norm: str = "l1", debiased: bool = False) -> jax.Array:
        """The calibration error of all rows so far."""
        binned.check_norm(norm, debiased)
        return self._conclude(_error, norm=norm, debiased=bool(debiased))

    def reliability_curve(self) -> ReliabilityCurve:
        """The reliability curve of all rows so far."""
        return self._conclude(_curve)

    def _summarize(self, samples: Samples) -> jax.Array:
        return jnp.concatenate(binned.tally(forecasts_of(samples), self.bins)[0])


def _error(
    state: StreamingCalibrationError, _: jax.Array, sums: jax.Array, norm: str, debiased: bool
) -> jax.Array:
    return binned.error_of(Tally(*sums.reshape(-1, state.bins)), norm, debiased)


def _curve(state: StreamingCalibrationError, _: jax.Array, sums: jax.Array) -> ReliabilityCurve:
    edges = binned.uniform_edges(state.bins, sums.dtype)
    return binned.curve_of(Tally(*sums.reshape(-1, state.bins)), edges)
