"""Cross-validation of JAX models: all folds and configurations in one compiled program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, PartitionSpec

from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status, warn
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_weights
from jaxcal._src.passes import calls, faults
from jaxcal._src.resampling.folds import all_folds_used, assign_folds, held_out, read_folds
from jaxcal._src.selection import bias
from jaxcal._src.selection.bias import BootstrapEstimate, TibshiraniEstimate


class CrossValidation(NamedTuple):
    """The result of `cross_validate`.

    Attributes:
        best: The index of the configuration with the best mean over the folds.
        best_config: That configuration.
        cv_loss: That mean, which is optimistic.
        corrected_loss: The bootstrap's estimate of the winner's loss on new data.
        tibshirani: Tibshirani's estimate, in full.
        bootstrap: The bootstrap's, in full. With groups, it resamples folds, not rows.
        fold_losses: `(folds, configs)` mean losses on the rows held out.
        train_losses: `(folds, configs)` mean losses on the rows fitted.
        out_of_fold_losses: `(n, configs)` losses, each from the fit that held its row out.
        folds: Each row's fold number.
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
    folds: int
    batch_size: int | None
    mesh: Mesh | None
    draws: int
    grouped: bool


def cross_validate(
    key: jax.Array,
    fit: Callable[[Any, Any, Any, jax.Array], Any],
    loss: Callable[[Any, Any, Any], jax.Array],
    configs: Any,
    X: Any,
    y: Any,
    folds: Data = 5,
    *,
    sample_weight: Data = None,
    shuffle: bool = True,
    stratify: Data = None,
    groups: Data = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    draws: int = 1000,
    confidence: float = 0.95,
    higher_is_better: bool = False,
) -> CrossValidation:
    """Cross-validates every configuration, and corrects the optimism of picking the best.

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
        groups: A group for each row, to keep within one fold.
        batch_size: How many configurations a device fits at once, each on all folds. By default,
            all of them.
        mesh: Devices to spread the configurations over.
        draws: As in `bootstrap_bias`.
        confidence: As in `bootstrap_bias`.
        higher_is_better: Whether `loss` is a score to maximise.
    """
    configs, _ = _read_stacked(configs, "configs")
    (X, y), n = _read_stacked((X, y), "X and y")
    weights = read_weights(sample_weight, (n,))
    fold, count = read_folds(folds, n)
    fold_key, draw_key = _split(key)
    if fold is None:
        mask = None if weights is None else jnp.broadcast_to(weights != 0, (n,))
        fold = assign_folds(
            fold_key if shuffle else None, n, count, stratify=stratify, groups=groups, mask=mask
        )
    elif stratify is not None or groups is not None:
        raise ValueError("stratify and groups shape new folds, but the folds are given.")
    if batch_size is not None:
        batch_size = arguments.count(batch_size, "batch_size")
    draws = bias.check_draws(draws, confidence)
    plan = _Plan(fit, loss, count, batch_size, mesh, draws, groups is not None)
    result, folds_used, failed = compiled(
        _run, draw_key, configs, (X, y), weights, fold, confidence, higher_is_better, plan=plan
    )
    if calls.fetch(result.status) == Status.INVALID_INPUT:
        empty = f"Some of the {count} folds have no row of positive weight. Use fewer folds."
        broken = "Every configuration gave a NaN or an infinite loss. Check X and y for NaN."
        raise ValueError(bias.weight_problem(weights, n) or (broken if folds_used else empty))
    if failures := calls.fetch(failed):
        warn(f"{failures} configurations gave a NaN or an infinite loss, and could not win.")
    return result


@jax.jit
def _split(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(key))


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
            raise ValueError(f"An integer in {name} needs 64 bits. Rescale it, or enable x64.")
        return array

    tree = jax.tree.map(convert, tree, is_leaf=is_numbers)
    shapes = [leaf.shape for leaf in jax.tree.leaves(tree)]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"The arrays of {name} must share a non-empty first axis, got {shapes}. Stack the "
            "values, as in {'a': [1, 2]} for [{'a': 1}, {'a': 2}]."
        )
    return tree, lengths.pop()


def _run(
    key: jax.Array,
    configs: Any,
    data: Any,
    weights: Any,
    fold: jax.Array,
    confidence: Any,
    higher_is_better: Any,
    plan: _Plan,
) -> tuple[CrossValidation, jax.Array, jax.Array]:
    w = jnp.broadcast_to(jnp.asarray(1 if weights is None else weights, float), fold.shape)
    evaluate = functools.partial(_evaluate, plan)
    if plan.mesh is not None:
        evaluate = functools.partial(_spread, evaluate, plan.mesh)
    fold_losses, train_losses, by_row = (x.T for x in evaluate(configs, (data, w, fold)))
    tibshirani = bias.tibshirani(fold_losses, higher_is_better)
    # Rows of one group are not independent, so grouped data are resampled by fold.
    rows, counted = (fold_losses, None) if plan.grouped else (by_row, w)
    bootstrap = bias.bootstrap(key, rows, counted, confidence, higher_is_better, draws=plan.draws)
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
        fold,
        jnp.maximum(tibshirani.status, bootstrap.status),
    )
    folds_used = all_folds_used(fold, plan.folds, w > 0)
    result = calls.void_unless(folds_used & ~faults.any_of(faults.weight_faults(w)).any(), result)
    failed = jnp.sum(~jnp.all(jnp.isfinite(fold_losses), axis=0))
    return result._replace(best_config=calls.member(configs, result.best)), folds_used, failed


def _evaluate(plan: _Plan, configs: Any, shared: Any) -> tuple[jax.Array, ...]:
    """For each configuration: its fold losses, training losses and out-of-fold losses."""
    data, w, fold = shared
    masks = held_out(fold, plan.folds)

    def only(rows: jax.Array) -> Any:
        def overwrite(x: jax.Array) -> jax.Array:
            return jnp.where(rows.reshape(-1, *[1] * (x.ndim - 1)), x, x[jnp.argmax(rows)][None])

        return jax.tree.map(overwrite, data)

    def one_fit(config: Any, mask: jax.Array) -> tuple[jax.Array, ...]:
        fitting, scoring = jnp.where(mask, 0, w), jnp.where(mask, w, 0)
        losses = plan.loss(plan.fit(config, *only(fitting > 0), fitting), *only(w > 0))
        if jnp.shape(losses) != w.shape:
            raise ValueError(
                f"loss must return one value a row, shape {w.shape}, got {jnp.shape(losses)}."
            )
        losses = losses.astype(arguments.float_type(losses))
        means = (jnp.sum(jnp.where(v > 0, v * losses, 0)) / jnp.sum(v) for v in (scoring, fitting))
        return *means, losses

    def one_config(config: Any) -> tuple[jax.Array, ...]:
        held, fitted, by_row = jax.vmap(one_fit, in_axes=(None, 0))(config, masks)
        return held, fitted, jnp.where(w > 0, faults.pick(by_row.T, fold), 0)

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
