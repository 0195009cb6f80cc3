"""A stored head, checked against a model's predictions, and what it gives for each row."""

import math
import os
from typing import Any

import numpy as np

import jaxcal
from jaxcal.cli import console, labels
from jaxcal.cli.dataset import rows_in_use
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources import Array
from jaxcal.cli.sources.arrays import listed


def default_name(array: Array) -> str:
    """The name of the column or the key, without the * of a pattern; or else that of the file."""
    if array.name == array.path and array.table is None:
        return os.path.splitext(os.path.basename(array.path))[0]
    name = array.name.removeprefix(f"{array.path}:")
    return name.replace("*", "").strip("_-. ") or name if len(array.columns) > 1 else name


def load(config: str, name: str | None, array: Array) -> tuple[str, Any]:
    """The head of this name; or else the only one, or the one named after the predictions."""
    heads = jaxcal.load_calibration(config)
    if name is None:
        name = next(iter(heads)) if len(heads) == 1 else default_name(array)
        if heads and name not in heads:
            raise ValueError(f"{config}: choose a head with --head. It has: {listed(heads)}.")
    if name not in heads:
        raise ValueError(f"{config}: there is no head {name!r}. It has: {listed(heads) or 'none'}.")
    return name, heads[name]


class Head:
    """A calibrator or a rule, with the predictions that it is applied to.

    Attributes:
        name: In the config file.
        stored: The calibrator or the rule.
        model: With its columns in the order of the head's classes.
        classes: Their names, or their indices.
        keep: Whether each row of the file has predictions.
        is_top_label: Whether it calibrates the confidence in one label.
        by_class: Whether it gives a value for each class, and not one a row.
        has_label: Whether its value is about the likeliest class, which it finds itself.
    """

    def __init__(self, name: str, stored: Any, model: Model, top_label: bool) -> None:
        self.name, self.stored, notes = name, stored, stored.head_metadata
        self.is_top_label = top_label or notes.get("top_label") is True
        if self.is_top_label and self.is_rule:
            raise ValueError(f"Head {name!r} is a rule, which cannot take --top-label.")
        # A head that was fitted with --predicted says "top_label", but has no "columns".
        takes_confidence = notes.get("top_label") is True and "columns" not in notes
        given, names = 1 if model.is_binary else model.classes, notes.get("classes")
        self.has_label = self.is_top_label and (given > 1 or not takes_confidence)
        self.by_class = given > 1 and not self.is_top_label
        if self.is_rule:  # Only a rule to abstain can be graded.
            self.by_class = not hasattr(stored, "graded")
            self.has_label = not self.by_class and not stored.graded
        if self.is_top_label:
            wanted = notes.get("columns", given)
        else:
            fitted = stored.required_classes or stored.fitted_columns or given
            wanted = given if max(fitted, 2) == model.classes else fitted
        if wanted != given:
            advice = " If it was fitted on the top label, add --top-label."
            raise ValueError(
                f"{model.name} has {_width(given)}, but head {name!r} takes {_width(wanted)}."
                + advice * (wanted in (1, 2) and given > 2 and not self.is_rule)
            )
        is_named = isinstance(names, list) and len(names) == model.classes
        self.classes = [str(name) for name in (names if is_named else range(model.classes))]
        self.model = Model(labels.aligned(model.array, self.classes), model.flags)
        self.keep, self._read = rows_in_use([model.array], model.samples), self.model.reader()
        if model.flags.drop_missing:
            missing, count = self.keep & model.array.missing(len(model.samples)), self.keep.sum()
            if missing.any():
                lack = f"lack a value{model.array.words()}"
                console.say(f"{missing.sum():,} of {count:,} rows {lack}, and get none")
            self.keep &= ~missing
        first = min(math.prod(model.samples), 100)
        model.warn_if_probabilities(self._read(0, first)[self.keep[:first]])

    @property
    def is_rule(self) -> bool:
        """Whether it gives booleans: prediction sets, or whether to answer."""
        return not isinstance(self.stored, jaxcal.Calibrator)

    def __call__(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Its values for these rows, and their likeliest classes if it `has_label`.

        A row that is not kept gets NaN, every class in its set, or no answer.
        """
        flags, values, skipped = self.model.flags, self._read(start, stop), ~self.keep[start:stop]
        if skipped.any():
            values = values.copy()
            values[skipped] = 0 if flags.is_logits else 1 / self.model.classes
        top = None
        if self.has_label:
            middle = 0 if flags.is_logits else 0.5
            top = values.argmax(axis=1) if values.ndim == 2 else (values > middle).astype(int)
        given: dict[str, Any] = {
            flags.keyword: values if values.ndim == 2 else jaxcal.Binary(values)
        }
        try:
            if self.is_top_label and top is not None:
                # The confidence does not depend on the label, so each row is given a possible one.
                given = {"y_pred": jaxcal.Binary(jaxcal.top_label(top, **given)[1])}
            found = np.array(self.stored(**given))
        except jaxcal.InputError as error:
            raise self.model.error(error, range(start, stop)) from None
        found[skipped] = self.by_class if self.is_rule else np.nan
        return found, top

    def move_to_prior(self, target: list[float] | None, source: list[float] | None) -> None:
        """Chains a shift to the `target` shares, or to those that the rows themselves show."""
        if self.is_rule or self.is_top_label:
            raise ValueError(
                f"--prior needs a probability for each class, which head {self.name!r} does not "
                "give."
            )
        notes = self.stored.head_metadata
        if target is None:
            # A head with no intercept misses the shares a little, and an estimate would magnify
            # that. Against its own mean, rows like those of the fit show no change.
            source = source or notes.get("mean_prediction")
        source = source or notes.get("prior")
        if not isinstance(source, list):
            raise ValueError(
                f"Head {self.name!r} does not record the class shares that it was fitted on. Give "
                "them with --source-prior."
            )
        old = self._shares(source, "--source-prior")
        try:
            new = self._estimate(old) if target is None else self._shares(target, "--prior")
            self.stored = jaxcal.chain(self.stored, jaxcal.shift_prior(old, new))
        except jaxcal.InputError as error:
            flag = "--prior" if error.argument == "target" else "--source-prior"
            raise ValueError(flag + str(error).removeprefix(error.argument)) from None

    def _shares(self, shares: list[float], flag: str) -> np.ndarray:
        count = self.model.classes
        if len(shares) != count and (len(shares), count) != (1, 2):
            raise ValueError(
                f"{flag} needs a share for each class, in this order: {listed(self.classes)}."
                + " Or give that of the last alone." * (count == 2)
            )
        return np.array(shares) if len(shares) > 1 else np.array([1 - shares[0], shares[0]])

    def _estimate(self, source: np.ndarray) -> np.ndarray:
        calibrated = np.concatenate([self(*span)[0] for span in self.model.spans()])
        prior = np.asarray(
            jaxcal.estimate_prior(calibrated, sample_weight=self.keep, source=source).prior
        )
        shares = (f"{name} {share:.4g}" for name, share in zip(self.classes, prior, strict=True))
        console.show(f"Estimated class shares: {listed(shares)}")
        return prior


def _width(columns: object) -> str:
    return "one score a row" if columns == 1 else f"{columns} classes"
