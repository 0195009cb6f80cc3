"""The public names, gathered from the layers."""

from jaxcal._src.base import record as _record
from jaxcal._src.base import serialization as _serialization
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import static
from jaxcal._src.base.status import CalibrationWarning, Caution, Status
from jaxcal._src.base.table import Table
from jaxcal._src.calibrators import *
from jaxcal._src.decisions import *
from jaxcal._src.inputs.wrappers import Binary, Counts, Multiclass, Projected, SamplingWeights
from jaxcal._src.metrics import *
from jaxcal._src.resampling import *
from jaxcal._src.resampling import folds as _folds
from jaxcal._src.selection import *
from jaxcal._src.selection import calibrators as _choice
from jaxcal._src.selection import tibfold as _tibfold
from jaxcal._src.storage import *
from jaxcal._src.storage import old_names as _old_names
from jaxcal._src.training import *

_NAMES = {name: thing for name, thing in globals().items() if not name.startswith("_")}
_PICKLED = {
    "Chosen": _choice.Chosen,
    "Division": _folds.Division,
    "Folds": _folds.Folds,
    "Log": _record.Log,
    "SharedFolds": _folds.SharedFolds,
    "_Trial": _tibfold._Trial,
    "mean_squared_error": _tibfold.mean_squared_error,
}
_serialization.publish(_NAMES, "jaxcal")
_serialization.publish(_PICKLED, "jaxcal._pickled")
_old_names.install(_NAMES | _PICKLED)
