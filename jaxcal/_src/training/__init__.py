"""State that lives in a training loop."""

from jaxcal._src.training.early_stopping import EarlyStopping
from jaxcal._src.training.streaming_cross_fit import StreamingCrossFit
from jaxcal._src.training.streaming_decomposition import StreamingDecomposition
from jaxcal._src.training.streaming_error import StreamingCalibrationError

__all__ = [
    "EarlyStopping",
    "StreamingCalibrationError",
    "StreamingCrossFit",
    "StreamingDecomposition",
]
