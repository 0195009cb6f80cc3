"""What a calibrator is: how it is defined, registered, fitted, called and stored."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record
from jaxcal._src.calibrators import applying, entries, layouts, methods
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.calibrators.methods import Method
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions, require_binary
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import call_with, read_predictions
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls

C = TypeVar("C", bound="Calibrator")

_DEEPEST = 1e15  # Stands for an infinite logit in a user's map. Its square is finite too.


class Calibrator(Record):
    """A fitted map from predictions to calibrated probabilities, and an immutable pytree.

    To write your own, subclass it, declare the fields as in a dataclass, define `transform` and
    `estimate`, and call `register`. Input checks, masks, `jit`, `vmap` and storage come with it.

    Attributes:
        status: How the fit ended. It is `OK` in a subclass that has no such field.
        eps: The floor of a probability before its logarithm; by default 2.2e-16.
        head_metadata: What `save_calibration` stored with it, if it was loaded from a file.
        binary_only: Set it to True on a subclass that takes two classes only.

    Example:
        >>> class Shift(jaxcal.Calibrator):
        ...     binary_only = True
        ...     shift: float
        ...
        ...     def transform(self, logits):
        ...         return logits + self.shift
        >>> print(f"{Shift(1.0)(0.5):.3f}")
        0.731
    """

    binary_only: ClassVar[bool] = False

    def __getattr__(self, name: str) -> Any:
        # As class attributes, these would become the defaults of subclasses' fields.
        defaults = {"status": 0, "eps": EPS, "head_metadata": {}, "_fitted_columns": None}
        if name not in defaults:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return defaults[name]

    @property
    def fitted_classes(self) -> int | None:
        """How many classes it was fitted on, or None if that is not known.

        It is not part of the pytree, so it may be lost through `jax.jit` and `jax.tree.map`.
        """
        return self._fixed_classes() or (self._fitted_columns and max(self._fitted_columns, 2))

    def __call__(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """Returns calibrated probabilities, in the shape given.

        Args:
            y_pred: Probabilities: one number, `(n,)` or `(n, 1)` if binary, else `(..., k)`. Wrap
                any other layout in `Binary` or `Multiclass`.
            logits: Logits instead, in the same shapes.

        Warns:
            CalibrationWarning: If flooring probabilities at `eps` changes the result materially.

        Raises:
            InputError: If the layout is not the one it was fitted on, or a row is invalid. Under
                `jit` an invalid row is NaN, and only that row.
        """
        return applying.apply(self, self._read(y_pred, logits), log=False)

    def log_probabilities(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """Returns the logarithms of the calibrated probabilities, exact where those underflow.

        Args:
            y_pred: Probabilities, as in a call. They are floored at `eps`, and logits are not.
            logits: Logits instead.

        Returns:
            An array in the shape given: for binary scores, the log probability of class 1. Pass
            two columns to get that of class 0 too.

        Example:
            >>> print(jaxcal.Temperature(2.0).log_probabilities(logits=[[0.0, -1000.0]]))
            [[   0. -500.]]
        """
        if _has_own_call(self):
            return jnp.log(self(y_pred) if logits is None else self(y_pred, logits=logits))
        return applying.apply(self, self._read(y_pred, logits), log=True)

    def transform(self, logits: jax.Array) -> jax.Array:
        """The map itself, which a subclass defines. To apply a calibrator, call it.

        Args:
            logits: Finite log probabilities of shape `(..., k)`, with k = 2 for binary scores.
                If `binary_only`, log-odds of shape `(...)`. A masked class is at -1e15.

        Returns:
            Calibrated logits in the same shape. They need not be normalised.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define transform(logits).")

    @classmethod
    def estimate(cls, targets: jax.Array, logits: jax.Array, weights: jax.Array) -> Self:
        """The fit itself, which a subclass defines as a pure JAX function. Users call `fit`.

        Args:
            targets: `(n, k)` one-hot or soft labels. If `binary_only`, `(n,)` shares of class 1.
            logits: As `transform` gets them, in the shape of `targets`.
            weights: `(n,)` counts. Rows of weight 0 are finite, and must not affect the result.
        """
        raise NotImplementedError(
            f"{cls.__name__} does not define estimate. Built-in calibrators are fitted "
            "by functions such as jaxcal.fit_platt."
        )

    @classmethod
    def fit(
        cls,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
        **options: Hashable,
    ) -> Self:
        """Checks the data as every jaxcal function does, and fits by `estimate`, compiled.

        Args:
            y_true: Labels: indices, or one-hot or soft rows.
            y_pred: Probabilities.
            logits: Logits instead.
            sample_weight: Weights, a boolean mask or `SamplingWeights`.
            **options: Keywords of `estimate`. They are static: each new value compiles again.

        Returns:
            The fitted calibrator.
        """
        inputs = read_inputs(y_true, y_pred, logits, sample_weight, getattr(cls, "eps", EPS))
        if cls.binary_only:
            require_binary(inputs.predictions, cls.__name__)
        return run_fit(_estimate, inputs, cls=cls, keywords=tuple(options.items()))

    @classmethod
    def register(
        cls,
        name: str,
        fit: Callable[..., "Calibrator"] | None = None,
        *,
        aliases: Sequence[str] = (),
        complexity: float = 10,
        most_classes: float = math.inf,
        tried_on: tuple[float, float] = (2, math.inf),
    ) -> None:
        """Makes this class a method that config files and `select_calibrator` know by name.

        A class may serve several methods. Registering a name again replaces its method.

        Args:
            name: The method's name.
            fit: A function called as jaxcal's fits are; by default this class's `fit`.
            aliases: See `Method`.
            complexity: See `Method`.
            most_classes: See `Method`. It is 2 if the class is `binary_only`.
            tried_on: See `Method`.

        Raises:
            InputError: If the name is that of a built-in method.
        """
        most = 2 if cls.binary_only else most_classes
        methods.add(Method(name, fit or cls.fit, cls, tuple(aliases), complexity, most, tried_on))
        cls._method_names = (*vars(cls).get("_method_names", ()), name)  # type: ignore[attr-defined]

    @staticmethod
    def methods() -> dict[str, Method]:
        """Every registered method by name, simplest first."""
        return methods.listed()

    @staticmethod
    def method_named(name: str) -> Method:
        """The registered method with this name or alias. Raises `InputError` if there is none."""
        return methods.named(name)

    def to_entry(self) -> Entry:
        """Its JSON object in a config file: by default the method's name and the fields.

        Fields may be arrays, dicts of them, None, or static JSON values. The status is left out.

        Raises:
            InputError: If it cannot be stored.
        """
        names = vars(type(self)).get("_method_names")
        if not names:
            raise entries.damaged(f"it has no name; call {type(self).__name__}.register(name)")
        return {"method": names[0]} | entries.write_fields(self)

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        """The inverse of `to_entry`. Raises `InputError` if the entry is damaged."""
        return cls(**entries.read_fields(cls, entry))

    def summary(self) -> str:
        """Its main parameters in one line, such as `T = 1.4664`, or "". Call it outside `jit`."""
        return ""

    def _read(self, y_pred: Scores, logits: Scores) -> Predictions:
        predictions = read_predictions(y_pred, logits, self.eps)
        if np.ndim(self.status):
            message = "This is a batch of calibrators. Apply it under jax.vmap."
            raise InputError(message, argument="calibrator", fault=Fault.SHAPE)
        fixed = self._fixed_classes()
        if columns := self._fitted_columns or (1 if fixed == 2 else fixed):
            layouts.check(predictions, columns, any_classes=fixed is None)
        return predictions

    def _fixed_classes(self) -> int | None:
        """The number of classes, if the class or the fields' shapes fix it."""
        return 2 if self.binary_only else None

    def _decomposition_keys(self) -> dict[str, jax.Array]:
        """What it adds to the result of `decompose_with`."""
        return {}

    def _calibrate(self, predictions: Predictions) -> Predictions:
        """The calibrated predictions in the same shape: as logits, if that is more exact."""
        given = _finite_logits(predictions, self.binary_only)
        result = jnp.asarray(self.transform(given))
        if result.shape != given.shape:
            raise InputError(
                f"{type(self).__name__}.transform turned logits of shape {given.shape} into "
                f"{result.shape}. It must keep the shape.",
                argument="calibrator",
                fault=Fault.SHAPE,
            )
        return as_logits(result, predictions)


def remember(calibrator: C, predictions: Predictions) -> C:
    """Notes on a new calibrator, outside its pytree, the layout that it was fitted on."""
    if isinstance(calibrator, Calibrator):
        vars(calibrator)["_fitted_columns"] = layouts.columns_of(predictions)
    return calibrator


def run_fit(kernel: Callable[..., Any], inputs: Inputs, *args: Any, **options: Any) -> Any:
    """`calls.run` for a kernel that returns a calibrator, which then remembers its layout."""
    return remember(calls.run(kernel, inputs, *args, **options), inputs.predictions)


def calibrated(calibrator: Callable[..., jax.Array], predictions: Predictions) -> Predictions:
    """Applies a calibrator, or any function called as one, to checked predictions in a kernel."""
    if isinstance(calibrator, Calibrator) and not _has_own_call(calibrator):
        return calibrator._calibrate(applying.floored_at(predictions, calibrator.eps))
    q = jnp.reshape(call_with(calibrator, None, predictions), predictions.shape)
    return Predictions(q, None, False, predictions.is_binary, predictions.eps)


def as_logits(values: jax.Array, like: Predictions) -> Predictions:
    """Wraps logits, with two columns made log-odds or the reverse to match `like`."""
    is_binary = values.ndim == len(like.sample_shape)
    if is_binary and not like.is_binary:
        values = Predictions(values, None, True, True, like.eps).class_logits()
    elif like.is_binary and not is_binary:
        values = values[..., 1] - values[..., 0]
    return Predictions(values, None, True, like.is_binary, like.eps)


def _has_own_call(calibrator: Calibrator) -> bool:
    return type(calibrator).__call__ is not Calibrator.__call__


def _finite_logits(predictions: Predictions, as_log_odds: bool) -> jax.Array:
    if as_log_odds:
        return jnp.clip(predictions.positive_class().logits(), -_DEEPEST, _DEEPEST)
    return jnp.maximum(jax.nn.log_softmax(predictions.class_logits()), -_DEEPEST)


@calls.uses_eps
def _estimate(
    samples: Samples, *, cls: type[Calibrator], keywords: tuple[tuple[str, Any], ...]
) -> Calibrator | calls.Flagged:
    shape = (-1,) if cls.binary_only else (-1, samples.raw.classes)
    targets = samples.outcomes() if cls.binary_only else samples.targets()
    logits = _finite_logits(samples.predictions, cls.binary_only)
    data = targets.reshape(shape), logits.reshape(shape), samples.weights.ravel()
    fitted = jax.tree.map(jnp.asarray, cls.estimate(*data, **dict(keywords)))
    if samples.raw.is_logits or _has_own_call(fitted):
        return fitted
    q = fitted._calibrate(samples.predictions).probabilities()
    moves = applying.floor_moves(fitted, samples.predictions, q)
    return calls.Flagged(fitted, {applying.caution_of(fitted): moves})
