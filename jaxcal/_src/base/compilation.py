"""`jax.jit` with a bound on the programs kept."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")

_MOST_PROGRAMS = 160  # Each holds megabytes.
# Each also holds from 50 to over 1,000 memory maps, and Linux ends a process that has 65,530.
_MAPS, _MOST_MAPS, _COUNT_MAPS_EVERY = Path("/proc/self/maps"), 36_000, 16
# JAX keeps the traces of the jax.numpy functions inside them, until all its caches are cleared.
_MOST_DROPPED = 2_500
_programs: list[Any] = []  # A jitted function, once for each time that it was traced.
_crowded, _dropped = False, 0


def _remember(jitted: Any) -> None:
    global _crowded
    _programs.append(jitted)
    _crowded |= len(_programs) > _MOST_PROGRAMS
    if len(_programs) % _COUNT_MAPS_EVERY == 0 and _MAPS.exists():
        _crowded |= _MAPS.read_bytes().count(b"\n") > _MOST_MAPS


def _drop_programs() -> None:
    global _crowded, _dropped
    for owner in set(_programs):
        owner.clear_cache()
    _dropped += len(_programs)
    if _dropped > _MOST_DROPPED:
        jax.clear_caches()
        _dropped = 0
    _programs.clear()
    _crowded = False


def bounded_jit(function: Callable[P, T], static_argnums: tuple[int, ...] = ()) -> Callable[P, T]:
    """Jits `function`. When all such functions hold too many programs, they drop them.

    It is traced under JAX's standard dtype promotion, whatever the caller has set.
    """

    @functools.partial(jax.jit, static_argnums=static_argnums)
    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> T:
        _remember(jitted)
        with jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if _crowded:
            _drop_programs()
        return jitted(*args, **kwargs)

    return call
