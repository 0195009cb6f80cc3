"""Data for the adapters' tests. Most have two or three classes, to share compiled programs."""

import numpy as np
import pytest
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits
from sklearn.naive_bayes import MultinomialNB

from tests import oracles

NAMES = np.array(["fog", "rain", "sun"])
Y, Z = oracles.multiclass(k=3, spread=1.0)
Z = Z.astype(np.float64)
P = special.softmax(Z, axis=1)
Y2, S = oracles.binary()
S = S.astype(np.float64)
P2 = special.expit(np.c_[-S, S])
W = np.random.default_rng(1).integers(0, 4, len(Y))


class Echo(ClassifierMixin, BaseEstimator):
    """Predicts its features, whose columns are the classes in the order given."""

    def __init__(self, classes):
        self.classes = classes

    def fit(self, X=None, y=None, sample_weight=None):
        self.classes_ = np.asarray(self.classes)
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return self.classes_[np.argmax(X, axis=1)]


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-5)


def digits():
    """A model whose probabilities fall far below eps, and rows that it was not trained on."""
    X, y = load_digits(return_X_y=True)
    return MultinomialNB().fit(X[::2], y[::2]), X[1::2], y[1::2]
