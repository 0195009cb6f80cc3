"""The cost of a streaming update, and of a decomposition each epoch of the demo."""

import jax
import jax.numpy as jnp
import optax

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables


def update_cost(y: jax.Array, z: jax.Array, span: tuple[float, float]) -> Row:
    """One streaming update, in cross-entropy calls on the same logits."""
    state = jaxcal.StreamingDecomposition.empty(span)
    update = jax.jit(jaxcal.StreamingDecomposition.update)
    seconds, compiled = harness.once(lambda: update.lower(state, y, logits=z).compile())
    harness.cross_entropy(y, z)
    ms = harness.race(
        {"update": lambda: compiled(state, y, logits=z), "ce": lambda: harness.cross_entropy(y, z)}
    )
    return {
        "Input": f"{len(z):,}×{z.shape[-1]:,} {z.dtype}",
        "Temperatures": f"{span[0]:.3g} to {span[1]:.3g}",
        "ms": ms["update"],
        "Compile s": seconds,
        "Temporaries": harness.temporaries(compiled, z),
        "CE calls": ms["update"] / ms["ce"],
    }


def projected_cost(tokens: int, width: int, classes: int, tile: int) -> Row:
    """One update from hidden states, beside a cross-entropy computed a tile of rows at a time."""
    keys = jax.random.split(jax.random.key(0), 3)
    hidden = jax.random.normal(keys[0], (tokens, width))
    unembedding = jax.random.uniform(keys[1], (width, classes), minval=-5, maxval=5) / width**0.5
    y = jax.random.randint(keys[2], (tokens,), 0, classes)

    @jax.jit
    def update(y: jax.Array, *head: jax.Array) -> jaxcal.StreamingDecomposition:
        return jaxcal.StreamingDecomposition.empty().update(y, logits=jaxcal.Projected(*head))

    @jax.jit
    def tiled(y: jax.Array, hidden: jax.Array, unembedding: jax.Array) -> jax.Array:
        def losses(part: tuple[jax.Array, jax.Array]) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(part[1] @ unembedding, part[0])

        return jnp.mean(jax.lax.map(losses, (y.reshape(-1, tile), hidden.reshape(-1, tile, width))))

    data = jax.block_until_ready((y, hidden, unembedding))
    contenders = {"update": lambda: update(*data), "ce": lambda: tiled(*data)}
    (first, state), (first_ce, loss) = map(harness.once, contenders.values())
    parts = jax.jit(jaxcal.StreamingDecomposition.compute)(state)
    harness.agree("cross-entropy", parts["total_loss"], loss, 1e-4)
    ms = harness.race(contenders)
    return {
        "Tokens × width × classes": f"{tokens:,} × {width:,} × {classes:,}",
        "ms": ms["update"],
        "First call s": first,
        "Tiled CE ms": ms["ce"],
        "Its first call s": first_ce,
        "Ratio": ms["update"] / ms["ce"],
    }


def run(quick: bool) -> Tables:
    shape = (8, 100) if quick else (512, 32_000)
    cases = [
        (dtype, span) for dtype in ("bfloat16", "float32") for span in ((1 / 16, 16), (0.5, 2))
    ]
    rows = [
        update_cost(*harness.overconfident(*shape, d), span)
        for d, span in cases[: 1 if quick else None]
    ]
    yield "Streaming update", rows
    head = (16, 8, 100, 8) if quick else (512, 2048, 32_000, 128)
    yield "Streaming update from hidden states", [projected_cost(*head)]

    if harness.peer("sklearn"):
        from jaxcal.cli.demo import train

        size = (1, 2) if quick else (10, 60)
        contenders = {"with": lambda: train(*size, True), "without": lambda: train(*size, False)}
        first = {name: harness.once(function)[0] for name, function in contenders.items()}
        ms = harness.race(contenders)
        row = {"Without, ms": ms["without"], "With, ms": ms["with"]}
        row["Added"] = f"{ms['with'] / ms['without'] - 1:.1%}"
        row["Added compile s"] = first["with"] - first["without"]
        yield "A decomposition each epoch of the demo", [row]
