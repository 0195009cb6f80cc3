"""The cost of an intercept, beside a temperature alone on the same logits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

# The rows, the classes and the standard deviations of the classes' shifts. With one row to 125
# classes, only a large shift can be seen.
FULL = [(1_000_000, 2, (0, 1)), (10_000, 100, (0, 1)), (256, 32_000, (0, 1, 8))]
QUICK = [(500, 2, (0, 1))]


def beside(function: Callable[..., Any], n: int, k: int, shifts: tuple[int, ...]) -> list[Row]:
    """`function` under jit, with an intercept and without, on logits under each shift."""
    ours, plain = jax.jit(functools.partial(function, intercept=True)), jax.jit(function)
    y, z = harness.overconfident(n, k)
    z, noise = (z[:, 1] - z[:, 0], 1) if k == 2 else (z, np.random.default_rng(0).normal(size=k))
    rows = []
    for size in shifts:
        logits = z + np.float32(size * noise)
        contenders = {
            name: functools.partial(f, y, logits=logits)
            for name, f in {"ours": ours, "plain": plain}.items()
        }
        (first, found), (first_plain, _) = map(harness.once, contenders.values())
        is_fit = isinstance(found, jaxcal.Affine)
        harness.agree("status", found.status if is_fit else found["status"], jaxcal.Status.OK, 0)
        ms = harness.race(contenders)
        rows.append({
            "Input": f"{n:,}×{k:,}",
            "Shift": size,
            "Intercept fitted": "yes" if not is_fit or np.any(found.bias) else "no",
            "ms": ms["ours"],
            "Temperature ms": ms["plain"],
            "Ratio": ms["ours"] / ms["plain"],
            "First call s": first if size == shifts[0] else None,
            "Temperature's first call s": first_plain if size == shifts[0] else None,
        })  # fmt: skip
    return rows


def run(quick: bool) -> Tables:
    shapes = QUICK if quick else FULL
    rows = [row for shape in shapes for row in beside(jaxcal.fit_temperature, *shape)]
    yield "The intercept that the data earn: fit_temperature(intercept=True)", rows
    rows = [row for n, k, _ in shapes for row in beside(jaxcal.loss_decomposition, n, k, (1,))]
    yield "The exact intercept: loss_decomposition(intercept=True)", rows
