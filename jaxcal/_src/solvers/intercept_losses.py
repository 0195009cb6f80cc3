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

from jaxcal._src.base.numerics import below, log1p, ratio, sums, times
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import columns, reductions
from jaxcal._src.passes.binary import BinaryRows
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.limits import mask_depth
from jaxcal._src.passes.ranking import sum_by_bin
from jaxcal._src.passes.reductions import MAX
from jaxcal._src.passes.softmax import LOWEST_EXPONENT
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers import guard
from jaxcal._src.solvers.logistic_model import extremes, logistic_terms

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
        skew: About the ratio of each level's third derivative to its second, from 0 to 1.
        hessian: Multiplies a stack of vectors by that Hessian. None if there is one level.
        separated: Whether an intercept is known to leave no mistakes.
    """

    loss: jax.Array
    slope: jax.Array
    curvature: jax.Array
    gradient: jax.Array
    coupling: jax.Array
    diagonal: jax.Array
    skew: jax.Array
    hessian: Callable[[jax.Array], jax.Array] | None
    separated: jax.Array


class Spill(NamedTuple):
    """Weight that moves from the rows' labels to other classes. The loss is linear in it.

    Attributes:
        weight: What each level gains.
        x: The change in the weighted sum of x at the labels.
    """

    weight: jax.Array
    x: jax.Array

    def added_to(self, found: Expansion, point: Point) -> Expansion:
        """The expansion after the move."""
        slope, loss = self.at(point)
        return found._replace(
            loss=found.loss + loss, slope=found.slope + slope, gradient=found.gradient - self.weight
        )

    def at(self, point: Point) -> tuple[jax.Array, jax.Array]:
        """What it adds to the slope in beta, and to the loss."""
        centre, level = sums(self.weight * point.centre, self.weight * point.level)
        return centre - self.x, point.beta * (centre - self.x) - level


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

        def terms(x: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
            x = x - point.centre[0]
            loss, g, h = logistic_terms(point.beta * x + point.level[0], t, w)
            return [loss, g * x, h * x * x, g, h * x, h]

        loss, slope, curvature, g, hx, h = columns.sum_terms(terms, *self[:3], plain=plain)
        by_level = g[None], hx[None], h[None], jnp.zeros_like(point.level)
        return Expansion(loss, slope, curvature, *by_level, None, self.separated)

    def boundary(self, point: Point, rows: jax.Array) -> Boundary:
        """The rows for the guard to soften, if the weights stand for that many `rows`."""
        distance = jnp.abs(point.beta * (self.x - point.centre[0]) + point.level[0])
        return Boundary(guard.nearest_rows(distance, rows * self.weights), None)

    def guard(self, boundary: Boundary, rows: jax.Array) -> Spill:
        """The guard's move."""
        share = guard.moved(boundary.nearest, rows * self.weights)
        moved = self.weights * share * (1 - 2 * self.targets)
        weight, x = columns.totals(moved, moved * self.x)
        return Spill(weight[None], x)


class ManyClasses(NamedTuple):
    """Logits measured from each row's label, which keeps the loss of a confident row exact.

    Attributes:
        x: `(n, k)`: `_MASK` where masked, and at the label, whose 0 is implied.
        labels: The index of each row's label, or of a soft label's largest share.
        weights: They sum to 1.
        counts: The weight of each class among `labels`.
        spill: What soft labels move away from `labels`; None if they are indices.
        pure: Whether no label is soft.
    """

    x: jax.Array
    labels: jax.Array
    weights: jax.Array
    counts: jax.Array
    spill: Spill | None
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
        u = self._rivals(point)
        rivals = reductions.argmax_last(u)
        distance = jnp.where(pick(self.x, rivals) > _MASK, jnp.abs(pick(u, rivals)), jnp.inf)
        nearest = guard.nearest_rows(distance, rows * self.weights)
        return Boundary(nearest, rivals)

    def guard(self, boundary: Boundary, rows: jax.Array) -> Spill:
        """The guard's move."""
        nearest, rivals = boundary
        moved = self.weights * guard.moved(nearest, rows * self.weights)
        (x,) = columns.totals(moved * jnp.where(nearest, pick(self.x, rivals), 0))
        classes, changes = jnp.append(rivals, self.labels), jnp.append(moved, -moved)
        return Spill(jnp.zeros_like(self.counts).at[classes].add(changes), x)

    def _rivals(self, point: Point) -> jax.Array:
        """The fitted logits, less the label's."""
        centre, level = (v[None] - v[self.labels][:, None] for v in (point.centre, point.level))
        return point.beta * (self.x - centre) + level

    def _by_label(self, values: list[jax.Array]) -> jax.Array:
        total = functools.partial(sum_by_bin, index=self.labels, bins=self.x.shape[-1])
        return jax.vmap(total)(self.weights[None] * jnp.stack(values))

    def expand(self, point: Point, plain: bool) -> Expansion:
        """Four passes. A product with the Hessian reads the exponentials twice."""
        along = functools.partial(columns.sum_rows, plain=plain)
        down = functools.partial(columns.reduce_columns, plain=plain)
        w, u = self.weights, self._rivals(point)
        rival = jnp.max(lax.stop_gradient(u), axis=1)
        top = jnp.maximum(rival, 0)
        u = u - top[:, None]
        e = jnp.where(u > LOWEST_EXPONENT, jnp.exp(u) if plain else exp2(u * (1 / LN2)), 0)

        def moments(e: jax.Array, x: jax.Array, own: jax.Array, c: jax.Array) -> list[jax.Array]:
            x = x - (c - own)
            return [e, e * x, e * x * x]

        def derivatives(e: jax.Array, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
            w, scale, mean, centre = others
            q = e * scale
            return [w * q, w * q * (x - centre - mean), w * q * (1 - q)]

        own, own_centre, centre = jnp.exp(-top), point.centre[self.labels], [point.centre[None]]
        rest, first, second = along(moments, [e, self.x, own_centre[:, None]], centre)
        scale = 1 / (rest + own)
        mean, hit, miss = first * scale, own * scale, rest * scale
        rows = [e, self.x, *(v[:, None] for v in (w, scale, mean - own_centre))]
        of_rivals = down(derivatives, by_row=rows, by_class=centre)
        gradient, coupling, diagonal = of_rivals + self._by_label([-miss, -hit * mean, hit * miss])

        def hessian(vectors: jax.Array) -> jax.Array:
            at_label = vectors[:, self.labels]
            # A CPU multiplies by two vectors, one by one, faster than by their stack.
            change = scale[None] * jnp.stack([times(e, v) for v in vectors]) - miss[None] * at_label
            pulled = jnp.stack([times(w * scale * v, e) for v in at_label + change])
            return of_rivals[:1] * vectors - pulled - self._by_label(list(hit[None] * change))

        variance = jnp.maximum(second * scale - mean**2, 0)
        terms = top + log1p(rest + (own - 1)), mean, variance, jnp.where(rival < 0, 0, 1)
        loss, slope, curvature, mistakes = columns.totals(*(w * term for term in terms))
        skew = ratio(diagonal, jnp.maximum(gradient + self.counts, diagonal))
        by_level, separated = (gradient, coupling, diagonal, skew), self.pure & (mistakes == 0)
        found = Expansion(loss, slope, curvature, *by_level, hessian, separated)
        return found if self.spill is None else self.spill.added_to(found, point)


def pose(samples: Samples, keeps_zero: jax.Array | bool) -> tuple[TwoClasses | ManyClasses, Frame]:
    """The standard form. Log-odds of 0 stay where they are if it `keeps_zero`."""
    return _pose_two(samples, keeps_zero) if samples.raw.classes == 2 else _pose_many(samples)


def _pose_two(samples: Samples, keeps_zero: jax.Array | bool) -> tuple[TwoClasses, Frame]:
    s, t, w = (x.ravel() for x in BinaryRows.of(samples))
    s = jnp.clip(s, jnp.finfo(s.dtype).min / 4, jnp.finfo(s.dtype).max / 4)
    (margin,) = columns.totals(w * jnp.where(s >= 0, (1 - t) * s, -t * s))
    depth = mask_depth(lax.stop_gradient(margin))
    w = jnp.where(jnp.abs(s) < depth, w, 0)
    high_0, low_0, high_1, low_1 = extremes(*lax.stop_gradient((s, t, w)))
    high, low = jnp.maximum(high_0, high_1), jnp.minimum(low_0, low_1)
    offset = jnp.where(keeps_zero | (high < low), 0, jnp.clip(0, low, high))[None]
    frame = _frame(jnp.maximum(high - low, 0), offset)
    x = jnp.where(w > 0, s - offset[0], 0) / frame.unit
    return TwoClasses(x, t, w, high_0 <= low_1), frame


def _pose_many(samples: Samples) -> tuple[ManyClasses, Frame]:
    classes, w = samples.raw.classes, samples.normalized_weights.ravel()
    z = samples.predictions.logits().reshape(-1, classes)
    if samples.summary is None:
        top = jnp.max(lax.stop_gradient(z), axis=1, keepdims=True)
    else:
        top = lax.stop_gradient(jnp.where(samples.mask, samples.summary.top, 0)).reshape(-1, 1)
    if samples.is_soft:
        targets = samples.labels.reshape(-1, classes)
        labels, counts = reductions.argmax_last(targets), jnp.sum(w[:, None] * targets, axis=0)
        at_labels = jnp.sum(targets * jnp.where(targets > 0, below(z, top), 0), axis=1)
    else:
        labels = samples.labels.ravel()
        counts, at_labels = jax.ops.segment_sum(w, labels, classes), pick(z, labels) - top[:, 0]
    depth = mask_depth(lax.stop_gradient(-columns.totals(w * at_labels)[0]))

    def ends(z: jax.Array, top: jax.Array, w: jax.Array) -> list[jax.Array]:
        d = below(z, top)
        return [jnp.where((d > -depth) & (w > 0), x, -jnp.inf) for x in (d, -d)]

    # A class's offset is the least that it falls short of the top, which no mask can change.
    high, fall = columns.reduce_columns(ends, lax.stop_gradient([z, top, w[:, None]]), how=MAX)
    span = jnp.max(jnp.where(counts > 0, high + fall, 0))
    frame = _frame(span, jnp.where((counts > 0) & (high > -jnp.inf), high, 0))
    own = below(pick(z, labels), top[:, 0]) - frame.offset[labels]
    is_label = labels[:, None] == jnp.arange(classes, dtype=labels.dtype)[None]
    d = below(z, top)
    x = jnp.where((d > -depth) & ~is_label, d - frame.offset[None] - own[:, None], 0) / frame.unit

    spill, pure = None, jnp.array(True)
    if samples.is_soft:
        moved = w[:, None] * jnp.where(is_label, 0, targets)
        moved = jnp.where(is_label, -jnp.sum(moved, axis=1, keepdims=True), moved)
        spill, pure = Spill(jnp.sum(moved, axis=0), jnp.sum(moved * x)), jnp.all(moved == 0)
        counts -= spill.weight
    x = jnp.where((d > -depth) & ~is_label, jnp.maximum(x, _MASK), _MASK)
    return ManyClasses(x, labels, w, counts, spill, pure), frame


def _frame(span: jax.Array, offset: jax.Array) -> Frame:
    # A span far below the offset is mostly rounding, which must not be magnified and fitted.
    unit = jnp.maximum(span, math.sqrt(jnp.finfo(span.dtype).eps) * jnp.max(jnp.abs(offset)))
    return Frame(jnp.where(unit > 0, unit, 1), offset, span == 0)
