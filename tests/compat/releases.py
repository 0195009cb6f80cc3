"""Reading a release's folder, and comparing with what it recorded."""

import functools
import json
import pickle
import re
from pathlib import Path

import pytest

from tests.compat.recording import plain

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/pickles.json"))
QUIET = pytest.mark.filterwarnings(
    "ignore::jaxcal.CalibrationWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@functools.cache
def read(release, name):
    path = HERE / release / name
    return (
        json.loads(path.read_text()) if name.endswith("json") else pickle.loads(path.read_bytes())
    )


def unpickled(release, name):
    return pickle.loads(read(release, "pickles.pickle")[name])


def differences(now, then, path=""):
    """Where `now` lacks or changes something of `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then:
            yield from differences(now.get(name, "<missing>"), then[name], f"{path}/{name}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            named = isinstance(pair[1], list) and pair[1] and isinstance(pair[1][0], str)
            yield from differences(*pair, f"{path}/{pair[1][0] if named else index}")
    elif isinstance(then, float) and isinstance(now, int | float):
        if now != pytest.approx(then, rel=1e-4, abs=0 if "eps" in path else 2e-5, nan_ok=True):
            yield f"{path}: {now} was {then}"
    elif now != then:
        yield f"{path}: {now!r:.200} was {then!r:.200}"


def assert_kept(now, then, path="", changed=()):
    """`changed` holds patterns of the paths whose values were changed on purpose."""
    found = differences(plain(now), then, path)
    found = [line for line in found if not any(re.match(each, line) for each in changed)]
    assert not found, "\n".join(found[:20])
