"""Which of several models is best as given, and which once each is calibrated."""

import numpy as np

import jaxcal
from jaxcal.report import _findings, _model
from jaxcal.report._json import Json, plain
from jaxcal.report._model import Measured, Plan

# A difference this small does not count: a share of the loss, and about what a calibrator's own
# parameters cost on so many rows.
_SHARE, _PARAMETERS = 0.002, 4


def compare(plan: Plan, measured: dict[str, Measured]) -> Json:
    """The report's "best". It adds each other model's differences to its entry."""
    as_given = min(measured, key=lambda name: measured[name].entry["total_loss"])
    refined = min(measured, key=lambda name: measured[name].entry["refinement_loss"])
    for name in {as_given, refined}:
        _model.mend(plan, name, measured[name])
    tied = _tied(plan, measured) or [refined]
    best = min(tied, key=lambda name: measured[name].entry["total_loss"])
    for name, found in measured.items():
        if name != best:
            found.entry["differences"] = {
                key: plan.blocks.estimate(found.sums, key, measured[best].sums)
                for key in _model.SCORES
            }

    plan.tell(f"correcting for the choice among {len(measured)} models")
    names = list(plan.study.models)
    return {
        "index": names.index(best),
        "file": best,
        "as_given": names.index(as_given),
        "tied": [names.index(name) for name in tied if name != best],
        "index_with_intercept": None,
        **_corrected(plan, [found.score for found in measured.values() if found.score]),
    }


def _corrected(plan: Plan, scores: list[jaxcal.CheckpointScore]) -> Json:
    try:
        choice = jaxcal.select_from_scores(plan.study.key, scores)
    except jaxcal.InputError:  # As when no stream's temperature is in range.
        return {"corrected_loss": None, "interval": [None, None], "status": "INVALID_INPUT"}
    return plain({"corrected_loss": choice.corrected_loss, "interval": choice.interval}) | {
        "status": jaxcal.Status(int(choice.status)).name
    }


def _tied(plan: Plan, measured: dict[str, Measured]) -> list[str]:
    """The models whose cross-fitted losses the data cannot tell from the least."""
    sums = {name: found.remedy.sums for name, found in measured.items() if found.remedy}
    if not sums:
        return []
    least = min(sums.values(), key=lambda each: each.mean("total_loss"))
    size = least.weights.sum() if plan.study.are_counts else np.count_nonzero(plan.study.weights)
    slack = _SHARE * least.mean("total_loss") + _PARAMETERS / size
    tails = _findings.LEVEL / max(len(sums) - 1, 1)

    def is_tied(name: str) -> bool:
        gap = plan.blocks.estimate(sums[name], "total_loss", least, tails)
        is_small = sums[name].mean("total_loss") - least.mean("total_loss") <= slack
        return is_small or (gap is not None and gap["low"] <= 0)

    return list(filter(is_tied, sums))
