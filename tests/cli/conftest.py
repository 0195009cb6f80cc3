import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from jaxcal.cli import arguments, main
from jaxcal.cli.dataset import Dataset
from tests.conftest import DATA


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


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Overconfident forecasts `p` of outcomes `y`, and `write`, which saves columns as t.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    s = 1.5 * rng.normal(size=600)
    y = (rng.random(600) < expit(s)).astype(int)
    p = expit(2 * s).round(6)

    def write(name="t.csv", sep=",", **columns):
        columns = columns or {"y": y, "p": p}
        rows = [columns, *zip(*columns.values(), strict=True)]
        text = "".join(sep.join(map(str, row)) + "\n" for row in rows)
        Path(name).write_text(text, encoding="utf-8", newline="")
        return text

    return SimpleNamespace(s=s, y=y, p=p, write=write, text=write())


@pytest.fixture
def published():
    """Finds a published table by its name."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}; set JAXCAL_TEST_DATA")
        return DATA / name

    return find


@pytest.fixture
def read():
    """What a report would give the library, for its first model. Nothing is compiled."""

    def read(line, *more):
        flags = arguments.parse(["report", *line.split(), *more])["flags"]
        with flags.sources() as sources:
            data = Dataset(flags, sources)
            parts = [
                data.read(data.models[0], start, start + 50) for start in range(0, data.rows, 50)
            ]
        y, values, weights = map(np.concatenate, zip(*parts, strict=True))
        return SimpleNamespace(y=y, values=values, weights=weights, data=data)

    return read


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
        assert not before or "(1 of " in before[0] or "dropped" in before[0]
        assert last.startswith("jaxcal: error: ")
        return last.removeprefix("jaxcal: error: ")


@pytest.fixture
def command(capsys):
    return Command(capsys)
