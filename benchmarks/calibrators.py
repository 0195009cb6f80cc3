"""The other calibrators and the calibration error, each beside its peer; few rows; serving."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables, peer

AT = np.linspace(-5, 5, 11, dtype=np.float32)  # The log-odds at which fitted curves are compared.


def platt(n: int) -> Row:
    y, s = harness.binary(n)
    labels, logits = jax.device_put((y, s))
    calibration = peer("sklearn.calibration")

    def ours() -> tuple[jax.Array, jax.Array]:
        curve = jaxcal.fit_platt(labels, logits=logits, smoothing=True, l2=0.0)
        return curve.a, curve.b

    theirs = calibration and (lambda: np.negative(calibration._sigmoid_calibration(s, y)))
    return harness.versus(f"Platt, {n:,} rows", ours, "scikit-learn", theirs, 1e-3)


def beta(n: int, dtype: str) -> Row:
    y, s = harness.binary(n)
    p, at = (1 / (1 + np.exp(-x.astype(dtype))) for x in (s, AT))
    module = peer("betacal")
    return harness.versus(
        f"Beta, {n:,} rows of {dtype}",
        lambda: jaxcal.fit_beta(y, p, l2=0.0)(at),
        "betacal",
        module and (lambda: module.BetaCalibration().fit(p, y).predict(at)),
        2e-3,
    )


def spline(n: int) -> Row:
    """Both are unpenalised, on the same ten knots. The peer is given them, outside its time."""
    y, s = harness.binary(n)
    knots = np.quantile(s, np.linspace(0, 1, 10)[1:-1], method="inverted_cdf")
    module = peer("splinator.estimators")

    def theirs() -> np.ndarray:
        options = {"n_knots": None, "knots": knots, "monotonicity": "increasing", "C": 1e9}
        model = module.LinearSplineLogisticRegression(**options)
        return model.fit(s[:, None], y).predict(AT[:, None])

    return harness.versus(
        f"Spline, {n:,} rows",
        lambda: jaxcal.fit_spline(y, logits=s, smoothness=0.0, l2=0.0)(logits=AT),
        "splinator",
        module and theirs,
        1e-3 if n > 10_000 else 2e-2,  # On few rows a slope is at its bound, and the bounds differ.
    )


def isotonic(n: int, dtype: str) -> Row:
    y, s = harness.binary(n)
    s, module = s.astype(dtype), peer("sklearn.isotonic")
    return harness.versus(
        f"Isotonic, {n:,} rows of {dtype}",
        lambda: jaxcal.fit_isotonic(y, logits=s, guard=False)(logits=AT),
        "scikit-learn",
        module and (lambda: module.IsotonicRegression().fit(s, y).predict(AT)),
        1e-3,
    )


def heads(case: str, lengths: list[int]) -> Row:
    y, s = harness.binary(max(lengths))
    s = s.clip(-9, 9)  # Within Platt's clip, which the peer does not have.
    p = 1 / (1 + np.exp(-s))
    given = {str(i): (y[:n], p[:n]) for i, n in enumerate(lengths)}
    module = peer("sklearn.calibration")
    jax.clear_caches()  # The cases share programs, and each is to show a true first call.
    row = harness.versus(
        case,
        lambda: [(c.a, c.b) for c in jaxcal.fit_heads(given, smoothing=True, l2=0.0).values()],
        "scikit-learn, in a loop",
        module
        and (lambda: -np.array([module._sigmoid_calibration(s[:n], y[:n]) for n in lengths])),
        2e-3,
    )
    return {
        "Case": case,
        "Rows": sum(lengths),
        "Heads × longest": len(lengths) * max(lengths),
    } | row


def error(n: int) -> Row:
    y, s = harness.binary(n)
    p = 1 / (1 + np.exp(-s))
    labels, probabilities = jax.device_put((y, p))
    module = peer("torchmetrics.functional.classification")
    target, preds = peers.tensors(y, p) if module else (None, None)
    return harness.versus(
        f"Calibration error, {n:,} rows",
        lambda: jaxcal.calibration_error(labels, probabilities),
        "torchmetrics",
        module and (lambda: module.binary_calibration_error(preds, target).item()),
        1e-3,
    )


def matrix(n: int) -> Row:
    """The two shrink toward different first stages, so it is their losses that must agree."""
    y, z = harness.overconfident(n, 10)
    z = z * np.linspace(0.7, 1.3, 10, dtype=np.float32) + np.linspace(-1, 1, 10, dtype=np.float32)
    p, at_label = np.array(jax.nn.softmax(z)), (np.arange(n), np.asarray(y))
    fit = peers.probmetrics_fit("sms", y, z)

    def loss(q: jax.Array) -> float:
        return -np.log(np.asarray(q)[at_label]).mean()

    return harness.versus(
        f"Matrix scaling, {n:,}×10",
        lambda: loss(jaxcal.fit_matrix_scaling(y, logits=z)(p)),
        "probmetrics",
        fit and (lambda: loss(fit().predict_proba(p))),
        20 / n,
    )


def few_rows(name: str, fit: Callable[..., jaxcal.Calibrator], samples: int) -> Row:
    """Mean log loss on new rows above the truth's, for a model with log-odds from N(0, 3²)."""
    rng = np.random.default_rng(0)
    s, new = (3 * rng.standard_normal(shape, np.float32) for shape in ((samples, 200), 2000))
    y, truth = rng.random(s.shape) < 1 / (1 + np.exp(-s)), 1 / (1 + np.exp(-new))

    def loss(q: jax.Array) -> jax.Array:
        q = jnp.clip(q, 1e-7, 1 - 1e-7)
        return -jnp.mean(truth * jnp.log(q) + (1 - truth) * jnp.log1p(-q))

    @jax.jit
    def regret(mask: jax.Array) -> jax.Array:
        def one(y: jax.Array, s: jax.Array) -> jax.Array:
            return loss(fit(y, logits=2 * s, sample_weight=mask)(logits=2 * new))

        return jnp.mean(jax.vmap(one)(y, s)) - loss(truth)

    return {"Fit": name} | {f"{n} rows": float(regret(np.arange(200) < n)) for n in (20, 50, 200)}


def uneven(rows: int) -> Row:
    """A temperature on a host batch of ten classes, against the next power of two."""
    even = 1 << rows.bit_length()
    z = np.random.default_rng(0).standard_normal((even, 10), np.float32)
    calibrator = jaxcal.Temperature(1.5)

    def serve(n: int) -> np.ndarray:
        return np.asarray(calibrator(logits=z[:n]))

    serve(even)
    early = np.median([harness.once(lambda: serve(rows))[0] for _ in range(31)])
    ms = harness.race({str(n): functools.partial(serve, n) for n in (rows, even)})
    return {
        "Case": f"{rows:,} rows against {even:,}",
        "µs": 1e3 * ms[str(rows)],
        "× power of two": ms[str(rows)] / ms[str(even)],
        "× in a size's first calls": 1e3 * float(early) / ms[str(even)],
    }


def top(tokens: int, classes: int) -> Row:
    """Each token's label and confidence from hidden states, against holding the logits."""
    rng = np.random.default_rng(0)
    shapes = (tokens, 64), (64, classes)
    arrays = jax.device_put([rng.standard_normal(shape, np.float32) for shape in shapes])

    def whole(hidden: jax.Array, head: jax.Array) -> tuple[jax.Array, jax.Array]:
        q = jax.nn.softmax(hidden @ head / 4)
        return q.argmax(-1), q.max(-1)

    def tiled(*arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jaxcal.Temperature(4.0).top(logits=jaxcal.Projected(*arrays))

    ours, theirs = (jax.jit(f).lower(*arrays).compile() for f in (tiled, whole))
    row = harness.versus(
        f"{tokens:,}×{classes:,}", lambda: ours(*arrays), "JAX", lambda: theirs(*arrays), 1e-4
    )
    scratch = (x.memory_analysis().temp_size_in_bytes / 1e6 for x in (ours, theirs))
    kept = {key: row[key] for key in ("Case", "ms", "Peer", "Peer ms")}
    return kept | dict(zip(("Scratch MB", "Peer scratch MB"), scratch, strict=True))


def serving(rows: int, classes: int) -> Row:
    """A loaded calibrator on a host batch, with the result back on the host."""
    z = np.random.default_rng(0).standard_normal((rows, classes), np.float32)
    given = {"logits": z} if classes > 1 else {"y_pred": 1 / (1 + np.exp(-z[:, 0]))}
    entry = {"method": "temperature", "temperature": 1.5} if classes > 1 else {"a": 0.5, "b": 0.1}

    def formula() -> np.ndarray:
        if classes == 1:
            p = given["y_pred"].clip(1e-6, 1 - 1e-6)
            return 1 / (1 + np.exp(-entry["a"] * np.log(p / (1 - p)) - entry["b"]))
        e = np.exp((z - z.max(-1, keepdims=True)) / entry["temperature"])
        return e / e.sum(-1, keepdims=True)

    def served_by(library: ModuleType) -> Callable[[], np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps({"calibration": {"head": entry}}))
            calibrator = library.load_calibration(path)["head"]
        return lambda: np.asarray(calibrator(**given))

    calls = {"µs": served_by(jaxcal), "The formula in NumPy, unchecked, µs": formula}
    if harness.BASELINE:
        calls["Baseline µs"] = served_by(harness.BASELINE)
    first, _ = harness.once(calls["µs"])
    for name, call in calls.items():
        harness.agree(name, call(), formula(), 1e-5)
    case = f"Temperature, {rows}×{classes}" if classes > 1 else f"Platt, {rows}×1"
    times = {name: 1e3 * ms for name, ms in harness.race(calls).items()}
    return {"Case": case, "First call s": first} | times


def run(quick: bool) -> Tables:
    small, large = (500, 500) if quick else (10_000, 1_000_000)
    dtypes = ["float32"] if quick else ["float32", "float64"]
    rows = [platt(small), platt(large), *(beta(large, dtype) for dtype in dtypes), spline(large)]
    rows += [*(isotonic(large, dtype) for dtype in dtypes), error(large), matrix(small)]
    yield "Calibrators and metrics", rows

    short = list(range(100, 103 if quick else 400))
    cases = {f"{len(short)} short heads and one long": [*short, large]}
    if not quick:
        cases |= {"The short heads alone": short, "The long head alone": [large]}
    yield "Platt curves for many heads", [heads(*case) for case in cases.items()]

    shapes = [(1, 1), (1, 10)] if quick else [(1, 1), (1, 10), (8, 10)]
    yield "Serving", [serving(*shape) for shape in shapes]
    yield "Serving any batch size", [uneven(n) for n in ((13,) if quick else (13, 100, 1000))]
    yield "The top label of hidden states", [top(*((256, 100) if quick else (4096, 16_000)))]

    fits = {name: jaxcal.Calibrator.method_named(name).fit for name in ("temperature", "isotonic")}
    fits |= {f"{name}, exact": functools.partial(fit, guard=False) for name, fit in fits.items()}
    fits |= {
        "platt": jaxcal.fit_platt,
        "platt, exact": functools.partial(jaxcal.Platt.fit, guard=False),
    }
    names = sorted(fits)[-2:] if quick else sorted(fits)
    yield "Regret on few rows", [few_rows(x, fits[x], 10 if quick else 300) for x in names]
