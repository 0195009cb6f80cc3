import pickle

import numpy as np
import pytest

import jaxcal
from jaxcal import Fault

Y, P = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ({"y_true": [0, 1, 2, 1]}, ("y_true", Fault.OUT_OF_RANGE, 2)),
        ({"y_true": P, "y_pred": Y}, ("y_true", Fault.SOFT_BINARY, 0)),
        ({"y_true": [0, 1.5, 0, 1]}, ("y_true", Fault.OUT_OF_RANGE, 1)),
        ({"y_true": Y[:3]}, ("y_true", Fault.SHAPE, None)),
        ({"y_pred": [0.1, 0.4, 0.6, 90]}, ("y_pred", Fault.NOT_PROBABILITY, 3)),
        ({"y_pred": [np.nan, 0.4, 0.6, 0.9]}, ("y_pred", Fault.NAN, 0)),
        ({"sample_weight": [1, -1, 1, 1]}, ("sample_weight", Fault.BAD_WEIGHT, 1)),
        ({"sample_weight": [0] * 4}, ("sample_weight", Fault.NO_WEIGHT, None)),
        ({"eps": 2}, ("eps", Fault.OPTION, None)),
    ],
)
def test_an_error_is_data_that_survives_a_pickle(arguments, fields):
    with pytest.raises(ValueError, match=fields[0]) as caught:
        jaxcal.log_loss(**{"y_true": Y, "y_pred": P} | arguments)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, jaxcal.InputError)
    assert (error.argument, error.fault, error.row) == fields
    assert str(error) == str(caught.value)


def test_a_status_is_read_from_its_array():
    status = jaxcal.loss_decomposition(Y, P)["status"]
    assert jaxcal.Status(status) is jaxcal.Status.OK
    assert jaxcal.Status(np.asarray(status) + 2) is jaxcal.Status.NO_SIGNAL
    with pytest.raises(ValueError, match="not a valid"):
        jaxcal.Status(status + 99)


def test_a_warning_has_its_cause_and_points_at_the_caller():
    with pytest.warns(jaxcal.CalibrationWarning, match="uniform.*argmax") as caught:
        jaxcal.loss_decomposition(Y, P[::-1])
    assert pickle.loads(pickle.dumps(caught[0].message)).cause is jaxcal.Status.NO_SIGNAL
    assert caught[0].filename == __file__
