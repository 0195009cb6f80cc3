"""The public names, gathered from the layers."""

from jaxcal._src.base import serialization as _serialization
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import static
from jaxcal._src.base.status import CalibrationWarning, Caution, Status
from jaxcal._src.base.table import Table
from jaxcal._src.calibrators import *
from jaxcal._src.inputs.wrappers import Binary, Counts, Multiclass, Projected, SamplingWeights
from jaxcal._src.decisions import *
from jaxcal._src.metrics import *
from jaxcal._src.resampling import *
from jaxcal._src.selection import *
from jaxcal._src.storage import *
from jaxcal._src.training import *

_serialization.register_results(*globals().values())
