"""Split conformal prediction sets."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.decisions import guarantees, set_scores
from jaxcal._src.decisions.quantiles import highest_reaching
from jaxcal._src.decisions.rules import Rule
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import sum_by_bin
from jaxcal._src.protocol import entries, nullable
from jaxcal._src.protocol.entries import Entry

_ROUNDING = 1.5e-7  # float32 must not lift a rank such as 10 × 0.8 to the next.


class PredictionSets(Rule):
    """From `fit_sets`. Call it on scores for a boolean mask of the classes in each row's set.

    Attributes:
        log_odds: Those of 1 - `threshold`, which stay exact near 0 and 1: one number, or one for
            each class. They are -inf where a class is in every set.
        coverage: The least chance that a set holds the true class.
        status: `OK`, or `INVALID_INPUT`.
        score: "lac" or "aps".
    """

    log_odds: Scalar
    coverage: Scalar
    status: Scalar = 0
    score: str = static(default="lac")

    @property
    def threshold(self) -> jax.Array:
        """The highest score that is in a set: one number, or one for each class."""
        return jax.nn.sigmoid(-jnp.asarray(self.log_odds))

    @property
    def required_classes(self) -> int | None:
        return np.shape(self.log_odds)[-1] if np.ndim(self.log_odds) else None

    def to_entry(self) -> Entry:
        fields = {"score": self.score, "log_odds": nullable.write(self.log_odds, -np.inf)}
        return {"method": "prediction_sets"} | fields | entries.plain(self, "coverage")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        by_class = isinstance(entry.get("log_odds"), list)
        log_odds = nullable.read(entry, "log_odds", int(by_class), -np.inf)
        if (score := entry.get("score")) not in set_scores.SCORES:
            raise entries.damaged(f'"score" must be "lac" or "aps", got {score!r:.40}')
        if by_class and len(log_odds) < 2:
            raise entries.damaged('"log_odds" must have one entry for each class')
        return cls(log_odds, entries.read(entry, "coverage"), np.int32(Status.OK), score)

    def _row_shape(self, classes: int) -> tuple[int, ...]:
        return (classes,)

    def _decide(self, samples: Samples) -> jax.Array:
        inside = set_scores.members(samples.raw, jnp.asarray(self.log_odds), self.score)
        return inside | (samples.weights == 0)[..., None]


def fit_sets(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    coverage: Scalar = 0.9,
    score: str = "lac",
    by_class: bool = False,
    groups: Data = None,
) -> PredictionSets:
    """Fits sets of classes that hold the true one with a stated chance.

    The chance is over these rows and a new one like them. The model need not be calibrated, but
    must not have seen the rows. The threshold is the ⌈(n + 1)·coverage⌉-th least of the labels'
    scores; with fewer rows than that, every class is in the set.

    Args:
        y_true: Labels: indices or one-hot rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected`.
        sample_weight: A boolean mask or `Counts`.
        coverage: The least chance that a set holds the true class.
        score: "lac" is 1 - p, which gives the smallest sets. "aps" is the mass of the classes at
            least as likely, which gives hard rows larger sets. Either may leave a set empty.
        by_class: Whether the chance must hold for each true class, a rare one too.
        groups: An identifier for rows that are not independent; by default the first of several
            sample axes. The size of the largest group then takes the place of the 1 in n + 1.

    Returns:
        A `PredictionSets`.

    Raises:
        InputError: For soft labels or unequal sampling weights, under which no promise holds.

    References:
        Sadinle, Lei and Wasserman, "Least ambiguous set-valued classifiers with bounded error
        levels", JASA 114, 2019. Romano, Sesia and Candès, "Classification with valid and adaptive
        coverage", NeurIPS 2020.

    Example:
        >>> sets = jaxcal.fit_sets([0] * 14 + [1] * 5, [[0.7, 0.25, 0.05]] * 19)
        >>> print(sets([[0.5, 0.3, 0.2], [0.05, 0.05, 0.9]]))
        [[ True  True False]
         [False False  True]]
    """
    inputs = read_inputs(
        y_true, y_pred, logits, sample_weight, groups=groups, clustered=True, tiled=True
    )
    score = arguments.choice(score, "score", set_scores.SCORES)
    coverage = guarantees.check_level(coverage, "coverage")
    return calls.run(_fit, inputs, coverage, score=score, by_class=bool(by_class))


def _fit(samples: Samples, coverage: jax.Array, *, score: str, by_class: bool) -> calls.Flagged:
    samples, flags = guarantees.as_observations(samples)
    weights, labels = jax.lax.stop_gradient(samples.weights).ravel(), samples.labels.ravel()
    coverage = jnp.asarray(coverage, weights.dtype)
    scores = set_scores.label_log_odds(samples.raw, samples.labels, score).ravel()
    sets = labels if by_class else jnp.zeros_like(labels)
    rows = sum_by_bin(weights, sets, samples.raw.classes) if by_class else jnp.sum(weights)[None]
    needed = (rows + guarantees.largest_group(samples)) * coverage * (1 - _ROUNDING)
    found = guarantees.loosened(highest_reaching(scores, weights, sets, needed), samples.raw)
    fitted = PredictionSets(
        found if by_class else found[0],
        coverage,
        jnp.int32(Status.OK),
        score,
        fitted_columns=samples.raw.columns,
    )
    return calls.Flagged(fitted, flags | {Fault.OPTION: ~guarantees.is_level(coverage)})
