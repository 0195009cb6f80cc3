"""Flax NNX metrics. Needs the `nnx` extra."""

from typing import Any

import jax

import jaxcal
from jaxcal._extras import needs

with needs("nnx"):
    from flax import nnx

__all__ = ["CalibrationError", "Decomposition"]


class _Streamed(nnx.Metric):
    """Holds a streaming state's leaves as NNX metric state."""

    def __init__(self, empty: Any) -> None:
        (sums, errors), self._structure = jax.tree.flatten(empty)
        self.sums, self.errors = nnx.metrics.MetricState(sums), nnx.metrics.MetricState(errors)

    @property
    def stream(self) -> Any:
        """The streaming state so far."""
        return jax.tree.unflatten(self._structure, [self.sums[...], self.errors[...]])

    def reset(self) -> None:
        """Forgets all rows."""
        for state in (self.sums, self.errors):  # Two arrays, since a step may donate both.
            state[...] = jax.numpy.zeros_like(state[...])

    def update(self, **outputs: Any) -> None:
        """Adds a batch of `labels` and `logits`, with any `mask` or `sample_weight`."""
        stream = self.stream.add_model_output(**outputs)
        self.sums[...], self.errors[...] = stream.sums, stream.errors

    def compute(self) -> Any:
        """The result for all rows since the last reset."""
        return self.stream.compute()


class Decomposition(_Streamed):
    """`jaxcal.StreamingDecomposition` as an `nnx.Metric`; `compute` gives its dict."""

    def __init__(self, temperature_range: tuple[float, float] = (1 / 16, 16)) -> None:
        super().__init__(jaxcal.StreamingDecomposition.empty(temperature_range))


class CalibrationError(_Streamed):
    """`jaxcal.StreamingCalibrationError` as an `nnx.Metric`."""

    def __init__(self, bins: int = 15) -> None:
        super().__init__(jaxcal.StreamingCalibrationError.empty(bins))
