"""Binned calibration error and the reliability curve over a stream of batches."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import static
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics import binned
from jaxcal._src.metrics.binned import ReliabilityCurve, Tally
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.training.accumulator import Accumulator, zero_sums


class StreamingCalibrationError(Accumulator):
    """`calibration_error` and `reliability_curve` over batches, with equal-width bins.

    Attributes:
        bins: The number of bins.

    References:
        Naeini, Cooper and Hauskrecht, "Obtaining well calibrated probabilities using Bayesian
        binning", AAAI 2015.

    Example:
        >>> stream = jaxcal.StreamingCalibrationError.empty(bins=4)
        >>> stream = stream.update([0, 0], [0.2, 0.2]).update([1, 0], [0.8, 0.8])
        >>> print(f"{stream.compute():.2f}")
        0.25
    """

    bins: int = static()

    @classmethod
    def empty(cls, bins: int = 15) -> Self:
        """The state before any rows.

        Args:
            bins: The number of bins, each (lo, hi], with 0 in the first.

        Returns:
            A state to `update`.
        """
        bins = arguments.count(bins, "bins", 1, binned.MOST_BINS)
        return cls(*zero_sums(len(Tally._fields) * bins), bins)

    def compute(
        self, norm: str = "l1", debiased: bool = False, *, allow_nan: bool = False
    ) -> jax.Array:
        """The calibration error of all rows so far.

        Args:
            norm: How the bins' gaps combine: "l1", "l2" or "max".
            debiased: With "l2", subtract each bin's sampling variance. It takes masks and counts,
                but not sampling weights, whose squares a stream does not keep.
            allow_nan: Give NaN where there would be an error, as under `jit`.

        Returns:
            A scalar.
        """
        binned.check_norm(norm, debiased)
        error = self._conclude(_error, allow_nan, norm=norm, debiased=bool(debiased))
        if debiased and not allow_nan and calls.fetch(self._has_sampling_weights):
            raise InputError(
                "A stream can debias only masks and counts, and a batch had sampling weights. "
                "Call calibration_error on all rows at once.",
                argument="debiased",
                fault=Fault.WEIGHT_KIND,
            )
        return error

    def reliability_curve(self) -> ReliabilityCurve:
        """The reliability curve of all rows so far.

        Returns:
            What was predicted and what happened in each bin. Its counts are sums of the weights.
        """
        return self._conclude(_curve, False)

    def _summarize(self, samples: Samples) -> jax.Array:
        return jnp.concatenate(binned.tally(forecasts_of(samples), self.bins)[0])


def _error(
    state: StreamingCalibrationError, _: jax.Array, sums: jax.Array, norm: str, debiased: bool
) -> jax.Array:
    error = binned.error_of(Tally(*sums.reshape(-1, state.bins)), norm, debiased)
    return calls.nan_unless(~state._has_sampling_weights, error) if debiased else error


def _curve(state: StreamingCalibrationError, _: jax.Array, sums: jax.Array) -> ReliabilityCurve:
    edges = binned.uniform_edges(state.bins, sums.dtype)
    return binned.curve_of(Tally(*sums.reshape(-1, state.bins)), edges)
