"""Streams distilgpt2's token logits over the Python language reference, which ships with Python."""

import pydoc_data.topics
import resource
import sys

import jax.numpy as jnp

import jaxcal
from benchmarks import harness, training
from benchmarks.harness import Tables

MODEL, CONTEXT, EXACT_BATCHES = "distilbert/distilgpt2", 512, 4


def run(quick: bool) -> Tables:
    transformers, torch = harness.peer("transformers"), harness.peer("torch")
    if not (transformers and torch):
        return
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    text = " ".join(" ".join(dict.fromkeys(pydoc_data.topics.topics.values())).split())
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]

    def batch(index: int) -> tuple[jnp.ndarray, jnp.ndarray]:
        window = tokens[index * CONTEXT : (index + 1) * CONTEXT + 1]
        with torch.inference_mode():
            logits = model(torch.tensor([window[:-1]])).logits.numpy()
        return jnp.array([window[1:]]), jnp.asarray(logits).astype(jnp.bfloat16)

    def row(method: str, batches: int, parts: dict) -> dict:
        keys = ("total_loss", "refinement_loss", "optimal_temperature")
        return {"Method": method, "Tokens": batches * CONTEXT} | {
            k: f"{parts[k]:.6f}" for k in keys
        }

    stream, rows, marks = jaxcal.StreamingDecomposition.empty(), [], (EXACT_BATCHES, 10, 20, 40)
    for done in range(1, (EXACT_BATCHES if quick else marks[-1]) + 1):
        y, z = batch(done - 1)
        stream = stream.update(y, logits=z)
        if done in marks:
            parts = stream.compute()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
            rows.append(row("streamed", done, parts) | {"Process peak MB": megabytes})
        if done == EXACT_BATCHES:
            early = parts

    labels, logits = map(jnp.concatenate, zip(*map(batch, range(EXACT_BATCHES)), strict=True))
    exact = jaxcal.loss_decomposition(labels, logits=logits)
    for key in exact:
        harness.agree(key, early[key], exact[key], 1e-4)
    yield "distilgpt2", [row("exact", EXACT_BATCHES, exact), *rows]
    costs = [training.update_cost(y[0], z[0], span) for span in ((1 / 16, 16), (0.5, 2))]
    yield "distilgpt2, one update", costs
