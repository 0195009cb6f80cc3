"""The public names, gathered from the layers."""

from jaxcal._src.base.record import static
from jaxcal._src.base.status import CalibrationWarning, Status
from jaxcal._src.calibrators import *
from jaxcal._src.metrics import *
from jaxcal._src.resampling import *
from jaxcal._src.selection import *
from jaxcal._src.training import *
