"""What the logistic curves share: Platt's, beta and the spline."""

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import MASK_DEPTH, Predictions
from jaxcal._src.inputs.reading import Inputs, WeightKind
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.solvers.logistic import Line, Problem, solve_logistic

_MASK_RATIO = 1e4  # A mask dwarfs the other scores; scores that are all huge are not masks.
_CERTAIN = 1e18  # Log-odds beyond this are always masks: they would overflow when squared.
_LARGEST = 1e30
_MATERIAL = 0.05  # A change in a typical row's log-odds that is worth a warning.


def log_odds(predictions: Predictions) -> jax.Array:
    """Class 1's finite log-odds. Probabilities are clipped to [eps, 1 - eps]."""
    binary = predictions.positive_class()
    if predictions.is_logits:
        return jnp.clip(binary.logits(), -_LARGEST, _LARGEST)
    p, q = binary.probabilities(), binary.complement()
    if not predictions.is_binary:
        # Where the second column has rounded to 1, only the first says how near 1 it is.
        q = jnp.where(q > 0, q, predictions.probabilities()[..., 0])
    less = jnp.maximum(jnp.where(p < q, p, q), predictions.eps)
    return jnp.where(p < q, 1, -1) * jnp.log(less / (1 - less))


def may_be_fractional(inputs: Inputs) -> bool:
    """Whether the weights are counts of a floating type. If not, a check is not compiled."""
    counts = inputs.weights if inputs.weight_kind is WeightKind.COUNTS else None
    return counts is not None and jnp.issubdtype(counts.dtype, jnp.floating)


def pose(samples: Samples, l2: jax.Array) -> Problem:
    """The problem of a Platt fit, with penalties on the summed loss. Other curves add features."""
    s, y, w = (
        x.ravel() for x in (log_odds(samples.predictions), samples.outcomes(), samples.share)
    )
    if samples.raw.is_logits:
        # A row whose wrong class is masked has no loss at any positive slope.
        ordinary = jnp.where(jnp.abs(s) < MASK_DEPTH, w, 0)
        size = jnp.sum(jnp.where(ordinary > 0, ordinary * jnp.abs(s), 0))
        typical = ratio(size, jnp.sum(ordinary))
        depth = jnp.where(typical > 0, jnp.maximum(MASK_DEPTH, _MASK_RATIO * typical), _CERTAIN)
        idle = (jnp.abs(s) >= depth) & (y == (s > 0))
        s, w = jnp.where(idle, 0, s), jnp.where(idle, 0, w)
    return Problem(s, y, w, jnp.asarray(l2, s.dtype))


def solve(
    samples: Samples,
    posed: Problem,
    max_iter: jax.Array,
    *,
    fractional: bool,
    smoothing: jax.Array | None = None,
) -> tuple[Line, dict[Caution, jax.Array]]:
    """The solution, which is void if a traced penalty is out of range, and its cautions.

    A curve with bounded slopes that does not rise is made flat at the base rate.

    Args:
        samples: The data.
        posed: From `pose`.
        max_iter: The most passes.
        fractional: From `may_be_fractional`.
        smoothing: Whether to use Platt's targets, if the curve offers them.
    """

    def counting(rows: jax.Array) -> Problem:
        """The problem if the weights stand for that many rows."""
        y = posed.targets
        if smoothing is not None:
            ones = rows * samples.mean(samples.outcomes())
            smoothed = y * (ones + 1) / (ones + 2) + (1 - y) / (jnp.maximum(rows - ones, 0) + 2)
            y = jnp.where(smoothing, smoothed, y)
        penalty, bend = ratio(posed.penalty, rows), ratio(posed.bend, rows)
        return posed._replace(targets=y, penalty=penalty, bend=bend)

    problem, valid = counting(samples.total), samples.valid
    for penalty in (problem.penalty, problem.bend):
        valid &= arguments.in_range(penalty, allow_zero=True)
    line = solve_logistic(problem, valid, max_iter)
    if problem.lower is not None:
        flat = line.status == Status.NOT_RISING
        level = jax.scipy.special.logit(jnp.clip(samples.mean(samples.outcomes()), 1e-6, 1 - 1e-6))
        line = line._replace(a=jnp.where(flat, 0, line.a), b=jnp.where(flat, level, line.b))

    return calls.void_unless(valid, line), {}
