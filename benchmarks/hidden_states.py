"""`Projected` beside a row-tiled cross-entropy from the same hidden states."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

TILE = 512


def tiled_cross_entropy(y: jax.Array, logits: jaxcal.Projected) -> jax.Array:
    """What a training step does to keep the logits out of memory."""

    def tile(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
        z = jnp.matmul(rows[1], logits.unembedding, preferred_element_type=jnp.float32)
        return harness.cross_entropy(rows[0], z)

    size = min(TILE, len(y))
    hidden = logits.hidden.reshape(-1, size, logits.hidden.shape[-1])
    return jax.lax.map(tile, (y.reshape(-1, size), hidden)).mean()


CALLS: dict[str, Callable[..., Any]] = {
    "Row-tiled cross-entropy": tiled_cross_entropy,
    "log_loss": jaxcal.log_loss,
    "Streamed update": lambda y, logits: jaxcal.StreamingDecomposition.empty().update(
        y, logits=logits
    ),
    "Exact fit": jaxcal.loss_decomposition,
}


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def overconfident(n: int, d: int, k: int, dtype: str) -> tuple[jax.Array, jaxcal.Projected]:
    """Labels, and a head whose logits are twice too confident."""
    keys = jax.random.split(jax.random.key(0), 3)
    hidden = jax.random.normal(keys[0], (n, d), dtype)
    unembedding = (jax.random.normal(keys[1], (d, k)) * 4 / d**0.5).astype(dtype)
    z = jnp.matmul(hidden, unembedding, preferred_element_type=jnp.float32)
    return jax.random.categorical(keys[2], z / 2), jaxcal.Projected(hidden, unembedding)


def costs(y: jax.Array, logits: jaxcal.Projected, many: int) -> list[Row]:
    """Times on these tokens, and the scratch memory that `many` tokens would need."""
    (d, k), dtype = logits.unembedding.shape, logits.hidden.dtype
    programs = {name: jax.jit(call) for name, call in CALLS.items()}
    contenders = {name: functools.partial(f, y, logits=logits) for name, f in programs.items()}
    first = {name: harness.once(call)[0] for name, call in contenders.items()}
    ms = harness.race(contenders)
    labels = jax.ShapeDtypeStruct((many,), y.dtype)
    large = jaxcal.Projected(jax.ShapeDtypeStruct((many, d), dtype), logits.unembedding)
    whole = jnp.dtype("float32").itemsize * many * k
    return [
        {
            "Input": f"{len(y):,}×{d:,}×{k:,} {dtype}",
            "Call": name,
            "ms": ms[name],
            "First call s": first[name],
            "Time / cross-entropy's": ms[name] / ms["Row-tiled cross-entropy"],
            f"Temporaries at {many:,} tokens": (
                program.lower(labels, logits=large).compile().memory_analysis().temp_size_in_bytes
                / whole
            ),
        }
        for name, program in programs.items()
    ]


def run(quick: bool) -> Tables:
    shape = (64, 8, 100) if quick else (2_048, 2_048, 32_000)
    dtypes = ["bfloat16"] if quick else ["float32", "bfloat16"]
    rows = [costs(*overconfident(*shape, dtype), 64 if quick else 32_768) for dtype in dtypes]
    yield "From hidden states", [row for part in rows for row in part]
