"""A program written against jaxcal 0.2.0. It uses the names, flags and JSON keys that were new.

It is laid out as the program of 0.1.0 is, and shares its data. It also pickles that program's
objects again, since a pickle holds its release's module paths and private attributes.
"""

import dataclasses
import json
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

import jaxcal
import jaxcal.sklearn as sk
from jaxcal import plot
from tests.compat.v0_1_0 import program as earlier
from tests.compat.v0_1_0.program import (
    SHOWN,
    X,
    attributes,
    chance,
    command,
    key,
    names,
    p,
    score,
    stack,
    target,
    w,
    y,
    yes,
    z,
)

groups = np.arange(len(y)) // 4
site = np.array(["north", "south"])[groups % 2]
nnx_metrics = earlier.nnx_metrics
PARTS = {}


def part(function):
    PARTS[function.__name__] = function
    return function


def drawn(result):
    """What is promised of a result that rests on random draws, which JAX may change: its form."""
    return jax.tree.map(lambda x: np.isfinite(x) if np.asarray(x).dtype.kind == "f" else x, result)


class Shift(jaxcal.Calibrator):
    binary_only = True
    shift: jax.Array
    sign: int = jaxcal.static(default=1)

    def transform(self, logits):
        return logits + self.sign * self.shift

    @classmethod
    def estimate(cls, targets, logits, weights):
        return cls(4 * jnp.average(targets - jax.nn.sigmoid(logits), weights=weights))


def use(thing):
    """What a program reads from an object, fresh or restored."""
    match thing:
        case jaxcal.Beta() | jaxcal.Spline() | Shift():
            fields = {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing)}
            return fields | {"log": thing.log_probabilities(chance)[SHOWN]}
        case jaxcal.Calibrator():
            return earlier.use(thing) | attributes(thing, "fitted_classes binary_only")
        case jaxcal.CalibratorSelection():
            fields = "names cv_losses standard_errors statuses best name corrected_loss interval"
            return attributes(thing, f"{fields} status") | {
                "of p": thing.calibrator(chance)[SHOWN],
                "calibrators": len(thing.calibrators),
            }
        case jaxcal.CheckpointScore():
            chosen = jaxcal.select_from_scores(key(), [thing, thing])
            return attributes(thing, "decomposition status fold_status eps columns") | {
                "losses": thing.losses[SHOWN],
                "calibrator": use(thing.calibrator),
                "cross-fitted": chosen.cv_loss,
                "corrected": drawn(chosen.corrected_loss),
            }
        case jaxcal.StreamingCrossFit():
            return {"folds": thing.folds, "now": thing.update(0, y, logits=z).compute()}
        case sk.CalibratedClassifier():
            return attributes(thing, "method_ classes_ smoothing_ selection_ n_features_in_") | {
                "calibrator": thing.calibrator_.temperature,
                "estimator": type(thing.estimator_).__name__,
                "predict": thing.predict(z)[SHOWN],
                "predict_proba": thing.predict_proba(z)[SHOWN],
                "predict_log_proba": thing.predict_log_proba(z)[SHOWN],
            }
        case jaxcal.InputError():
            return attributes(thing, "argument row") | {"fault": thing.fault.name}
        case jaxcal.CalibrationWarning(cause=jaxcal.Caution()):
            return thing.cause.name
        case jaxcal.Binary() | jaxcal.Multiclass() | jaxcal.Projected():
            return jaxcal.log_loss(yes if isinstance(thing, jaxcal.Binary) else y, logits=thing)
        case jaxcal.SamplingWeights():
            return jaxcal.calibration_test(yes, chance, sample_weight=thing)
        case sk.SearchCorrection():
            return thing
        case dict():
            return {name: use(value) for name, value in thing.items()}
    return earlier.use(thing)


def make_calibrators():
    return {
        "intercept": jaxcal.fit_temperature(y, logits=z, intercept=True),
        "beta": jaxcal.fit_beta(yes, chance),
        "spline": jaxcal.fit_spline(yes, chance, knots=3),
        "centred": jaxcal.fit_isotonic(yes, chance, centered=True),
    }


def empty_states():
    params = {"w": np.zeros(2, np.float32)}
    return {
        "stopping with a bias": jaxcal.EarlyStopping.create(params, intercept=True, classes=3),
        "cross-fit stream": jaxcal.StreamingCrossFit.empty(folds=2, temperature_range=(0.25, 8)),
    }


def make_states():
    stopping, stream = empty_states().values()
    return {
        "stopping with a bias": stopping.update({"w": np.ones(2, np.float32)}, y, logits=stack[1]),
        "cross-fit stream": stream.update(1, y, logits=stack[1]),
    }


def make_drawn_results():
    two = np.stack([chance, chance**2])
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 3, 10]}).fit(X, target)
    return {
        "choice": jaxcal.select_calibrator(key(), yes, chance, candidates=["none", "platt"]),
        "interval": jaxcal.bootstrap(key(), jaxcal.log_loss, yes, chance, draws=200),
        "comparison": jaxcal.compare(key(), jaxcal.brier_score, yes, two, groups=groups, draws=200),
        "correction": sk.correct_search(search, draws=200),
    }


def make_inputs():
    try:
        jaxcal.log_loss(np.where(groups == 2, 7, y), logits=z)
    except jaxcal.InputError as caught:
        error = caught
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        jaxcal.loss_decomposition(yes, logits=score + 4)
    return {
        "error": error,
        "caution": next(x.message for x in warned if x.category is jaxcal.CalibrationWarning),
        "binary": jaxcal.Binary(score),
        "multiclass": jaxcal.Multiclass(z.T, axis=0),
        "projected": jaxcal.Projected(z, np.tri(3, dtype=np.float32), z[0], soft_cap=5.0),
        "weights": jaxcal.SamplingWeights(w / 7),
    }


def make_fixed_results():
    classifier = sk.CalibratedClassifier(GaussianNB(), "temperature", cv=3)
    others = {
        "score": jaxcal.score_checkpoint(key(), y, logits=z, folds=groups % 5, groups=groups),
        "summary": jaxcal.calibration_summary(yes, chance),
        "classifier": classifier.fit(z, names),
        "intercept scorer": sk.intercept_refinement_scorer,
    }
    return make_calibrators() | make_states() | make_inputs() | others


def make_objects():
    return earlier.make_objects() | make_fixed_results() | make_drawn_results()


@part
def objects():
    return use(make_fixed_results())


@part
def resampled():
    results = make_drawn_results()
    return {
        "forms": drawn(use(results)),
        "value": results["interval"].value,
        "comparison": attributes(results["comparison"], "value difference"),
        "correction": attributes(results["correction"], "best best_params cv_score tibshirani"),
        "grouped": drawn(jaxcal.bootstrap_bias(key(), z**2, groups=groups, draws=200)),
    }


@part
def types():
    """The exported types, each with something that should be of it."""
    results = earlier.make_results() | make_drawn_results()
    summary = jaxcal.calibration_summary(yes, chance)
    pairs = [
        (jaxcal.BootstrapEstimate, results["bootstrap"]),
        (jaxcal.BootstrapInterval, results["interval"]),
        (jaxcal.CalibrationTest, results["test"]),
        (jaxcal.CheckpointSelection, results["checkpoint"]),
        (jaxcal.Comparison, results["comparison"]),
        (jaxcal.CorpDecomposition, results["corp"]),
        (jaxcal.CrossValidation, results["cross-validation"]),
        (jaxcal.Estimate, summary["slope"]),
        (jaxcal.Method, jaxcal.Calibrator.method_named("beta")),
        (jaxcal.TibshiraniEstimate, results["tibshirani"]),
        (sk.SearchCorrection, results["correction"]),
        (jaxcal.InputError, make_inputs()["error"].within("A head: ")),
    ]
    return {kind.__name__: isinstance(thing, kind) for kind, thing in pairs} | {
        "CalibrationSummary": {
            name: name in summary for name in jaxcal.CalibrationSummary.__annotations__
        },
        "Decomposition": jaxcal.Decomposition(results["decomposition"]),
        "Fault": {fault.name: fault.value for fault in jaxcal.Fault},
        "Caution": {caution.name: caution.value for caution in jaxcal.Caution},
    }


@part
def heads():
    methods, beta = jaxcal.Calibrator.methods(), jaxcal.Calibrator.method_named("beta")
    Shift.register("shift", complexity=1)
    jaxcal.save_calibration("own.json", {"own": Shift.fit(yes, chance)})
    notes = {"intercept": {"classes": ["fog", "rain", "sun"]}}
    jaxcal.save_calibration("config.json", make_calibrators(), metadata=notes)
    loaded = jaxcal.load_calibration("config.json")
    return {
        "stored": json.loads(Path("config.json").read_text()),
        "loaded": use(loaded),
        "notes": loaded["intercept"].head_metadata,
        "own": use(jaxcal.load_calibration("own.json")),
        "methods": {name: method.calibrator.__name__ for name, method in methods.items()},
        "aliases": {alias: name for name, method in methods.items() for alias in method.aliases},
        "suits": [beta.suits(2), beta.suits(3)],
        "entry": use(jaxcal.Beta.from_entry(loaded["beta"].to_entry())),
        "summary": type(loaded["beta"].summary()).__name__,
    }


@part
def additions():
    stream, folds = empty_states()["cross-fit stream"], groups % 2
    for fold in (0, 1):
        stream = stream.update(fold, y, logits=z, sample_weight=folds == fold)
    chosen = jaxcal.select_checkpoint(key(), y, logits=stack, groups=groups, intercept=True)
    return {
        "intercept": jaxcal.loss_decomposition(y, logits=z, intercept=True),
        "refinement": jaxcal.ts_refinement_loss(y, logits=z, intercept=True),
        "calibration": jaxcal.calibration_loss(y, logits=z, intercept=True),
        "sweep": jaxcal.sweep(y, logits=stack, intercept=True),
        "checkpoint": attributes(chosen, "best refinement_loss status"),
        "rows": jaxcal.row_losses(y, logits=z, loss=jaxcal.brier_score)[SHOWN],
        "auc": jaxcal.roc_auc(yes, chance),
        "subgroups": jaxcal.by_group(partial(jaxcal.log_loss, eps=1e-9), site, yes, chance),
        "grouped test": jaxcal.calibration_test(yes, chance, groups=groups),
        "streamed": stream.score(stream.held_out_losses(folds, y, logits=z), folds).losses[SHOWN],
        "empty": jaxcal.StreamingDecomposition.empty().compute(allow_nan=True)["status"],
    }


@part
def estimators():
    search = jaxcal.TibFold(
        z, yes, 3, roc_auc_score, seed=1, higher_is_better=True, response_method="predict_proba"
    )
    scalings = [
        (sk.TemperatureScaling().fit(p, names), p),
        (sk.PlattScaling().fit(chance, yes), chance),
    ]
    return {
        "tibfold": search.cross_val_score(GaussianNB()),
        "log": sk.OutOfFoldProbabilities(GaussianNB(), log=True).fit_transform(z, names)[SHOWN],
        "scalings": [
            [model.decision_function(given)[SHOWN], model.predict_log_proba(given)[SHOWN]]
            for model, given in scalings
        ],
    }


@part
def flax_metrics():
    from clu.metrics import Collection

    collection = Collection.create(
        parts=jaxcal.StreamingDecomposition.as_metric(temperature_range=(1 / 16, 16)),
        error=jaxcal.StreamingCalibrationError.from_fun(
            lambda labels, logits, **_: {"labels": labels, "logits": logits / 2}
        ),
    )
    batch = collection.single_from_model_output(labels=y, logits=z, weights=w)
    return {name: scalar.value for name, scalar in batch.compute_values().items()}


@part
def plots():
    import matplotlib.pyplot as plt

    curve = jaxcal.reliability_curve(y, logits=z)
    slopes = jaxcal.Estimate(*np.float32([[1, 0.5], [0.1, 0.1], [0.8, 0.3], [1.2, 0.7]]))
    results, axes = make_drawn_results(), plt.subplots(4)[1]
    used = [
        plot.reliability_diagram({"Raw": curve}, scale="logit", ax=axes[0]),
        plot.paired_differences(results["comparison"], ["old", "new"], ax=axes[1]),
        plot.subgroup_estimates(slopes, np.unique(site), reference=1, xlabel="Slope", ax=axes[2]),
        plot.selection_estimates(results["correction"], ["weak", "fair", "strong"], ax=axes[3]),
    ]
    plt.close("all")
    return [[a is b for a, b in zip(used, axes, strict=True)], plot.needs_log_odds(curve)]


def save_tables():
    columns = {
        "event": np.array(["no", "yes"])[yes.astype(int)],
        "old": chance**2,
        "new": chance,
        "weather": names,
        "guess": np.unique(names)[p.argmax(axis=1)],
        "confidence": p.max(axis=1),
        **{f"p_{name}": p[:, index] for index, name in enumerate(np.unique(names))},
        "w": w,
        "patient": groups,
        "site": site,
    }
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    Path("t.csv").write_text(text)
    untidy = "Prévisions\n" + text.replace(",", ";").replace(".", ",") + "no" + ";" * 11 + "\n"
    Path("untidy.csv").write_text(untidy, "latin-1")
    safetensors.numpy.save_file(
        {"y": np.where(groups, y, -100).astype(int), "z": z}, "t.safetensors"
    )


@part
def report():
    save_tables()
    line = "t.csv --labels event --positive yes --probs old new --by site --groups patient"
    code, printed = command(f"report {line} --sampling-weights w --intercept --json")
    found = json.loads(printed)
    for name in ("text", "command"):  # The wording is free.
        found["conclusion"][name] = type(found["conclusion"][name]).__name__
    for name in ("corrected_loss", "interval"):
        found["best"][name] = drawn(found["best"][name])
    for model in found["files"]:
        model |= {name: drawn(model[name]) for name in ("intervals", "differences")}
    return [code, found]


@part
def fit():
    save_tables()
    event = "--labels event --positive yes --probs new"
    untidy = "untidy.csv --skip-lines 1 --decimal-comma --encoding latin-1 --drop-missing"
    classes = "--labels weather --probs p_* --classes fog,rain,sun"
    lines = [
        f"fit t.csv {event} --weights w --method beta --head event",
        f"fit {untidy} {event} --method centered_isotonic --head untidy",
        f"fit t.csv {classes} --method temperature --intercept --head weather",
        "fit t.csv --labels weather --predicted guess --probs confidence --method platt --head top",
        "fit t.safetensors --labels y --logits z --ignore-label -100 --method temperature --head z",
        "fit t.csv --labels event --probs new --method auto --head refused",
        "apply t.safetensors --logits z --head z --output out.npy",
        "apply t.csv --probs p_* --head weather --output out.csv",
        "apply t.csv --probs p_* --head top --top-label --output top.tsv",
        "apply t.csv --probs new --head untidy --output out.parquet",
        f"fit out.parquet {event} --method spline --head spline",
        "apply t.csv --probs new --head event --output t.csv",
        "apply t.csv --probs new --head event --output t.csv --overwrite --column risk",
    ]
    codes = {line: command(f"{line} --config config.json")[0] for line in lines}
    table = np.genfromtxt("t.csv", None, delimiter=",", names=True, encoding="utf-8")
    return {
        "codes": codes,
        "stored": json.loads(Path("config.json").read_text()),
        "array": np.load("out.npy")[SHOWN],
        "headers": [Path(name).read_text().splitlines()[0] for name in ("out.csv", "top.tsv")],
        "risk": table["risk"][SHOWN],
    }
