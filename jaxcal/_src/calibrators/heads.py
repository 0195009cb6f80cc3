"""One Platt curve for each named output of a model."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import InputError
from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.calibrators import curves
from jaxcal._src.calibrators.platt import PLATT_EPS, Platt
from jaxcal._src.inputs import arguments, padding
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.inputs.predictions import require_binary
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.protocol.calibrator import Calibrator, fit_samples, traced

P = TypeVar("P", bound=Scores)
_Fitted = tuple[Platt, calls.Diagnostics]

# A batch is padded to its longest head. It may so grow by this factor, and by this many rows.
_GROWTH, _FREE_ROWS = 1.5, 2**15


def fit_heads(
    heads: Mapping[str, Sequence[Scores | Weights]],
    *,
    l2: Scalar = 1e-3,
    max_iter: Scalar = 100,
    smoothing: bool = False,
) -> dict[str, Platt]:
    """Fits a Platt curve, σ(a·logit(p) + b), to each named binary output of a model.

    Each is the exact optimum of `fit_platt`'s objective, with p clipped to [1e-6, 1 - 1e-6].
    Heads of similar length are solved together, so the cost grows with the total of their rows.

    Args:
        heads: Maps a name to `(y_true, y_pred)` or `(y_true, y_pred, sample_weight)`, as
            `fit_platt` takes them. Heads may differ in length.
        l2: The pull toward the identity, which keeps separable data finite.
        max_iter: The most passes over the data.
        smoothing: Use Platt's targets, (N₊ + 1)/(N₊ + 2) and 1/(N₋ + 2), for 1 and 0.

    Returns:
        Each head's `Platt`, in the order given. Errors and warnings name the head.

    References:
        Platt, "Probabilistic outputs for support vector machines and comparisons to regularized
        likelihood methods", 1999.

    Example:
        >>> curves = jaxcal.fit_heads({"act": ([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])})
        >>> print(curves["act"].items)
        4
    """
    inputs = {name: _read_head(name, head) for name, head in heads.items()}
    options = curves.options(l2, max_iter) | traced(smoothing=smoothing)
    fits: dict[str, _Fitted] = {}
    for names in _batches(inputs):
        batch = compiled(_fit_batch, _stack([inputs[name] for name in names]), options)
        fits.update(zip(names, _unstack(batch, len(names)), strict=True))
    for name, given in inputs.items():
        calls.announce(fits[name][1], given, subject=f"Head {name!r}: ")
    return {name: fits[name][0] for name in inputs}


def apply_head(
    calibration: Mapping[str, Calibrator] | None, name: str, y_pred: P, *, strict: bool = False
) -> jax.Array | P:
    """Calibrates the probabilities of one head (a named output of a model), if it has a calibrator.

    Args:
        calibration: From `fit_heads` or `load_calibration`, or None.
        name: The head.
        y_pred: Its probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        strict: Raise `KeyError` if the head has no calibrator.

    Returns:
        The calibrated probabilities in the shape given; with no calibrator, `y_pred` as it is.

    Example:
        >>> calibration = {"spam": jaxcal.Platt(2.0, 0.0)}
        >>> print(f"{jaxcal.apply_head(calibration, 'spam', 0.75):.2f}")
        0.90
        >>> jaxcal.apply_head(calibration, "tone", 0.75)
        0.75
    """
    if calibration and name in calibration:
        if not callable(calibration[name]):
            raise TypeError(f"Head {name!r} is not a calibrator. Read files by load_calibration.")
        return calibration[name](y_pred)
    if strict:
        raise KeyError(f"No calibrator for head {name!r}; there are {list(calibration or ())}.")
    return y_pred


def _read_head(name: str, head: Sequence[Any]) -> Inputs:
    try:
        if not isinstance(head, tuple | list) or len(head) not in (2, 3):
            raise TypeError("expected (y_true, y_pred) or (y_true, y_pred, sample_weight).")
        inputs = read_inputs(head[0], head[1], None, head[2] if head[2:] else None)
        require_binary(inputs.predictions, "A Platt curve")
    except InputError as error:
        raise error.within(f"Head {name!r}: ") from None
    except TypeError as error:
        raise TypeError(f"Head {name!r}: {error}") from None
    return inputs


def _rows(head: Inputs) -> int:
    return math.prod(head.predictions.sample_shape)


def _batches(inputs: Mapping[str, Inputs]) -> Iterator[list[str]]:
    """The names of heads that have one form and similar lengths, longest first."""
    forms: dict[Hashable, list[str]] = {}
    for name, head in sorted(inputs.items(), key=lambda item: -_rows(item[1])):
        form = jax.tree.structure(head._replace(weights=None)), head.is_soft, head.predictions.dtype
        forms.setdefault(form, []).append(name)
    for first, *others in forms.values():
        batch, total = [first], _rows(inputs[first])
        for name in others:
            rows = _rows(inputs[name])
            if (len(batch) + 1) * _rows(inputs[batch[0]]) > _GROWTH * (total + rows) + _FREE_ROWS:
                yield batch
                batch, total = [], 0
            batch.append(name)
            total += rows
        yield batch


def _stack(heads: list[Inputs]) -> Inputs:
    """Pads and stacks them: on the host if it can, which saves compiling a step for each."""
    if any(map(padding.stays_put, jax.tree.leaves(heads))):
        return compiled(_stack_with, heads, xp=jnp)
    return _stack_with(heads, xp=np)


def _stack_with(heads: list[Inputs], *, xp: Any) -> Inputs:
    size = padding.round_up(_rows(heads[0])) if xp is np else _rows(heads[0])

    def padded(head: Inputs) -> Inputs:
        shape, rows = head.predictions.sample_shape, _rows(head)

        def extend(x: Any) -> Any:
            x = xp.asarray(x).reshape(rows, *x.shape[len(shape) :])
            return xp.concatenate([x, xp.zeros((size - rows, *x.shape[1:]), x.dtype)])

        dtype = head.predictions.dtype
        weights = xp.asarray(1 if head.weights is None else head.weights, dtype)
        return jax.tree.map(extend, head._replace(weights=xp.broadcast_to(weights, shape)))

    return jax.tree.map(lambda *leaves: xp.stack(leaves), *map(padded, heads))


def _fit_batch(batch: Inputs, options: dict[str, jax.Array]) -> _Fitted:
    def fit(head: Inputs) -> _Fitted:
        samples = prepare(head)
        exact = fit_samples(samples, options, cls=Platt, fixed=(("guard", False),), eps=PLATT_EPS)
        return calls.conclude(exact, samples)

    return jax.vmap(fit)(batch)


def _unstack(batch: _Fitted, count: int) -> list[_Fitted]:
    if arguments.is_traced(batch):
        return [calls.member(batch, i) for i in range(count)]
    batch = jax.tree.map(fetch, batch)
    return jax.device_put([calls.member(batch, i) for i in range(count)])
