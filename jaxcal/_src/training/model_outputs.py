"""The conventions of Flax, CLU and metrax that differ from jaxcal's own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import Inputs, kind_of, read_weights


def masked(inputs: Inputs, mask: Data) -> Inputs:
    """Multiplies the weights by a mask. It is aligned with the first sample axes, if it fits."""
    if mask is None:
        return inputs
    given, rows = arguments.as_array(mask, "mask"), inputs.predictions.sample_shape
    if all(size in (1, wanted) for size, wanted in zip(given.shape, rows, strict=False)):
        given = given.reshape(given.shape + (1,) * (len(rows) - given.ndim))
    weights: Any = read_weights(given, rows, class_axis=inputs.predictions.axis)
    if inputs.weights is None:
        return inputs._replace(weights=weights, weight_kind=kind_of(mask, weights))
    pair = weights, inputs.weights
    xp: Any = np if all(isinstance(x, np.ndarray) for x in pair) else jnp
    keep, weights = xp.broadcast_arrays(*(x.astype(inputs.predictions.dtype) for x in pair))
    return inputs._replace(weights=keep * xp.where(keep == 0, 0, weights))


def metric_class(
    stream: Any, options: dict[str, Any], fun: Callable[..., Mapping[str, Any]] | None
) -> Any:
    """A subclass of a stream with options built in, that converts outputs and never raises."""

    class Metric(stream):
        compute = functools.partialmethod(stream.compute, allow_nan=True)

        @classmethod
        def empty(cls, **more: Any) -> Any:
            return super().empty(**options | more)

        @classmethod
        def from_model_output(cls, **outputs: Any) -> Any:
            if fun is None:
                return super().from_model_output(**outputs)
            if not isinstance(converted := fun(**outputs), Mapping):
                raise TypeError('from_fun\'s function must return a dict of "labels" and "logits".')
            return super().from_model_output(**{"mask": outputs.get("mask"), **converted})

    return Metric
