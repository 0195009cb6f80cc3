"""`jaxcal fit`: fits a calibrator on saved predictions, and stores it."""

from collections.abc import Callable

import jaxcal
from jaxcal.cli import arrays, console
from jaxcal.cli.pairs import Pair

METHODS: dict[str, Callable[..., jaxcal.Calibrator]] = {
    "temperature": jaxcal.fit_temperature,
    "platt": jaxcal.fit_platt,
    "isotonic": jaxcal.fit_isotonic,
    "vector": jaxcal.fit_vector_scaling,
    "matrix": jaxcal.fit_matrix_scaling,
}


def run(
    *,
    labels: str,
    logits: str | None,
    probs: str | None,
    max_memory: float,
    method: str,
    head: str,
    config: str,
    top_label: bool,
) -> None:
    """Fits and stores a calibrator. The arguments are the command's flags."""
    files = arrays.describe(labels), arrays.describe(logits or probs or "")
    pair = Pair(*files, logits is not None, max_memory)
    for stored in files:
        stored.require_within(max_memory, "save a sample of the rows: a fit needs them in memory")
    chunk = pair.whole()
    with console.warnings_about(pair.name), pair.blaming(chunk):
        if top_label:
            calibrator = METHODS[method](*jaxcal.top_label(**chunk.arguments))
        else:
            calibrator = METHODS[method](**chunk.arguments)
    pair.warn_if_probabilities(chunk)
    jaxcal.save_calibration(config, {head: calibrator})
    target = " on the top label" if top_label else ""
    print(f"{config}: head {head!r} is {method}{target}{_summary(calibrator)}, {pair.rows:,} rows")


def _summary(calibrator: jaxcal.Calibrator) -> str:
    if isinstance(calibrator, jaxcal.Temperature):
        return f", T = {float(calibrator.temperature):.5g}"
    if isinstance(calibrator, jaxcal.Platt):
        return f", a = {float(calibrator.a):.5g}, b = {float(calibrator.b):.5g}"
    return ""
