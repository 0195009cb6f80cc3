"""The one way in: checks inputs, runs a kernel, and turns failure into NaN, error or warning."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.base.status import Caution, Status, warn, warn_of, warn_of_floor
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.padding import PerRow
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import call_with
from jaxcal._src.passes.diagnosis import REFUSALS, describe, find_cause, first_rows, refusal
from jaxcal._src.passes.faults import prepare

__all__ = ["PerRow", "call_with", "describe", "fetch", "find_cause", "first_rows"]

T = TypeVar("T")

Flags = dict[Any, Any]
"""Maps a `Caution`, or a `Fault` among `REFUSALS`, to whether it holds."""

Advice = dict[Status | Caution, str]
"""A call's own words for some of its warnings."""

# A report's second entry has a bit for each flag, after one for a floored true label.
_BITS = {flag: 2 << place for place, flag in enumerate([*Caution, *REFUSALS])}

# The trace in which `overhear` is listening, and the reports that it has heard.
_listener: contextvars.ContextVar[tuple[object, list[jax.Array]]] = contextvars.ContextVar("ear")


class Flagged(NamedTuple):
    """A kernel's result, with a boolean for each caution that a call outside `jit` should give.

    A `Fault` that holds makes the input invalid, as one outcome does for an AUC.
    """

    result: Any
    cautions: Flags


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
    stored = not isinstance(inputs.predictions.values, jax.core.Tracer)
    result, report = compiled(_execute, padded, args, kernel=kernel, stored=stored, **options)
    return padding.trim(result, inputs.predictions.sample_shape, padded is not inputs), report


def _execute(
    inputs: Inputs, args: Any, *, kernel: Any, stored: bool, **options: Any
) -> tuple[Any, jax.Array]:
    samples = prepare(inputs, is_stored=stored)
    return conclude(kernel(samples, *args, **options), samples)


def conclude(result: Any, samples: Samples) -> tuple[Any, jax.Array]:
    """Voids the result of invalid input, and packs its status and cautions in one array."""
    result, cautions = result if isinstance(result, Flagged) else (result, {})
    faults = [holds for flag, holds in cautions.items() if isinstance(flag, Fault)]
    valid = functools.reduce(lambda valid, holds: valid & ~holds, faults, samples.valid)
    result = void_unless(valid, result)
    status = jnp.where(valid, status_of(result), Status.INVALID_INPUT)
    bits = samples.floored + sum(_BITS[flag] * holds for flag, holds in cautions.items())
    # A broken rule of the input layer comes before any that the kernel found.
    return result, jnp.stack([status, bits * samples.valid if faults else bits]).astype(jnp.int32)


def flags_in(bits: jax.Array | np.ndarray) -> Flags:
    """The flags of a report's second entry."""
    return {flag: bits & bit != 0 for flag, bit in _BITS.items()}


def merge(reports: jax.Array) -> jax.Array:
    """One report for a stack of them: the most serious status, and every flag."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.stack([jnp.max(reports[:, 0]), jnp.bitwise_or.reduce(reports[:, 1])])


def overhear(function: Callable[[], T]) -> tuple[T, jax.Array]:
    """Traces a user's function, and merges the reports of the jaxcal calls that it makes.

    Calls inside a transformation of its own, such as `jit` or `vmap`, are not heard.
    """
    heard = [jnp.zeros(2, jnp.int32)]
    token = _listener.set((get_opaque_trace_state(), heard))
    try:
        return function(), merge(jnp.stack(heard))
    finally:
        _listener.reset(token)


def is_status(path: Any) -> bool:
    """Whether a pytree's leaf at this key path is a status."""
    return jax.tree_util.keystr(path[-1:], simple=True) == "status"


def status_of(result: Any) -> jax.Array:
    """The status of a result, or `OK` if it has none."""
    fields = result if isinstance(result, dict) else {"status": getattr(result, "status", 0)}
    return jnp.asarray(fields.get("status", 0), jnp.int32)


def void_unless(valid: jax.Array, result: T) -> T:
    """Unless `valid`, makes floats and their gradients NaN and every status `INVALID_INPUT`."""

    def void(path: Any, leaf: jax.Array) -> jax.Array:
        if is_status(path):
            return jnp.where(valid, leaf, Status.INVALID_INPUT).astype(jnp.int32)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf * jnp.where(valid, 1, jnp.nan).astype(leaf.dtype)
        return leaf

    return jax.tree.map_with_path(void, result)


def announce(
    report: jax.Array | np.ndarray,
    inputs: Inputs,
    *,
    uses_eps: bool,
    subject: str = "",
    forgive_predictions: bool = False,
    advice: Advice | None = None,
) -> None:
    """Raises or warns as the report demands. When traced, it only tells `overhear`.

    Args:
        report: From `conclude`.
        inputs: To search for the cause of a failure.
        uses_eps: Whether to warn of a true label whose probability was floored.
        subject: A prefix for messages, such as the name of a head.
        forgive_predictions: Only warn of invalid predictions, as of a run that diverged.
        advice: Words to use in place of the usual ones.
    """
    trace, heard = _listener.get((None, None))
    if heard is not None and trace == get_opaque_trace_state():
        floored = (report[1] & 1) * (_BITS[Caution.FLOOR] if uses_eps else 0)
        heard.append(jnp.stack([report[0], report[1] & ~1 | floored]))
        return
    if (fetched := report if isinstance(report, np.ndarray) else fetch(report)) is None:
        return
    status, bits = fetched.tolist()
    if status == Status.INVALID_INPUT:
        faults = [fault for fault in REFUSALS if bits & _BITS[fault]]
        error = refusal(faults[0]) if faults else find_cause(inputs)
        if not (forgive_predictions and error.argument == inputs.predictions.name):
            raise error.within(subject)
        warn(f"{subject}INVALID_INPUT: {error}", Status.INVALID_INPUT)
        return
    if bits:
        warn_of_cautions(bits, inputs.predictions.eps if uses_eps else None, subject, advice)
    warn_of(status, subject, advice)


def warn_of_cautions(
    bits: int, eps: float | None, subject: str = "", advice: Advice | None = None
) -> None:
    """Warns of a report's cautions, and of a floored true label if `eps` is given."""
    if bits & 1 and eps is not None:
        warn_of_floor(eps, subject)
        bits &= ~_BITS[Caution.FLOOR]
    for caution in Caution:
        if bits & _BITS[caution]:
            warn_of(caution, subject, advice)


def member(batch: T, index: Any) -> T:
    """One member of a pytree whose leaves are stacked along their first axis."""
    return jax.tree.map(lambda leaf: leaf[index], batch)
