"""What lets one kernel serve unsharded arrays, Auto and Explicit meshes, and `shard_map`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace
from jax.sharding import NamedSharding, PartitionSpec

from jaxcal._src.base.compilation import bounded_jit

T = TypeVar("T")


def with_auto_axes(function: Callable[..., T], *args: Any, like: jax.Array | None = None) -> T:
    """Calls `function` with Explicit mesh axes made Auto, so the compiler places its steps.

    The result is replicated, or sharded as `like` is.
    """
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args)]
    meshes.append(jax.sharding.get_abstract_mesh())
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*args)
    spec = PartitionSpec() if like is None else jax.typeof(like).sharding.spec
    with jax.sharding.use_abstract_mesh(mesh):
        placed = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=NamedSharding(mesh, spec)
        )
        return placed(*args)


def compiled(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Calls `function` jitted and `with_auto_axes`. `args` are traced and `options` static."""
    return _compiled(function, tuple(options.items()), *args)


def compiled_sooner(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """`compiled`, for a call whose cost is mostly compiling.

    jax 0.10 has a second code generator, which takes half the time and far less memory. Its code
    can be slower on large arrays. Only an outermost `jit` can ask for it.
    """
    if jax.__version_info__ < (0, 11) and type(find_top_trace(())).__name__ == "EvalTrace":
        return _compiled_sooner(function, tuple(options.items()), *args)
    return compiled(function, *args, **options)


def _call(function: Callable[..., T], options: Any, *args: Any) -> T:
    return with_auto_axes(functools.partial(function, **dict(options)), *args)


_compiled = bounded_jit(_call, static_argnums=(0, 1))
_compiled_sooner = bounded_jit(
    _call, static_argnums=(0, 1), compiler_options={"xla_cpu_use_fusion_emitters": False}
)


def varying_like(carry: T, data: jax.Array) -> T:
    """Makes a loop's first carry vary over the `shard_map` axes that the scalar `data` does."""
    return jax.tree.map(lambda leaf: leaf + jnp.zeros_like(data, jnp.result_type(leaf)), carry)


def fetch(array: jax.Array) -> Any:
    """A replicated array on the host, or None if it is being traced."""
    if isinstance(array, jax.core.Tracer):
        return None
    is_whole = getattr(array, "is_fully_addressable", True)
    return np.asarray(array if is_whole else array.addressable_data(0))
