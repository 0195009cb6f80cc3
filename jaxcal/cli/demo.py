"""`jaxcal demo`: which epoch to keep, if a temperature will be fitted afterwards."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal
from jaxcal._extras import needs
from jaxcal._text import table
from jaxcal.cli import console, pictures

RULES = ("validation loss", "refinement", "accuracy", "last epoch")

_WIDTHS = (64, 64, 64, 10)
_TRAINING_ROWS = _VALIDATION_ROWS = 600
_BATCH = 100
_LEARNING_RATE = 3e-2
_REFERENCE = RULES.index("refinement")

_Params = list[tuple[Any, Any]]


class _Draw(NamedTuple):
    """All that a seed fixes: initial weights, and row numbers for each purpose."""

    params: _Params
    batches: Any
    validation: Any
    test: Any


def run(*, seeds: int, epochs: int, plot: str) -> None:
    """Trains, prints the table and saves the picture. The arguments are the command's flags."""
    pictures.prepare(plot, "demo")
    digits = _digits()
    console.say(f"training {seeds} networks for {epochs} epochs on scikit-learn's digits")
    history = train(seeds, epochs)
    chosen = choose_epochs(history)
    labels, logits, scaled, scores = _test(*digits, _draws(seeds, epochs).test, history, chosen)
    console.show(summarize(chosen, jax.device_get(scores)))

    losses = ("total_loss", "refinement_loss", "calibration_loss")
    means = {name: np.asarray(history[name]).mean(axis=0) for name in losses}
    before, after = (
        jaxcal.reliability_curve(labels, logits=np.asarray(z)[:, _REFERENCE], bins=10)
        for z in (logits, scaled)
    )
    pictures.save_demo(plot, means, before, after)
    console.say(f"saved {plot}")


def train(seeds: int, epochs: int = 60, decompose: bool = True) -> dict[str, Any]:
    """Trains a network for each of the seeds 0, 1, ..., all in one jitted and vmapped scan.

    Args:
        seeds: How many. A seed fixes the split, the initial weights and the batches.
        epochs: The length of the run, and of its cosine decay.
        decompose: Whether to decompose the validation loss after each epoch.

    Returns:
        Device arrays with leading axes `(seeds, epochs)`: `validation_loss`, `accuracy`, the
        pytree `params` and, with `decompose`, the keys of `jaxcal.loss_decomposition`.
    """
    return _train(*_digits(), _draws(seeds, epochs), decompose)


def choose_epochs(history: dict[str, Any]) -> np.ndarray:
    """The index of the epoch that each rule keeps, as `(seeds, rules)`. The first wins a tie."""
    loss, refinement, accuracy = (
        np.asarray(history[name]) for name in ("validation_loss", "refinement_loss", "accuracy")
    )
    last = np.full(len(loss), loss.shape[1] - 1)
    return np.column_stack([loss.argmin(1), refinement.argmin(1), accuracy.argmax(1), last])


def summarize(chosen: np.ndarray, scores: dict[str, np.ndarray]) -> str:
    """The table and its verdict, from the epochs and the test scores, all `(seeds, rules)`."""
    seeds, scaled = len(chosen), scores["scaled_loss"]
    gaps = scaled - scaled[:, [_REFERENCE]]

    def error(values: np.ndarray) -> np.ndarray:
        return values.std(axis=0, ddof=1) / np.sqrt(seeds)

    rows = [["Stop by", "Epoch", "Accuracy", "Loss", "Loss after scaling", "Minus refinement's"]]
    verdicts: dict[str, list[str]] = {"Worse": [], "As good": [], "Better": []}
    for i, rule in enumerate(RULES):
        gap, margin = gaps[:, i].mean(), error(gaps[:, i])
        rows.append(
            [
                rule,
                f"{chosen[:, i].mean() + 1:.1f}",
                f"{scores['accuracy'][:, i].mean():.3f}",
                f"{scores['loss'][:, i].mean():.3f}",
                f"{scaled[:, i].mean():.3f} +/- {error(scaled[:, i]):.3f}",
                "" if i == _REFERENCE else f"{gap:+.4f} +/- {margin:.4f}",
            ]
        )
        if i != _REFERENCE:
            verdict = "As good" if abs(gap) <= 2 * margin else "Worse" if gap > 0 else "Better"
            verdicts[verdict].append(rule)
    return "\n".join(
        [
            f"Test results, mean +/- standard error over {seeds} seeds",
            table(rows),
            "",
            "Against refinement, by two standard errors of the paired difference:",
            *(f"  {verdict}: {', '.join(rules)}" for verdict, rules in verdicts.items() if rules),
        ]
    )


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    with needs("demo"):
        from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    return (pixels / 16).astype(np.float32), labels.astype(np.int32)


@functools.lru_cache(maxsize=4)
def _draws(seeds: int, epochs: int) -> _Draw:
    """The seeds' draws, stacked. NumPy makes them, as JAX's would be slow to compile."""

    def draw(seed: int) -> _Draw:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(_digits()[1]))
        training, validation, test = np.split(order, np.cumsum([_TRAINING_ROWS, _VALIDATION_ROWS]))
        params = [
            (rng.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
            for m, n in itertools.pairwise(_WIDTHS)
        ]
        batches = rng.permuted(np.tile(training, (epochs, 1)), axis=1)
        return _Draw(params, batches.reshape(epochs, -1, _BATCH), validation, test)

    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *map(draw, range(seeds))))


def _forward(params: _Params, x: jax.Array) -> jax.Array:
    for weights, bias in params[:-1]:
        x = jax.nn.relu(x @ weights + bias[None])
    weights, bias = params[-1]
    return x @ weights + bias[None]


def _accuracy(labels: jax.Array, logits: jax.Array) -> jax.Array:
    return jnp.mean(jnp.argmax(logits, axis=-1) == labels)


@functools.partial(jax.jit, static_argnums=3)
def _train(x: Any, y: Any, draws: _Draw, decompose: bool) -> dict[str, Any]:
    import optax  # Here, so that the other commands start without it.

    _, epochs, steps, _ = draws.batches.shape
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, epochs * steps))

    def cross_entropy(labels: jax.Array, logits: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(state: Any, batch: jax.Array) -> tuple[Any, None]:
        params, moments = state
        grads = jax.grad(lambda p: cross_entropy(y[batch], _forward(p, x[batch])))(params)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), moments), None

    def one_run(draw: _Draw) -> dict[str, Any]:
        pixels, labels = x[draw.validation], y[draw.validation]

        def epoch(state: Any, batches: jax.Array) -> tuple[Any, dict[str, Any]]:
            state, _ = jax.lax.scan(step, state, batches)
            logits = _forward(state[0], pixels)
            record = {
                "params": state[0],
                "validation_loss": cross_entropy(labels, logits),
                "accuracy": _accuracy(labels, logits),
            }
            if decompose:
                record |= jaxcal.loss_decomposition(labels, logits=logits)
            return state, record

        return jax.lax.scan(epoch, (draw.params, optimizer.init(draw.params)), draw.batches)[1]

    return jax.vmap(one_run)(draws)


@jax.jit
def _test(x: Any, y: Any, rows: Any, history: dict[str, Any], chosen: Any) -> tuple[Any, ...]:
    """The test labels; and for each chosen epoch, logits before and after scaling, and scores."""

    def one_run(rows: jax.Array, history: dict[str, Any], chosen: jax.Array) -> tuple[Any, ...]:
        def one_rule(epoch: jax.Array) -> tuple[Any, ...]:
            kept = jax.tree.map(lambda leaf: leaf[epoch], history)
            logits = _forward(kept["params"], x[rows])
            scaled = logits / kept["optimal_temperature"]
            scores = {
                "accuracy": _accuracy(y[rows], logits),
                "loss": jaxcal.log_loss(y[rows], logits=logits),
                "scaled_loss": jaxcal.log_loss(y[rows], logits=scaled),
            }
            return logits, scaled, scores

        return y[rows], *jax.vmap(one_rule)(chosen)

    return jax.vmap(one_run)(rows, history, chosen)
