"""Programs written for earlier releases still run, and their measures keep their values."""

import pytest

from tests.compat.recording import program_of
from tests.compat.releases import QUIET, assert_kept, read

pytestmark = [QUIET, pytest.mark.slow]

PARTS = {
    (release, part): []
    for release in ("v0_1_0", "v0_2_0")
    for part in read(release, "values.json")
    if part != "demo"
}


@pytest.mark.usefixtures("own_methods")
@pytest.mark.parametrize(("release", "part"), PARTS)
def test_a_part(release, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = program_of(release).PARTS[part]()
    assert_kept(found, read(release, "values.json")[part], changed=PARTS[release, part])
