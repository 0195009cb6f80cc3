"""Flax NNX metrics. Needs the `nnx` extra."""

from typing import Any, Generic, TypeVar

import jax

import jaxcal
from jaxcal._extras import needs

with needs("nnx"):
    from flax import nnx

__all__ = ["CalibrationError", "Decomposition"]


_S = TypeVar("_S", jaxcal.StreamingDecomposition, jaxcal.StreamingCalibrationError)


class _Streamed(nnx.Metric, Generic[_S]):
    """Holds a streaming state's leaves as NNX metric state."""

    def __init__(self, empty: _S) -> None:
        (sums, errors), self._structure = jax.tree.flatten(empty)
        self.sums, self.errors = nnx.metrics.MetricState(sums), nnx.metrics.MetricState(errors)

    @property
    def stream(self) -> _S:
        """The streaming state so far."""
        return jax.tree.unflatten(self._structure, [self.sums[...], self.errors[...]])

    def reset(self) -> None:
        """Forgets all rows."""
        for state in (self.sums, self.errors):  # Two arrays, since a step may donate both.
            state[...] = jax.numpy.zeros_like(state[...])

    def update(self, **outputs: Any) -> None:
        """Adds a batch.

        Args:
            **outputs: `labels`; `logits` or `predictions`; any `mask`; and any `weights`,
                `sample_weight` or `sample_weights`. See the stream's `add_model_output`.
        """
        stream = self.stream.add_model_output(**outputs)
        self.sums[...], self.errors[...] = stream.sums, stream.errors


class Decomposition(_Streamed[jaxcal.StreamingDecomposition]):
    """`jaxcal.StreamingDecomposition` as an `nnx.Metric`.

    Args:
        temperature_range: Where to look for the best temperature. A narrow range is faster.

    Example:
        >>> metric = jaxcal.nnx.Decomposition()
        >>> metric.update(labels=[0, 1, 0, 1], predictions=[0.1, 0.4, 0.6, 0.9])
        >>> print(f"{metric.compute()['refinement_loss']:.4f}")
        0.5105
    """

    def __init__(self, temperature_range: tuple[float, float] = (1 / 16, 16)) -> None:
        super().__init__(jaxcal.StreamingDecomposition.empty(temperature_range))

    def compute(self) -> dict[str, jax.Array]:
        """The decomposition of all rows since the last reset.

        Returns:
            The dict of `jaxcal.loss_decomposition`: NaN if there were no rows, or invalid ones.
        """
        return self.stream.compute(allow_nan=True)


class CalibrationError(_Streamed[jaxcal.StreamingCalibrationError]):
    """`jaxcal.StreamingCalibrationError` as an `nnx.Metric`.

    Args:
        bins: The number of bins, of equal width.

    Example:
        >>> metric = jaxcal.nnx.CalibrationError(bins=4)
        >>> metric.update(labels=[0, 0, 1, 0], predictions=[0.2, 0.2, 0.8, 0.8])
        >>> print(f"{metric.compute():.2f}")
        0.25
    """

    def __init__(self, bins: int = 15) -> None:
        super().__init__(jaxcal.StreamingCalibrationError.empty(bins))

    def compute(self) -> jax.Array:
        """The calibration error of all rows since the last reset.

        Returns:
            A scalar: NaN if there were no rows, or invalid ones.
        """
        return self.stream.compute(allow_nan=True)
