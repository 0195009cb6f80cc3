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

# The fraction of the rows that each test answers, and its part of the chance of failure. Most of
# that goes to five tests, so that a run of passes can start again after bad luck.
_FRACTIONS = (np.arange(1, 129) / 128) ** 2
_STARTS = np.searchsorted(_FRACTIONS, [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
_PARTS = 0.15 / 128 + np.bincount(_STARTS, [0.2, 0.2, 0.15, 0.15, 0.15])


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
    lowest that passes. Each has a part of 1 - `confidence`, and hands it on if it passes.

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
    answered = jnp.cumsum(ranked.weights)
    sizes = answered[-1] * jnp.asarray(_FRACTIONS, risk.dtype)
    places = jnp.minimum(jnp.searchsorted(answered, sizes), ranked.last[-1])
    thresholds = guarantees.loosened(take(ranked.log_odds, places), samples.raw)
    ends = jnp.maximum(jnp.searchsorted(-ranked.log_odds, -thresholds, side="right") - 1, 0)
    rows = take(answered, ends)
    if samples.groups is None:
        errors = take(jnp.cumsum(ranked.errors), ends)
        p_values = binomial_tail(jnp.ceil(errors), jnp.floor(rows), risk)
        flawless = jnp.exp(jnp.floor(rows) * jnp.log1p(-risk))
    else:
        p_values, flawless = (
            _grouped_p_values(samples, ranked._replace(errors=errors), thresholds, risk)
            for errors in (ranked.errors, jnp.zeros_like(ranked.errors))
        )

    least = jnp.where(ends == jnp.append(ends[1:], -1), 1, flawless)  # The next one repeats it.
    passed = _passing(p_values, least, (1 - confidence) * jnp.asarray(_PARTS, risk.dtype))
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


def _passing(p_values: jax.Array, least: jax.Array, parts: jax.Array) -> jax.Array:
    """Which tests pass. Each hands its level on if it passes, or if its `least` p-value would not.

    The labels play no part in `least`, so to skip such a test costs nothing.
    """

    def test(handed: jax.Array, one: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        p_value, least, part = one
        level = handed + part
        is_skipped, passes = least > level, p_value <= level
        return jnp.where(passes | is_skipped, level, 0), passes

    return lax.scan(test, varying_like(0 * parts[0], p_values[0]), (p_values, least, parts))[1]
