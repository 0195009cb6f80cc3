"""`jax.jit` with a bound on the programs kept."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")

# A program holds megabytes and about 100 memory maps, and Linux allows a process 65,530 maps.
_MOST_PROGRAMS = 160
_programs: list[Any] = []  # A jitted function, once for each time that it was traced.


def bounded_jit(function: Callable[P, T], static_argnums: tuple[int, ...] = ()) -> Callable[P, T]:
    """Jits `function`. When all such functions hold too many programs, they drop them.

    It is traced under JAX's standard dtype promotion, whatever the caller has set.
    """

    @functools.partial(jax.jit, static_argnums=static_argnums)
    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> T:
        _programs.append(jitted)
        with jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if len(_programs) > _MOST_PROGRAMS:
            for owner in set(_programs):
                owner.clear_cache()
            _programs.clear()
        return jitted(*args, **kwargs)

    return call
