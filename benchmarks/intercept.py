"""The cost of an intercept: beside Platt on two classes, and a temperature alone on more."""

import functools
from collections.abc import Callable

import jax
import numpy as np

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

with_intercept = functools.partial(jaxcal.fit_temperature, intercept=True)


def beside(y: jax.Array, z: jax.Array, name: str, other: Callable[..., jaxcal.Calibrator]) -> Row:
    """Both fits under jit, on the same logits."""
    ours, theirs = (jax.jit(fit) for fit in (with_intercept, other))
    contenders = {"ours": lambda: ours(y, logits=z), "theirs": lambda: theirs(y, logits=z)}
    (first, fitted), (first_theirs, rival) = map(harness.once, contenders.values())
    harness.agree("status", fitted.status, jaxcal.Status.OK, 0)
    if z.ndim == 1:
        harness.agree(name, fitted(logits=z[:100]), rival(logits=z[:100]), 1e-3)
    ms = harness.race(contenders)
    return {
        "Input": "×".join(f"{size:,}" for size in z.shape),
        "ms": ms["ours"],
        "First call s": first,
        "Temporaries": harness.temporaries(ours.lower(y, logits=z).compile(), z),
        "Beside": name,
        "Its ms": ms["theirs"],
        "Its first call s": first_theirs,
        "Ratio": ms["ours"] / ms["theirs"],
    }


def run(quick: bool) -> Tables:
    rows = [
        beside(*jax.device_put(harness.binary(n)), "Platt", jaxcal.fit_platt)
        for n in ([500] if quick else [10_000, 1_000_000])
    ]
    for n, k in [] if quick else [(10_000, 100), (256, 32_000)]:
        y, z = harness.overconfident(n, k)
        z += np.random.default_rng(0).standard_normal(k, np.float32)
        rows.append(beside(y, z, "a temperature alone", jaxcal.fit_temperature))
    yield "A temperature with an intercept", rows
