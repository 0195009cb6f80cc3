"""Applies a map to a caller's predictions, under the failure rules."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.compilation import bounded_jit
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import below
from jaxcal._src.base.sharding import compiled, fetch, with_auto_axes
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.predictions import MASK_DEPTH, Predictions
from jaxcal._src.passes import diagnosis, faults, rescaling, tiles
from jaxcal._src.passes.shortcut import if_all
from jaxcal._src.protocol import batches

T = TypeVar("T")

_MASKED = -1e29  # Maps keep a masked class finite, below this, for the sake of gradients.


class Map(Protocol):
    """A calibrator, or a batch of them in the shape of its status."""

    @property
    def status(self) -> Any: ...
    @property
    def _only_bias(self) -> Any: ...
    def _calibrate(self, predictions: Predictions) -> Predictions: ...


def apply(calibrator: Map, predictions: Predictions, output: Callable[[Predictions], Any]) -> Any:
    """The `output` of the calibrated predictions, in the caller's layout.

    A batch of calibrators has a member for each index of the first sample axes.
    """
    rows, batch = predictions.sample_shape, getattr(calibrator.status, "shape", ())
    if batch != rows[: len(batch)]:
        raise InputError(
            f"This is a batch of calibrators of shape {batch}, and the rows have shape {rows}. "
            "Give each row its own, as calibrators[index] does, or apply it under jax.vmap.",
            argument="calibrator",
            fault=Fault.SHAPE,
        )
    given, size = predictions, batches.padded_size(predictions)
    if batch and (batch != rows or any(map(padding.stays_put, jax.tree.leaves(calibrator)))):
        size = None
    if size is not None:
        given = batches.pad_predictions(predictions, size)
        if batch:
            calibrator = jax.tree.map(lambda x: batches.pad(x, len(rows), size), calibrator)
    result, is_invalid = _apply(calibrator, given, output)
    if size is not None:
        result = batches.trim(result, rows)
    if fetch(is_invalid):
        is_column = predictions.is_binary and predictions.axis is None
        error = diagnosis.describe(compiled(_locate, given), rows[:1] if is_column else rows)
        assert error is not None
        raise error
    if output is top or predictions.axis in (None, -1):
        return result
    return jnp.moveaxis(result, -1, predictions.axis)


def probabilities(predictions: Predictions) -> jax.Array:
    """An output, in as many columns as were given."""
    q = predictions.probabilities()
    if not predictions.is_binary:
        return q
    # Rounding up to 1 would make finite log-odds a certainty.
    most = jnp.where(jnp.abs(predictions.logits()) < MASK_DEPTH, 1 - jnp.finfo(q.dtype).epsneg, 1)
    q = jnp.minimum(q, most)
    if not predictions.is_pair:
        return q
    return predictions.as_given(q, jnp.minimum(predictions.complement(), most))


def log_probabilities(predictions: Predictions) -> jax.Array:
    """An output that stays exact in both tails."""
    z = predictions.logits()
    if predictions.is_binary:
        log_q = predictions.as_given(jax.nn.log_sigmoid(z), jax.nn.log_sigmoid(-z))
    else:
        # The top class's own 1 stays out of the sum, which so keeps a logarithm near 0 exact.
        d = _below_top(z)
        is_top = jax.nn.one_hot(jnp.argmax(z, axis=-1), z.shape[-1], dtype=bool)
        terms = jnp.where(is_top, jnp.expm1(d), jnp.exp(d))
        log_q = d - jnp.log1p(jnp.sum(terms, axis=-1, keepdims=True))
    return jnp.where(log_q < _MASKED, -jnp.inf, log_q)


def top(predictions: Predictions) -> tuple[jax.Array, jax.Array]:
    """An output: the first most likely class, and its probability."""
    z = predictions.logits()
    if predictions.is_binary:
        return (z > 0).astype(jnp.int32), jax.nn.sigmoid(jnp.abs(z))
    return jnp.argmax(z, axis=-1).astype(jnp.int32), 1 / jnp.sum(jnp.exp(_below_top(z)), axis=-1)


def _below_top(z: jax.Array) -> jax.Array:
    return below(z, jax.lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True)))


@functools.partial(bounded_jit, static_argnums=(2,))
def _apply(calibrator: Map, predictions: Predictions, output: Any) -> tuple[Any, jax.Array]:
    """The output, in which an invalid row is NaN or -1, and whether there is such a row."""
    rows, batch = predictions.sample_shape, np.ndim(calibrator.status)

    def calibrate(predictions: Predictions, calibrator: Map) -> tuple[Any, jax.Array]:
        bad = faults.any_of(_faults(predictions))

        def blank(x: jax.Array) -> jax.Array:
            mask = jnp.expand_dims(bad, range(bad.ndim, x.ndim))
            return jnp.where(mask, -1 if x.dtype == jnp.int32 else jnp.nan, x)

        def by_logits() -> Any:
            return jax.tree.map(blank, output(calibrator._calibrate(predictions.keep(~bad))))

        bias = calibrator._only_bias
        if bias is None or output is not probabilities or not rescaling.applies_to(predictions):
            return by_logits(), bad
        p, bias = predictions.values.astype(predictions.dtype), jnp.asarray(bias, predictions.dtype)
        is_plain = (
            rescaling.is_mild(bias) & ~jnp.any(bad) & (jnp.min(jax.lax.stop_gradient(p)) >= 0)
        )
        return if_all(is_plain, lambda: rescaling.rescaled(p, bias), by_logits), bad

    def with_its_own(predictions: Predictions, members: Map) -> tuple[Any, jax.Array]:
        function = calibrate
        for _ in predictions.sample_shape:
            function = jax.vmap(function)
        return function(predictions, members)

    def for_each_row(leaf: jax.Array) -> jax.Array:
        spread = jnp.expand_dims(leaf, range(batch, len(rows)))
        return jnp.broadcast_to(spread, (*rows, *leaf.shape[batch:]))

    def everywhere(calibrator: Map, predictions: Predictions) -> tuple[Any, jax.Array]:
        if batch:
            return _by_tile(with_its_own, predictions, jax.tree.map(for_each_row, calibrator))
        return _by_tile(lambda tile: calibrate(tile, calibrator), predictions)

    values = predictions.values
    if values.size == 0:
        empty = jnp.zeros(rows if output is top else values.shape, predictions.dtype)
        return (empty.astype(jnp.int32), empty) if output is top else empty, jnp.array(False)
    if output is top:
        like = values if predictions.is_binary else jnp.sum(values, axis=-1)
        result, bad = with_auto_axes(everywhere, calibrator, predictions, like=like)
        return result, jnp.any(bad)
    return (
        with_auto_axes(lambda *args: everywhere(*args)[0], calibrator, predictions, like=values),
        with_auto_axes(lambda given: jnp.any(faults.any_of(_faults(given))), predictions),
    )


def _by_tile(function: Callable[..., T], predictions: Predictions, *columns: Any) -> T:
    """`function(predictions, *columns)`, without ever holding all the logits of `Projected`."""
    if predictions.head is None:
        return function(predictions, *columns)

    def on_tile(z: jax.Array, *columns: Any) -> T:
        return function(dataclasses.replace(predictions, values=z, head=None), *columns)

    return tiles.map_plainly(on_tile, tiles.Source.of(predictions), *columns)


def _faults(predictions: Predictions) -> faults.Faults:
    return faults.inspect_predictions(predictions)[1]


def _locate(predictions: Predictions) -> diagnosis.FirstRows:
    return diagnosis.first_rows(_by_tile(_faults, predictions))
