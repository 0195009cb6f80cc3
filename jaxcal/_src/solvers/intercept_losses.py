"""The log loss of softmax(βz + b) and its derivatives, for two classes and for more.

The logits are held as z = unit·x + offset, with one offset a class and x in [-1, 0], so that
the search meets the same numbers at any scale or shift.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, below, log1p
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import MAX, SUM, Reducer
from jaxcal._src.passes.softmax import LOWEST_EXPONENT
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.survey import mask_depth
from jaxcal._src.solvers.temperature import Optimum, find_optimum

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
        flawless: Whether they make no mistake as they are.
        plain: The fit of a temperature alone. Of two classes it is only known where `flawless`,
            and elsewhere has beta = 0 and the total loss.
    """

    unit: jax.Array
    offset: jax.Array
    flat: jax.Array
    flawless: jax.Array
    plain: Optimum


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
            loss, residual, variance = logistic_terms(point.beta * x + point.level[0], t)
            g, h = w * residual, w * variance
            return [w * loss, g * x, h * x * x, g, h * x, h]

        loss, slope, curvature, g, hx, h = reduce(terms, (SUM,) * 6, *self[:3])
        return Expansion(loss, slope, curvature, g[None], hx[None], h[None], None, self.separated)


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

    def expand(self, point: Point, reduce: Reducer) -> Expansion:
        """Four passes, which leave the residuals q - y for the Hessian's products."""
        labels, w, classes = self.labels, self.weights, self.x.shape[-1]
        is_label = labels[:, None] == jnp.arange(classes, dtype=labels.dtype)[None]
        live = self.x > -jnp.inf
        x = jnp.where(live, self.x, 0) - point.centre[None]
        x = x - (pick(self.x, labels) - point.centre[labels])[:, None]
        u = point.beta * x + (point.level[None] - point.level[labels][:, None])
        u = jnp.where(live & ~is_label, u, -jnp.inf)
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


def logistic_terms(u: jax.Array, t: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The loss of the log-odds u against the share t, q - t and q(1 - q), exact in the tails."""
    size, against = jnp.where(u >= 0, u, -u), jnp.where(u >= 0, 1 - t, t)
    e = jnp.exp(-size)
    unlikely = e / (1 + e)
    residual = jnp.where(u >= 0, against - unlikely, unlikely - against)
    return log1p(e) + against * size, residual, unlikely * (1 - unlikely)


def log_odds(samples: Samples) -> jax.Array:
    """The finite log-odds of two classes, as a vector."""
    z = samples.predictions.logits()
    s = z if samples.raw.is_binary else z[..., 1] - z[..., 0]
    most = jnp.finfo(s.dtype).max / 4
    return jnp.clip(s, -most, most).ravel()


def pose_two(samples: Samples) -> tuple[TwoClasses, Frame]:
    """The standard form of two classes."""
    s, t, w = log_odds(samples), samples.outcomes().ravel(), samples.share.ravel()
    total = jnp.sum(w * logistic_terms(s, t)[0])

    def survey(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        margin = w * jnp.where(s >= 0, (1 - t) * s, -t * s)
        return [margin, jnp.where(s == 0, w, 0), jnp.where(s == 0, -jnp.inf, -jnp.abs(s))]

    def extremes(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        counts = (w > 0) & (jnp.abs(s) < depth)
        return [jnp.where(counts & has, x, -jnp.inf) for has in (t < 1, t > 0) for x in (s, -s)]

    fixed = lax.stop_gradient((s, t, w))
    margin, tied, nearest = reductions.reduce_last(survey, (SUM, SUM, MAX), *fixed)
    depth = mask_depth(margin)
    high_0, low_0, high_1, low_1 = reductions.reduce_last(extremes, (MAX,) * 4, *fixed)
    high, low = jnp.maximum(high_0, high_1), -jnp.maximum(low_0, low_1)

    flawless, blank = margin == 0, nearest == -jnp.inf
    plain = Optimum(
        jnp.where(blank, 1, jnp.where(flawless, math.log(2 / LOSS_SLACK) / -nearest, 0)),
        total,
        jnp.where(flawless, math.log(2) * tied, total),
        jnp.where(blank, Status.NO_SIGNAL, Status.SEPARABLE).astype(jnp.int32),
    )
    offset = jnp.where(flawless, 0, jnp.clip(0, low, high))[None]
    frame = _frame(jnp.maximum(high - low, 0), offset, flawless, plain)
    unmasked = jnp.abs(s) < depth
    x = jnp.where(unmasked & (w > 0), s - offset[0], 0) / frame.unit
    return TwoClasses(x, t, jnp.where(unmasked, w, 0), high_0 <= -low_1), frame


def pose_many(samples: Samples) -> tuple[ManyClasses, Frame]:
    """The standard form of three classes or more."""
    classes, w = samples.raw.classes, samples.share.ravel()
    z = samples.predictions.logits().reshape(-1, classes)
    d = below(z, jnp.max(lax.stop_gradient(z), axis=1, keepdims=True))
    if samples.is_soft:
        targets = samples.labels.reshape(-1, classes)
        labels, counts = jnp.argmax(targets, axis=1), jnp.sum(w[:, None] * targets, axis=0)
        at_labels = jnp.sum(targets * jnp.where(targets > 0, d, 0), axis=1)
    else:
        labels = samples.labels.ravel()
        counts, at_labels = jax.ops.segment_sum(w, labels, classes), pick(d, labels)
    margin = lax.stop_gradient(-jnp.sum(w * at_labels))
    live = d > -mask_depth(margin)

    # A class's offset is the least that it falls short of the top, which no mask can change.
    seen, fixed = live & (w > 0)[:, None], lax.stop_gradient(d)
    high = jnp.where(counts > 0, jnp.max(jnp.where(seen, fixed, -jnp.inf), axis=0), 0)
    low = jnp.min(jnp.where(seen, fixed, jnp.inf), axis=0)
    span = jnp.max(jnp.where(counts > 0, high - low, 0))
    frame = _frame(span, jnp.where(high > -jnp.inf, high, 0), margin == 0, find_optimum(samples))
    x = jnp.where(live, d - frame.offset[None], 0) / frame.unit

    spilt, spilt_x, pure = jnp.zeros_like(counts), jnp.zeros_like(margin), jnp.array(True)
    if samples.is_soft:
        is_label = labels[:, None] == jnp.arange(classes, dtype=labels.dtype)[None]
        moved = w[:, None] * jnp.where(is_label, 0, targets)
        moved = jnp.where(is_label, -jnp.sum(moved, axis=1, keepdims=True), moved)
        spilt, spilt_x, pure = jnp.sum(moved, axis=0), jnp.sum(moved * x), jnp.all(moved == 0)
    return ManyClasses(jnp.where(live, x, -jnp.inf), labels, w, spilt, spilt_x, pure), frame


def _frame(span: jax.Array, offset: jax.Array, flawless: jax.Array, plain: Optimum) -> Frame:
    # A span far below the offset is mostly rounding, which must not be magnified and fitted.
    unit = jnp.maximum(span, math.sqrt(jnp.finfo(span.dtype).eps) * jnp.max(jnp.abs(offset)))
    return Frame(jnp.where(unit > 0, unit, 1), offset, span == 0, flawless, plain)
