"""The one way in: checks inputs, runs a kernel, and turns failure into NaN, error or warning."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled, compiled_sooner, fetch
from jaxcal._src.base.status import Caution, Status, warn, warn_of
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.arguments import is_traced
from jaxcal._src.inputs.handing import call_with
from jaxcal._src.inputs.padding import PerRow
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes.diagnosis import describe, find_cause, first_rows, refusal
from jaxcal._src.passes.faults import prepare
from jaxcal._src.passes.shortcut import with_fallback

__all__ = ["PerRow", "call_with", "describe", "fetch", "find_cause", "first_rows"]

T = TypeVar("T")

_FEW = 2**16  # Scores.

Flags = dict[Any, Any]
"""Maps a `Caution`, or a `Fault` among `diagnosis.REFUSALS`, to whether it holds."""

Advice = dict[Status | Caution, str]
"""A call's own words for some of its warnings."""


class Flagged(NamedTuple):
    """A kernel's result, with a boolean for each caution that a call outside `jit` should give.

    A `Fault` that holds makes the input invalid, as one outcome does for an AUC.
    """

    result: Any
    cautions: Flags


class Diagnostics(Record):
    """A status and flags, returned beside a result. They are one array, to be fetched at once.

    Attributes:
        table: On its last axis, the status and then 0 or 1 for each of `keys`.
        keys: The cautions and faults that the kernel looked for.
    """

    table: jax.Array
    keys: tuple[Caution | Fault, ...] = static()

    @classmethod
    def of(cls, status: Any, flags: Flags) -> "Diagnostics":
        columns = [jnp.asarray(x, jnp.int32) for x in (status, *flags.values())]
        return cls(jnp.stack(jnp.broadcast_arrays(*columns), axis=-1), tuple(flags))

    @property
    def status(self) -> jax.Array:
        return self.table[..., 0]

    @property
    def flags(self) -> Flags:
        return {key: self.table[..., at] > 0 for at, key in enumerate(self.keys, 1)}

    def merged(self) -> "Diagnostics":
        """The diagnostics of a batch as one: the most serious status, and every flag."""
        return Diagnostics(self.table.max(axis=tuple(range(self.table.ndim - 1))), self.keys)

    def fetched(self) -> "Diagnostics | None":
        """The same on the host, or None if they are being traced."""
        table = fetch(self.table)
        return None if table is None else Diagnostics(table, self.keys)


def run(kernel: Callable[..., Any], inputs: Inputs, *args: Any, **options: Any) -> Any:
    """Computes `kernel(samples, *args, **options)` under the failure rules.

    `args` are traced and `options` are static. Host inputs are padded, so mark any argument or
    result with one entry a sample as `PerRow`. The option `shortcut` is a function of the
    unchecked inputs that gives the result, and whether it is right and needs no warning.
    """
    result, diagnostics = execute(kernel, inputs, *args, **options)
    announce(diagnostics, inputs)
    return result


def execute(
    kernel: Callable[..., Any], inputs: Inputs, *args: Any, **options: Any
) -> tuple[Any, Diagnostics]:
    """Like `run`, but returns the diagnostics for the caller to `announce`."""
    padded, args = padding.pad(inputs, args)
    stored = not isinstance(inputs.predictions.values, jax.core.Tracer)
    if options.get("shortcut") and not is_traced(inputs):
        # Outside `jit`, the full path is compiled only if it is needed.
        result, is_right = compiled(options["shortcut"], padded)
        if not is_traced(is_right):
            if fetch(is_right):
                return result, Diagnostics(np.zeros(1, np.int32), ())  # type: ignore[arg-type]
            del options["shortcut"]
    call = compiled_sooner if stored and math.prod(padded.predictions.shape) <= _FEW else compiled
    result, diagnostics = call(_execute, padded, args, kernel=kernel, stored=stored, **options)
    return padding.trim(result, inputs.predictions.sample_shape, padded is not inputs), diagnostics


def _execute(
    inputs: Inputs, args: Any, *, kernel: Any, stored: bool, shortcut: Any = None, **options: Any
) -> tuple[Any, Diagnostics]:
    def checked(inputs: Inputs) -> tuple[Any, Diagnostics]:
        samples = prepare(inputs, is_stored=stored)
        return conclude(kernel(samples, *args, **options), samples)

    def fast(inputs: Inputs, zeros: tuple[Any, Diagnostics]) -> tuple[Any, jax.Array]:
        result, is_right = shortcut(inputs)
        return (result, zeros[1]), is_right

    return checked(inputs) if shortcut is None else with_fallback(fast, checked, inputs)


def conclude(result: Any, samples: Samples) -> tuple[Any, Diagnostics]:
    """Makes the result of invalid input NaN, and gathers its diagnostics."""
    result, flags = result if isinstance(result, Flagged) else (result, {})
    # A broken rule of the input layer comes before any that the kernel found.
    faults = {key: holds & samples.valid for key, holds in flags.items() if isinstance(key, Fault)}
    valid = functools.reduce(lambda valid, holds: valid & ~holds, faults.values(), samples.valid)
    result = nan_unless(valid, result)
    status = jnp.where(valid, status_of(result), Status.INVALID_INPUT)
    return result, Diagnostics.of(status, flags | faults)


def is_status(path: Any) -> bool:
    """Whether a pytree's leaf at this key path is a status."""
    return jax.tree_util.keystr(path[-1:], simple=True) == "status"


def status_of(result: Any) -> jax.Array:
    """The status of a result, or `OK` if it has none."""
    fields = result if isinstance(result, dict) else {"status": getattr(result, "status", 0)}
    return jnp.asarray(fields.get("status", 0), jnp.int32)


def nan_unless(valid: jax.Array, result: T) -> T:
    """Unless `valid`, makes floats and their gradients NaN and every status `INVALID_INPUT`."""

    def spoil(path: Any, leaf: jax.Array) -> jax.Array:
        if is_status(path):
            return jnp.where(valid, leaf, Status.INVALID_INPUT).astype(jnp.int32)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf * jnp.where(valid, 1, jnp.nan).astype(leaf.dtype)
        return leaf

    return jax.tree.map_with_path(spoil, result)


def announce(
    diagnostics: Diagnostics,
    inputs: Inputs,
    *,
    subject: str = "",
    forgive_predictions: bool = False,
    advice: Advice | None = None,
) -> None:
    """Raises or warns as the diagnostics demand. When they are traced, it does nothing.

    Args:
        diagnostics: From `conclude`.
        inputs: To search for the cause of a failure.
        subject: A prefix for messages, such as the name of a head.
        forgive_predictions: Only warn of invalid predictions, as of a run that diverged.
        advice: Words to use in place of the usual ones.
    """
    if (table := fetch(diagnostics.table)) is None:
        return
    status, *holds = table.tolist()
    flags: list[Any] = list(itertools.compress(diagnostics.keys, holds))
    if status == Status.INVALID_INPUT:
        faults = [flag for flag in flags if isinstance(flag, Fault)]
        error = refusal(faults[0]) if faults else find_cause(inputs)
        if not (forgive_predictions and error.argument == inputs.predictions.name):
            raise error.within(subject)
        warn(f"{subject}INVALID_INPUT: {error}", Status.INVALID_INPUT)
        return
    for cause in (*flags, status):
        warn_of(cause, subject, advice)


def member(batch: T, index: Any) -> T:
    """One member of a pytree whose leaves are stacked along their first axis."""
    return jax.tree.map(lambda leaf: leaf[index], batch)
