"""What a calibrator is: how it is defined, registered, fitted, called and stored."""

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.handing import call_with
from jaxcal._src.inputs.predictions import EPS, Predictions, require_binary
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.protocol import applying, entries, floors, layouts, registry
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.registry import Method

C = TypeVar("C", bound="Calibrator")

_DEEPEST = 1e15  # Stands for an infinite logit in a map. Its square is finite too.


class Calibrator(Record):
    """A fitted map from predictions to calibrated probabilities, and an immutable pytree.

    To write your own, subclass it, declare the fields as in a dataclass, define `transform` and
    `estimate`, and call `register`. Input checks, masks, `jit`, `vmap` and storage come with it.

    Attributes:
        status: How the fit ended. It is `OK` in a subclass that has no such field.
        eps: The floor of a probability before its logarithm; by default 2.2e-16. Read a learned
            one as `float(calibrator.eps)`.
        fitted_columns: How many scores a row had in the fit, or None if that is not known.
        notes: The JSON text of `head_metadata`.
        binary_only: Set it on a subclass that takes two classes only, as log-odds.
        raw_logits: Set it on a subclass that takes logits as they come: not normalised, and
            infinite at a mask.
        learns_eps: Set it on a subclass with a static field `eps`, for `fit` to learn that.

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
    raw_logits: ClassVar[bool] = False
    learns_eps: ClassVar[bool] = False
    _holds_logs = True

    fitted_columns: int | None = static(default=None, kw_only=True, repr=False)
    notes: str = static(default="{}", kw_only=True, repr=False)

    def __getattr__(self, name: str) -> Any:
        # As class attributes, these would become the defaults of subclasses' fields.
        defaults = {"status": 0, "eps": EPS}
        if name not in defaults:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return defaults[name]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickles. Older pickles hold the layout and the notes under other names."""
        for name, value in state.items():
            if name == "head_metadata":
                name, value = "notes", json.dumps(value)
            object.__setattr__(self, "fitted_columns" if name == "_fitted_columns" else name, value)

    def __getitem__(self, index: Any) -> Self:
        """Members of a batch of calibrators, as `jax.vmap` makes one.

        An array of indices gives a batch again, which applies one member to each row. An index
        out of range raises `IndexError`, or under `jit` gives a calibrator that returns NaN.
        """
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(self)]
        if not shapes or not all(shapes):
            raise TypeError("This is one calibrator. Only a batch, as from jax.vmap, has members.")
        if not arguments.is_traced(index):
            index = np.arange(shapes[0][0])[
                index if isinstance(index, slice) else np.asarray(index)
            ]

        def take(leaf: Any) -> jax.Array:
            return jnp.asarray(leaf).at[index].get(mode="fill")

        return jax.tree.map(take, self)

    @property
    def head_metadata(self) -> dict[str, Any]:
        """What `save_calibration` stored with it, if it was loaded from a file."""
        return json.loads(self.notes)

    @property
    def required_classes(self) -> int | None:
        """The only number of classes that it takes. A subclass whose fields fix one says so."""
        return 2 if self.binary_only else None

    @property
    def fitted_classes(self) -> int | None:
        """How many classes it was fitted on, or None if that is not known."""
        return self.required_classes or (self.fitted_columns and max(self.fitted_columns, 2))

    def __call__(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """Returns calibrated probabilities, in the shape given.

        Args:
            y_pred: Probabilities: one number, `(n,)` or `(n, 1)` if binary, else `(..., k)`, of
                which `(k,)` is one row. Wrap any other layout in `Binary` or `Multiclass`.
            logits: Logits instead, in the same shapes.

        Raises:
            InputError: If the layout is not the one it was fitted on, or a row is invalid. Under
                `jit` an invalid row is NaN, and only that row.
        """
        return applying.apply(self, self._read(y_pred, logits), applying.probabilities)

    def log_probabilities(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """Returns the logarithms of the calibrated probabilities, exact where those underflow.

        Args:
            y_pred: Probabilities, as in a call. They are floored at `eps`, and logits are not.
            logits: Logits instead.

        Returns:
            An array in the shape given: for binary scores, the log probability of class 1. Pass
            two columns to get that of class 0 too.

        Example:
            >>> print(jaxcal.Temperature(2.0).log_probabilities(logits=[[0.0, -1000.0]])[0, 1])
            -500.0
        """
        return applying.apply(self, self._read(y_pred, logits), applying.log_probabilities)

    def top(self, y_pred: Scores = None, *, logits: Scores = None) -> tuple[jax.Array, jax.Array]:
        """Returns each row's most likely class after calibration, and its probability.

        Args:
            y_pred: Probabilities, as in a call.
            logits: Logits instead, or `Projected`, whose logits are never held whole.

        Returns:
            `(label, confidence)`, each in the shape of the samples. The first class wins a tie.
            Under `jit`, an invalid row has -1 and NaN.

        Example:
            >>> label, confidence = jaxcal.Temperature(2.0).top([[0.1, 0.9, 0.0]])
            >>> print(label, f"{confidence[0]:.2f}")
            [1] 0.75
        """
        return applying.apply(self, self._read(y_pred, logits, tiled=True), applying.top)

    def transform(self, logits: jax.Array) -> jax.Array:
        """The map itself, which a subclass defines. To apply a calibrator, call it.

        Args:
            logits: Finite log probabilities of shape `(..., k)`, with k = 2 for binary scores.
                If `binary_only`, log-odds of shape `(...)`. A masked class is at -1e15.
                See also `raw_logits`.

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
        raise NotImplementedError(f"{cls.__name__} does not define estimate.")

    @classmethod
    def fit(
        cls,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
        **options: Any,
    ) -> Self:
        """Checks the data as every jaxcal function does, and fits by `estimate`, compiled.

        Args:
            y_true: Labels: indices, or one-hot or soft rows.
            y_pred: Probabilities.
            logits: Logits instead.
            sample_weight: Weights, a boolean mask or `SamplingWeights`.
            **options: Keywords of `estimate`. Arrays are traced. Other values are static, so each
                new one compiles again. If the class has a field `eps`, that keyword fixes it.

        Returns:
            The fitted calibrator.
        """
        inputs = read_inputs(y_true, y_pred, logits, sample_weight)
        if cls.binary_only:
            require_binary(inputs.predictions, cls.__name__)
        eps = options.pop("eps", None) if hasattr(cls, "eps") else None
        traced = {key: x for key, x in options.items() if isinstance(x, jax.Array | np.ndarray)}
        fixed = tuple(item for item in options.items() if item[0] not in traced)
        eps = None if eps is None else floors.check(eps)
        zeros = cls.learns_eps and eps is None and floors.may_have_zeros(inputs.predictions)
        return calls.run(fit_samples, inputs, traced, cls=cls, fixed=fixed, eps=eps, zeros=zeros)

    @classmethod
    def register(
        cls,
        name: str,
        fit: Callable[..., "Calibrator"] | None = None,
        *,
        aliases: Sequence[str] = (),
        complexity: float = 10,
        most_classes: float = math.inf,
    ) -> None:
        """Makes this class a method that config files and `select_calibrator` know by name.

        `select_calibrator` tries it only if it is among the `candidates`.
        A class may serve several methods. Registering a name again replaces its method.

        Args:
            name: The method's name.
            fit: A function called as jaxcal's fits are; by default this class's `fit`.
            aliases: See `Method`.
            complexity: See `Method`.
            most_classes: See `Method`. It is 2 if the class is `binary_only`.

        Raises:
            InputError: If the name is that of a built-in method.
        """
        most = 2 if cls.binary_only else most_classes
        registry.add(Method(name, fit or cls.fit, cls, tuple(aliases), complexity, most))

    @staticmethod
    def methods() -> dict[str, Method]:
        """Every registered method by name, simplest first."""
        return registry.listed()

    @staticmethod
    def method_named(name: str) -> Method:
        """The registered method with this name or alias. Raises `InputError` if there is none."""
        return registry.named(name)

    def to_entry(self) -> Entry:
        """Its JSON object in a config file: by default the method's name and the fields.

        Fields may be arrays, dicts of them, None, or static JSON values. The status is left out.

        Raises:
            InputError: If it cannot be stored.
        """
        names = registry.names_of(type(self))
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

    @property
    def _floor(self) -> floors.Floor:
        return self.eps

    @property
    def _only_bias(self) -> jax.Array | np.ndarray | None:
        """The bias, if adding it to the logits is all that the map does."""
        return None

    def _read(self, y_pred: Scores, logits: Scores, *, tiled: bool = False) -> Predictions:
        return layouts.read(y_pred, logits, self.fitted_columns, self.required_classes, tiled=tiled)

    def _calibrate(self, predictions: Predictions) -> Predictions:
        """The calibrated logits. Only a calibrator that holds others overrides this."""
        read = predictions.positive_class() if predictions.classes == 2 else predictions
        given = _logits_for(type(self), floors.apply(read, self._floor, clip=self.binary_only))
        result = jnp.asarray(self.transform(given))
        if result.shape != given.shape:
            raise InputError(
                f"{type(self).__name__}.transform turned logits of shape {given.shape} into "
                f"{result.shape}. It must keep the shape.",
                argument="calibrator",
                fault=Fault.SHAPE,
            )
        return as_logits(result, read)


def with_layout(calibrator: C, columns: int | None) -> C:
    """A copy that knows how many scores a row had in its fit."""
    return dataclasses.replace(calibrator, fitted_columns=columns)


def calibrated(calibrator: Callable[..., jax.Array], predictions: Predictions) -> Predictions:
    """Applies a calibrator, or any function called as one, to checked predictions in a kernel."""
    if isinstance(calibrator, Calibrator) and type(calibrator).__call__ is Calibrator.__call__:
        return calibrator._calibrate(predictions)
    shape = (*predictions.sample_shape, 2) if predictions.is_pair else predictions.shape
    q = jnp.reshape(call_with(calibrator, None, predictions), shape)
    found = Predictions(q, None, False, predictions.columns == 1, predictions.eps)
    return found.positive_class() if predictions.is_pair else found


def as_logits(values: jax.Array, like: Predictions) -> Predictions:
    """Wraps logits for the rows of `like`. Those of two classes become log-odds."""
    if like.classes == 2 and values.ndim > len(like.sample_shape):
        values = values[..., 1] - values[..., 0]
    return Predictions(values, None, True, like.classes == 2, like.eps, is_pair=like.columns == 2)


def samples_of(targets: jax.Array, logits: jax.Array, weights: jax.Array) -> Samples:
    """The arguments of `estimate` in the form that the solvers take."""
    return prepare(Inputs(targets, Predictions(logits, None, True, logits.ndim == 1, EPS), weights))


def traced(**options: Any) -> dict[str, Any]:
    """Numbers as arrays, so that `fit` does not compile again for each new value."""
    return {
        key: x if isinstance(x, jax.Array) else np.asarray(x, float) for key, x in options.items()
    }


def _logits_for(cls: type[Calibrator], predictions: Predictions) -> jax.Array:
    if cls.binary_only:
        s = predictions.logits()
        return s if cls.raw_logits else jnp.clip(s, -_DEEPEST, _DEEPEST)
    z = predictions.class_logits()
    return z if cls.raw_logits else jnp.maximum(jax.nn.log_softmax(z), -_DEEPEST)


def fit_samples(
    samples: Samples,
    options: dict[str, jax.Array],
    *,
    cls: type[Calibrator],
    fixed: tuple[tuple[str, Any], ...] = (),
    eps: float | None = None,
    zeros: bool = True,
) -> Any:
    """The kernel of `cls.fit`, with its traced `options` and its `fixed` ones."""
    learn, given = cls.learns_eps and eps is None, getattr(cls, "eps", EPS) if eps is None else eps
    samples = samples.for_fit()
    samples, floor = floors.settle(samples, given, learn=learn, clip=cls.binary_only, zeros=zeros)
    shape = (-1,) if cls.binary_only else (-1, samples.raw.classes)
    targets = samples.outcomes() if cls.binary_only else samples.targets()
    logits = _logits_for(cls, samples.predictions)
    data = targets.reshape(shape), logits.reshape(shape), samples.weights.ravel()
    keywords: Any = options | dict(fixed)
    fitted = jax.tree.map(jnp.asarray, cls.estimate(*data, **keywords))
    changes: Any = {"eps": floor} if learn or eps is not None else {}
    return dataclasses.replace(fitted, fitted_columns=samples.raw.columns, **changes)
