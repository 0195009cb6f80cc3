"""A threshold on confidence that keeps the error rate of the answers under a limit."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.record import static
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.decisions import guarantees
from jaxcal._src.decisions.answers import RankedAnswers, answers_of, ranked_answers, take
from jaxcal._src.decisions.error_bounds import betting_tail, binomial_tail
from jaxcal._src.decisions.rules import Rule
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.protocol import entries, nullable
from jaxcal._src.protocol.entries import Entry

_CANDIDATES = 128


class Abstention(Rule):
    """From `fit_abstention`. Call it on scores: it is True where the model may answer.

    Attributes:
        log_odds: Those of `threshold`, which stay exact near 1. They are +inf if there is none.
        risk: The limit on the error rate of the answers.
        confidence: The chance that a fit keeps that limit.
        coverage: The fraction of the fit's rows that it answers.
        status: `OK`, `NO_THRESHOLD` if it answers nothing, or `INVALID_INPUT`.
        graded: Whether it takes the confidence of answers, not a classifier's scores.
    """

    log_odds: Scalar
    risk: Scalar
    confidence: Scalar
    coverage: Scalar
    status: Scalar = 0
    graded: bool = static(default=False)

    @property
    def threshold(self) -> jax.Array:
        """The least confidence that is answered, or +inf if none is."""
        log_odds = jnp.asarray(self.log_odds)
        return jnp.where(log_odds == jnp.inf, jnp.inf, jax.nn.sigmoid(log_odds))

    def to_entry(self) -> Entry:
        fields = entries.plain(self, "risk", "confidence", "coverage") | {"graded": self.graded}
        return {"method": "abstention", "log_odds": nullable.write(self.log_odds, np.inf)} | fields

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        log_odds = nullable.read(entry, "log_odds", 0, np.inf)
        risk, confidence, coverage = (
            entries.read(entry, key) for key in ("risk", "confidence", "coverage")
        )
        if not isinstance(graded := entry.get("graded"), bool):
            raise entries.damaged(f'"graded" must be true or false, got {graded!r:.40}')
        status = np.int32(Status.NO_THRESHOLD if log_odds == np.inf else Status.OK)
        return cls(log_odds, risk, confidence, coverage, status, graded)

    @property
    def required_classes(self) -> int | None:
        return 2 if self.graded else None

    def _decide(self, samples: Samples) -> jax.Array:
        sureness = answers_of(samples.raw, samples.summary, self.graded).log_odds
        return (samples.weights > 0) & (sureness >= jnp.asarray(self.log_odds, sureness.dtype))


def fit_abstention(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    risk: Scalar,
    confidence: Scalar = 0.95,
    groups: Data = None,
    graded: bool = False,
) -> Abstention:
    """Fits a rule that lets a model answer only where it is wrong at most `risk` of the time.

    With probability `confidence` over the rows given, the error rate among the answers to new rows
    like them is at most `risk`. The model need not be calibrated, but must not have seen the rows.

    It tests 128 thresholds, from the highest down, by the exact binomial bound, and takes the
    lowest that passes. Each has an equal part of 1 - `confidence`, and hands it on if it passes.

    Args:
        y_true: Labels: indices or one-hot rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected`.
        sample_weight: A boolean mask or `Counts`.
        risk: The limit on the fraction of answers that are wrong.
        confidence: The chance that the limit holds.
        groups: An identifier for rows that are not independent; by default the first of several
            sample axes. Each group is then one observation, so it takes hundreds of them.
        graded: Whether the labels say which answers were right, and the binary scores are the
            confidence in them. See `risk_coverage`.

    Returns:
        An `Abstention`. If no threshold keeps the promise, it answers nothing, and its status is
        `NO_THRESHOLD`.

    Raises:
        InputError: For soft labels or unequal sampling weights, under which no promise holds.

    References:
        Geifman and El-Yaniv, "Selective classification for deep neural networks", NeurIPS 2017.
        Wiens, "A fixed sequence Bonferroni procedure for testing multiple endpoints", 2003.

    Example:
        >>> right, stated = [1] * 300 + [1, 0] * 100, [0.9] * 300 + [0.6] * 200
        >>> rule = jaxcal.fit_abstention(right, stated, risk=0.05, graded=True)
        >>> print(rule([0.95, 0.9, 0.6]), f"{rule.coverage:.1f}")
        [ True  True False] 0.6
    """
    inputs = read_inputs(
        y_true, y_pred, logits, sample_weight, groups=groups, clustered=True, tiled=True
    )
    if graded:
        require_binary(inputs.predictions, "graded=True")
    levels = guarantees.check_level(risk, "risk"), guarantees.check_level(confidence, "confidence")
    return calls.run(_fit, inputs._replace(allows_infinite=True), *levels, graded=bool(graded))


def _fit(
    samples: Samples, risk: jax.Array, confidence: jax.Array, *, graded: bool
) -> calls.Flagged:
    samples, flags = guarantees.as_observations(samples)
    ranked = lax.stop_gradient(ranked_answers(samples, graded)[1])
    risk, confidence = (jnp.asarray(x, ranked.weights.dtype) for x in (risk, confidence))
    answered, part = jnp.cumsum(ranked.weights), (1 - confidence) / _CANDIDATES
    sizes = _candidate_sizes(answered[-1], risk, part)
    places = jnp.minimum(jnp.searchsorted(answered, sizes), ranked.last[-1])
    thresholds = guarantees.loosened(take(ranked.log_odds, places), samples.raw)
    ends = jnp.maximum(jnp.searchsorted(-ranked.log_odds, -thresholds, side="right") - 1, 0)
    rows = take(answered, ends)
    if samples.groups is None:
        errors = take(jnp.cumsum(ranked.errors), ends)
        p_values = binomial_tail(jnp.ceil(errors), jnp.floor(rows), risk)
    else:
        p_values = _grouped_p_values(samples, ranked, thresholds, risk)

    passed = _passing(p_values, ends == jnp.append(ends[1:], -1), part)
    rule = Abstention(
        log_odds=jnp.min(jnp.where(passed, thresholds, jnp.inf)),
        risk=risk,
        confidence=confidence,
        coverage=jnp.max(jnp.where(passed, rows, 0)) / answered[-1],
        status=jnp.where(jnp.any(passed), Status.OK, Status.NO_THRESHOLD).astype(jnp.int32),
        graded=graded,
        fitted_columns=samples.raw.columns,
    )
    flags[Fault.OPTION] = ~(guarantees.is_level(risk) & guarantees.is_level(confidence))
    return calls.Flagged(rule, flags)


def _candidate_sizes(total: jax.Array, risk: jax.Array, part: jax.Array) -> jax.Array:
    """How many rows each test answers. They are closer together where that is few.

    A test of few rows seldom passes, and its level is then lost. So most begin at twice the rows
    that one part needs with no error, or in a small sample at half of it.
    """
    alone, pooled = (jnp.log(level) / jnp.log1p(-risk) for level in (part, part * _CANDIDATES))
    index = jnp.arange(_CANDIDATES, dtype=risk.dtype)
    fewest = jnp.minimum(alone * jnp.minimum(1 + index / 8, 2), jnp.maximum(total / 2, pooled))
    return jnp.maximum(total * ((index + 1) / _CANDIDATES) ** 3, fewest)


def _grouped_p_values(
    samples: Samples, ranked: RankedAnswers, thresholds: jax.Array, risk: jax.Array
) -> jax.Array:
    """Tests that a group makes fewer errors, on average, than `risk` allows its answers."""
    assert samples.groups is not None
    groups = take(samples.groups.ravel(), ranked.rows)
    worst = guarantees.largest_group(samples) * (1 - risk)
    spare = (risk * ranked.weights - ranked.errors) / worst

    def moments(threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
        sums = guarantees.group_sums(jnp.where(ranked.log_odds >= threshold, spare, 0), groups)
        return jnp.sum(sums), jnp.sum(sums**2)

    return betting_tail(*lax.map(moments, thresholds))


def _passing(p_values: jax.Array, is_repeated: jax.Array, part: jax.Array) -> jax.Array:
    """Which tests pass, if each hands its level on when it passes or the next one repeats it."""

    def test(handed: jax.Array, one: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        passes = one[0] <= handed + part
        return jnp.where(passes | one[1], handed + part, 0), passes

    return lax.scan(test, varying_like(0 * part, p_values[0]), (p_values, is_repeated))[1]
