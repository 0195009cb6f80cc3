"""The calibrator that the automatic choice makes, and how the model does after it."""

import dataclasses
from typing import NamedTuple

import numpy as np

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.report import _findings, _scores
from jaxcal.report._json import Json, plain
from jaxcal.report._means import Blocks, Sums
from jaxcal.report._rows import Rows
from jaxcal.report._study import Sample, Study

_DRAWS = 20  # They serve only the corrected loss, which a report does not give.
_TOO_FEW = (Fault.FOLDS, Fault.GROUPS, Fault.ONE_CLASS, Fault.NOT_FINITE, Fault.NO_WEIGHT)


class Choice(NamedTuple):
    """A method, its fit on all the rows, and each row as given and after a fit without it.

    A counted row is there once for each fold that has some of its repeats.
    """

    method: str
    calibrator: jaxcal.Calibrator
    before: Rows
    after: Rows


class Remedy(NamedTuple):
    """A choice, with its figures.

    Attributes:
        entry: The figures after cross-fitting.
        calibrator: Fitted on all the rows.
        given: The forecasts as they were.
        forecasts: The same rows, cross-fitted.
        sums: The cross-fitted `total_loss` in each block.
    """

    entry: Json
    calibrator: jaxcal.Calibrator
    given: Rows
    forecasts: Rows
    sums: Sums


def choose(study: Study, rows: Rows) -> Choice | None:
    """What `jaxcal.select_calibrator` picks, or None if the rows are too few for it."""
    try:
        selection = jaxcal.select_calibrator(study.key, **rows.grouped, draws=_DRAWS)
    except InputError as error:
        if error.fault not in _TOO_FEW:
            raise
        return None
    if selection.name == "none":
        return Choice(selection.name, selection.calibrator, rows, rows)
    if (shares := np.asarray(selection.folds)).ndim == 2:
        which, folds = np.nonzero(shares.T)
        rows, copies = rows[which], np.ceil(rows.weights[which])
        weights = np.round(copies * shares[folds, which]) * (rows.weights / copies)
        rows = dataclasses.replace(rows, weights=weights)
        selection = dataclasses.replace(selection, folds=folds)
    logits = np.asarray(selection.held_out(**rows.predictions))
    after = dataclasses.replace(rows, values=logits, is_logits=True)
    return Choice(selection.name, selection.calibrator, rows, after)


def judged(study: Study, blocks: Blocks, choice: Choice, tests_shape: bool) -> Remedy:
    """Scores and tests the cross-fitted predictions, as those given were."""
    rows, sums = choice.after, blocks.sums(choice.after)
    forecasts, losses = _in_form_of(choice.before, rows.forecasts()), _scores.scaled_losses(rows)
    removed = _scores.scaled_losses(choice.before) - losses
    sums.add(rows, total_loss=losses, removed=removed, **_scores.scores_of(rows, study.graded))
    figures = {key: sums.mean(key) for key in sums.totals}
    figures["calibration_error"] = np.abs(_scores.binned_gaps(forecasts)).sum() / sums.weights.sum()
    signs = _findings.signs_of(study, Sample(forecasts, rows))
    entry = _findings.of_rows(study, forecasts, signs.overall)
    entry["shape_p_value"] = plain(_findings.shape_p_value(forecasts)) if tests_shape else None
    entry |= plain(figures) | {
        "method": choice.method,
        "rows": rows.distinct,
        "intervals": {key: blocks.estimate(sums, key) for key in sums.totals},
        "findings": _findings.overall(entry, signs._replace(subgroups=signs.subgroups[:0])),
        "faulty_classes": np.flatnonzero(signs.classes.any(axis=1)).tolist(),
        "faulty_subgroups": np.flatnonzero(signs.subgroups.any(axis=1)).tolist(),
    }
    return Remedy(entry, choice.calibrator, choice.before.forecasts(), forecasts, sums)


def _in_form_of(given: Rows, forecasts: Rows) -> Rows:
    """As probabilities if those were given, for which the summary is already compiled."""
    if given.is_logits:
        return forecasts
    values = _scores.probabilities(forecasts)
    return dataclasses.replace(forecasts, values=values, is_logits=False)
