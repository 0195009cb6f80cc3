"""The one way in: compiles a kernel, and turns failure into NaN, an error or a warning."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status, warn, warn_of, warn_of_floor
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import MOST_WEIGHT, Samples
from jaxcal._src.passes import faults
from jaxcal._src.passes.faults import prepare

T = TypeVar("T")


def run(kernel: Callable[..., T], inputs: Inputs, *args: Any, **options: Any) -> T:
    """Computes `kernel(samples, *args, **options)` under the failure rules.

    `args` are traced and `options` are static.
    """
    result, report = execute(kernel, inputs, *args, **options)
    announce(report, inputs, uses_eps=getattr(kernel, "uses_eps", False))
    return result


def uses_eps(kernel: T) -> T:
    """Marks a kernel whose result depends on `eps` when a true label has probability 0."""
    kernel.uses_eps = True  # type: ignore[attr-defined]
    return kernel


def execute(
    kernel: Callable[..., T], inputs: Inputs, *args: Any, **options: Any
) -> tuple[T, jax.Array]:
    """Like `run`, but returns the report for the caller to `announce`."""
    return compiled(_execute, inputs, args, kernel=kernel, **options)


def _execute(inputs: Inputs, args: Any, *, kernel: Any, **options: Any) -> tuple[Any, jax.Array]:
    samples = prepare(inputs)
    return conclude(kernel(samples, *args, **options), samples)


def conclude(result: T, samples: Samples) -> tuple[T, jax.Array]:
    """Voids the result of invalid input, and packs all that a plain call must know in one array."""
    result = void_unless(samples.valid, result)
    status = jnp.where(samples.valid, status_of(result), Status.INVALID_INPUT)
    return result, jnp.stack([status, samples.floored]).astype(jnp.int32)


def status_of(result: Any) -> jax.Array:
    """The status of a result, or `OK` if it has none."""
    fields = result if isinstance(result, dict) else {"status": getattr(result, "status", 0)}
    return jnp.asarray(fields.get("status", 0), jnp.int32)


def void_unless(valid: jax.Array, result: T) -> T:
    """Unless `valid`, makes floats and their gradients NaN and every status `INVALID_INPUT`."""

    def void(path: Any, leaf: jax.Array) -> jax.Array:
        if jax.tree_util.keystr(path[-1:], simple=True) == "status":
            return jnp.where(valid, leaf, Status.INVALID_INPUT).astype(jnp.int32)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf * jnp.where(valid, 1, jnp.nan).astype(leaf.dtype)
        return leaf

    return jax.tree.map_with_path(void, result)


def fetch(array: jax.Array) -> Any:
    """A replicated array on the host, or None if it is being traced."""
    if isinstance(array, jax.core.Tracer):
        return None
    return np.asarray(array if array.is_fully_addressable else array.addressable_data(0))


def announce(
    report: jax.Array,
    inputs: Inputs,
    *,
    uses_eps: bool,
    subject: str = "",
    forgive_predictions: bool = False,
) -> None:
    """Raises or warns as the report demands. Does nothing when traced.

    Args:
        report: From `conclude`.
        inputs: To search for the cause of a failure.
        uses_eps: Whether to warn of a floored probability.
        subject: A prefix for messages, such as the name of a head.
        forgive_predictions: Only warn of invalid predictions, as of a run that diverged.
    """
    fetched = fetch(report)
    if fetched is None:
        return
    status, floored = fetched.tolist()
    if status == Status.INVALID_INPUT:
        cause, in_predictions = find_cause(inputs)
        if not (forgive_predictions and in_predictions):
            raise ValueError(subject + cause)
        warn(f"{subject}INVALID_INPUT: {cause}")
        return
    if floored and uses_eps:
        warn_of_floor(inputs.predictions.eps, subject)
    warn_of(status, subject)


def find_cause(inputs: Inputs) -> tuple[str, bool]:
    """Words the first fault of invalid inputs, and says whether it is in the predictions."""
    in_labels, in_predictions, total = compiled(_locate, jax.lax.stop_gradient(inputs))
    if message := describe(in_labels, inputs.predictions.sample_shape):
        return message, False
    if message := describe(in_predictions, inputs.predictions.sample_shape):
        return message, True
    if fetch(total) == 0:
        return "sample_weight is zero in every row. At least one row must count.", False
    if fetch(total) >= MOST_WEIGHT:
        return "The sum of sample_weight overflows. Scale the weights down.", False
    return "An option is out of range.", False


def _locate(inputs: Inputs) -> tuple[Any, Any, jax.Array]:
    found = faults.inspect(inputs)
    counted = found.weights != 0
    return (
        first_rows(found.label_faults, counted),
        first_rows(found.prediction_faults, counted),
        jnp.sum(found.weights),
    )


def first_rows(masks: faults.Faults, counted: jax.Array | bool = True) -> Any:
    """For each fault, in order, the flat index of its first counted row, or -1."""
    flat = {message: jnp.ravel(mask & counted) for message, mask in masks.items()}
    return [{text: jnp.where(mask.any(), mask.argmax(), -1)} for text, mask in flat.items()]


def describe(first: Any, rows: tuple[int, ...]) -> str | None:
    """The message of the first fault that `first_rows` found."""
    for entry in first:
        ((message, index),) = entry.items()
        if (flat := int(fetch(index))) >= 0:
            row = flat if len(rows) < 2 else tuple(map(int, np.unravel_index(flat, rows)))
            return str(message).format(row=row)
    return None


def member(batch: T, index: Any) -> T:
    """One member of a pytree whose leaves are stacked along their first axis."""
    return jax.tree.map(lambda leaf: leaf[index], batch)
