"""Binned calibration error and the reliability curve over a stream of batches."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Caution, warn
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics import binned
from jaxcal._src.metrics.binned import ReliabilityCurve, Tally
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.training.accumulator import HEADER, Accumulator, zero_sums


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
            debiased: With "l2", subtract each bin's sampling variance. It reads all weights as
                counts of rows, `SamplingWeights` too, and warns if they have fractions.
            allow_nan: Give NaN for an empty or invalid stream, as under `jit`, and not an error.

        Returns:
            A scalar.
        """
        binned.check_norm(norm, debiased)
        error = self._conclude(_error, allow_nan, norm=norm, debiased=bool(debiased))
        sums = calls.fetch(self.sums) if debiased else None
        if sums is not None and (sums[HEADER : HEADER + self.bins] % 1 > 0).any():
            warn(
                "WEIGHTS_AS_COUNTS: the weights have fractions, and debiased=True reads them as "
                "counts of rows. For SamplingWeights, call calibration_error on all rows at once.",
                Caution.WEIGHTS_AS_COUNTS,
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
    return binned.error_of(Tally(*sums.reshape(-1, state.bins)), norm, debiased)


def _curve(state: StreamingCalibrationError, _: jax.Array, sums: jax.Array) -> ReliabilityCurve:
    edges = binned.uniform_edges(state.bins, sums.dtype)
    return binned.curve_of(Tally(*sums.reshape(-1, state.bins)), edges)
