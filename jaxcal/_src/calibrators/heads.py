"""One Platt curve for each named output of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.sharding import compiled
from jaxcal._src.calibrators import curves
from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.platt import PLATT_EPS, Platt
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import require_binary
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.solvers.logistic import Problem


def fit_heads(
    heads: Mapping[str, Sequence[Data]],
    *,
    l2: Any = 1e-3,
    max_iter: Any = 100,
    smoothing: bool = False,
) -> dict[str, Platt]:
    """Fits a Platt curve for each head, all in one vmapped solve.

    Args:
        heads: Maps a name to `(y_true, y_pred)` or `(y_true, y_pred, sample_weight)`. Heads may
            differ in length.
        l2: As in `fit_platt`.
        max_iter: As in `fit_platt`.
        smoothing: As in `fit_platt`.

    Example:
        >>> curves = jaxcal.fit_heads({"act": ([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])})
        >>> print(curves["act"].items)
        4
    """
    inputs = [_read_head(name, head) for name, head in heads.items()]
    if not inputs:
        return {}
    options = smoothing, arguments.number(l2, "l2", allow_zero=True)
    results = compiled(_pad_and_solve, inputs, *options, arguments.number(max_iter, "max_iter"))
    for name, given, (_, report) in zip(heads, inputs, results, strict=True):
        calls.announce(report, given, uses_eps=True, subject=f"Head {name!r}: ")
    return {name: curve for name, (curve, _) in zip(heads, results, strict=True)}


def apply_head(
    calibration: Mapping[str, Calibrator] | None, name: str, y_pred: Data, *, strict: bool = False
) -> Any:
    """Calibrates the probabilities of one head.

    Args:
        calibration: From `fit_heads` or `load_calibration`, or None.
        name: The head.
        y_pred: Its probabilities.
        strict: Raise `KeyError` if the head has no calibrator. By default `y_pred` then comes
            back as it is.
    """
    if calibration and name in calibration:
        if not callable(calibration[name]):
            raise TypeError(f"Head {name!r} is not a calibrator. Read files by load_calibration.")
        return calibration[name](y_pred)
    if strict:
        raise KeyError(f"No calibrator for head {name!r}; there are {list(calibration or ())}.")
    return y_pred


def _read_head(name: str, head: Sequence[Data]) -> Inputs:
    try:
        if not isinstance(head, tuple | list) or len(head) not in (2, 3):
            raise TypeError("expected (y_true, y_pred) or (y_true, y_pred, sample_weight).")
        inputs = read_inputs(head[0], head[1], None, head[2] if head[2:] else None, PLATT_EPS)
        require_binary(inputs.predictions, "A Platt curve")
    except (TypeError, ValueError) as error:
        raise type(error)(f"Head {name!r}: {error}") from None
    return inputs


def _pad_and_solve(
    inputs: list[Inputs], smoothing: Any, l2: Any, max_iter: Any
) -> list[tuple[Platt, jax.Array]]:
    heads = [prepare(given) for given in inputs]
    longest = max(head.weights.size for head in heads)

    def padded(problem: Problem) -> Problem:
        return jax.tree.map(
            lambda x: jnp.pad(x, (0, longest - len(x))) if jnp.ndim(x) else x, problem
        )

    members = [(padded(curves.pose(head, l2, smoothing)), head.total, head.valid) for head in heads]
    batch = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    a, b, status = jax.vmap(curves.solve, (0, 0, None))(batch[0], batch[2], max_iter)
    fits = Platt(a, b, jnp.round(batch[1]).astype(jnp.int32), status)
    return [calls.conclude(calls.member(fits, i), head) for i, head in enumerate(heads)]
