"""Metrics and gradients on wide logits, and plain calls on many lengths."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

METRICS = ("log_loss", "calibration_error", "brier_score", "top_label")
DIFFERENTIATED = ("log_loss", "ts_refinement_loss")


def costs(n: int, k: int, names: tuple[str, ...], transform: Callable[..., Any]) -> list[Row]:
    """Each transformed metric beside optax's cross-entropy, transformed in the same way."""
    y, z = harness.overconfident(n, k)

    def program(function: Callable[..., Any]) -> tuple[float, Any]:
        jitted = jax.jit(transform(lambda z, y: function(y, logits=z)))
        return harness.once(lambda: jitted(z, y))[0], jitted

    programs = {name: program(getattr(jaxcal, name)) for name in names}
    programs["optax"] = program(lambda y, logits: harness.cross_entropy(y, logits))
    ms = harness.race({name: lambda f=f: f(z, y) for name, (_, f) in programs.items()})
    return [
        {
            "Input": f"{n:,}×{k:,}",
            "Function": name,
            "Jit ms": ms[name],
            "First call s": first,
            "Temporaries": harness.temporaries(jitted.lower(z, y).compile(), z),
            "Time / optax's": ms[name] / ms["optax"],
        }
        for name, (first, jitted) in programs.items()
    ]


def many_lengths(library: Any, count: int) -> Row:
    """Plain calls on NumPy arrays of `count` lengths from 1,000 to 10,000."""
    y, z = map(np.asarray, harness.overconfident(10_000, 10))
    compilations = []

    def listen(event: str, _: float, **details: Any) -> None:
        compilations.extend([event] if event.endswith("backend_compile_duration") else [])

    lengths = np.linspace(1_000, 10_000, count, dtype=int)
    jax.monitoring.register_event_duration_secs_listener(listen)
    seconds, _ = harness.once(
        lambda: [library.loss_decomposition(y[:n], logits=z[:n]) for n in lengths]
    )
    jax.monitoring.unregister_event_duration_listener(listen)
    return {"Lengths": count, "Compilations": len(compilations), "Seconds in all": seconds}


def run(quick: bool) -> Tables:
    shapes = [(100, 50)] if quick else [(10_000, 1_000), (512, 32_000)]
    yield "Metrics", [row for shape in shapes for row in costs(*shape, METRICS, lambda f: f)]
    rows = [row for shape in shapes for row in costs(*shape, DIFFERENTIATED, jax.value_and_grad)]
    yield "Value and gradient", rows
    yield "Many lengths", [many_lengths(jaxcal, 2 if quick else 100)]
