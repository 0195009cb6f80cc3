"""Inputs large enough to fill an accelerator, as a share of its memory bandwidth."""

import jax
import jax.numpy as jnp

import jaxcal
from benchmarks import decomposition, harness, peers
from benchmarks.harness import Tables


def run(quick: bool) -> Tables:
    shrink = 100 if quick else 1
    block, copy = jnp.ones(2**29 // shrink**2), jax.jit(jnp.negative)
    copy(block)
    bytes_per_ms = 2 * block.nbytes / harness.race({"copy": lambda: copy(block)})["copy"]
    yield "Memory bandwidth", [{"Copy, read plus written, GB/s": bytes_per_ms / 1e6}]

    rows = []
    for n, k, kind in [(50_000, 1_000, "float32"), (8_192, 128_000 // shrink, "bfloat16")]:
        row, rivals = decomposition.measure(
            n // shrink, k, kind, {"torch": peers.torch_temperature}
        )
        row["× torch"] = rivals[0]["× peer"] if rivals else None
        size = n // shrink * k * jnp.dtype(kind).itemsize
        rows.append(row | {"One read / time": size / bytes_per_ms / row["Jit ms"]})

    count, n = 1_000 // shrink, 10_000 // shrink
    y, z = harness.overconfident(n, 100)
    stack = jax.block_until_ready(jnp.linspace(0.5, 1.5, count)[:, None, None] * z)
    first, parts = harness.once(lambda: jaxcal.sweep(y, logits=stack))
    each = jax.jit(jax.vmap(harness.cross_entropy, (None, 0)))
    jitted = jax.jit(jaxcal.sweep).lower(y, logits=stack).compile()
    contenders = {
        "plain": lambda: jaxcal.sweep(y, logits=stack),
        "jit": lambda: jitted(y, logits=stack),
        "ce": lambda: each(y, stack),
    }
    each(y, stack)
    fits = [peers.torch_temperature(y, checkpoint) for checkpoint in stack]
    if fits[0]:
        contenders["torch"] = lambda: [fit() for fit in fits]
        harness.agree("torch", parts["optimal_temperature"], contenders["torch"](), 2e-3)
    ms = harness.race(contenders)
    sweep = {
        "Input": f"sweep, {count:,} of {n:,}×100",
        "Plain ms": ms["plain"],
        "Jit ms": ms["jit"],
        "First call s": first,
        "Temporaries": harness.temporaries(jitted, stack),
        "CE calls": ms["jit"] / ms["ce"],
        "× torch": fits[0] and ms["torch"] / ms["plain"],
        "One read / time": stack.nbytes / bytes_per_ms / ms["jit"],
    }
    yield "Large inputs", [*rows, sweep]
