"""The log loss of softmax(βz + b) and its derivatives, for two classes and for more.

The logits are held as z = unit·x + offset, with one offset a class and x in [-1, 0], so that
the search meets the same numbers at any scale or shift.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below, log1p
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.softmax import LOWEST_EXPONENT
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.survey import mask_depth
from jaxcal._src.solvers import guard
from jaxcal._src.solvers.logistic_model import extremes, logistic_terms
from jaxcal._src.solvers.shift import log_odds

_dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Point(NamedTuple):
    """The logits beta·(x - centre) + level. The centre only chooses the coordinates."""

    beta: jax.Array
    level: jax.Array
    centre: jax.Array


class Expansion(NamedTuple):
    """A loss to second order about a point.

    Attributes:
        loss: Its value.
        slope: The derivative in beta.
        curvature: The second derivative in beta.
        gradient: The derivative in the levels.
        coupling: The derivative of `gradient` in beta.
        diagonal: The diagonal of the Hessian in the levels.
        hessian: Multiplies a vector by that Hessian. None if there is one level.
        separated: Whether an intercept is known to leave no mistakes.
    """

    loss: jax.Array
    slope: jax.Array
    curvature: jax.Array
    gradient: jax.Array
    coupling: jax.Array
    diagonal: jax.Array
    hessian: Callable[[jax.Array], jax.Array] | None
    separated: jax.Array


class Frame(NamedTuple):
    """What was learnt of the logits in bringing them to standard form.

    Attributes:
        unit: Their scale.
        offset: Their shift, one for each level.
        flat: Whether every row has the same logits.
    """

    unit: jax.Array
    offset: jax.Array
    flat: jax.Array


class Boundary(NamedTuple):
    """A mask of the rows nearest a fit's boundary, and of many classes, each label's rival."""

    nearest: jax.Array
    rivals: Any


class TwoClasses(NamedTuple):
    """Log-odds, the share of class 1 and weights. The one level is b₁ - b₀."""

    x: jax.Array
    targets: jax.Array
    weights: jax.Array
    separated: jax.Array

    @staticmethod
    def bias(level: jax.Array) -> jax.Array:
        """The bias of each class, with a sum of 0."""
        return jnp.concatenate([-level, level]) / 2

    @staticmethod
    def pull(level: jax.Array) -> jax.Array:
        """The gradient of ‖bias‖² / 2."""
        return level / 2

    def expand(self, point: Point, reduce: Reducer) -> Expansion:
        """One pass over the rows."""

        def terms(x: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
            x = x - point.centre[0]
            loss, g, h = logistic_terms(point.beta * x + point.level[0], t, w)
            return [loss, g * x, h * x * x, g, h * x, h]

        loss, slope, curvature, g, hx, h = reduce(terms, (SUM,) * 6, *self[:3])
        return Expansion(loss, slope, curvature, g[None], hx[None], h[None], None, self.separated)

    def boundary(self, point: Point, rows: jax.Array) -> Boundary:
        """The rows for the guard to soften, if the weights stand for that many `rows`."""
        distance = jnp.abs(point.beta * (self.x - point.centre[0]) + point.level[0])
        return Boundary(guard.nearest_rows(distance, rows * self.weights), None)

    def softened(self, boundary: Boundary, rows: jax.Array) -> "TwoClasses":
        """With the guard's labels."""
        targets = guard.softened(self.targets, boundary.nearest, rows * self.weights)
        return self._replace(targets=targets)


class ManyClasses(NamedTuple):
    """Logits measured from each row's label, which keeps the loss of a confident row exact.

    Attributes:
        x: `(n, k)`; -inf where masked.
        labels: The index of each row's label, or of a soft label's largest share.
        weights: They sum to 1.
        spilt: For each class, the weight that soft labels move to it from `labels`.
        spilt_x: The change in the weighted sum of x that comes with that move.
        pure: Whether no label is soft.
    """

    x: jax.Array
    labels: jax.Array
    weights: jax.Array
    spilt: jax.Array
    spilt_x: jax.Array
    pure: jax.Array

    @staticmethod
    def bias(level: jax.Array) -> jax.Array:
        """The bias of each class, with a sum of 0."""
        return level - jnp.mean(level)

    def pull(self, level: jax.Array) -> jax.Array:
        """The gradient of ‖bias‖² / 2."""
        return self.bias(level)

    def boundary(self, point: Point, rows: jax.Array) -> Boundary:
        """The rows for the guard to soften, if the weights stand for that many `rows`."""
        u = self._against_label(point)[1]
        rivals = reductions.argmax_last(u)
        return Boundary(guard.nearest_rows(jnp.abs(pick(u, rivals)), rows * self.weights), rivals)

    def softened(self, boundary: Boundary, rows: jax.Array) -> "ManyClasses":
        """With the guard's labels."""
        nearest, rivals = boundary
        moved = self.weights * guard.moved(nearest, rows * self.weights)
        change = jnp.where(nearest, pick(self.x, rivals) - pick(self.x, self.labels), 0)
        spilt = self.spilt.at[jnp.append(rivals, self.labels)].add(jnp.append(moved, -moved))
        return self._replace(spilt=spilt, spilt_x=self.spilt_x + jnp.sum(moved * change))

    def _against_label(self, point: Point) -> tuple[jax.Array, jax.Array, jax.Array]:
        """x and the fitted logits, less the label's; and the label. It and masks get -inf."""
        labels, unmasked = self.labels, self.x > -jnp.inf
        is_label = labels[:, None] == jnp.arange(self.x.shape[-1], dtype=labels.dtype)[None]
        x = jnp.where(unmasked, self.x, 0) - point.centre[None]
        x = x - (pick(self.x, labels) - point.centre[labels])[:, None]
        u = point.beta * x + (point.level[None] - point.level[labels][:, None])
        return x, jnp.where(unmasked & ~is_label, u, -jnp.inf), is_label

    def expand(self, point: Point, reduce: Reducer) -> Expansion:
        """Four passes, which leave the residuals q - y for the Hessian's products."""
        labels, w, classes = self.labels, self.weights, self.x.shape[-1]
        x, u, is_label = self._against_label(point)
        rival = jnp.max(lax.stop_gradient(u), axis=1)
        top = jnp.maximum(rival, 0)
        u = u - top[:, None]
        e = jnp.where(u > LOWEST_EXPONENT, jnp.exp(u), 0)

        rest, first, second = reduce(lambda e, x: (e, e * x, e * x * x), (SUM,) * 3, e, x)
        own = jnp.exp(-top)
        mean = first / (rest + own)
        residuals = jnp.where(is_label, -rest[:, None], e) / (rest + own)[:, None]
        weighted = w[:, None] * residuals
        gradient = jnp.sum(weighted, axis=0)

        def by_label(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(w * values, labels, classes)

        def hessian(v: jax.Array) -> jax.Array:
            change = _dot(residuals, v)
            return gradient * v - _dot(w * (v[labels] + change), residuals) - by_label(change)

        spilt_x = self.spilt_x - jnp.sum(self.spilt * point.centre)
        spilt_u = point.beta * spilt_x + jnp.sum(self.spilt * point.level)
        return Expansion(
            loss=jnp.sum(w * (top + log1p(rest + (own - 1)))) - spilt_u,
            slope=jnp.sum(w * mean) - spilt_x,
            curvature=jnp.sum(w * jnp.maximum(second / (rest + own) - mean**2, 0)),
            gradient=gradient - self.spilt,
            coupling=jnp.sum(weighted * (x - mean[:, None]), axis=0) - by_label(mean),
            diagonal=jnp.sum(jnp.abs(weighted) * (1 - jnp.abs(residuals)), axis=0),
            hessian=hessian,
            separated=self.pure & jnp.all((rival < 0) | (w == 0)),
        )


def pose(samples: Samples, keeps_zero: jax.Array | bool) -> tuple[TwoClasses | ManyClasses, Frame]:
    """The standard form. Log-odds of 0 stay where they are if it `keeps_zero`."""
    return _pose_two(samples, keeps_zero) if samples.raw.classes == 2 else _pose_many(samples)


def _pose_two(samples: Samples, keeps_zero: jax.Array | bool) -> tuple[TwoClasses, Frame]:
    s, t, w = log_odds(samples), samples.outcomes().ravel(), samples.share.ravel()
    depth = mask_depth(lax.stop_gradient(jnp.sum(w * jnp.where(s >= 0, (1 - t) * s, -t * s))))
    w = jnp.where(jnp.abs(s) < depth, w, 0)
    high_0, low_0, high_1, low_1 = extremes(*lax.stop_gradient((s, t, w)))
    high, low = jnp.maximum(high_0, high_1), jnp.minimum(low_0, low_1)
    offset = jnp.where(keeps_zero | (high < low), 0, jnp.clip(0, low, high))[None]
    frame = _frame(jnp.maximum(high - low, 0), offset)
    x = jnp.where(w > 0, s - offset[0], 0) / frame.unit
    return TwoClasses(x, t, w, high_0 <= low_1), frame


def _pose_many(samples: Samples) -> tuple[ManyClasses, Frame]:
    classes, w = samples.raw.classes, samples.share.ravel()
    z = samples.predictions.logits().reshape(-1, classes)
    d = below(z, jnp.max(lax.stop_gradient(z), axis=1, keepdims=True))
    if samples.is_soft:
        targets = samples.labels.reshape(-1, classes)
        labels, counts = reductions.argmax_last(targets), jnp.sum(w[:, None] * targets, axis=0)
        at_labels = jnp.sum(targets * jnp.where(targets > 0, d, 0), axis=1)
    else:
        labels = samples.labels.ravel()
        counts, at_labels = jax.ops.segment_sum(w, labels, classes), pick(d, labels)
    margin = lax.stop_gradient(-jnp.sum(w * at_labels))
    unmasked = d > -mask_depth(margin)

    # A class's offset is the least that it falls short of the top, which no mask can change.
    seen, fixed = unmasked & (w > 0)[:, None], lax.stop_gradient(d)
    high = jnp.where(counts > 0, jnp.max(jnp.where(seen, fixed, -jnp.inf), axis=0), 0)
    low = jnp.min(jnp.where(seen, fixed, jnp.inf), axis=0)
    span = jnp.max(jnp.where(counts > 0, high - low, 0))
    frame = _frame(span, jnp.where(high > -jnp.inf, high, 0))
    x = jnp.where(unmasked, d - frame.offset[None], 0) / frame.unit

    spilt, spilt_x, pure = jnp.zeros_like(counts), jnp.zeros_like(margin), jnp.array(True)
    if samples.is_soft:
        is_label = labels[:, None] == jnp.arange(classes, dtype=labels.dtype)[None]
        moved = w[:, None] * jnp.where(is_label, 0, targets)
        moved = jnp.where(is_label, -jnp.sum(moved, axis=1, keepdims=True), moved)
        spilt, spilt_x, pure = jnp.sum(moved, axis=0), jnp.sum(moved * x), jnp.all(moved == 0)
    return ManyClasses(jnp.where(unmasked, x, -jnp.inf), labels, w, spilt, spilt_x, pure), frame


def _frame(span: jax.Array, offset: jax.Array) -> Frame:
    # A span far below the offset is mostly rounding, which must not be magnified and fitted.
    unit = jnp.maximum(span, math.sqrt(jnp.finfo(span.dtype).eps) * jnp.max(jnp.abs(offset)))
    return Frame(jnp.where(unit > 0, unit, 1), offset, span == 0)
