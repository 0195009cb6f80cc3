"""The cost of a streaming update, and of a decomposition each epoch of the demo."""

import jax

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
