"""The risk-coverage curve: how often a model is wrong when it gives only its surest answers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Status
from jaxcal._src.decisions.answers import ranked_answers, take
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls


class RiskCoverage(NamedTuple):
    """A risk-coverage curve, with one point a row, from the surest row to the least sure.

    Rows of equal confidence are answered together, so they repeat a point. Rows of weight zero
    repeat the last one.

    Attributes:
        coverage: The fraction of the rows that are answered. It rises to 1.
        risk: The fraction of those answers that are wrong.
        thresholds: The least confidence that is answered.
        area: The mean of `risk` over the rows (AURC). Lower is better.
        status: `OK`, or `INVALID_INPUT`.
    """

    coverage: jax.Array
    risk: jax.Array
    thresholds: jax.Array
    area: jax.Array
    status: jax.Array


def risk_coverage(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    graded: bool = False,
) -> RiskCoverage:
    """The error rate among the answers whose confidence reaches a threshold, at every threshold.

    A row's answer is its most likely class, and its confidence that class's probability. The
    curve describes these rows; `fit_abstention` picks a threshold that holds on new ones.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected`.
        sample_weight: Weights or a boolean mask.
        graded: Whether the labels say which answers were right, and the binary scores are the
            confidence in them, as from `top_label`. A score of 0.02 is then an unsure answer,
            where a binary classifier's is a sure "no".

    Returns:
        A `RiskCoverage`, with `coverage`, `risk`, `thresholds`, `area` and `status`.

    References:
        Geifman, Uziel and El-Yaniv, "Bias-reduced uncertainty estimation for deep neural
        classifiers", ICLR 2019.

    Example:
        >>> curve = jaxcal.risk_coverage([0, 1, 0, 1], [0.1, 0.45, 0.3, 0.95])
        >>> print(curve.coverage, curve.risk, curve.area)
        [0.25 0.5  0.75 1.  ] [0.   0.   0.   0.25] 0.0625
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=True)
    if graded:
        require_binary(inputs.predictions, "graded=True")
    return calls.run(_risk_coverage, inputs, graded=bool(graded))


def _risk_coverage(samples: Samples, *, graded: bool) -> RiskCoverage:
    answers, ranked = ranked_answers(samples, graded)
    answered, wrong = (take(jnp.cumsum(x), ranked.last) for x in (ranked.weights, ranked.errors))
    risk = ratio(wrong, answered)
    thresholds = take(answers.confidence.ravel(), take(ranked.rows, ranked.last))
    curve: list[Any] = [
        calls.PerRow(x, is_flat=True) for x in (ratio(answered, answered[-1]), risk, thresholds)
    ]
    area = ratio(jnp.sum(ranked.weights * risk), answered[-1])
    return RiskCoverage._make([*curve, area, jnp.int32(Status.OK)])
