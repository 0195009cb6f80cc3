"""A program written against jaxcal 0.1.0. It uses every public name, flag and JSON key.

Each function of `PARTS` runs in an empty folder, and values.json holds what it returned under that
release. `make_objects` and `make_states` made the pickles and the checkpoints, and `use` is what a
program would do with one of them later.
"""

import contextlib
import io
import json
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import jaxcal
import jaxcal.sklearn as sk
from jaxcal import plot
from jaxcal.cli import main

HERE = Path(__file__).parent
with np.load(HERE / "data.npz") as data:
    # Three checkpoints of three classes; a binary model; counts; features and a real target.
    y, stack, yes, score, w, X, target = (
        data[name] for name in ("y", "stack", "yes", "score", "w", "X", "target")
    )
z = stack[2]
p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
chance = 1 / (1 + np.exp(-score))
names = np.array(["fog", "rain", "sun"])[y]
SHOWN = slice(6)
PARTS = {}


def part(function):
    PARTS[function.__name__] = function
    return function


def key():
    return jax.random.key(0)


def ridge(config, X, y, weights):
    weighted = X.T * weights
    return jnp.linalg.solve(weighted @ X + config["penalty"] * jnp.eye(X.shape[1]), weighted @ y)


def squared(slope, X, y):
    return (X @ slope - y) ** 2


def attributes(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def raised(function, *args, **kwargs):
    """The built-in class of the error that a call raises."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def use(thing):
    """What a program reads from an object, fresh or restored."""
    match thing:
        case jaxcal.Temperature():
            fields = attributes(thing, "temperature smoothing status eps")
            return fields | {"of logits": thing(logits=z)[SHOWN], "of p": thing(p)[SHOWN]}
        case jaxcal.Affine():
            return attributes(thing, "temperature smoothing weights bias status eps") | {
                "of logits": thing(logits=z)[SHOWN]
            }
        case jaxcal.Platt():
            return attributes(thing, "a b items status eps") | {"of p": thing(chance)[SHOWN]}
        case jaxcal.Isotonic():
            return attributes(thing, "on_logits status eps") | {
                "of p": thing(chance)[SHOWN],
                "rises": bool(np.all(np.asarray(thing.values)[1:] >= thing.values[:-1])),
                "aligned": np.shape(thing.thresholds) == np.shape(thing.values),
            }
        case jaxcal.EarlyStopping():
            fields = "best_params best_loss best_step should_stop steps waited loss_to_beat"
            later = thing.update({"w": np.full(2, 9, np.float32)}, y, logits=z)
            return {
                "now": attributes(thing, f"{fields} patience min_delta"),
                "later": attributes(later, fields),
                "calibrator": use(later.calibrator),
            }
        case jaxcal.StreamingDecomposition():
            return attributes(thing, "temperature_range eps") | {
                "now": thing.compute(),
                "later": thing.update(y, logits=stack[1]).compute(),
            }
        case jaxcal.StreamingCalibrationError():
            return {
                "bins": thing.bins,
                "now": thing.compute(),
                "later": thing.update(y, logits=stack[1]).compute(),
                "curve": thing.reliability_curve(),
            }
        case jaxcal.TibFold():
            return {
                "score": thing.cross_val_score(Ridge(30)),
                "errors": [thing.get_train_error(), thing.get_test_error(), thing.get_bias()],
                "best": thing.get_best().alpha,
            }
        case sk.TemperatureScaling():
            fields = "temperature_ input_type_ classes_ n_features_in_ is_fitted"
            return attributes(thing, fields) | {
                "calibrator": thing.calibrator_.temperature,
                "predict": thing.predict(p)[SHOWN],
                "transform": thing.transform(p)[SHOWN],
                "predict_proba": thing.predict_proba(p)[SHOWN],
                "parameters": clone(thing).get_params(),
            }
        case sk.PlattScaling():
            return attributes(thing, "a_ b_ input_type_ classes_ n_features_in_ is_fitted") | {
                "predict": thing.predict(score)[SHOWN],
                "predict_proba": thing.predict_proba(score)[SHOWN],
                "parameters": clone(thing).get_params(),
            }
        case sk.OutOfFoldProbabilities():
            return attributes(thing, "classes_ n_features_in_ cv n_jobs") | {
                "transform": thing.transform(z)[SHOWN],
                "columns": thing.get_feature_names_out(),
                "refitted": clone(thing).fit_transform(z, names)[SHOWN],
            }
        case jaxcal.Status():
            return [thing.name, int(thing)]
        case Warning():
            return [isinstance(thing, jaxcal.CalibrationWarning), str(thing)]
        case dict():
            return {name: use(value) for name, value in thing.items()}
        case tuple() if hasattr(thing, "_fields"):
            return thing._make(use(value) for value in thing)
        case _ if callable(thing):
            return thing(GaussianNB().fit(z, names), stack[1], names, sample_weight=w)
    return thing


def make_calibrators():
    return {
        "temperature": jaxcal.fit_temperature(y, logits=z),
        "smoothed": jaxcal.fit_temperature(
            y, p, sample_weight=w, smoothing=True, init_temp=2.0, max_iter=40, eps=1e-12
        ),
        "platt": jaxcal.fit_platt(yes, chance),
        "isotonic": jaxcal.fit_isotonic(yes, chance),
        "isotonic on logits": jaxcal.fit_isotonic(yes, logits=score, sample_weight=w, eps=1e-12),
        "vector": jaxcal.fit_vector_scaling(y, logits=z, l2=0.5, max_iter=500),
        "matrix": jaxcal.fit_matrix_scaling(y, logits=z),
    }


def make_results():
    losses = (stack[:, :, 0].T - z[:, :1].mean()) ** 2 / np.float32([4, 7, 38])
    configs = {"penalty": np.float32([0.1, 3, 10, 30])}
    return {
        "decomposition": jaxcal.loss_decomposition(y, logits=z),
        "curve": jaxcal.reliability_curve(y, logits=z),
        "test": jaxcal.calibration_test(yes, chance),
        "corp": jaxcal.corp_decomposition(yes, chance),
        "tibshirani": jaxcal.tibshirani_bias(losses.reshape(5, -1, 3).mean(axis=1)),
        "bootstrap": jaxcal.bootstrap_bias(key(), losses),
        "cross-validation": jaxcal.cross_validate(key(), ridge, squared, configs, X, target),
        "checkpoint": jaxcal.select_checkpoint(key(), y, logits=stack),
        "status": jaxcal.Status.NOT_RISING,
        "warning": jaxcal.CalibrationWarning("Take care."),
    }


def empty_states():
    return {
        "stopping": jaxcal.EarlyStopping.create({"w": np.zeros(2, np.float32)}, 2, 1e-3),
        "decomposition stream": jaxcal.StreamingDecomposition.empty(),
        "error stream": jaxcal.StreamingCalibrationError.empty(),
    }


def make_states():
    stopping, *streams = (states := empty_states()).values()
    for step in (1, 0):
        stopping = stopping.update({"w": np.full(2, step, np.float32)}, y, logits=stack[step])
    return dict(zip(states, [stopping, *(s.update(y, logits=z) for s in streams)], strict=True))


def make_estimators():
    search = jaxcal.TibFold(X, target, k=5, shuffle=True, seed=1)
    for alpha in (0.1, 10):
        search.cross_val_score(Ridge(alpha))
    return {
        "tibfold": search,
        "TemperatureScaling": sk.TemperatureScaling(1.5, 40).fit(p, names, sample_weight=w),
        "PlattScaling": sk.PlattScaling(0.01, 80, input_type="logits", classes=[0, 1]).fit(
            score, yes
        ),
        "OutOfFoldProbabilities": sk.OutOfFoldProbabilities(GaussianNB(), cv=3).fit(z, names),
        "refinement scorer": sk.ts_refinement_scorer,
        "calibration scorer": sk.calibration_loss_scorer.set_score_request(sample_weight=False),
        "error scorer": sk.calibration_error_scorer,
    }


def make_objects():
    return make_calibrators() | make_results() | make_states() | make_estimators()


def nnx_metrics():
    from flax import nnx

    import jaxcal.nnx

    return nnx.MultiMetric(
        parts=jaxcal.nnx.Decomposition(temperature_range=(1 / 16, 16)),
        error=jaxcal.nnx.CalibrationError(bins=15),
    )


@part
def calibrators():
    penalised = jaxcal.fit_platt(yes, chance, l2=0.1, max_iter=100, smoothing=True, eps=1e-6)
    correct, confidence = jaxcal.top_label(y, logits=z)
    return use(make_calibrators()) | {
        "penalised": use(penalised),
        "by hand": [use(jaxcal.Temperature(2.0, 0.01, 0)), use(jaxcal.Platt(0.5, -0.25))],
        "base class": isinstance(penalised, jaxcal.Calibrator),
        "top label": [correct[SHOWN], confidence[SHOWN]],
        "find": jaxcal.find_optimal_temperature(y, None, 1.0, 50, logits=z),
        "apply": jaxcal.apply_temperature_scaling(p, 2.0)[SHOWN],
    }


@part
def heads():
    curves = jaxcal.fit_heads({"act": (yes, chance), "tone": (yes[:150], chance[:150], w[:150])})
    Path("config.json").write_text('{"layers": 12}')
    jaxcal.save_calibration("config.json", make_calibrators() | curves)
    loaded = jaxcal.load_calibration("config.json")
    return {
        "stored": json.loads(Path("config.json").read_text()),
        "loaded": use(loaded),
        "known": jaxcal.apply_head(loaded, "act", chance)[SHOWN],
        "unknown": jaxcal.apply_head(loaded, "other", 0.65),
        "strict": raised(jaxcal.apply_head, loaded, "other", 0.65, strict=True),
    }


@part
def results():
    return use(make_results())


@part
def metrics():
    options = {"bins": 5, "strategy": "quantile"}
    return {
        "refinement": jaxcal.ts_refinement_loss(y, logits=z),
        "calibration": jaxcal.calibration_loss(y, logits=z),
        "binary": jaxcal.loss_decomposition(yes, chance, sample_weight=w, eps=1e-12),
        "log loss": jaxcal.log_loss(y, logits=z),
        "brier": [jaxcal.brier_score(y, logits=z), jaxcal.brier_score(yes, chance)],
        "error": jaxcal.calibration_error(y, logits=z),
        "error with options": jaxcal.calibration_error(
            y, logits=z, norm="l2", classwise=True, debiased=True, **options
        ),
        "curve with options": jaxcal.reliability_curve(yes, chance, sample_weight=w, **options),
        "smooth": jaxcal.smooth_calibration_error(yes, chance),
        "with": jaxcal.decompose_with(jaxcal.fit_platt, yes, chance, loss=jaxcal.brier_score),
        "cross-fitted": jaxcal.decompose_with(
            partial(jaxcal.fit_temperature, smoothing=True), y, logits=z, folds=5, key=key()
        ),
    }


@part
def selection():
    table = np.float32([[0.7, 0.8], [0.9, 0.6], [0.7, 0.75], [0.8, 0.7]])
    options = {"draws": 200, "confidence": 0.8, "higher_is_better": True}
    return {
        "folds": jaxcal.assign_folds(key(), len(y), 4, stratify=y, mask=w > 1),
        "grouped folds": jaxcal.assign_folds(key(), len(y), groups=np.arange(len(y)) // 10),
        "sweep": jaxcal.sweep(y, logits=stack, batch_size=2),
        "tibshirani": jaxcal.tibshirani_bias(table, higher_is_better=True),
        "bootstrap": jaxcal.bootstrap_bias(key(), X, sample_weight=w, **options),
    }


@part
def training():
    states = make_states()
    stopping, stream, errors = states.values()
    twice = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), errors)
    batch = type(stream).from_model_output(labels=y, logits=z, mask=w > 1, loss=0.0)
    given = stopping.update({"w": np.ones(2, np.float32)}, decomposition=stream.compute())
    return use(states) | {
        "merged": stream.merge(batch).compute(),
        "reduced": twice.reduce().compute(norm="l2", debiased=True),
        "added": errors.add_model_output(labels=y, predictions=p, sample_weights=w).compute(),
        "given": attributes(given, "best_loss best_step should_stop"),
    }


@part
def flax_metrics():
    metrics = nnx_metrics()
    metrics.update(logits=stack[0], labels=y)
    metrics.reset()
    metrics.update(logits=z, labels=y, mask=w > 1)
    return metrics.compute() | {"stream": metrics.parts.stream.compute()}


@part
def transformed():
    def refit(carry, logits):
        fitted = jaxcal.fit_temperature(y, logits=logits)
        return fitted, carry.temperature

    last, earlier = jax.lax.scan(refit, jaxcal.Temperature(1.0, 0.0, 0), stack)
    slope = jax.jit(jax.grad(lambda logits: jaxcal.ts_refinement_loss(y, logits=logits)))
    return {"scan": [last.temperature, earlier], "gradient": slope(z)[SHOWN]}


@part
def failures():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        separable = jaxcal.fit_temperature(z.argmax(axis=1), logits=z)
    invalid = jax.jit(jaxcal.loss_decomposition)(y + 5, logits=z)
    return {
        "statuses": {status.name: int(status) for status in jaxcal.Status},
        "separable": separable.status,
        "warned": any(isinstance(each.message, jaxcal.CalibrationWarning) for each in caught),
        "is a UserWarning": issubclass(jaxcal.CalibrationWarning, UserWarning),
        "under jit": invalid,
        "bad label": raised(jaxcal.loss_decomposition, y + 5, logits=z),
        "bad length": raised(jaxcal.log_loss, y[1:], logits=z),
        "no predictions": raised(jaxcal.log_loss, y),
        "empty stream": raised(jaxcal.StreamingDecomposition.empty().compute),
    }


@part
def estimators():
    model = make_pipeline(sk.OutOfFoldProbabilities(GaussianNB()), sk.TemperatureScaling())
    grid = {"var_smoothing": [1e-3, 1.0]}
    search = GridSearchCV(GaussianNB(), grid, scoring=sk.ts_refinement_scorer, cv=2).fit(z, names)
    return use(make_estimators()) | {
        "pipeline": model.fit(z, names).predict_proba(z)[SHOWN],
        "search": search.cv_results_["mean_test_score"],
    }


@part
def plots():
    import matplotlib.pyplot as plt

    curves = [jaxcal.reliability_curve(y, logits=logits) for logits in (z, z / 2)]
    history = [jaxcal.loss_decomposition(y, logits=logits) for logits in stack]
    axes = plt.subplots(3)[1]
    drawn = [
        plot.reliability_diagram(*curves, labels=("Raw", "Halved"), ax=axes[0]),
        plot.decomposition_curve(history, steps=[10, 20, 30], xlabel="Step", ax=axes[1]),
        plot.selection_estimates(jaxcal.select_checkpoint(key(), y, logits=stack), ax=axes[2]),
    ]
    plt.close("all")
    return [[a is b for a, b in zip(drawn, axes, strict=True)], drawn[1].get_xlabel()]


def command(line):
    """The exit code, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        return main(line.split()), out.getvalue()


def save_arrays():
    for name, array in {"y": y, "a": stack[0], "b": stack[1], "c": z, "bad": z * np.nan}.items():
        np.save(name, array)
    np.savez("binary.npz", yes=yes, chance=chance)


@part
def report():
    save_arrays()
    as_json = {
        "one": "--labels y.npy --logits c.npy",
        "several": "--labels y.npy --logits a.npy b.npy c.npy --plot several.png",
        "one invalid": "--labels y.npy --logits bad.npy b.npy --logits c.npy",
        "binary": "--labels binary.npz:yes --probs binary.npz:chance",
        "streamed": "--labels y.npy --logits b.npy c.npy --max-memory 0.002",
    }
    values = {name: json.loads(command(f"report {as_json[name]} --json")[1]) for name in as_json}
    invalid = values["one invalid"]["files"][0]
    invalid["error"] = type(invalid["error"]).__name__  # The wording is free.
    lines = [
        "--version",
        "--help",
        "report --labels y.npy --logits c.npy",
        "report --labels y.npy --logits missing.npy",
        "report --labels y.npy --logits bad.npy",
        "report --labels y.npy --logits c.npy --probs c.npy",
        "report --labels y.npy --logits c.npy --max-memory 0",
        "report --logits c.npy",
        "report --labels y.npy",
        "unknown",
    ]
    codes = {line: command(line)[0] for line in lines}
    return values | {"codes": codes, "picture": Path("several.png").read_bytes()[1:4].decode()}


@part
def fit():
    save_arrays()
    many, two = "--labels y.npy --logits c.npy", "--labels binary.npz:yes --probs binary.npz:chance"
    lines = [
        *(f"{many} --method {name} --head {name}" for name in ("temperature", "vector", "matrix")),
        *(f"{two} --method {name} --head {name}" for name in ("platt", "isotonic")),
        f"{many} --method platt --top-label --head confidence",
        f"{many} --method platt --head refused",
        f"{many} --method temperature --head refused --max-memory 0.002",
        f"{many} --method unknown --head refused",
    ]
    codes = {line: command(f"fit {line} --config config.json")[0] for line in lines}
    return {"codes": codes, "stored": json.loads(Path("config.json").read_text())}


@part
def demo():
    return [command("demo --seeds 2 --epochs 2 --plot demo.png")[0], Path("demo.png").exists()]
