"""One small valid problem, and a call of every public function on it."""

import contextlib
import functools
import pathlib
import tempfile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal

ROWS, CLASSES = 240, 3
METHODS = {
    name: method
    for name, method in jaxcal.Calibrator.methods().items()
    if method.calibrator.__module__.startswith("jaxcal")
}


class Problem(NamedTuple):
    y: Any  # Three classes, with logits z.
    z: Any
    yes: Any  # Two classes, with probabilities p.
    p: Any
    w: Any
    groups: Any

    @property
    def many(self):
        return {"y_true": self.y, "logits": self.z, "sample_weight": self.w}

    @property
    def two(self):
        return {"y_true": self.yes, "y_pred": self.p, "sample_weight": self.w}

    @property
    def stack(self):
        return self.many | {"logits": jnp.stack([self.z, jnp.tanh(self.z)])}

    def suiting(self, method):
        return self.two if method.calibrator.binary_only else self.many


def problem(rows=ROWS):
    rng = np.random.default_rng(0)
    z, p = rng.normal(size=(rows, CLASSES)), rng.uniform(0.05, 0.95, rows)
    y, yes = (z + rng.gumbel(size=z.shape)).argmax(axis=1), rng.random(rows) < p
    weights, groups = np.arange(rows) % 3, np.arange(rows) // 4
    return Problem(y, np.float32(2 * z), yes, np.float32(p), weights, groups)


def key():
    return jax.random.key(0)


def scores(arguments):
    """The predictions alone, as a calibrator takes them."""
    return {name: arguments[name] for name in ("y_pred", "logits") if name in arguments}


@functools.cache
def fitted(name):
    return METHODS[name].fit(**problem().suiting(METHODS[name]))


def assert_same(found, expected, tolerance=0.0):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def strictly():
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.debug_nans(True),
    ):
        yield


def assert_sound(result):
    leaves = jax.tree.leaves_with_path(result)
    assert leaves
    for path, leaf in leaves:
        place = jax.tree_util.keystr(path)
        assert not np.isnan(leaf).any(), place
        assert not place.rstrip("']").endswith("status") or np.all(leaf == jaxcal.Status.OK), place


def fit_and_apply(name, d):
    arguments = d.suiting(METHODS[name])
    calibrator = METHODS[name].fit(**arguments)
    return calibrator(**scores(arguments)), calibrator.log_probabilities(**scores(arguments))


class Scale(jaxcal.Calibrator):
    """A user's own calibrator."""

    scale: Any
    power: int = jaxcal.static(default=1)

    def transform(self, logits):
        return logits * self.scale.astype(logits.dtype) ** self.power

    @classmethod
    def estimate(cls, targets, logits, weights):
        return cls(jnp.average(jnp.sum(targets * jnp.exp(logits), axis=1), weights=weights))


def stream(empty, d):
    once = empty.update(**d.many)
    state = once.merge(empty.add_model_output(labels=d.y, logits=d.z, mask=d.w.astype(bool)))
    return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), state).reduce()


def stopper(d, **options):
    return jaxcal.EarlyStopping.create({"w": d.z[0]}, **options).update({"w": d.z[1]}, **d.many)


def cross_fit_stream(d):
    state = jaxcal.StreamingCrossFit.empty(folds=2)
    for fold in range(2):
        state = state.update(fold, d.y[fold::2], logits=d.z[fold::2])
    folds = np.arange(len(d.y), dtype=np.int32) % 2
    return state.score(state.held_out_losses(folds, d.y, logits=d.z), folds)


def cross_validate(d):
    def fit(penalty, X, y, weights):
        weights = weights.astype(X.dtype)
        return (weights * X * y).sum() / ((weights * X * X).sum() + penalty.astype(X.dtype))

    penalties = jnp.array([1, 100])
    loss = lambda slope, X, y: (slope * X - y) ** 2  # noqa: E731
    options = {"sample_weight": d.w, "groups": d.groups, "draws": 100}
    return jaxcal.cross_validate(key(), fit, loss, penalties, d.z[:, 0], d.z[:, 1], **options)


def stored(d):
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "config.json")
        jaxcal.save_calibration(path, {"head": jaxcal.fit_platt(**d.two)})
        return jaxcal.load_calibration(path)["head"](d.p)


def tibfold(d):
    from sklearn.linear_model import Ridge

    search = jaxcal.TibFold(d.z, d.p, 2)
    return search.cross_val_score(Ridge()), search.get_bias()


def counted(arguments):
    return arguments | {"sample_weight": jaxcal.Counts(arguments["sample_weight"])}


def sampled(arguments):
    return arguments | {"sample_weight": jaxcal.SamplingWeights(arguments["sample_weight"])}


def projected(d):
    matrix, bias = jnp.eye(CLASSES, dtype=d.z.dtype), jnp.zeros(CLASSES, d.z.dtype)
    return d.many | {"logits": jaxcal.Projected(d.z, matrix, bias, 30.0)}


# A case is named for the public names that it calls, then a colon and any variant.
METRICS = {
    "loss_decomposition": lambda d: jaxcal.loss_decomposition(**d.many),
    "loss_decomposition: intercept": lambda d: jaxcal.loss_decomposition(**d.many, intercept=True),
    "ts_refinement_loss": lambda d: jaxcal.ts_refinement_loss(**d.two),
    "calibration_loss": lambda d: jaxcal.calibration_loss(**d.two, intercept=True),
    "log_loss": lambda d: jaxcal.log_loss(**d.many),
    "log_loss Projected": lambda d: jaxcal.log_loss(**projected(d)),
    "log_loss Multiclass": lambda d: jaxcal.log_loss(d.y, logits=jaxcal.Multiclass(d.z.T, 0)),
    "brier_score": lambda d: jaxcal.brier_score(**d.many),
    "brier_score Binary": lambda d: jaxcal.brier_score(d.z > 1, logits=jaxcal.Binary(d.z)),
    "row_losses": lambda d: jaxcal.row_losses(**d.many),
    "top_label": lambda d: jaxcal.top_label(**d.many),
    "calibration_error": lambda d: jaxcal.calibration_error(**d.many),
    "calibration_error: options": lambda d: jaxcal.calibration_error(
        **d.many, bins=4, strategy="quantile", norm="l2", classwise=True, debiased=True
    ),
    "reliability_curve": lambda d: jaxcal.reliability_curve(**d.two, bins=4),
    "smooth_calibration_error": lambda d: jaxcal.smooth_calibration_error(**d.two),
    "calibration_test": lambda d: jaxcal.calibration_test(**counted(d.two)),
    "calibration_test SamplingWeights": lambda d: jaxcal.calibration_test(**sampled(d.two)),
    "corp_decomposition": lambda d: jaxcal.corp_decomposition(**d.two),
    "roc_auc": lambda d: jaxcal.roc_auc(**d.two),
    "calibration_summary": lambda d: jaxcal.calibration_summary(**counted(d.two)),
    "StreamingDecomposition": lambda d: stream(jaxcal.StreamingDecomposition.empty(), d).compute(),
    "StreamingCalibrationError": lambda d: stream(
        jaxcal.StreamingCalibrationError.empty(), d
    ).compute(),
}
OTHERS = {
    "find_optimal_temperature": lambda d: jaxcal.find_optimal_temperature(**d.many),
    "apply_temperature_scaling": lambda d: jaxcal.apply_temperature_scaling(d.p, 2.0),
    "apply_temperature_scaling by row": lambda d: jaxcal.apply_temperature_scaling(d.p, 1 + d.p),
    "Calibrator.top": lambda d: jaxcal.Temperature(2.0).top(**scores(d.many)),
    "fit_temperature: smoothing": lambda d: jaxcal.fit_temperature(**d.two, smoothing=True)(d.p),
    "fit_heads apply_head": lambda d: jaxcal.apply_head(
        jaxcal.fit_heads({"a": (d.yes, d.p, d.w), "b": (d.yes[:99], d.p[:99])}), "b", d.p
    ),
    "Calibrator static": lambda d: Scale.fit(**d.many)(logits=d.z),
    "ts_refinement_loss: gradient": lambda d: jax.grad(
        lambda z: jaxcal.ts_refinement_loss(d.y, logits=z, sample_weight=d.w)
    )(d.z),
    "loss_decomposition Projected": lambda d: jaxcal.loss_decomposition(**projected(d)),
    "decompose_with": lambda d: jaxcal.decompose_with(jaxcal.fit_platt, **d.two, folds=2),
    "calibration_test: groups": lambda d: jaxcal.calibration_test(
        **counted(d.two), groups=d.groups
    ),
    "calibration_summary: groups": lambda d: jaxcal.calibration_summary(
        **counted(d.two), groups=d.groups
    ),
    "bootstrap": lambda d: jaxcal.bootstrap(key(), jaxcal.roc_auc, **counted(d.two), draws=100),
    "compare": lambda d: jaxcal.compare(
        key(), jaxcal.log_loss, **counted(d.stack), groups=d.groups
    ),
    "by_group": lambda d: jaxcal.by_group(jaxcal.brier_score, d.groups % 2, **d.two, count=2),
    "chain shift_prior Chain PriorShift": lambda d: jaxcal.chain(
        jaxcal.Temperature(2.0), jaxcal.shift_prior(0.5, d.p[0])
    )(d.p),
    "estimate_prior": lambda d: jaxcal.estimate_prior(d.p, sample_weight=d.w, source=0.4),
    "match_prior": lambda d: jaxcal.match_prior(logits=d.z, sample_weight=d.w)(logits=d.z),
    "fit_sets PredictionSets": lambda d: jaxcal.fit_sets(d.y, logits=d.z, score="aps")(logits=d.z),
    "fit_abstention Abstention": lambda d: jaxcal.fit_abstention(d.yes, d.p, risk=0.4)(d.p),
    "net_benefit": lambda d: jaxcal.net_benefit(**d.two),
    "risk_coverage": lambda d: jaxcal.risk_coverage(**d.many),
    "assign_folds": lambda d: jaxcal.assign_folds(key(), len(d.y), stratify=d.y, mask=d.yes),
    "tibshirani_bias": lambda d: jaxcal.tibshirani_bias(d.z[:5]),
    "bootstrap_bias": lambda d: jaxcal.bootstrap_bias(key(), d.z, sample_weight=d.w),
    "cross_validate": cross_validate,
    "sweep": lambda d: jaxcal.sweep(**d.stack),
    "select_checkpoint": lambda d: jaxcal.select_checkpoint(key(), **d.stack, groups=d.groups),
    "score_checkpoint select_from_scores": lambda d: jaxcal.select_from_scores(
        key(), [jaxcal.score_checkpoint(key(), **d.many)] * 2
    ),
    "select_calibrator CalibratorSelection": lambda d: jaxcal.select_calibrator(
        key(), **d.two, candidates=["none", "platt"]
    ),
    "EarlyStopping": lambda d: stopper(d).calibrator(logits=d.z),
    "EarlyStopping: intercept": lambda d: stopper(d, intercept=True).calibrator(logits=d.z),
    "StreamingCrossFit": cross_fit_stream,
} | {
    f"{getattr(method.fit, 'func', method.fit).__name__} {method.calibrator.__name__}: {name}": (
        functools.partial(fit_and_apply, name)
    )
    for name, method in METHODS.items()
}
TRACEABLE = METRICS | OTHERS
ON_THE_HOST = {"save_calibration load_calibration": stored, "TibFold": tibfold}
