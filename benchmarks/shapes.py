"""Memory over thousands of shapes that cannot be padded, each of which compiles."""

import jax
import numpy as np

import jaxcal
from benchmarks import harness
from benchmarks.harness import Tables


def run(quick: bool) -> Tables:
    marks = (2,) if quick else (250, 500, 1_000, 2_000)
    y, z = map(np.asarray, harness.overconfident(100 + marks[-1], 3))
    rows = []
    for count in range(1, marks[-1] + 1):
        function = jaxcal.log_loss if count % 10 else jaxcal.loss_decomposition
        function(jax.device_put(y[: 100 + count]), logits=jax.device_put(z[: 100 + count]))
        if count in marks:
            rows.append({"Shapes": count, "Process peak MB": harness.peak_megabytes()})
    yield "Many shapes", rows
