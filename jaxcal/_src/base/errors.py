"""Bad input, as data."""

import enum
import functools
from typing import Any

Row = int | tuple[int, ...] | None


class Fault(enum.StrEnum):
    """The rule that an input broke: the `fault` of an `InputError`.

    Attributes:
        SHAPE: A shape is wrong, or does not match that of another argument.
        EMPTY: There are no rows.
        OPTION: An option is out of its range.
        LAYOUT: A calibrator was given binary scores as classes, or the reverse.
        NOT_BINARY: The method takes two classes, and there are more.
        CLASSES: The number of classes is past a limit, or is not that of the fit.
        UNSUPPORTED: The function cannot take this kind of input.
        NAN: A prediction is NaN, or a class's logit is +inf.
        NOT_PROBABILITY: A probability is outside [0, 1], or a row does not sum to 1.
        ALL_MASKED: Every class of a row has a logit of -inf.
        TRUE_CLASS_MASKED: The true class has a logit of -inf.
        NOT_WHOLE: A label is NaN, or a class index is a fraction.
        SOFT_BINARY: Labels are fractions and every score is 0 or 1, as if they were swapped.
        OUT_OF_RANGE: A label is not the index of a class.
        MULTI_HOT: A row of 0s and 1s marks several classes, or none.
        NOT_DISTRIBUTION: A soft label is negative or does not sum to 1.
        ONE_CLASS: The result needs both outcomes, and there is only one.
        BAD_WEIGHT: A weight is negative, infinite or NaN.
        WEIGHT_KIND: Bare whole weights may be counts or sampling weights, and it matters which.
        UNEQUAL_WEIGHTS: Sampling weights differ, which voids a guarantee about new rows.
        SOFT_LABELS: A label is soft, and the result needs the class that occurred.
        NO_WEIGHT: Too few rows have a positive weight.
        WEIGHT_OVERFLOW: The sum of the weights is too large for float32.
        MISSING_GROUP: A row has no group.
        GROUPS: There are too few groups.
        FOLDS: The folds do not divide the rows.
        FIT: A fit that was passed in gave no usable calibrator.
        NOT_A_MEAN: A loss is not the weighted mean of a loss for each row.
        NOT_FINITE: No fit, configuration or draw gave a finite result.
        STORED: A calibrator cannot be stored, or a stored one is damaged.
    """

    SHAPE = enum.auto()
    EMPTY = enum.auto()
    OPTION = enum.auto()
    LAYOUT = enum.auto()
    NOT_BINARY = enum.auto()
    CLASSES = enum.auto()
    UNSUPPORTED = enum.auto()
    NAN = enum.auto()
    NOT_PROBABILITY = enum.auto()
    ALL_MASKED = enum.auto()
    TRUE_CLASS_MASKED = enum.auto()
    NOT_WHOLE = enum.auto()
    SOFT_BINARY = enum.auto()
    OUT_OF_RANGE = enum.auto()
    MULTI_HOT = enum.auto()
    NOT_DISTRIBUTION = enum.auto()
    ONE_CLASS = enum.auto()
    BAD_WEIGHT = enum.auto()
    WEIGHT_KIND = enum.auto()
    UNEQUAL_WEIGHTS = enum.auto()
    SOFT_LABELS = enum.auto()
    NO_WEIGHT = enum.auto()
    WEIGHT_OVERFLOW = enum.auto()
    MISSING_GROUP = enum.auto()
    GROUPS = enum.auto()
    FOLDS = enum.auto()
    FIT = enum.auto()
    NOT_A_MEAN = enum.auto()
    NOT_FINITE = enum.auto()
    STORED = enum.auto()


class InputError(ValueError):
    """An argument broke a rule. A program can word its own message from the fields.

    Attributes:
        argument: The name of the argument, such as "y_true".
        fault: The rule that it broke.
        row: The first row that broke it: a tuple if there are several sample axes, and None if
            no one row is at fault.

    Example:
        >>> try:
        ...     jaxcal.log_loss([0, 7], [0.1, 0.4])
        ... except jaxcal.InputError as error:
        ...     print(error.argument, error.row, error.fault.name)
        y_true 1 OUT_OF_RANGE
    """

    def __init__(self, message: str, *, argument: str, fault: Fault, row: Row = None) -> None:
        super().__init__(message)
        self.argument, self.fault, self.row = argument, fault, row

    def within(self, subject: str) -> "InputError":
        """The same error, after a prefix that says whose it is, such as the name of a head."""
        return InputError(
            f"{subject}{self}", argument=self.argument, fault=self.fault, row=self.row
        )

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = functools.partial(type(self), argument=self.argument, fault=self.fault)
        return rebuild, self.args, vars(self)
