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


class _Programs:
    """The cache of jaxcal's own compiled programs. No result depends on it."""

    def __init__(self) -> None:
        self.owners: list[Any] = []  # A jitted function, once for each time that it was traced.
        self.is_full = False

    def add(self, jitted: Any) -> None:
        self.owners.append(jitted)
        self.is_full |= len(self.owners) > _MOST_PROGRAMS
        if len(self.owners) % _COUNT_MAPS_EVERY == 0 and _MAPS.exists():
            self.is_full |= _MAPS.read_bytes().count(b"\n") > _MOST_MAPS

    def clear(self) -> None:
        owners, self.owners, self.is_full = set(self.owners), [], False
        for owner in owners:
            owner.clear_cache()


_PROGRAMS = _Programs()


def bounded_jit(function: Callable[P, T], **options: Any) -> Callable[P, T]:
    """`jax.jit` with its `options`. When all such functions hold too many programs, they drop them.

    It is traced under JAX's standard dtype promotion, whatever the caller has set.
    """

    @functools.partial(jax.jit, **options)
    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> T:
        _PROGRAMS.add(jitted)
        with jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if _PROGRAMS.is_full:
            _PROGRAMS.clear()
        return jitted(*args, **kwargs)

    return call
