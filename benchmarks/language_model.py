"""Streams distilgpt2 over the Python language reference, which ships with Python."""

import pydoc_data.topics

import jax.numpy as jnp

import jaxcal
from benchmarks import harness, hidden_states
from benchmarks.harness import Tables

MODEL, CONTEXT, EXACT_BATCHES = "distilbert/distilgpt2", 512, 4


def run(quick: bool) -> Tables:
    transformers, torch = harness.peer("transformers"), harness.peer("torch")
    if not (transformers and torch):
        return
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    text = " ".join(" ".join(dict.fromkeys(pydoc_data.topics.topics.values())).split())
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]

    unembedding = jnp.asarray(model.lm_head.weight.detach().numpy().T)

    def batch(index: int) -> tuple[jnp.ndarray, jnp.ndarray]:
        window = tokens[index * CONTEXT : (index + 1) * CONTEXT + 1]
        with torch.inference_mode():
            hidden = model.transformer(torch.tensor([window[:-1]])).last_hidden_state
        return jnp.array(window[1:]), jnp.asarray(hidden[0].numpy())

    def row(method: str, batches: int, parts: dict) -> dict:
        keys = ("total_loss", "refinement_loss", "optimal_temperature")
        return {"Method": method, "Tokens": batches * CONTEXT} | {
            k: f"{parts[k]:.6f}" for k in keys
        }

    stream, rows, marks = jaxcal.StreamingDecomposition.empty(), [], (EXACT_BATCHES, 10, 20, 40)
    for done in range(1, (EXACT_BATCHES if quick else marks[-1]) + 1):
        y, hidden = batch(done - 1)
        stream = stream.update(y, logits=jaxcal.Projected(hidden, unembedding))
        if done in marks:
            parts = stream.compute()
            rows.append(
                row("streamed", done, parts) | {"Process peak MB": harness.peak_megabytes()}
            )
        if done == EXACT_BATCHES:
            early = parts

    labels, hidden = map(jnp.concatenate, zip(*map(batch, range(EXACT_BATCHES)), strict=True))
    logits = jaxcal.Projected(hidden, unembedding)
    exact = jaxcal.loss_decomposition(labels, logits=logits)
    whole = jaxcal.loss_decomposition(labels, logits=hidden @ unembedding)
    for key in exact:
        harness.agree(key, early[key], exact[key], 1e-4)
        harness.agree(key, whole[key], exact[key], 1e-5)
    yield "distilgpt2", [row("exact", EXACT_BATCHES, exact), *rows]
    yield "distilgpt2, costs", hidden_states.costs(labels, logits, 32_768)
