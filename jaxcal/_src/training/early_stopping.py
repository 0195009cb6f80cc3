"""Early stopping on refinement loss, as a pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.compilation import bounded_jit
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.calibrators.affine import Affine
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS, check_eps
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Intercept
from jaxcal._src.passes import calls
from jaxcal._src.protocol.calibrator import with_layout
from jaxcal._src.selection import scaling
from jaxcal._src.training import parameters

Params = TypeVar("Params")

_EITHER = "Pass either labels and predictions, or decomposition=."
_USED = "refinement_loss", "optimism", "optimal_temperature", "optimal_bias", "status"
_NO_CLASSES = "with more than two classes, a scan needs EarlyStopping.create(..., classes=k)"


class EarlyStopping(Generic[Params], Record):
    """Keeps the parameters with the least refinement loss, and says when to stop.

    Make one with `create`. Once `should_stop` is true, updates change nothing, so a scan of fixed
    length gives what a loop with `break` would.

    Attributes:
        best_params: A copy of the best parameters; the initial ones before any finite loss.
        best_loss: Their refinement loss, plus the optimism of an earned bias; infinite before any
            finite one.
        best_step: The index of the update that gave them, from 0; -1 before.
        calibrator: Their `Affine`, or without an intercept `Temperature`; `INVALID_INPUT` before.
        should_stop: Whether `patience` updates in a row have failed to improve by `min_delta`.
        steps: The number of updates taken.
        waited: The updates since the last improvement by more than `min_delta`.
        loss_to_beat: The loss of that improvement.
        patience: As given.
        min_delta: As given.
        is_auto: Whether `intercept` is "auto".
        hint: Words that JAX quotes if an update in a scan has to change the number of classes.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

    Example:
        >>> y, stopper = [0, 1, 0, 1], jaxcal.EarlyStopping.create({"w": 0.0}, patience=1)
        >>> stopper = stopper.update({"w": 1.0}, y, [0.1, 0.4, 0.6, 0.9])
        >>> stopper = stopper.update({"w": 2.0}, y, [0.2, 0.4, 0.6, 0.7])
        >>> print(stopper.should_stop, stopper.best_params["w"])
        True 1.0
    """

    best_params: Params
    best_loss: jax.Array
    best_step: jax.Array
    calibrator: Temperature | Affine
    should_stop: jax.Array
    steps: jax.Array
    waited: jax.Array
    loss_to_beat: jax.Array
    patience: jax.Array
    min_delta: jax.Array
    is_auto: bool = static(default=False)
    hint: str = static(default="")

    @classmethod
    def create(
        cls,
        params: Params,
        patience: int | jax.Array = 10,
        min_delta: Scalar = 0.0,
        *,
        eps: float = EPS,
        intercept: Intercept = "auto",
        classes: int | None = None,
    ) -> "EarlyStopping[Params]":
        """Starts from a copy of `params`, so that a training step may donate its own.

        Args:
            params: A pytree of arrays and numbers. It may also hold functions, as an Equinox
                model does, and strings; those must not change.
            patience: How many updates in a row may fail to improve.
            min_delta: The least fall in the loss that counts as an improvement.
            eps: The calibrator's floor under probabilities.
            intercept: "auto" adds to the temperature as much of a bias for each class as the data
                earn, so that shifted logits do not stop training early; for a stream or
                `Projected` the bias is 0. False is a temperature alone, and True a free bias.
            classes: How many there are. The first update finds out, so it is needed only for
                more than two where shapes are fixed: in a scan, and to restore a checkpoint.

        Returns:
            The state before any update.
        """
        if not arguments.is_traced(patience):
            arguments.count(patience, "patience")
        min_delta = arguments.number(min_delta, "min_delta", allow_zero=True)
        intercept = scaling.read_intercept(intercept)
        classes = 2 if classes is None else arguments.count(classes, "classes", 2)
        unknown = jax.device_put(np.array(np.nan))  # Not computed, which jax_debug_nans refuses.
        fit = {"optimal_temperature": unknown, "status": jnp.int32(Status.INVALID_INPUT)}
        if intercept:
            fit["optimal_bias"] = jnp.zeros(classes, float)
        calibrator = scaling.calibrator_of(fit, check_eps(eps), classes if classes > 2 else None)
        return cls(
            best_params=parameters.copy(params),
            best_loss=jnp.array(jnp.inf, float),
            best_step=jnp.array(-1, jnp.int32),
            calibrator=calibrator,
            should_stop=jnp.array(False),
            steps=jnp.array(0, jnp.int32),
            waited=jnp.array(0, jnp.int32),
            loss_to_beat=jnp.array(jnp.inf, float),
            patience=jnp.array(patience, jnp.int32),
            min_delta=jnp.array(min_delta, float),
            is_auto=intercept == "auto",
            hint=_NO_CLASSES if classes == 2 else "",
        )

    def update(
        self,
        params: Params,
        y_true: Data = None,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
        decomposition: Mapping[str, Scalar] | None = None,
    ) -> "EarlyStopping[Params]":
        """Judges `params` by their validation predictions, or by a `decomposition` of them.

        Invalid predictions, as of a run that diverged, count as no improvement. A call outside
        `jit` warns of them; it raises for invalid labels or weights.

        Args:
            params: The current parameters, in the structure and shapes of the first.
            y_true: Validation labels: class indices, or one-hot or soft rows.
            y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or
                `Multiclass`.
            logits: Logits instead, in the same forms, or `Projected`.
            sample_weight: Weights or a boolean mask.
            decomposition: In place of all those, the dict from `loss_decomposition` or a stream.
                If its rows separate, the calibrator leaves the model as it is.

        Returns:
            The new state.
        """
        intercept: Intercept = "auto" if self.is_auto else isinstance(self.calibrator, Affine)
        if decomposition is not None:
            if any(given is not None for given in (y_true, y_pred, logits, sample_weight)):
                raise TypeError(_EITHER)
            _check_decomposition(decomposition, intercept)
            bias = decomposition.get("optimal_bias")
            state = self if bias is None else self._for_classes(np.shape(bias)[-1])
            return state._judge(params, scaling.without_certainty(decomposition))
        if y_true is None:
            raise TypeError(_EITHER)
        eps, tiled = float(self.calibrator.eps), intercept is not True
        inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=tiled)
        parts, diagnostics = calls.execute(scaling.assess, inputs, intercept=intercept)
        calls.announce(diagnostics, inputs, forgive_predictions=True)
        if inputs.predictions.head is not None and arguments.is_traced(self.steps):
            parts.pop("optimal_bias", None)  # It is 0, and this may be a scan.
            return self._judge(params, parts)
        return self._for_classes(inputs.predictions.classes)._judge(params, parts)

    def _for_classes(self, classes: int) -> "EarlyStopping[Params]":
        """The state with room for so many classes. For two, its structure stays as it is."""
        kept = self.calibrator
        has = np.shape(kept.bias)[-1] if isinstance(kept, Affine) else kept.fitted_classes or 2
        if has not in (2, classes):
            message = f"This stopper has {has} classes, and the update has {classes}."
            raise InputError(message, argument="classes", fault=Fault.CLASSES)
        if classes == 2 or (has == classes and not self.hint):
            return self
        if isinstance(kept, Affine) and has != classes:
            bias = jnp.zeros_like(kept.bias, shape=classes)
            kept = dataclasses.replace(kept, weights=bias + 1, bias=bias)
        return dataclasses.replace(self, calibrator=with_layout(kept, classes), hint="")

    def _judge(self, params: Params, parts: Mapping[str, Any]) -> "EarlyStopping[Params]":
        used = {key: parts[key] for key in _USED if key in parts}
        nothing: Any = None
        state, is_best = _advance(dataclasses.replace(self, best_params=nothing), used)
        best_params = parameters.choose(is_best, params, self.best_params)
        return dataclasses.replace(state, best_params=best_params)


def _check_decomposition(parts: Mapping[str, Any], intercept: Intercept) -> None:
    if intercept != "auto" and ("optimal_bias" in parts) != intercept:
        raise InputError(
            "Pass intercept=True to both EarlyStopping.create and loss_decomposition, or to "
            "neither. A stream fits no intercept.",
            argument="decomposition",
            fault=Fault.OPTION,
        )
    status = parts["status"]
    if not arguments.is_traced(status) and np.array_equal(status, Status.OUT_OF_RANGE):
        warn_of(Status.OUT_OF_RANGE, "These parameters cannot be the best. ")


@bounded_jit
def _advance(
    state: EarlyStopping[Any], parts: dict[str, Any]
) -> tuple[EarlyStopping[Any], jax.Array]:
    """All of an update but its parameters, and whether they are the best."""
    loss, active, kept = scaling.ranking_loss(parts), ~state.should_stop, state.calibrator
    is_best = active & (loss < state.best_loss)
    improved = active & (loss < state.loss_to_beat - state.min_delta)
    waited = jnp.where(improved, 0, state.waited + active)

    def keep(condition: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
        if new.shape != old.shape:
            message = f"Expected a value of shape {old.shape} in decomposition, got {new.shape}."
            raise InputError(message, argument="decomposition", fault=Fault.SHAPE)
        return jnp.where(condition, new.astype(old.dtype), old)

    fit = {"temperature": parts["optimal_temperature"], "status": parts["status"]}
    if isinstance(kept, Affine):
        fit["bias"] = parts.get("optimal_bias", jnp.zeros_like(kept.bias))
    fit = {name: keep(is_best, new, getattr(kept, name)) for name, new in fit.items()}
    advanced = dataclasses.replace(
        state,
        best_loss=keep(is_best, loss, state.best_loss),
        best_step=keep(is_best, state.steps, state.best_step),
        calibrator=dataclasses.replace(kept, **fit),
        should_stop=waited >= state.patience,
        steps=state.steps + active,
        waited=waited,
        loss_to_beat=keep(improved, loss, state.loss_to_beat),
    )
    return advanced, is_best
