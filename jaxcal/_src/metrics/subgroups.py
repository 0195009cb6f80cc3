"""Any metric for each subgroup, on that subgroup's rows alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.base.table import Index, with_index
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import Inputs, read_groups, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.callables import Metric
from jaxcal._src.metrics.independence import independence_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank

T = TypeVar("T")

MOST_SUBGROUPS = 2**24
_GROWTH = 4  # How much more work than its rows need a tier may do.
_FREE_ROWS = 2**18  # Reading this many idle rows costs less than compiling another tier.
_NAMED = 5


class Tier(NamedTuple):
    """Some subgroups, taken from the largest down, and the rows that each is given room for."""

    subgroups: int
    rows: int


class _Found(NamedTuple):
    result: Any
    diagnostics: calls.Diagnostics
    status: jax.Array


def by_group(
    metric: Callable[..., T],
    by: Data,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    groups: Data = None,
    count: int | None = None,
) -> T:
    """A metric for each subgroup, at a cost that grows with the rows and not rows × subgroups.

    A subgroup that is empty, or too small for the metric to have a value, is NaN and spoils no
    other. For intervals, pass `functools.partial(jaxcal.bootstrap, key, metric)` as the metric.

    Args:
        metric: A function like `jaxcal.log_loss` that JAX can trace. It gets a subgroup's rows,
            filled up with rows of weight zero, so it must weigh them by `sample_weight`, and
            divide by the weights' sum and not by the number of rows.
        by: Each row's subgroup: a string, a number or any identifier that sorts.
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Weights, a boolean mask, `Counts` or `SamplingWeights`.
        groups: Identifiers of rows that are not independent, for a metric that takes `groups`.
            With several sample axes, it defaults to the first.
        count: The number of subgroups, if `by` holds integers from 0 to `count - 1`. It is needed
            when `by` is traced.

    Returns:
        The metric's result, in which every array has a first axis with one entry a subgroup. They
        are in the order of `np.unique(by)`, or from 0 to `count - 1`. It prints as a table, and
        `to_frame()` makes a `pandas.DataFrame`, unless it is a bare array with no names.

    Raises:
        InputError: If a row that counts has no subgroup. Under `jit` the result is NaN.
        TypeError: If the metric ignores `sample_weight`.

    References:
        Hébert-Johnson et al., "Multicalibration: Calibration for the (Computationally-
        Identifiable) Masses", ICML 2018, on why subgroups matter.

    Example:
        >>> site = ["south", "north", "south", "north"]
        >>> found = jaxcal.by_group(jaxcal.brier_score, site, [0, 1, 1, 0], [0.2, 0.6, 0.9, 0.5])
        >>> print(f"north {found[0]:.3f}, south {found[1]:.3f}")
        north 0.205, south 0.025
    """
    called = Metric.of(metric, y_pred)
    given, clustered = (y_true, y_pred, logits, sample_weight), called.takes_groups
    with called.precision():
        inputs = read_inputs(*given, groups=groups, clustered=clustered, tiled=True)
        return _run(called, by, inputs._replace(allows_infinite=called.allows_infinite), count)


def _run(metric: Metric, by: Data, inputs: Inputs, count: int | None) -> Any:
    rows = inputs.predictions.sample_shape
    if by is None:
        raise TypeError("by is None. Pass each row's subgroup.")
    if count is None and arguments.is_traced(by):
        raise arguments.bad_option("count", "is needed when by is traced: the number of subgroups.")
    if count is None:
        codes = read_groups(by, rows, "by")
        number = max(int(codes.max()) + 1, 1)
    else:
        number = arguments.count(count, "count", 1, MOST_SUBGROUPS)
        codes = read_groups(by, rows, "by", number)
    if arguments.is_traced(codes):
        tiers = _tiers_for_any(number, codes.size)
    else:
        tiers = _tiers_for(_sizes(codes, inputs, number))
    found, diagnostics = calls.execute(
        _by_group, inputs, calls.PerRow(codes), metric=metric, tiers=tiers
    )
    index, each = None if count else _names(by, codes), found.diagnostics.fetched()
    calls.announce(diagnostics, inputs, advice={} if each is None else _advice(each, index))
    return with_index(found.result, index)


def _names(by: Data, codes: np.ndarray) -> Index:
    """Each subgroup's identifier, from its first row."""
    values = arguments.as_identifiers(by, "by")
    values = values.reshape(values.shape[: codes.ndim] + (1,) * (codes.ndim - values.ndim))
    numbers, first = np.unique(codes, return_index=True)
    return tuple(np.broadcast_to(values, codes.shape).flat[first[numbers >= 0]].tolist())


def _sizes(codes: np.ndarray, inputs: Inputs, count: int) -> np.ndarray:
    """At most how many rows of each subgroup count. It refuses one that counts and has none."""
    if arguments.is_traced(inputs.weights):
        return np.bincount(codes[codes >= 0], minlength=count)
    mask = np.broadcast_to(inputs.weights is None or np.asarray(inputs.weights) != 0, codes.shape)
    if (bad := np.argwhere(mask & (codes < 0))).size:
        row = int(bad[0, 0]) if codes.ndim == 1 else tuple(bad[0].tolist())
        raise InputError(
            f"by is missing, or not from 0 to count - 1, in row {row}. Give that row a subgroup, "
            "or sample_weight 0.",
            argument="by",
            fault=Fault.MISSING_GROUP,
            row=row,
        )
    return np.bincount(codes[mask], minlength=count)


def _tiers_for(sizes: np.ndarray) -> tuple[Tier, ...]:
    """As few tiers as keep the work within a few times the rows, since each compiles the metric."""
    sizes, tiers = np.sort(sizes)[::-1], []
    allowed = max(_GROWTH * int(sizes.sum()), _FREE_ROWS)
    while sizes.size:
        # Sizes are rounded up to a power of two, so that similar calls share a program.
        room = 1 << (max(int(sizes[0]), 2) - 1).bit_length()
        fits = sizes.size * room <= allowed or room == 2
        taken = sizes.size if fits else max(allowed // room, np.sum(sizes * _GROWTH > room))
        tiers.append(Tier(int(taken), room))
        sizes = sizes[taken:]
    return tuple(tiers)


def _tiers_for_any(count: int, rows: int) -> tuple[Tier, ...]:
    """Tiers for sizes not yet known: the j-th largest subgroup has at most 1 / j of the rows."""
    if not arguments.is_fixed((rows,)):
        return (Tier(count, rows),)
    tiers, done = [], 0
    while done < count:
        room = max(rows // (done + 1), 2)
        taken = min(count - done, max(_GROWTH * rows, _FREE_ROWS) // room)
        tiers.append(Tier(taken, room))
        done += taken
    return tuple(tiers)


def _by_group(
    samples: Samples, codes: jax.Array, *, metric: Metric, tiers: tuple[Tier, ...]
) -> calls.Flagged:
    count, axes = sum(tier.subgroups for tier in tiers), samples.weights.ndim
    codes, weights = codes.ravel(), samples.weights.ravel()
    counted = (weights > 0) & (codes >= 0)
    sizes = jnp.zeros(count, jnp.int32).at[codes].add(counted.astype(jnp.int32))
    place = lax.iota(jnp.int32, codes.size)
    order = rank(codes.astype(jnp.float32), None, place, counted.astype(jnp.float32)).outcomes
    starts = jnp.cumsum(sizes) - sizes

    def measure(subgroup: jax.Array, room: int) -> tuple[Any, calls.Diagnostics]:
        offset = lax.iota(jnp.int32, room)
        inside = offset < sizes[subgroup]
        index = order.at[starts[subgroup] + offset].get(mode="clip")

        def take(x: jax.Array) -> jax.Array:
            return x.reshape(codes.size, *x.shape[axes:]).at[index].get(mode="promise_in_bounds")

        own = samples._replace(
            labels=take(samples.labels),
            raw=samples.raw.map_rows(take).keep(inside),
            weights=jnp.where(inside, take(samples.weights), 0),
            groups=None if samples.groups is None else take(samples.groups),
        )
        result, found = metric(own) if own.groups is None else metric(own, groups=own.groups)
        flags: calls.Flags = {}
        if metric.takes_groups:
            flags[Caution.FEW_GROUPS] = _has_few_groups(own)
        # An empty subgroup has nothing to warn of.
        status = found.status * inside[0]
        has_value = inside[0] & (status != Status.INVALID_INPUT)
        flags = {flag: holds & has_value for flag, holds in flags.items()}
        return calls.nan_unless(has_value, result), calls.Diagnostics.of(status, flags)

    ranking = jnp.arange(count) if len(tiers) == 1 else jnp.argsort(-sizes)
    members = jnp.split(ranking, np.cumsum([tier.subgroups for tier in tiers])[:-1])
    # One at a time, since a metric such as `bootstrap` may need much memory for few rows.
    parts = [
        lax.map(functools.partial(measure, room=tier.rows), numbers)
        for numbers, tier in zip(members, tiers, strict=True)
    ]
    joined = jax.tree.map(lambda *xs: jnp.concatenate(xs), *parts)
    if len(tiers) > 1:
        joined = calls.member(joined, jnp.zeros_like(ranking).at[ranking].set(jnp.arange(count)))
    result, each = joined
    refused = each.status == Status.INVALID_INPUT
    flags = each.merged().flags | {
        Caution.FAILED_FITS: jnp.any(refused),
        Fault.MISSING_GROUP: jnp.any((weights > 0) & (codes < 0)),
        # The metrics that take groups are the tests and intervals.
        Fault.WEIGHT_KIND: samples.is_ambiguous & metric.takes_groups & jnp.any(refused),
    }
    status = jnp.max(jnp.where(refused, Status.OK, each.status))
    return calls.Flagged(_Found(metric.narrowed(result), each, status), flags)


def _has_few_groups(samples: Samples) -> jax.Array:
    """Whether an interval or a test on a subgroup's rows would warn so."""
    groups = read_groups(samples.groups, samples.weights.shape)
    return independence_of(samples._replace(groups=groups)).flags[Caution.FEW_GROUPS]


def _advice(each: calls.Diagnostics, index: Index) -> calls.Advice:
    """Words that name the subgroups at fault: by their identifiers, or by number."""

    def name(code: int) -> str:
        return str(code) if index is None else repr(index[code])

    def listed(holds: Any) -> str:
        found = np.flatnonzero(holds)
        more = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
        return f"subgroup{'s' * (len(found) > 1)} {', '.join(map(name, found[:_NAMED]))}{more}"

    advice: calls.Advice = {}
    statuses, refused = each.status, each.status == Status.INVALID_INPUT
    if fits := [Status(x) for x in np.unique(statuses)[::-1] if 0 < x < Status.INVALID_INPUT]:
        first = listed(statuses == fits[0])
        others = "".join(f", and as {x.name} in {listed(statuses == x)}" for x in fits[1:])
        advice[fits[0]] = f"a fit ended so in {first}{others}. They may be too small."
    if np.any(few := each.flags.get(Caution.FEW_GROUPS, False)):
        advice[Caution.FEW_GROUPS] = (
            f"intervals and p-values are not reliable in {listed(few)}, with too few rows or "
            "groups."
        )
    if np.any(refused):
        advice[Caution.FAILED_FITS] = (
            f"the metric has no value in {listed(refused)}, as with one outcome or too few "
            "rows, and is NaN there."
        )
    return advice
