"""Any metric, a user's own included, as something that a compiled program can call."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import find_optimal_temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.handing import is_own
from jaxcal._src.inputs.predictions import SMALLEST_EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Binary, Multiclass, Projected, Scores
from jaxcal._src.metrics import decomposition
from jaxcal._src.metrics.auc import roc_auc
from jaxcal._src.metrics.summary import calibration_summary
from jaxcal._src.passes import calls

T = TypeVar("T")

_NEAR_ONE = 1 - 1e-4  # Above this, float32 keeps under four digits of 1 - p.
# These return a bare number, so the status of their fit is read from the whole decomposition.
_PARTS: dict[Callable[..., Any], str] = {
    decomposition.calibration_loss: "calibration_loss",
    decomposition.ts_refinement_loss: "refinement_loss",
    find_optimal_temperature: "optimal_temperature",
}


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function and its options. Equal ones share a compiled program.

    Attributes:
        function: What to call.
        options: Its keywords.
        needs_float64: Whether it is a user's, and float32 would tie the probabilities.
    """

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    needs_float64: bool = False

    @classmethod
    def of(cls, metric: Callable[..., Any], y_pred: Scores) -> "Metric":
        """Looks inside `functools.partial` and `jax.jit`, to recognise jaxcal's own functions."""
        if not callable(metric):
            raise TypeError(
                f"metric must be a function, such as jaxcal.log_loss, got {type(metric).__name__}."
            )
        function, options = metric, {}
        if isinstance(metric, functools.partial) and not metric.args:
            function, options = metric.func, metric.keywords
        if "sample_weight" in options:
            raise TypeError("Pass sample_weight beside the predictions, not inside the metric.")
        if isinstance(function, jax.stages.Wrapped):
            function = getattr(function, "__wrapped__", function)
        needs_float64 = not all(map(is_own, _functions_in(metric))) and _float32_ties(y_pred)
        try:
            hash(opened := cls(function, tuple(options.items()), needs_float64))
        except TypeError:
            return cls(functools.partial(function, **options), (), needs_float64)
        return opened

    @property
    def allows_infinite(self) -> bool:
        """Whether it takes an infinite logit for the wrong class."""
        return _functions_in(self.function)[-1] in (roc_auc, calibration_summary)

    @property
    def takes_groups(self) -> bool:
        return "groups" in inspect.signature(self.function).parameters

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to read the inputs and run it."""
        return jax.enable_x64(True) if self.needs_float64 else contextlib.nullcontext()

    def narrowed(self, result: T) -> T:
        """A result from `precision` in the caller's own."""
        if not self.needs_float64:
            return result
        kinds = {"float64": jnp.float32, "int64": jnp.int32}
        return jax.tree.map(lambda x: x.astype(kinds.get(x.dtype.name, x.dtype)), result)

    def __call__(self, samples: Samples, **more: Any) -> tuple[Any, calls.Diagnostics]:
        """Calls the function on `samples.raw`, whose rows must all be harmless."""
        options = dict(self.options)
        part = _PARTS.get(self.function) if set(options) <= {"eps", "intercept"} else None
        function = decomposition.loss_decomposition if part else self.function

        @jax.jit
        def call(weights: jax.Array) -> tuple[Any, calls.Diagnostics]:
            result = calls.call_with(
                functools.partial(function, **options),
                samples.labels,
                samples.raw,
                sample_weight=weights,
                weight_kind=samples.weight_kind,
                **more,
            )
            result = jax.tree.map(jnp.asarray, result)
            diagnostics = calls.Diagnostics.of(_status_of(result), {})
            return result[part] if part else result, diagnostics

        try:
            program = call.trace(samples.weights).jaxpr.jaxpr
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                "metric must be a function that JAX can trace, which those of NumPy and "
                "scikit-learn are not. Write it with jax.numpy."
            ) from error
        if not dce_jaxpr(program, True)[1][-1]:
            raise TypeError(
                "metric ignores sample_weight, which says how often each row counts. Weigh the "
                "rows by it, as jnp.average(losses, weights=sample_weight) does."
            )
        return call(samples.weights)


def _status_of(result: Any) -> jax.Array:
    """The most serious status in a result. One with no finite number was refused its input."""
    entries = jax.tree.leaves_with_path(result)
    numbers = [x for path, x in entries if not calls.is_status(path)]
    if not numbers:
        raise TypeError(f"metric must return numbers, or a pytree of them, got {result!r}.")
    is_known = jnp.concatenate([jnp.isfinite(x).ravel() for x in numbers]).any()
    statuses = [jnp.max(x) for path, x in entries if calls.is_status(path)]
    status = functools.reduce(jnp.maximum, statuses, jnp.int32(Status.OK))
    return jnp.where(is_known, status, Status.INVALID_INPUT)


def _functions_in(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """A function, then those that it is given, as in `partial(bootstrap, key, metric)`."""
    if not isinstance(function, functools.partial):
        return [function]
    return [
        x for each in (function.func, *function.args) if callable(each) for x in _functions_in(each)
    ]


def _float32_ties(y_pred: Scores) -> bool:
    if y_pred is None or isinstance(y_pred, Projected):
        return False
    p = arguments.as_array(
        y_pred.x if isinstance(y_pred, Binary | Multiclass) else y_pred, "y_pred"
    )
    if not isinstance(p, np.ndarray) or not arguments.loses_precision(p):
        return False
    return bool(np.any(((p > _NEAR_ONE) & (p < 1)) | ((p > 0) & (p < SMALLEST_EPS))))
