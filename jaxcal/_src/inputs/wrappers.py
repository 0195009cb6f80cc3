"""Wrappers that say what kind of input an array is. Each is a pytree, so passes through `jit`."""

import enum
from typing import TypeAlias

import jax

from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs.arguments import Data, Scalar


class Binary(Record):
    """Scores of which each answers its own yes/no question, as in a map or a multi-label output.

    Pass it as `y_pred` or `logits`. Labels have the shape of `x`, and lie in [0, 1]. Without it,
    the last axis of a matrix is read as classes.

    Attributes:
        x: Probabilities or log-odds, in any shape.

    Example:
        >>> tags, p = [[1, 1], [0, 1]], [[0.9, 0.8], [0.1, 0.6]]
        >>> print(f"{jaxcal.brier_score(tags, jaxcal.Binary(p)):.3f}")
        0.055
    """

    x: Data


class Multiclass(Record):
    """Scores with the classes on a stated axis, as in one row alone or torch's `(N, C, H, W)`.

    Pass it as `y_pred` or `logits`. Labels have the shape of `x` without that axis, or with it
    if they are soft. Without it, a vector is read as binary scores.

    Attributes:
        x: Probabilities or logits.
        axis: The axis of the classes.

    Example:
        >>> print(f"{jaxcal.log_loss(2, jaxcal.Multiclass([0.25, 0.25, 0.5])):.3f}")
        0.693
    """

    x: Data
    axis: int = static(default=-1)


class Projected(Record):
    """Logits that are computed from hidden states a tile of rows at a time, and never held whole.

    Pass it as `logits`. It stands for `hidden @ unembedding + bias`, or for
    `soft_cap * tanh((hidden @ unembedding + bias) / soft_cap)`. Products accumulate in float32,
    at JAX's default matmul precision. Gradients reach every array.

    Attributes:
        hidden: The last hidden states, `(..., d)`.
        unembedding: The output matrix, `(d, k)`.
        bias: `(k,)`, in which `-inf` masks a class, unless there is a `soft_cap`.
        soft_cap: The bound on the logits, as in Gemma 2.

    Example:
        >>> logits = jaxcal.Projected([[1.0, 0.0], [0.0, 1.0]], [[2.0, 0, 0], [0, 2.0, 0]])
        >>> print(f"{jaxcal.log_loss([0, 2], logits=logits):.3f}")
        1.240
    """

    hidden: Data
    unembedding: Data
    bias: Data = None
    soft_cap: Scalar | None = None


class SamplingWeights(Record):
    """Inverse-probability or importance weights, whose scale means nothing.

    Pass it as `sample_weight`. They count as (Σw)² / Σw² rows (Kish, 1965) in penalties and
    guards, or as more if a rare class has the light ones, and give tests and intervals their
    sampling variance. Bare weights are read so if any has a fraction.

    Attributes:
        w: The weights. A row of weight zero is not there.

    Example:
        >>> y, p = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
        >>> print(jaxcal.fit_platt(y, p, sample_weight=jaxcal.SamplingWeights([10] * 4)).items)
        4
    """

    w: Data


class Counts(Record):
    """Frequency weights: each row stands for that many independent rows.

    Pass it as `sample_weight`. Means and fits read bare whole numbers so too, but tests and
    intervals refuse them until they are wrapped in this or in `SamplingWeights`.

    Attributes:
        w: The counts. A row of count zero is not there.

    Example:
        >>> y, p = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
        >>> print(jaxcal.fit_platt(y, p, sample_weight=jaxcal.Counts([10] * 4)).items)
        40
    """

    w: Data


@jax.tree_util.register_static
class WeightKind(enum.Enum):
    """How weights are read.

    Attributes:
        COUNTS: As copies of a row, which stay together: a mask, or a draw of a bootstrap.
        REPEATS: As independent rows that happen to be alike, which is what `Counts` are.
        SAMPLING: As sampling weights.
        SCALED: As sampling weights that keep their scale.
        BARE: As sampling weights if any has a fraction, and otherwise as counts.
        DRAWN: As `BARE`, but they keep their scale and are never ambiguous.
    """

    COUNTS = enum.auto()
    REPEATS = enum.auto()
    SAMPLING = enum.auto()
    SCALED = enum.auto()
    BARE = enum.auto()
    DRAWN = enum.auto()

    @property
    def is_counted(self) -> bool:
        """Whether the weights are known to be numbers of rows."""
        return self in (WeightKind.COUNTS, WeightKind.REPEATS)


class KnownWeights(Record):
    """Weights on their way from one of jaxcal's functions to another, with their kind."""

    w: Data
    kind: WeightKind = static()


Scores: TypeAlias = Data | Binary | Multiclass | Projected
"""What `y_pred` and `logits` take."""

Weights: TypeAlias = Data | Counts | SamplingWeights
"""What `sample_weight` takes."""
