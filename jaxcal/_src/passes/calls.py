"""The one way in: checks inputs, runs a kernel, and turns failure into NaN, error or warning."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.base.status import Caution, Status, warn, warn_of, warn_of_floor
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.padding import PerRow
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import call_with
from jaxcal._src.passes.diagnosis import describe, find_cause, first_rows
from jaxcal._src.passes.faults import prepare

__all__ = ["PerRow", "call_with", "describe", "fetch", "find_cause", "first_rows"]

T = TypeVar("T")

# A report's second entry has a bit for each caution, after one for a floored true label.
_BITS = {caution: 2 << place for place, caution in enumerate(Caution)}


class Flagged(NamedTuple):
    """A kernel's result, with a boolean for each caution that a call outside `jit` should give."""

    result: Any
    cautions: dict[Caution, Any]


def run(kernel: Callable[..., Any], inputs: Inputs, *args: Any, **options: Any) -> Any:
    """Computes `kernel(samples, *args, **options)` under the failure rules.

    `args` are traced and `options` are static. Host inputs are padded, so mark any argument or
    result with one entry a sample as `PerRow`.
    """
    result, report = execute(kernel, inputs, *args, **options)
    announce(report, inputs, uses_eps=getattr(kernel, "uses_eps", False))
    return result


def uses_eps(kernel: T) -> T:
    """Marks a kernel whose result depends on `eps` when a true label has probability 0."""
    kernel.uses_eps = True  # type: ignore[attr-defined]
    return kernel


def execute(
    kernel: Callable[..., Any], inputs: Inputs, *args: Any, **options: Any
) -> tuple[Any, jax.Array]:
    """Like `run`, but returns the report for the caller to `announce`."""
    padded, args = padding.pad(inputs, args)
    result, report = compiled(_execute, padded, args, kernel=kernel, **options)
    return padding.trim(result, inputs.predictions.sample_shape, padded is not inputs), report


def _execute(inputs: Inputs, args: Any, *, kernel: Any, **options: Any) -> tuple[Any, jax.Array]:
    samples = prepare(inputs)
    return conclude(kernel(samples, *args, **options), samples)


def conclude(result: Any, samples: Samples) -> tuple[Any, jax.Array]:
    """Voids the result of invalid input, and packs its status and cautions in one array."""
    result, cautions = result if isinstance(result, Flagged) else (result, {})
    result = void_unless(samples.valid, result)
    status = jnp.where(samples.valid, status_of(result), Status.INVALID_INPUT)
    bits = samples.floored + sum(_BITS[caution] * holds for caution, holds in cautions.items())
    return result, jnp.stack([status, bits]).astype(jnp.int32)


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
        uses_eps: Whether to warn of a true label whose probability was floored.
        subject: A prefix for messages, such as the name of a head.
        forgive_predictions: Only warn of invalid predictions, as of a run that diverged.
    """
    if (fetched := fetch(report)) is None:
        return
    status, bits = fetched.tolist()
    if status == Status.INVALID_INPUT:
        error = find_cause(inputs)
        if not (forgive_predictions and error.argument == inputs.predictions.name):
            raise error.within(subject)
        warn(f"{subject}INVALID_INPUT: {error}", Status.INVALID_INPUT)
        return
    if bits:
        warn_of_cautions(bits, inputs.predictions.eps if uses_eps else None, subject)
    warn_of(status, subject)


def warn_of_cautions(bits: int, eps: float | None, subject: str = "") -> None:
    """Warns of a report's cautions, and of a floored true label if `eps` is given."""
    if bits & 1 and eps is not None:
        warn_of_floor(eps, subject)
        bits &= ~_BITS[Caution.FLOOR]
    for caution, bit in _BITS.items():
        if bits & bit:
            warn_of(caution, subject)


def member(batch: T, index: Any) -> T:
    """One member of a pytree whose leaves are stacked along their first axis."""
    return jax.tree.map(lambda leaf: leaf[index], batch)
