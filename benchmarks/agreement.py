"""The largest difference from each method's reference implementation."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Tables, peer

Comparisons = Iterator[tuple[str, str, Any, Any]]


def multiclass(n: int) -> Comparisons:
    y, z = harness.overconfident(n, 10)
    p = np.array(jax.nn.softmax(z))
    if peer("probmetrics"):
        for name, ours in {
            "temp-scaling": jaxcal.fit_temperature(y, logits=z),
            "ts-mix": jaxcal.fit_temperature(y, logits=z, smoothing=True),
            "svs": jaxcal.fit_vector_scaling(y, logits=z),
            "sms": jaxcal.fit_matrix_scaling(y, logits=z),
        }.items():
            theirs = peers.probmetrics_fit(name, y, z)().predict_proba(p)
            yield f"{name} probabilities", "probmetrics", ours(logits=z), theirs
    if module := peer("torchmetrics.functional.classification"):
        target, preds = peers.tensors(y, p)
        for norm in ("l1", "l2", "max"):
            theirs = module.multiclass_calibration_error(preds, target, 10, norm=norm)
            yield (
                f"Top-label error, {norm}",
                "torchmetrics",
                jaxcal.calibration_error(y, p, norm=norm),
                theirs,
            )
        each = [
            module.binary_calibration_error(preds[:, c], (target == c).long()) for c in range(10)
        ]
        ours = jaxcal.calibration_error(y, p, classwise=True)
        yield "Class-wise error", "torchmetrics", ours, np.mean(each)


def binary(n: int) -> Comparisons:
    y, s = harness.binary(n)
    s = s.astype(np.float64)
    p = 1 / (1 + np.exp(-s))
    test = jaxcal.calibration_test(y, p)
    if module := peer("sklearn.calibration"):
        curve = jaxcal.fit_platt(y, logits=s, smoothing=True, l2=0.0)
        theirs = module._SigmoidCalibration().fit(s, y).predict(s)
        yield "Platt probabilities", "scikit-learn", curve(logits=s), theirs
        theirs = module.IsotonicRegression().fit_transform(p, y)
        yield "Isotonic probabilities", "scikit-learn", jaxcal.fit_isotonic(y, p)(p), theirs
        for strategy in ("uniform", "quantile"):
            curve = jaxcal.reliability_curve(y, p, strategy=strategy)
            theirs = module.calibration_curve(y, p, n_bins=15, strategy=strategy)
            yield f"Reliability curve, {strategy}", "scikit-learn", curve[1::-1], theirs
        theirs = peer("sklearn.metrics").brier_score_loss(y, p)
        yield "Brier score", "scikit-learn", jaxcal.brier_score(y, p), theirs
    if module := peer("torchmetrics.functional.classification.calibration_error"):
        target, preds = peers.tensors(y, p)
        theirs = module._ce_compute(preds, target.float(), 15, norm="l2", debias=True)
        ours = jaxcal.calibration_error(y, p, norm="l2", debiased=True)
        yield "Debiased error", "torchmetrics", ours, theirs
    if module := peer("relplot"):
        yield "Smooth error", "relplot", jaxcal.smooth_calibration_error(y, p), module.smECE(p, y)
    if module := peer("probmetrics.metrics"):
        target, preds = peers.tensors(y, np.stack([1 - p, p], -1))
        for name, ours, metric in [
            ("Kuiper", test.kuiper, module.Metric.from_name("kuiper")),
            (
                "Kolmogorov-Smirnov",
                test.kolmogorov_smirnov,
                module.KolmogorovSmirnovCalibrationMetric(),
            ),
        ]:
            theirs = metric.compute_all_from_labels_probs(target, preds)
            yield f"{name} statistic", "probmetrics", ours, *theirs.values()
    if module := peer("splinator.metrics"):
        theirs = module.spiegelhalters_z_statistic(y, p)
        yield "Spiegelhalter's z", "splinator", test.spiegelhalter, theirs
    if module := peer("model_diagnostics.scoring"):
        for loss, score in [
            (jaxcal.brier_score, module.SquaredError),
            (jaxcal.log_loss, module.LogLoss),
        ]:
            ours = jaxcal.corp_decomposition(y, p, loss=loss)
            theirs = module.decompose(y, p, scoring_function=score()).select(ours._fields).row(0)
            yield f"CORP, {loss.__name__}", "model-diagnostics", ours, theirs


def run(quick: bool) -> Tables:
    n = 500 if quick else 5_000
    rows = [
        {
            "Quantity": name,
            "Reference": source,
            "Largest difference": float(np.abs(np.asarray(ours) - np.asarray(theirs)).max()),
        }
        for name, source, ours, theirs in (*multiclass(n), *binary(n))
    ]
    yield "Agreement", rows
