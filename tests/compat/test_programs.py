"""Programs written for earlier releases still run, and their measures keep their values."""

import pytest

from tests.compat.recording import program_of
from tests.compat.releases import QUIET, assert_kept, read

pytestmark = [QUIET, pytest.mark.slow]

# The parts that still run, each with the paths of the values that later defaults changed. The
# others only repeat fits whose defaults changed, or what the tests of each layer check.
PARTS = {
    ("v0_1_0", "estimators"): [],
    ("v0_1_0", "failures"): ["/separable", "/warned"],
    ("v0_1_0", "fit"): ["/stored/calibration/(temperature|vector|matrix|isotonic)"],
    ("v0_1_0", "flax_metrics"): [],
    ("v0_1_0", "metrics"): ["/with"],
    ("v0_1_0", "plots"): [],
    ("v0_1_0", "selection"): [],
    ("v0_1_0", "training"): ["/stopping/calibrator"],
    ("v0_2_0", "estimators"): [],
    ("v0_2_0", "fit"): ["/stored", "/array", "/risk"],
    ("v0_2_0", "flax_metrics"): [],
    ("v0_2_0", "report"): ["(?!.*'<missing>')"],  # The verdict changed, and every key must stay.
}


@pytest.mark.usefixtures("own_methods")
@pytest.mark.parametrize(("release", "part"), PARTS)
def test_a_part(release, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = program_of(release).PARTS[part]()
    assert_kept(found, read(release, "values.json")[part], changed=PARTS[release, part])
