"""What prediction sets and abstention share: they are called, and stored, as calibrators are."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.unlabelled import read_unlabelled
from jaxcal._src.inputs.wrappers import Scores
from jaxcal._src.passes import calls
from jaxcal._src.protocol import layouts
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.entries import Entry


class Rule(Record):
    """A fitted map from predictions to booleans. Its fields are those of a `Calibrator`."""

    fitted_columns: int | None = static(default=None, kw_only=True, repr=False)
    notes: str = static(default="{}", kw_only=True, repr=False)

    __getitem__ = Calibrator.__getitem__
    head_metadata = Calibrator.head_metadata
    fitted_classes = Calibrator.fitted_classes

    @property
    def required_classes(self) -> int | None:
        """The only number of classes that it takes, if there is one."""
        raise NotImplementedError

    def __call__(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """Applies the rule to scores of the kind that it was fitted on.

        Args:
            y_pred: Probabilities, in the layouts that a calibrator takes.
            logits: Logits instead, or `Projected`.

        Raises:
            InputError: If the layout is not that of the fit, or a row is invalid. Under `jit`, an
                invalid row is not answered, and its set holds every class.
        """
        if np.ndim(self.status):  # type: ignore[attr-defined]
            message = "This is a batch of rules. Take one as rules[i], or apply it under jax.vmap."
            raise InputError(message, argument="rule", fault=Fault.SHAPE)
        given = layouts.read(y_pred, logits, self.fitted_columns, self.required_classes, tiled=True)
        inputs = read_unlabelled(given, allow_empty=True)
        rows = inputs.predictions.sample_shape
        if 0 in rows:
            found = jnp.zeros((*rows, *self._row_shape(given.classes)), bool)
        else:
            found = calls.run(_apply, inputs, self)
        found = found if given.sample_shape else found[0]
        if given.axis is None or given.axis == -1 or not self._row_shape(given.classes):
            return found
        return jnp.moveaxis(found, -1, given.axis)

    def to_entry(self) -> Entry:
        """Its JSON object in a config file."""
        raise NotImplementedError

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        """The inverse of `to_entry`. Raises `InputError` if the entry is damaged."""
        raise NotImplementedError

    def _row_shape(self, classes: int) -> tuple[int, ...]:
        """The shape of the result for one row."""
        return ()

    def _decide(self, samples: Samples) -> jax.Array:
        """The result for each row. An invalid row has weight zero."""
        raise NotImplementedError


def _apply(samples: Samples, rule: Rule) -> calls.PerRow:
    return calls.PerRow(rule._decide(samples))
