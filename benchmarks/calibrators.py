"""The other calibrators and the calibration error, each beside its peer."""

import jax
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables, peer


def platt(n: int) -> Row:
    y, s = harness.binary(n)
    labels, logits = jax.device_put((y, s))
    calibration = peer("sklearn.calibration")

    def ours() -> tuple[jax.Array, jax.Array]:
        curve = jaxcal.fit_platt(labels, logits=logits, smoothing=True, l2=0.0)
        return curve.a, curve.b

    theirs = calibration and (lambda: np.negative(calibration._sigmoid_calibration(s, y)))
    return harness.versus(f"Platt, {n:,} rows", ours, "scikit-learn", theirs, 1e-3)


def isotonic(n: int) -> Row:
    y, s = harness.binary(n)
    at, wide = np.linspace(-5, 5, 11, dtype=np.float32), s.astype(np.float64)
    labels, logits = jax.device_put((y, s))
    module = peer("sklearn.isotonic")
    return harness.versus(
        f"Isotonic, {n:,} rows",
        lambda: jaxcal.fit_isotonic(labels, logits=logits)(logits=at),
        "scikit-learn",
        module and (lambda: module.IsotonicRegression().fit(wide, y).predict(at)),
        1e-3,
    )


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
    y, z = harness.overconfident(n, 10)
    z = z * np.linspace(0.7, 1.3, 10, dtype=np.float32) + np.linspace(-1, 1, 10, dtype=np.float32)
    few = np.array(jax.nn.softmax(z[:50]))
    fit = peers.probmetrics_fit("sms", y, z)
    return harness.versus(
        f"Matrix scaling, {n:,}×10",
        lambda: jaxcal.fit_matrix_scaling(y, logits=z)(few),
        "probmetrics",
        fit and (lambda: fit().predict_proba(few)),
        2e-3,
    )


def run(quick: bool) -> Tables:
    small, large = (500, 500) if quick else (10_000, 1_000_000)
    rows = [platt(small), platt(large), error(large), matrix(small), isotonic(large)]
    yield "Calibrators and metrics", rows
