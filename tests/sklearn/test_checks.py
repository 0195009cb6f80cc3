"""scikit-learn's own estimator checks."""

import warnings

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxcal.sklearn import (
    CalibratedClassifier,
    OutOfFoldProbabilities,
    PlattScaling,
    TemperatureScaling,
)


class TwoClasses:
    """Cuts the checks' data down to a binary problem.

    They draw the width of X and the number of classes independently, which a calibrator, with a
    column for each class, must refuse.
    """

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, None if y is None else np.asarray(y) != 0, sample_weight)

    def _by_class(self, values):
        return super()._by_class(values[:, :2])


class BinaryTemperature(TwoClasses, TemperatureScaling):
    pass


class BinaryPlatt(TwoClasses, PlattScaling):
    pass


def checks_that_do_not_apply(estimator):
    if isinstance(estimator, OutOfFoldProbabilities):
        return {}
    return {
        "check_transformer_n_iter": "jaxcal's solvers report a status, not an iteration count",
        "check_fit1d": "a 1-D X is valid: the chance of the second class",
    }


@parametrize_with_checks(
    [
        BinaryTemperature(input_type="logits"),
        BinaryPlatt(input_type="logits"),
        OutOfFoldProbabilities(GaussianNB(), cv=2),
    ],
    expected_failed_checks=checks_that_do_not_apply,
)
def test_estimator_checks(estimator, check):
    run(check, estimator)


@pytest.mark.slow
@parametrize_with_checks([CalibratedClassifier(LogisticRegression(), "temperature", cv=2)])
def test_classifier_checks(estimator, check):
    run(check, estimator)


def run(check, estimator):
    is_exact = "sample_weight_equivalence" in repr(check)  # It asks for 1e-7.
    with warnings.catch_warnings(), jax.enable_x64(is_exact):
        warnings.simplefilter("ignore")  # The checks' data are noise, or separable.
        check(estimator)
