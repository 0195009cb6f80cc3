"""Early stopping on refinement loss, as a pytree."""

import dataclasses
import functools
from collections.abc import Mapping
from numbers import Number
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.compilation import bounded_jit
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record
from jaxcal._src.base.status import Status, warn
from jaxcal._src.calibrators.affine import Affine, with_intercept
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS, check_eps
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import decompose_samples
from jaxcal._src.passes import calls

Params = TypeVar("Params")

_NUMERIC = (jax.Array, np.ndarray, np.generic, Number)
_EITHER = "Pass either labels and predictions, or decomposition=."


class EarlyStopping(Generic[Params], Record):
    """Keeps the parameters with the least refinement loss, and says when to stop.

    Make one with `create`. Once `should_stop` is true, updates change nothing, so a scan of fixed
    length gives what a loop with `break` would.

    Attributes:
        best_params: A copy of the best parameters; the initial ones before any finite loss.
        best_loss: Their refinement loss; infinite before any finite one.
        best_step: The index of the update that gave them, from 0; -1 before.
        calibrator: Their `Temperature`, or `Affine` with an intercept; `INVALID_INPUT` before.
        should_stop: Whether `patience` updates in a row have failed to improve by `min_delta`.
        steps: The number of updates taken.
        waited: The updates since the last improvement by more than `min_delta`.
        loss_to_beat: The loss of that improvement.
        patience: As given.
        min_delta: As given.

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

    @classmethod
    def create(
        cls,
        params: Params,
        patience: int | jax.Array = 10,
        min_delta: Scalar = 0.0,
        *,
        eps: float = EPS,
        intercept: bool = False,
        classes: int = 2,
    ) -> "EarlyStopping[Params]":
        """Starts from a copy of `params`, so that a training step may donate its own.

        Args:
            params: A pytree of arrays and numbers. It may also hold functions, as an Equinox
                model does, and strings; those must not change.
            patience: How many updates in a row may fail to improve.
            min_delta: The least fall in the loss that counts as an improvement.
            eps: The floor of a probability before its logarithm.
            intercept: Fit a bias for each class beside the temperature, so that shifted logits,
                as from class weights or downsampling, do not stop training early.
            classes: With `intercept`, the length of the bias. The first update corrects it, so it
                is needed only where shapes are fixed: in a scan, and to restore a checkpoint.

        Returns:
            The state before any update.
        """
        if not arguments.is_traced(patience):
            arguments.count(patience, "patience")
        min_delta = arguments.number(min_delta, "min_delta", allow_zero=True)
        unknown = jax.device_put(np.array(np.nan))  # Not computed, which jax_debug_nans refuses.
        status = jnp.int32(Status.INVALID_INPUT)
        calibrator: Temperature | Affine
        if intercept:
            bias = jnp.zeros(arguments.count(classes, "classes", 2), float)
            calibrator = with_intercept(unknown, bias, status, check_eps(eps))
        else:
            calibrator = Temperature(unknown, jnp.zeros((), float), status, check_eps(eps))
        return cls(
            best_params=_restore(jax.tree.map(jnp.copy, _numbers(params)), params),
            best_loss=jnp.array(jnp.inf, float),
            best_step=jnp.array(-1, jnp.int32),
            calibrator=calibrator,
            should_stop=jnp.array(False),
            steps=jnp.array(0, jnp.int32),
            waited=jnp.array(0, jnp.int32),
            loss_to_beat=jnp.array(jnp.inf, float),
            patience=jnp.array(patience, jnp.int32),
            min_delta=jnp.array(min_delta, float),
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
            params: The current parameters, in the structure, shapes and dtypes of the first.
            y_true: Validation labels: class indices, or one-hot or soft rows.
            y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or
                `Multiclass`.
            logits: Logits instead, in the same forms, or `Projected` if there is no intercept.
            sample_weight: Weights or a boolean mask.
            decomposition: In place of all those, the dict from `loss_decomposition` or a stream.
                Outside `jit`, one whose status is `OUT_OF_RANGE` gives a warning.

        Returns:
            The new state.
        """
        intercept = isinstance(self.calibrator, Affine)
        if decomposition is not None:
            if any(given is not None for given in (y_true, y_pred, logits, sample_weight)):
                raise TypeError(_EITHER)
            _check_decomposition(decomposition, intercept)
            return self._judge(params, decomposition)
        if y_true is None:
            raise TypeError(_EITHER)
        eps = self.calibrator.eps
        inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=not intercept)
        parts, report = calls.execute(decompose_samples, inputs, intercept=intercept)
        calls.announce(report, inputs, uses_eps=True, forgive_predictions=True)
        return self._judge(params, parts)

    def _judge(self, params: Params, parts: Mapping[str, Any]) -> "EarlyStopping[Params]":
        if _constants(params) != _constants(self.best_params):
            message = "params holds other functions or strings than create was given."
            raise InputError(message, argument="params", fault=Fault.UNSUPPORTED)
        fit = {"temperature": parts["optimal_temperature"], "status": parts["status"]}
        if "optimal_bias" in parts:
            fit["bias"] = parts["optimal_bias"]
        before = dataclasses.replace(self, best_params=_numbers(self.best_params))
        after = _advance(before, _numbers(params), parts["refinement_loss"], fit)
        return dataclasses.replace(after, best_params=_restore(after.best_params, params))


def _check_decomposition(parts: Mapping[str, Any], intercept: bool) -> None:
    if ("optimal_bias" in parts) != intercept:
        raise InputError(
            "Pass intercept=True to both EarlyStopping.create and loss_decomposition, or to "
            "neither. A stream fits no intercept.",
            argument="decomposition",
            fault=Fault.OPTION,
        )
    status = parts["status"]
    status = calls.fetch(status) if isinstance(status, jax.Array) else status
    if np.array_equal(status, Status.OUT_OF_RANGE):
        warn(
            "OUT_OF_RANGE: these parameters were judged by the loss at the end of the stream's "
            "temperature_range, which is too high, so the best may be dropped. Widen the range.",
            Status.OUT_OF_RANGE,
        )


def _is_constant(leaf: object) -> bool:
    """Whether a leaf is a function or a string. A torch module is callable too, but has no name."""
    is_function = callable(leaf) and hasattr(leaf, "__name__")
    return is_function or isinstance(leaf, str | functools.partial)


def _constants(params: Any) -> list[object]:
    return [leaf for leaf in jax.tree.leaves(params) if _is_constant(leaf)]


def _numbers(params: Any) -> Any:
    """The tree with None for its constants. It copies NumPy leaves, which JAX may read late."""

    def number(path: Any, leaf: Any) -> Any:
        if _is_constant(leaf):
            return None
        if not (isinstance(leaf, _NUMERIC) or hasattr(leaf, "__jax_array__")):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, which cannot be "
                "kept. Pass a pytree of JAX or NumPy arrays, such as eqx.filter(model, "
                "eqx.is_array) or nnx.state(model)."
            )
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return jax.tree.map_with_path(number, params)


def _restore(numbers: Any, params: Params) -> Params:
    """Puts the constants of `params` back among `numbers`."""
    return jax.tree.map(lambda old, new: old if new is None else new, params, numbers)


def _check_fits(new: jax.Array, old: jax.Array) -> None:
    if new.dtype != old.dtype and jnp.result_type(new, old.dtype) != old.dtype:
        raise TypeError(
            f"params holds {new.dtype} where create was given {old.dtype}, which cannot keep it. "
            "Give create the dtypes that training uses."
        )


@bounded_jit
def _advance(
    state: EarlyStopping[Params], params: Params, loss: jax.Array, fit: dict[str, Any]
) -> EarlyStopping[Params]:
    jax.tree.map(_check_fits, params, state.best_params)
    active = ~state.should_stop
    is_best = active & (loss < state.best_loss)
    improved = active & (loss < state.loss_to_beat - state.min_delta)
    waited = jnp.where(improved, 0, state.waited + active)

    def keep(condition: jax.Array, argument: str, new: jax.Array, old: jax.Array) -> jax.Array:
        if new.shape != old.shape:
            message = f"Expected a value of shape {old.shape} in {argument}, got {new.shape}."
            raise InputError(message, argument=argument, fault=Fault.SHAPE)
        return jnp.where(condition, new if new.dtype == old.dtype else new.astype(old.dtype), old)

    kept = state.calibrator
    if isinstance(kept, Affine) and jnp.shape(kept.bias) == (2,) != fit["bias"].shape:
        bias = jnp.zeros_like(kept.bias, shape=fit["bias"].shape)
        kept = dataclasses.replace(kept, weights=bias + 1, bias=bias)
    best_loss, best_step, calibrator = jax.tree.map(
        functools.partial(keep, is_best, "decomposition"),
        (loss, state.steps, dataclasses.replace(kept, **fit)),
        (state.best_loss, state.best_step, kept),
    )
    return dataclasses.replace(
        state,
        best_params=jax.tree.map(
            functools.partial(keep, is_best, "params"), params, state.best_params
        ),
        best_loss=best_loss,
        best_step=best_step,
        calibrator=calibrator,
        should_stop=waited >= state.patience,
        steps=state.steps + active,
        waited=waited,
        loss_to_beat=keep(improved, "decomposition", loss, state.loss_to_beat),
    )
