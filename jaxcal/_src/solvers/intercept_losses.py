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
from jaxcal._src.passes import columns, reductions
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.reductions import MAX, SUM
from jaxcal._src.passes.softmax import LOWEST_EXPONENT
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.survey import mask_depth
from jaxcal._src.solvers import guard
from jaxcal._src.solvers.logistic_model import extremes, logistic_terms
from jaxcal._src.solvers.shift import log_odds

_MASK = -1e15  # It has no weight at the least β, and its square is finite.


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
        hessian: Multiplies a stack of vectors by that Hessian. None if there is one level.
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

    def expand(self, point: Point, plain: bool) -> Expansion:
        """One pass over the rows, which can be differentiated if it is `plain`."""
        reduce = reductions.reduce_plainly if plain else reductions.reduce_last

        def terms(x: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
            x = x - point.centre[0]
            loss, g, h = logistic_terms(point.beta * x + point.level[0], t, w)
            return [loss, g * x, h * x * x, g, h * x, h]

        loss, slope, curvature, g, hx, h = reduce(terms, (SUM,) * 6, *self[:3], fold=4)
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
        x: `(n, k)`: 0 at the label, and `_MASK` where masked.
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
        return level - jnp.mean(level, axis=-1, keepdims=True)

    def pull(self, level: jax.Array) -> jax.Array:
        """The gradient of ‖bias‖² / 2."""
        return self.bias(level)

    def boundary(self, point: Point, rows: jax.Array) -> Boundary:
        """The rows for the guard to soften, if the weights stand for that many `rows`."""
        by_row, by_class = self._operands(point)
        u = _logits(point.beta, *by_row, *by_class)
        rivals = reductions.argmax_last(u)
        distance = jnp.where(pick(self.x, rivals) > _MASK, jnp.abs(pick(u, rivals)), jnp.inf)
        nearest = guard.nearest_rows(distance, rows * self.weights)
        return Boundary(nearest, rivals)

    def softened(self, boundary: Boundary, rows: jax.Array) -> "ManyClasses":
        """With the guard's labels."""
        nearest, rivals = boundary
        moved = self.weights * guard.moved(nearest, rows * self.weights)
        change = jnp.where(nearest, pick(self.x, rivals), 0)
        spilt = self.spilt.at[jnp.append(rivals, self.labels)].add(jnp.append(moved, -moved))
        return self._replace(spilt=spilt, spilt_x=self.spilt_x + jnp.sum(moved * change))

    def _operands(self, point: Point) -> tuple[list[jax.Array], list[jax.Array]]:
        """The table and each label's index, centre and level; and those of each class."""
        index = jnp.arange(self.x.shape[-1], dtype=self.labels.dtype)
        by_row = self.labels, point.centre[self.labels], point.level[self.labels]
        by_class = index, point.centre, point.level
        return [self.x, *(v[:, None] for v in by_row)], [v[None] for v in by_class]

    def expand(self, point: Point, plain: bool) -> Expansion:
        """Three passes. Each product with the Hessian takes two more, and no exponential."""
        along = functools.partial(columns.reduce_rows, plain=plain)
        down = functools.partial(columns.reduce_columns, plain=plain)
        w, (by_row, by_class) = self.weights, self._operands(point)
        (table, label, own_centre, _), (index, centre, _) = by_row, by_class

        (rival,) = along(lambda *xs: [_logits(point.beta, *xs)], MAX, by_row, by_class)
        top = jnp.maximum(lax.stop_gradient(rival), 0)
        u = _logits(point.beta, *by_row, *by_class) - top[:, None]
        e = jnp.exp(u) if plain else exp2(u * (1 / LN2))
        e, own = jnp.where(u > LOWEST_EXPONENT, e, 0), jnp.exp(-top)

        def moments(e: jax.Array, x: jax.Array, own_c: jax.Array, c: jax.Array) -> list[jax.Array]:
            x = x - (c - own_c)
            return [e, e * x, e * x * x]

        rest, first, second = along(moments, SUM, [e, table, own_centre], [centre])
        scale = 1 / (rest + own)
        mean = first * scale

        def derivatives(e: jax.Array, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
            label, own_c, w, scale, rest, own, mean, index, c = others
            residual = jnp.where(index == label, -rest, e) * scale
            q, size = jnp.where(index == label, own, e) * scale, jnp.abs(residual)
            return [w * residual, w * q * (x - (c - own_c) - mean), w * size * (1 - size)]

        rows = [e, table, label, own_centre, *(v[:, None] for v in (w, scale, rest, own, mean))]
        gradient, coupling, diagonal = down(derivatives, SUM, rows, [index, centre])

        def hessian(vectors: jax.Array) -> jax.Array:
            m, at_label = len(vectors), list(vectors[:, self.labels, None])

            def changes(e: jax.Array, *vs: jax.Array) -> list[jax.Array]:
                return [e * (vs[m + i] - vs[i]) for i in range(m)]

            def images(e: jax.Array, *others: jax.Array) -> list[jax.Array]:
                label, factor, own, *vs, index = others
                q = factor * jnp.where(index == label, own, e)
                return [q * (vs[2 * m + i] - vs[i] - vs[m + i]) for i in range(m)]

            sums = along(changes, SUM, [e, *at_label], list(vectors[:, None]))
            means = [(scale * x)[:, None] for x in sums]
            rows = [e, label, (w * scale)[:, None], own[:, None], *at_label, *means]
            return down(images, SUM, rows, [*vectors[:, None], index])

        spilt_x = self.spilt_x - jnp.sum(self.spilt * point.centre)
        spilt_u = point.beta * spilt_x + jnp.sum(self.spilt * point.level)
        terms = top + log1p(rest + (own - 1)), mean, jnp.maximum(second * scale - mean**2, 0)
        loss, slope, curvature = jnp.sum(w[None] * jnp.stack(terms), axis=1)
        return Expansion(
            loss=loss - spilt_u,
            slope=slope - spilt_x,
            curvature=curvature,
            gradient=gradient - self.spilt,
            coupling=coupling,
            diagonal=diagonal,
            hessian=hessian,
            separated=self.pure & jnp.all((rival < 0) | (w == 0)),
        )


def _logits(beta: jax.Array, x: jax.Array, *operands: jax.Array) -> jax.Array:
    """The fitted logits less the label's, and -inf at the label itself."""
    label, own_centre, own_level, index, centre, level = operands
    u = beta * (x - (centre - own_centre)) + (level - own_level)
    return jnp.where(index == label, -jnp.inf, u)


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
    top = jnp.max(lax.stop_gradient(z), axis=1, keepdims=True)
    if samples.is_soft:
        targets = samples.labels.reshape(-1, classes)
        labels, counts = reductions.argmax_last(targets), jnp.sum(w[:, None] * targets, axis=0)
        at_labels = jnp.sum(targets * jnp.where(targets > 0, below(z, top), 0), axis=1)
    else:
        labels = samples.labels.ravel()
        counts, at_labels = jax.ops.segment_sum(w, labels, classes), pick(z, labels) - top[:, 0]
    depth = mask_depth(lax.stop_gradient(-jnp.sum(w * at_labels)))

    def ends(z: jax.Array, top: jax.Array, w: jax.Array) -> list[jax.Array]:
        d = below(z, top)
        return [jnp.where((d > -depth) & (w > 0), x, -jnp.inf) for x in (d, -d)]

    # A class's offset is the least that it falls short of the top, which no mask can change.
    high, fall = columns.reduce_columns(ends, MAX, lax.stop_gradient([z, top, w[:, None]]))
    span = jnp.max(jnp.where(counts > 0, high + fall, 0))
    frame = _frame(span, jnp.where((counts > 0) & (high > -jnp.inf), high, 0))
    own = below(pick(z, labels), top[:, 0]) - frame.offset[labels]
    is_label = labels[:, None] == jnp.arange(classes, dtype=labels.dtype)[None]
    d = below(z, top)
    x = jnp.where((d > -depth) & ~is_label, d - frame.offset[None] - own[:, None], 0) / frame.unit

    spilt, spilt_x, pure = jnp.zeros_like(counts), jnp.zeros_like(depth), jnp.array(True)
    if samples.is_soft:
        moved = w[:, None] * jnp.where(is_label, 0, targets)
        moved = jnp.where(is_label, -jnp.sum(moved, axis=1, keepdims=True), moved)
        spilt, spilt_x, pure = jnp.sum(moved, axis=0), jnp.sum(moved * x), jnp.all(moved == 0)
    x = jnp.where((d > -depth) | is_label, jnp.maximum(x, _MASK), _MASK)
    return ManyClasses(x, labels, w, spilt, spilt_x, pure), frame


def _frame(span: jax.Array, offset: jax.Array) -> Frame:
    # A span far below the offset is mostly rounding, which must not be magnified and fitted.
    unit = jnp.maximum(span, math.sqrt(jnp.finfo(span.dtype).eps) * jnp.max(jnp.abs(offset)))
    return Frame(jnp.where(unit > 0, unit, 1), offset, span == 0)
