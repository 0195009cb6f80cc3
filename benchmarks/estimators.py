"""A first `CalibratedClassifier.fit` with its defaults, in a new process with no cache."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import harness

_PROGRAM = """
import json, sys, time
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from jaxcal.sklearn import CalibratedClassifier

n, k = map(int, sys.argv[1:])
X, y = make_classification(2 * n, n_informative=6, n_redundant=10, n_classes=k, random_state=0)
found = {}
for name, model in [
    ("First", CalibratedClassifier(GaussianNB())),
    ("Second", CalibratedClassifier(GaussianNB())),
    ("scikit-learn", CalibratedClassifierCV(GaussianNB(), ensemble=False)),
]:
    start = time.perf_counter()
    model.fit(X[:n], y[:n])
    found[name + " fit s"] = time.perf_counter() - start
    if name != "Second":
        loss = log_loss(y[n:], model.predict_proba(X[n:]))
        found[name.replace("First", "jaxcal") + " loss"] = loss
print(json.dumps(found))
"""


def _fit(checkout: Path, rows: int, classes: int) -> harness.Row:
    env = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, "-c", _PROGRAM, str(rows), str(classes)]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=env))


def run(quick: bool) -> harness.Tables:
    if not harness.peer("sklearn"):
        return
    rows, table = 200 if quick else 2000, []
    for classes in (2,) if quick else (2, 10):
        row = {"Rows": rows, "Classes": classes} | _fit(Path(__file__).parents[1], rows, classes)
        if harness.BASELINE:
            before = _fit(Path(harness.BASELINE.__file__).parents[1], rows, classes)["First fit s"]
            row |= {"Baseline s": before, "Share of baseline": row["First fit s"] / before}
        table.append(row)
    yield "CalibratedClassifier with its defaults, on naive Bayes", table
