"""`loss_decomposition` beside the peers' temperature fits, and on other kinds of input."""

import statistics
from typing import Any

import jax
import jax.numpy as jnp

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables

SHAPES = [(1_000, 10), (10_000, 10), (10_000, 100), (10_000, 1_000), (512, 32_000)]
PEERS = {
    "probmetrics": peers.probmetrics_temperature,
    "scikit-learn": peers.sklearn_temperature,
    "torch": peers.torch_temperature,
}


def measure(n: int, k: int, kind: str = "float32", against: Any = ()) -> Row:
    """One row: times, compile time, temporaries, and the ratios to cross-entropy and the peers."""
    y, z = harness.overconfident(n, k, "bfloat16" if kind == "bfloat16" else "float32")
    given = {"y_pred": jax.nn.softmax(z)} if kind == "probabilities" else {"logits": z}
    if kind == "weights":
        given["sample_weight"] = jnp.arange(n) % 4 / 2
    jax.block_until_ready(given)
    first, parts = harness.once(lambda: jaxcal.loss_decomposition(y, **given))
    jitted = jax.jit(jaxcal.loss_decomposition)
    contenders = {
        "plain": lambda: jaxcal.loss_decomposition(y, **given),
        "jit": lambda: jitted(y, **given),
        "ce": lambda: harness.cross_entropy(y, z),
    }
    jax.block_until_ready([function() for function in contenders.values()])
    for name in against:
        if fit := PEERS[name](y, z):
            harness.agree(name, parts["optimal_temperature"], fit(), 2e-3)
            contenders[name] = fit
    ms = harness.race(contenders)
    return {
        "Input": f"{n:,}×{k:,} {kind}",
        "Plain ms": ms["plain"],
        "Jit ms": ms["jit"],
        "Compile s": first - ms["plain"] / 1e3,
        "Temporaries": harness.temporaries(jitted.lower(y, **given).compile(), z),
        "CE calls": ms["jit"] / ms["ce"],
    } | {f"× {name}": ms[name] / ms["plain"] for name in against if name in ms}


def run(quick: bool) -> Tables:
    rows = [measure(n, k, against=PEERS) for n, k in SHAPES[: 1 if quick else None]]
    ratios = [key for key in rows[0] if key.startswith("×")]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in ratios}
    yield "Loss decomposition", [*rows, {"Input": "geometric mean"} | means]
    shape = (100, 10) if quick else (10_000, 1_000)
    rows = [measure(*shape, kind) for kind in ("bfloat16", "weights", "probabilities")]
    larger = [(10 * n, k) for n, k in SHAPES if (10 * n, k) not in SHAPES and not quick]
    yield "Other inputs", rows + [measure(n, k) for n, k in larger]
