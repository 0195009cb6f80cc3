import json
from types import SimpleNamespace

import numpy as np
import pytest

from jaxcal.cli import main


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Overconfident logits `z` and labels `y`, saved in the working directory.

    Every test uses this shape, so that it compiles once. The values are exact in float16.
    """
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, 3)) * 1.5
    y = np.argmax(truth + rng.gumbel(size=truth.shape), axis=1)
    z = (2 * truth).astype(np.float16).astype(np.float32)
    np.save("y.npy", y)
    np.save("z.npy", z)
    return SimpleNamespace(y=y, z=z)


def _refuse(constant):
    raise AssertionError(f"{constant} is not standard JSON")


class Command:
    """Calls the command in process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, *more):
        code = main([*line.split(), *map(str, more)])
        out, err = self._capsys.readouterr()
        assert all(line.startswith("jaxcal: ") for line in err.splitlines())
        return SimpleNamespace(code=code, out=out, err=err)

    def json(self, line, *more):
        result = self(line, *more, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out, parse_constant=_refuse)

    def failure(self, line, *more, code=1):
        """The one line of a failure, after any progress and warnings of a long report."""
        result = self(line, *more)
        assert (result.code, result.out) == (code, "")
        *before, last = result.err.splitlines()
        assert not before or "(1 of " in before[0]
        assert last.startswith("jaxcal: error: ")
        return last.removeprefix("jaxcal: error: ")


@pytest.fixture
def command(capsys):
    return Command(capsys)
