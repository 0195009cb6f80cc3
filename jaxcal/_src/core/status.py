"""Where pickles of release 0.1.0 look for these classes."""

from jaxcal._src.base.status import CalibrationWarning, Status

__all__ = ["CalibrationWarning", "Status"]
