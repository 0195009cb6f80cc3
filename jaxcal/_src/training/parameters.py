"""Keeping a model's parameters as they were given."""

import functools
from numbers import Number
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.sharding import fetch
from jaxcal._src.inputs.arguments import is_traced

Params = TypeVar("Params")


def copy(params: Params) -> Params:
    """A copy that nothing can donate or change. Host values stay there, at their own precision."""

    def one(path: Any, leaf: Any) -> Any:
        if _is_constant(leaf) or isinstance(leaf, Number | np.generic):
            return leaf
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        if isinstance(leaf, jax.Array) or hasattr(leaf, "__jax_array__"):
            return jnp.copy(leaf)
        raise TypeError(
            f"params{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, which cannot be "
            "kept. Pass a pytree of JAX or NumPy arrays, such as eqx.filter(model, eqx.is_array) "
            "or nnx.state(model)."
        )

    return jax.tree.map_with_path(one, params)


def choose(is_better: jax.Array, new: Params, old: Params) -> Params:
    """A copy of `new` if it is better, and otherwise `old`."""
    jax.tree.map(_check_alike, new, old)
    if is_traced(is_better):
        return jax.tree.map(functools.partial(_select, is_better), copy(new), old)
    return copy(new) if fetch(is_better) else old


def _is_constant(leaf: object) -> bool:
    """Whether a leaf is a function or a string. A torch module is callable too, but has no name."""
    is_function = callable(leaf) and hasattr(leaf, "__name__")
    return is_function or isinstance(leaf, str | functools.partial)


def _check_alike(new: Any, old: Any) -> None:
    if (_is_constant(new) or _is_constant(old)) and new != old:
        message = "params holds other functions or strings than create was given."
        raise InputError(message, argument="params", fault=Fault.UNSUPPORTED)
    if np.shape(new) != np.shape(old):
        message = f"Expected a value of shape {np.shape(old)} in params, got {np.shape(new)}."
        raise InputError(message, argument="params", fault=Fault.SHAPE)


def _select(is_better: jax.Array, new: Any, old: Any) -> Any:
    if _is_constant(old) or (isinstance(old, Number) and isinstance(new, Number) and new == old):
        return old
    new, old = jnp.asarray(new), jnp.asarray(old)
    if new.dtype != old.dtype:
        with jax.numpy_dtype_promotion("standard"):
            fits = jnp.result_type(new, old.dtype) == old.dtype
        if not fits:
            raise TypeError(
                f"params holds {new.dtype} where create was given {old.dtype}, which cannot keep "
                "it. Give create the dtypes that training uses."
            )
        new = new.astype(old.dtype)
    return jnp.where(is_better, new, old)
