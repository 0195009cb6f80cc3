"""Early stopping on refinement loss, as a pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import Record
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, check_eps
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.metrics.decomposition import decompose_samples
from jaxcal._src.passes import calls


class EarlyStopping(Record):
    """Keeps the parameters with the least refinement loss, and says when to stop.

    Once `should_stop` is true, updates change nothing, so a scan of fixed length gives what a
    loop with `break` would.

    Attributes:
        best_params: A copy of the best parameters; the initial ones before any finite loss.
        best_loss: Their refinement loss; infinite before any finite one.
        best_step: The index of the update that gave them, from 0; -1 before.
        calibrator: Their fitted temperature; `INVALID_INPUT` before.
        should_stop: Whether `patience` updates in a row have failed to improve by `min_delta`.
        steps: The number of updates taken.
        waited: The updates since the last improvement by more than `min_delta`.
        loss_to_beat: The loss of that improvement.
        patience: As given.
        min_delta: As given.
    """

    best_params: Any
    best_loss: jax.Array
    best_step: jax.Array
    calibrator: Temperature
    should_stop: jax.Array
    steps: jax.Array
    waited: jax.Array
    loss_to_beat: jax.Array
    patience: jax.Array
    min_delta: jax.Array

    @classmethod
    def create(
        cls, params: Any, patience: int = 10, min_delta: float = 0.0, *, eps: float = EPS
    ) -> "EarlyStopping":
        """Starts from a copy of `params`, so that a training step may donate its own."""
        if not arguments.is_traced(patience):
            arguments.count(patience, "patience")
        min_delta = arguments.number(min_delta, "min_delta", allow_zero=True)
        unknown, status = jnp.array(jnp.nan, float), jnp.int32(Status.INVALID_INPUT)
        return cls(
            best_params=jax.tree.map(jnp.copy, _snapshot(params)),
            best_loss=jnp.array(jnp.inf, float),
            best_step=jnp.array(-1, jnp.int32),
            calibrator=Temperature(unknown, jnp.zeros((), float), status, check_eps(eps)),
            should_stop=jnp.array(False),
            steps=jnp.array(0, jnp.int32),
            waited=jnp.array(0, jnp.int32),
            loss_to_beat=jnp.array(jnp.inf, float),
            patience=jnp.array(patience, jnp.int32),
            min_delta=jnp.array(min_delta, float),
        )

    def update(
        self,
        params: Any,
        y_true: Data = None,
        y_pred: Data = None,
        *,
        logits: Data = None,
        sample_weight: Data = None,
        decomposition: Mapping[str, Any] | None = None,
    ) -> "EarlyStopping":
        """Judges `params` by their validation predictions, or by a `decomposition` of them.

        Invalid predictions, as of a run that diverged, count as no improvement. A plain call
        warns of them; it raises for invalid labels or weights.
        """
        if decomposition is None and y_true is not None:
            inputs = read_inputs(y_true, y_pred, logits, sample_weight, self.calibrator.eps)
            decomposition, report = calls.execute(decompose_samples, inputs)
            calls.announce(report, inputs, uses_eps=True, forgive_predictions=True)
        elif decomposition is None or any(
            given is not None for given in (y_true, y_pred, logits, sample_weight)
        ):
            raise TypeError("Pass either labels and predictions, or decomposition=.")
        keys = ("refinement_loss", "optimal_temperature", "status")
        return _advance(self, _snapshot(params), *(decomposition[key] for key in keys))


def _snapshot(params: Any) -> Any:
    """Copies NumPy leaves, which JAX may read only after the caller has changed them in place."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, params)


def _check_fits(new: jax.Array, old: jax.Array) -> None:
    if new.dtype != old.dtype and jnp.result_type(new, old.dtype) != old.dtype:
        raise TypeError(
            f"params holds {new.dtype} where create was given {old.dtype}, which cannot keep it. "
            "Give create the dtypes that training uses."
        )


@jax.jit
def _advance(
    state: EarlyStopping, params: Any, loss: jax.Array, temperature: jax.Array, status: jax.Array
) -> EarlyStopping:
    jax.tree.map(_check_fits, params, state.best_params)
    active = ~state.should_stop
    is_best = active & (loss < state.best_loss)
    improved = active & (loss < state.loss_to_beat - state.min_delta)
    waited = jnp.where(improved, 0, state.waited + active)

    def keep(condition: jax.Array, new: Any, old: jax.Array) -> jax.Array:
        if jnp.shape(new) != old.shape:
            raise ValueError(f"Expected a value of shape {old.shape}, got {jnp.shape(new)}.")
        return jnp.where(condition, new if new.dtype == old.dtype else new.astype(old.dtype), old)

    calibrator = dataclasses.replace(state.calibrator, temperature=temperature, status=status)
    best_params, best_loss, best_step, calibrator = jax.tree.map(
        lambda new, old: keep(is_best, new, old),
        (params, loss, state.steps, calibrator),
        (state.best_params, state.best_loss, state.best_step, state.calibrator),
    )
    return dataclasses.replace(
        state,
        best_params=best_params,
        best_loss=best_loss,
        best_step=best_step,
        calibrator=calibrator,
        should_stop=waited >= state.patience,
        steps=state.steps + active,
        waited=waited,
        loss_to_beat=keep(improved, loss, state.loss_to_beat),
    )
