"""Cross-validation of JAX models: all folds and configurations in one compiled program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, PartitionSpec

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Caution, Status, warn
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import are_repeats, kind_of, read_weights
from jaxcal._src.inputs.wrappers import Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.diagnosis import refusal
from jaxcal._src.resampling.cross_fitting import cross_fit
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import (
    Folds,
    SharedFolds,
    assign_folds,
    read_folds,
    read_group_codes,
)
from jaxcal._src.selection import bias
from jaxcal._src.selection.bias import BootstrapEstimate, TibshiraniEstimate
from jaxcal._src.selection.independence import check_groups, check_weights


class CrossValidation(NamedTuple):
    """The result of `cross_validate`.

    Attributes:
        best: The index of the configuration with the best mean over the folds.
        best_config: That configuration.
        cv_loss: That mean, which is optimistic.
        corrected_loss: The bootstrap's estimate of the winner's loss on new data.
        tibshirani: Tibshirani's estimate, in full.
        bootstrap: The bootstrap's, in full. With groups, it resamples whole groups.
        fold_losses: `(folds, configs)` mean losses on the rows held out.
        train_losses: `(folds, configs)` mean losses on the rows fitted.
        out_of_fold_losses: `(n, configs)` losses, each from the fit that held its row out.
        folds: Each row's fold number. With `Counts`, the `(folds, n)` shares of its repeats.
        status: `INVALID_INPUT` for bad weights, an empty fold or no finite configuration.
    """

    best: jax.Array
    best_config: Any
    cv_loss: jax.Array
    corrected_loss: jax.Array
    tibshirani: TibshiraniEstimate
    bootstrap: BootstrapEstimate
    fold_losses: jax.Array
    train_losses: jax.Array
    out_of_fold_losses: jax.Array
    folds: jax.Array
    status: jax.Array


class _Plan(NamedTuple):
    fit: Callable[..., Any]
    loss: Callable[..., jax.Array]
    batch_size: int | None
    mesh: Mesh | None
    draws: int


def cross_validate(
    key: jax.Array,
    fit: Callable[[Any, Any, Any, jax.Array], Any],
    loss: Callable[[Any, Any, Any], jax.Array],
    configs: Any,
    X: Any,
    y: Any,
    folds: Data = 5,
    *,
    sample_weight: Weights = None,
    shuffle: bool = True,
    stratify: Data = None,
    groups: Data = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    draws: int = 1000,
    confidence: Scalar = 0.95,
    higher_is_better: bool = False,
) -> CrossValidation:
    """Cross-validates every configuration, and corrects the optimism of picking the best.

    All folds and configurations are one compiled program. The corrections are those of
    `bootstrap_bias` and `tibshirani_bias`.

    Args:
        key: A PRNG key, for the folds and the bootstrap.
        fit: `fit(config, X, y, sample_weight) -> params`, pure. Held-out rows have weight zero,
            and are overwritten by a fitting row so that they cannot leak. It is compiled in, as
            `loss` is: pass the same objects each time.
        loss: `loss(params, X, y) -> (n,)`, a loss for each row.
        configs: A pytree of arrays, with one configuration for each index of their first axis.
        X: An array, or a dict or tuple of arrays, with `n` rows.
        y: Likewise, or None.
        folds: A number of folds, a fold number for each row, or `(folds, n)` boolean masks of the
            rows held out.
        sample_weight: Weights or a boolean mask.
        shuffle: Whether to shuffle the rows before they are dealt into folds.
        stratify: A class for each row, to spread evenly over the folds.
        groups: An identifier for each row. A group stays in one fold, and is resampled whole.
        batch_size: How many configurations a device fits at once, each on all folds. By default,
            all of them.
        mesh: Devices to spread the configurations over.
        draws: As in `bootstrap_bias`.
        confidence: As in `bootstrap_bias`.
        higher_is_better: Whether `loss` is a score to maximise.

    Returns:
        A `CrossValidation`.

    References:
        Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
        efficient and accurate cross-validation", Machine Learning, 2018.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> def fit(shrinkage, X, y, weights):
        ...     return shrinkage * (y @ weights) / weights.sum()
        >>> def loss(level, X, y):
        ...     return (y - level) ** 2
        >>> y = np.linspace(4, 6, 20)
        >>> result = jaxcal.cross_validate(jax.random.key(0), fit, loss, [0.5, 1.0, 2.0], None, y)
        >>> print(result.best_config, result.fold_losses.shape)
        1.0 (5, 3)
    """
    configs, _ = _read_stacked(configs, "configs")
    (X, y), n = _read_stacked((X, y), "X and y")
    weights, split = read_weights(sample_weight, (n,)), read_folds(folds, (n,))
    codes, (fold_key, draw_key) = read_group_codes(groups, n, weights), compiled(_split, key)
    dealer = fold_key if shuffle and split.numbers is None else None
    if split.numbers is None:
        mask = None if weights is None else jnp.broadcast_to(weights.astype(bool), (n,))
        options = {"stratify": stratify, "groups": codes, "mask": mask}
        numbers = assign_folds(dealer, n, split.count, **options)
        split = Folds(numbers, split.count)
    elif stratify is not None:
        raise arguments.bad_option("stratify", "shapes new folds, but the folds are given.")
    if are_repeats(kind_of(sample_weight, weights), codes):
        split = compiled(_shared, split, weights, dealer)
    if batch_size is not None:
        batch_size = arguments.count(batch_size, "batch_size")
    plan = _Plan(fit, loss, batch_size, mesh, check_draws(draws, confidence))
    shared = (X, y), weights, split, codes
    result, sound, failed = compiled(
        _run, draw_key, configs, *shared, confidence, higher_is_better, plan=plan
    )
    if (status := calls.fetch(result.status)) is None:
        return result
    if status == Status.INVALID_INPUT:
        check_weights(weights, n)
        if not calls.fetch(sound):
            raise refusal(Fault.FOLDS)
        message = "Every configuration gave a NaN or an infinite loss. Check X and y for NaN."
        raise InputError(message, argument="configs", fault=Fault.NOT_FINITE)
    check_groups(codes, weights)
    if failures := calls.fetch(failed):
        message = f"{failures} configurations gave a NaN or an infinite loss, and could not win."
        warn(message, Caution.FAILED_FITS)
    return result


def _split(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(key))


def _shared(folds: Folds, counts: jax.Array, key: jax.Array | None) -> Folds:
    return SharedFolds.of(folds, jnp.broadcast_to(counts.astype(float), folds.numbers.shape), key)


def _read_stacked(tree: Any, name: str) -> tuple[Any, int]:
    """Makes arrays of the leaves, and of lists of numbers, and returns their shared length."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(x) or is_numbers(x) for x in node)

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf
        array = arguments.as_array(leaf, name)
        shrinks = array.dtype.kind in "iu" and arguments.loses_precision(array)
        if shrinks and (arguments.narrowed(array) != array).any():
            message = f"An integer in {name} needs 64 bits. Rescale it, or enable x64."
            raise InputError(message, argument=name, fault=Fault.UNSUPPORTED)
        return array

    tree = jax.tree.map(convert, tree, is_leaf=is_numbers)
    shapes = [leaf.shape for leaf in jax.tree.leaves(tree)]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(
            f"The arrays of {name} must share a non-empty first axis, got {shapes}. Stack the "
            "values, as in {'a': [1, 2]} for [{'a': 1}, {'a': 2}].",
            argument=name,
            fault=Fault.SHAPE,
        )
    return tree, lengths.pop()


def _run(
    key: jax.Array,
    configs: Any,
    data: Any,
    weights: Any,
    folds: Folds,
    groups: jax.Array | None,
    confidence: Any,
    higher_is_better: Any,
    plan: _Plan,
) -> tuple[CrossValidation, jax.Array, jax.Array]:
    w = jnp.broadcast_to(jnp.asarray(1 if weights is None else weights, float), folds.numbers.shape)
    evaluate = functools.partial(_evaluate, plan)
    if plan.mesh is not None:
        evaluate = functools.partial(_spread, evaluate, plan.mesh)
    fold_losses, train_losses, by_row = (x.T for x in evaluate(configs, (data, w, folds)))
    tibshirani = bias.tibshirani(fold_losses, higher_is_better)
    bootstrap = bias.bootstrap(
        key,
        by_row,
        w,
        groups,
        confidence,
        higher_is_better,
        draws=plan.draws,
        repeats=folds.has_repeats,
    )
    result = CrossValidation(
        tibshirani.best,
        None,
        tibshirani.cv_loss,
        bootstrap.corrected_loss,
        tibshirani,
        bootstrap,
        fold_losses,
        train_losses,
        by_row,
        folds.assignment,
        jnp.maximum(tibshirani.status, bootstrap.status),
    )
    sound = folds.are_sound(w > 0, groups)
    result = calls.nan_unless(sound & (bootstrap.status == Status.OK), result)
    failed = jnp.sum(~jnp.all(jnp.isfinite(fold_losses), axis=0))
    return result._replace(best_config=calls.member(configs, result.best)), sound, failed


def _evaluate(plan: _Plan, configs: Any, shared: Any) -> tuple[jax.Array, ...]:
    """For each configuration: its fold losses, training losses and out-of-fold losses."""
    data, w, folds = shared

    def only(rows: jax.Array) -> Any:
        def overwrite(x: jax.Array) -> jax.Array:
            return jnp.where(rows.reshape(-1, *[1] * (x.ndim - 1)), x, x[jnp.argmax(rows)][None])

        return jax.tree.map(overwrite, data)

    def one_fit(config: Any, fitting: jax.Array, scoring: jax.Array) -> tuple[jax.Array, ...]:
        losses = plan.loss(plan.fit(config, *only(fitting > 0), fitting), *only(w > 0))
        if jnp.shape(losses) != w.shape:
            message = f"loss must return one value a row, shape {w.shape}, got {jnp.shape(losses)}."
            raise InputError(message, argument="loss", fault=Fault.SHAPE)
        losses = losses.astype(arguments.float_type(losses))
        means = (jnp.sum(jnp.where(v > 0, v * losses, 0)) / jnp.sum(v) for v in (scoring, fitting))
        return *means, losses

    def one_config(config: Any) -> tuple[jax.Array, ...]:
        held, fitted, by_row = cross_fit(functools.partial(one_fit, config), w, folds)
        own = folds.out_of_fold(lambda x: jnp.take_along_axis(by_row, x[None], 0, mode="clip")[0])
        return held, fitted, jnp.where(w > 0, own, 0)

    count = len(jax.tree.leaves(configs)[0])
    if plan.batch_size is None or plan.batch_size >= count:
        return jax.vmap(one_config)(configs)
    return lax.map(one_config, configs, batch_size=plan.batch_size)


def _spread(evaluate: Any, mesh: Mesh, configs: Any, shared: Any) -> tuple[jax.Array, ...]:
    """Gives each device an equal share of the configurations, repeating the last to fill up."""
    mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    count = len(jax.tree.leaves(configs)[0])
    padded = calls.member(configs, jnp.minimum(jnp.arange(count + -count % mesh.size), count - 1))
    split = PartitionSpec(mesh.axis_names)
    spread = jax.shard_map(
        evaluate, mesh=mesh, in_specs=(split, PartitionSpec()), out_specs=split, check_vma=False
    )
    return tuple(x[:count] for x in spread(padded, shared))
