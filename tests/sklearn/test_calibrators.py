import importlib
import pickle
import sys

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import jaxcal
from jaxcal.sklearn import (
    PlattScaling,
    TemperatureScaling,
)
from tests import oracles
from tests.sklearn.problems import NAMES, P2, Y2, P, S, W, Y, Z, close


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    for name in [name for name in sys.modules if name.startswith("jaxcal.sklearn")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ModuleNotFoundError, match="'sklearn' extra"):
        importlib.import_module("jaxcal.sklearn")


class TestCalibrators:
    def test_real_predictions(self, real):
        scaling = TemperatureScaling().fit(real.p, real.y)
        assert scaling.input_type_ == "probabilities"
        assert scaling.temperature_ == close(real.temperature)
        assert metrics.log_loss(real.y, scaling.predict(real.p)) == close(real.refinement)

    @pytest.mark.parametrize(
        ("X", "stated", "read"),
        [
            (P2[:, 1], "auto", "probabilities"),
            (P2[:, 1:], "auto", "probabilities"),
            (P2, "auto", "probabilities"),
            (np.c_[0 * S, S], "auto", "logits"),
            (S, "logits", "logits"),
        ],
    )
    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_binary_forms(self, kind, X, stated, read):
        scaling = kind(input_type=stated).fit(X, NAMES[Y2], sample_weight=W)
        if kind is PlattScaling:
            a, b = oracles.platt(Y2, S, w=W)
            assert (scaling.a_, scaling.b_) == close((a, b))
        else:
            a, b = 1 / oracles.temperature(Y2, S, W), 0
            assert scaling.temperature_ == close(1 / a)
        q = special.expit(a * S + b)
        assert (scaling.input_type_, scaling.n_features_in_) == (read, X.size // len(X))
        assert scaling.predict_proba(X) == close(np.c_[1 - q, q])
        for result in (scaling.transform(X), scaling.predict(X)):
            assert (type(result), result.shape, result.dtype) == (np.ndarray, X.shape, np.float64)
            assert result.reshape(len(X), -1)[:, -1] == close(q)

    def test_the_reading_is_decided_once(self):
        scaling = TemperatureScaling().fit(np.c_[0 * S, S], Y2)
        assert scaling.transform(P2) == close(special.softmax(P2 / scaling.temperature_, axis=1))
        with pytest.raises(ValueError, match="See input_type"):
            scaling.fit(P2, Y2).transform(np.c_[0 * S, S])

    def test_the_reading_can_be_stated(self):
        scaling = TemperatureScaling(input_type="logits").fit(P2, Y2)
        assert scaling.temperature_ == close(oracles.temperature(Y2, P2))

    def test_float64_precision_survives(self):
        scaling = TemperatureScaling().fit(P2[:, 1], Y2)
        tail = special.expit(np.log(1e-12) / scaling.temperature_)
        assert 1 - scaling.predict([1 - 1e-12])[0] == pytest.approx(tail, rel=1e-3)
        deep = np.log(1e-60) / scaling.temperature_
        assert scaling.predict_log_proba([1e-60, 0.5])[:, 1] == close([deep, np.log(0.5)])

    def test_infinite_logits_are_masks(self):
        scaling = TemperatureScaling(input_type="logits").fit(S, Y2)
        assert scaling.predict([-np.inf, np.inf]).tolist() == [0, 1]

    def test_rows_of_weight_zero_may_hold_anything(self):
        X = np.where(W[:, None] > 0, P, np.nan)
        for y in (np.where(W > 0, Y, -100), np.where(W > 0, NAMES[Y], None)):
            scaling = TemperatureScaling().fit(X, y, W)
            assert scaling.temperature_ == close(oracles.temperature(Y, Z, W))

    def test_a_class_missing_from_y(self):
        seen = Y != 1
        fits = [
            TemperatureScaling().fit(P[seen], Y[seen]),
            TemperatureScaling().fit(P, NAMES[Y], sample_weight=seen),
            TemperatureScaling(classes=NAMES[::-1]).fit(P[seen, ::-1], NAMES[Y[seen]]),
        ]
        assert [fit.temperature_ for fit in fits] == close([oracles.temperature(Y, Z, seen)] * 3)
        assert [fit.classes_[0] for fit in fits] == [0, "fog", "sun"]

    @pytest.mark.parametrize(
        ("scaling", "data", "message"),
        [
            (TemperatureScaling(), (P, NAMES[Y2]), "classes="),
            (TemperatureScaling(), (P, Y + 1, Y != 2), "classes="),
            (TemperatureScaling(), (P2, Y), "X is for 2 classes"),
            (TemperatureScaling(), (Y2, P2[:, 1]), "X comes first"),
            (TemperatureScaling(classes=[0, 0]), (P2, Y2), "2 different labels"),
            (TemperatureScaling(classes=[1, 2]), (P2, Y2), r"not in classes: \[0\]"),
            (TemperatureScaling(input_type="scores"), (P2, Y2), "input_type must be"),
            (TemperatureScaling(init_temperature=-1), (P2, Y2), "init_temp"),
            (PlattScaling(), (P, Y), "is binary"),
        ],
    )
    def test_bad_input(self, scaling, data, message):
        with pytest.raises(ValueError, match=message):
            scaling.fit(*data)
        assert not scaling.is_fitted

    @pytest.mark.filterwarnings("ignore:SHIFT")  # These logits are shifted.
    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_out_of_iterations(self, kind):
        with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
            assert kind(max_iter=1).fit(P2, Y2).calibrator_.status == jaxcal.Status.MAX_ITER

    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_clone_pickle_and_save(self, kind, tmp_path):
        scaling = kind(max_iter=40).fit(P2, Y2)
        fresh, restored = clone(scaling), pickle.loads(pickle.dumps(scaling))
        assert (fresh.max_iter, fresh.is_fitted, restored.is_fitted) == (40, False, True)
        np.testing.assert_array_equal(restored.predict(P2), scaling.predict(P2))
        with pytest.raises(NotFittedError):
            fresh.predict(P2)
        jaxcal.save_calibration(tmp_path / "config.json", {"head": scaling.calibrator_})
        loaded = jaxcal.load_calibration(tmp_path / "config.json")["head"]
        assert np.asarray(loaded(P2)) == close(scaling.predict(P2))


@pytest.mark.parametrize(
    ("X", "row"),
    [
        (np.r_[P[:5], [[0, 0, 0]], P[6:]], 5),
        (np.r_[P[:5], [[0.1, 7, -2]], P[6:]], 5),
        (special.expit(Z + 1), 0),
        (100 * P, 0),
    ],
    ids=["a row's sum is off", "a row is out of range", "sigmoids", "percentages"],
)
def test_what_is_nearly_probabilities_is_refused_and_not_read_as_logits(X, row):
    with pytest.raises(jaxcal.InputError, match="See input_type") as caught:
        TemperatureScaling().fit(X, Y)
    assert (caught.value.fault, caught.value.row) == (jaxcal.Fault.NOT_PROBABILITY, row)


def test_only_the_scale_of_counts_matters():
    tiny, tens = np.full(len(Y2), 1e-5), np.full(len(Y2), 10)
    for weights, counts in [
        (tiny, None),
        (jaxcal.SamplingWeights(tens), None),
        (tens, tens),
        (jaxcal.Counts(tiny), tiny),
    ]:
        scaling = PlattScaling().fit(P2, Y2, weights)
        assert (scaling.a_, scaling.b_) == close(oracles.platt(Y2, S, w=counts))


def test_the_temperature_is_exact_with_one_mistake_and_finite_with_none():
    y = np.int32(S > 0)
    assert 0.01 < TemperatureScaling().fit(P2, y).temperature_ < 1
    y[np.argsort(abs(S))[40]] ^= 1
    assert TemperatureScaling().fit(P2, y).temperature_ == close(oracles.temperature(y, S))


def test_an_error_keeps_its_fields_and_names_x():
    with pytest.raises(jaxcal.InputError, match="y_pred is X") as caught:
        TemperatureScaling().fit(np.r_[P2[:3, 1], 7, P2[4:, 1]], Y2)
    assert (caught.value.fault, caught.value.row) == (jaxcal.Fault.NOT_PROBABILITY, 3)
