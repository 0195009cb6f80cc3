"""`loss_decomposition` beside the peers' temperature fits, and on other kinds of input."""

import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables

SHAPES = [(1_000, 10), (10_000, 10), (10_000, 100), (10_000, 1_000), (512, 32_000)]
NEWTON = "Newton in JAX"
PEERS = {
    NEWTON: peers.newton_temperature,
    "probmetrics": peers.probmetrics_temperature,
    "scikit-learn": peers.sklearn_temperature,
    "torch": peers.torch_temperature,
}


def baseline(y: jax.Array, z: jax.Array) -> Any:
    """The same call in the checkout given as --baseline, if any."""
    other = harness.BASELINE
    return other and (lambda: other.loss_decomposition(y, logits=z)["optimal_temperature"])


def measure(n: int, k: int, kind: str = "float32", against: Any = None) -> tuple[Row, list[Row]]:
    """A row of jaxcal's own costs, and a row for each peer in the dict `against`."""
    y, z = harness.overconfident(n, k, "bfloat16" if kind == "bfloat16" else "float32")
    given = {"y_pred": jax.nn.softmax(z)} if kind == "probabilities" else {"logits": z}
    if kind == "log-odds":
        given = {"logits": z[:, 1] - z[:, 0]}
    scores = given.get("logits", z)
    if kind == "weights":
        given["sample_weight"] = jnp.arange(n) % 4 / 2
    jax.block_until_ready(given)
    first, parts = harness.once(lambda: jaxcal.loss_decomposition(y, **given))
    jitted = jax.jit(jaxcal.loss_decomposition)
    contenders = {
        "plain": lambda: jaxcal.loss_decomposition(y, **given),
        "jit": lambda: jitted(y, **given),
        "ce": lambda: harness.cross_entropy(y, scores),
        "read": lambda: harness.read(scores),
    }
    jax.block_until_ready([function() for function in contenders.values()])
    firsts = {}
    for name, make in (against or {}).items():
        if fit := make(y, z):
            firsts[name], answer = harness.once(fit)
            tolerance = 2e-2 if kind == "bfloat16" else 2e-3  # torch then computes in 8 bits.
            harness.agree(name, parts["optimal_temperature"], answer, tolerance)
            contenders[name] = fit
    ms, case = harness.race(contenders), {"Input": f"{n:,}×{k:,} {kind}"}
    own = case | {
        "Plain ms": ms["plain"],
        "Jit ms": ms["jit"],
        "First call s": first,
        "Temporaries": harness.temporaries(jitted.lower(y, **given).compile(), scores),
        "CE calls": ms["jit"] / ms["ce"],
        "Reads": ms["jit"] / ms["read"],
        "Jit, × Newton": ms[NEWTON] / ms["jit"] if NEWTON in ms else None,
    }
    return own, [
        {"Peer": name} | case | harness.beside(first, ms["plain"], seconds, ms[name])
        for name, seconds in firsts.items()
    ]


def from_the_host(n: int, k: int, dtype: str) -> Row:
    """A plain call on NumPy probabilities, beside the same call on their logits."""
    y, z = (np.asarray(x) for x in harness.overconfident(n, k))
    z = (z[:, 1] - z[:, 0] if k == 2 else z).astype(dtype)
    p = 1 / (1 + np.exp(-z / 2)) if k == 2 else np.exp(z / 2) / np.exp(z / 2).sum(-1, keepdims=True)
    z = z / 2
    calls = {
        "Probabilities ms": lambda: jaxcal.loss_decomposition(y, p)["optimal_temperature"],
        "Logits ms": lambda: jaxcal.loss_decomposition(y, logits=z)["optimal_temperature"],
    }
    harness.agree("probabilities", *(call() for call in calls.values()), 1e-3)
    ms = harness.race(calls)
    return (
        {"Input": f"{n:,}×{k:,} {dtype}"} | ms | {"Ratio": ms["Probabilities ms"] / ms["Logits ms"]}
    )


def run(quick: bool) -> Tables:
    against = {"baseline": baseline} | PEERS
    dir(jaxcal)  # Loads it, as the baseline and the peers are loaded before their first calls.
    measured = [measure(n, k, against=against) for n, k in SHAPES[: 1 if quick else None]]
    yield "Loss decomposition", [own for own, _ in measured]
    table = []
    for name in against:
        if rows := [row for _, rivals in measured for row in rivals if row["Peer"] == name]:
            mean = statistics.geometric_mean(row["× peer"] for row in rows)
            table += [*rows, {"Peer": name, "Input": "geometric mean", "× peer": mean}]
    yield "Loss decomposition, beside the peers", table
    shape = (100, 10) if quick else (10_000, 1_000)
    kinds = ["probabilities"] if quick else ["bfloat16", "weights", "probabilities"]
    rows = [measure(*shape, kind)[0] for kind in kinds]
    larger = [] if quick else [(100_000, 10), (100_000, 1_000), (5_120, 32_000)]
    rows += [measure(n, k)[0] for n, k in larger]
    rows += [measure(n, 2, "log-odds")[0] for n in ([100] if quick else [1_000_000, 10_000_000])]
    yield "Other inputs", rows
    shapes = [(100, 10)] if quick else [(1_000_000, 2), (10_000, 100), (10_000, 1_000)]
    dtypes = ["float64"] if quick else ["float32", "float64"]
    yield "NumPy probabilities", [from_the_host(*shape, x) for shape in shapes for x in dtypes]
