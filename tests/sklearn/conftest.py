import joblib
import pytest
import sklearn


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def threads():
    """Worker processes would import and compile afresh. What they need, pickling, has its tests."""
    with joblib.parallel_config(backend="threading"):
        yield
