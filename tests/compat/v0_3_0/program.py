"""What a user of jaxcal 0.3.0 can store, and what a program does with each thing later.

It shares the data of the earlier programs. The `make_` functions ran once, to record the files
beside this one, so a later change of a default does not touch them.
"""

import warnings

import jax
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import jaxcal
import jaxcal.sklearn as sk
from tests.compat.v0_1_0 import program as first
from tests.compat.v0_1_0.program import (
    SHOWN,
    X,
    chance,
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
from tests.compat.v0_2_0 import program as earlier

nnx_metrics = earlier.nnx_metrics
NOTES = {"temperature": {"classes": ["fog", "rain", "sun"]}}
votes = np.round(chance * 5) / 5  # It has exact zeros and ones, so a fit learns its floor.
two = np.stack([1 - chance, chance], axis=1)
ENDS = np.array([0, 1e-30, 1e-9, 0.5, 1 - 1e-9, 1])


def use(thing):
    """What a program reads from an object, fresh or restored."""
    match thing:
        case jaxcal.Calibrator() | jaxcal.PredictionSets() | jaxcal.Abstention():
            binary = np.append(chance[SHOWN], ENDS)
            if thing.fitted_classes == 3:
                found = [thing(np.vstack([p[SHOWN], np.eye(3)])), thing(logits=z[SHOWN])]
            elif thing.fitted_columns == 2:
                found = [thing(np.stack([1 - binary, binary], axis=1))]
            else:
                found = [thing(binary), thing(logits=score[SHOWN])]
            return {"gives": found, "status": thing.status, "notes": thing.head_metadata}
        case jaxcal.EarlyStopping():
            fields = "best_params best_loss best_step should_stop steps waited patience"
            return first.attributes(thing, fields) | {"gives": thing.calibrator(logits=z)[SHOWN]}
        case jaxcal.StreamingDecomposition() | jaxcal.StreamingCalibrationError():
            return {"now": thing.compute()}
        case jaxcal.CalibratorSelection():
            fields = first.attributes(thing, "name names cv_losses corrected_loss")
            return fields | {"calibrator": use(thing.calibrator)}
        case sk.CalibratedClassifier() | sk.TemperatureScaling():
            return thing.predict_proba(p)[SHOWN]
        case sk.PlattScaling():
            return thing.predict_proba(chance)[SHOWN]
        case jaxcal.TibFold():
            return thing.get_bias()
        case jaxcal.InputError() | jaxcal.CalibrationWarning():
            return earlier.use(thing)
        case dict():
            return {name: use(value) for name, value in thing.items()}
        case _ if callable(thing):  # A scorer.
            return first.use(thing)
    return [np.ravel(leaf)[SHOWN] for leaf in jax.tree.leaves(thing)]


def make_heads():
    """Every method and decision. Together they are config.json."""
    methods = {
        name: method.fit(yes, chance) if not method.suits(3) else method.fit(y, logits=z)
        for name, method in jaxcal.Calibrator.methods().items()
    }
    shift = jaxcal.shift_prior([0.3, 0.3, 0.4], [0.1, 0.2, 0.7])
    return methods | {
        "fit_heads": jaxcal.fit_heads({"act": (yes, chance)})["act"],
        "platt with a learned floor": jaxcal.fit_platt(yes, votes),
        "temperature with a learned floor": jaxcal.fit_temperature(yes, votes),
        "isotonic on logits": jaxcal.fit_isotonic(yes, logits=score),
        "two columns": jaxcal.fit_beta(yes, two),
        "shifted prior": shift,
        "matched prior": jaxcal.match_prior(logits=z),
        "chain": jaxcal.chain(methods["temperature"], shift),
        "sets": jaxcal.fit_sets(y, logits=z),
        "adaptive sets by class": jaxcal.fit_sets(y, logits=z, score="aps", by_class=True),
        "sets without a threshold": jaxcal.fit_sets(y[:5], logits=z[:5]),
        "abstention": jaxcal.fit_abstention(y, logits=z, risk=0.4),
        "abstention without a threshold": jaxcal.fit_abstention(y, logits=z, risk=1e-3),
    }


def empty_states():
    params = {"w": np.zeros(2, np.float32)}
    return {
        "stopping": jaxcal.EarlyStopping.create(params, classes=3),
        "stopping without a bias": jaxcal.EarlyStopping.create(params, intercept=False, classes=3),
        "decomposition stream": jaxcal.StreamingDecomposition.empty(),
        "error stream": jaxcal.StreamingCalibrationError.empty(),
        "cross-fit stream": jaxcal.StreamingCrossFit.empty(folds=2),
    }


def make_states():
    params, shifted = {"w": np.ones(2, np.float32)}, z + np.float32([2, 0, -1])
    stopping, plain, parts, errors, folds = (states := empty_states()).values()
    updated = [
        *(each.update(params, y, logits=shifted) for each in (stopping, plain)),
        *(each.update(y, logits=z) for each in (parts, errors)),
        folds.update(1, y, logits=z),
    ]
    return dict(zip(states, updated, strict=True))


def make_results():
    search = jaxcal.TibFold(X, target, k=5)
    search.cross_val_score(Ridge())
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        jaxcal.log_loss([1, 0], [0, 0.5])
    return {
        "choice": jaxcal.select_calibrator(key(), yes, chance),
        "score": jaxcal.score_checkpoint(key(), y, logits=z),
        "checkpoint": jaxcal.select_checkpoint(key(), y, logits=stack),
        "summary": jaxcal.calibration_summary(yes, chance),
        "comparison": jaxcal.compare(key(), jaxcal.brier_score, yes, np.stack([chance, chance**2])),
        "prior": jaxcal.estimate_prior(logits=z, source=[0.3, 0.3, 0.4]),
        "risk and coverage": jaxcal.risk_coverage(y, logits=z),
        "net benefit": jaxcal.net_benefit(yes, chance),
        "counts": jaxcal.Counts(w),
        "tibfold": search,
        "warning": next(x.message for x in warned if x.category is jaxcal.CalibrationWarning),
        "error": earlier.make_inputs()["error"],
    }


def make_estimators():
    return {
        "classifier": sk.CalibratedClassifier(GaussianNB(), cv=3).fit(p, names),
        "classifier of votes": sk.CalibratedClassifier(KNeighborsClassifier(), "platt").fit(p, y),
        "TemperatureScaling": sk.TemperatureScaling().fit(p, names),
        "PlattScaling": sk.PlattScaling().fit(chance, yes),
        "scorer": sk.calibration_error_scorer,
    }
