import runpy
import sys

import pytest

import jaxcal
from jaxcal.cli import demo, report

REPORT = "report --labels y.npy --logits z.npy"


def test_version_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jaxcal", "--version"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("jaxcal", run_name="__main__")
    assert capsys.readouterr().out == f"jaxcal {jaxcal.__version__}\n"


@pytest.mark.parametrize(
    ("name", "word"), [("", "report"), ("report", "--json"), ("fit", "matrix"), ("demo", "--seeds")]
)
def test_help(command, name, word):
    result = command(f"{name} --help")
    assert result.code == 0
    assert word in result.out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required: COMMAND"),
        ("report --labels y.npy", "--logits --probs is required"),
        (f"{REPORT} --probs p.npy", "not allowed with"),
        (f"{REPORT} --max-memory nan", "must be above 0"),
        (f"{REPORT} --js", "unrecognized"),
        ("demo --seeds 1", "must be above 1"),
    ],
)
def test_wrong_arguments(command, line, cause):
    assert cause in command.failure(line, code=2)


def test_only_pictures_and_the_demo_need_extras(command, data, monkeypatch):
    def hide(package):
        for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
            monkeypatch.setitem(sys.modules, name, None)

    demo._digits.cache_clear()
    hide("sklearn")
    assert 'pip install ".[demo]"' in command.failure("demo")
    hide("matplotlib")
    assert 'pip install ".[demo]"' in command.failure("demo")
    assert 'pip install ".[plot]"' in command.failure(f"{REPORT} --plot a.png")
    assert command(REPORT).code == 0
    fit = "fit --labels y.npy --logits z.npy --method temperature --head h --config c.json"
    assert command(fit).code == 0


@pytest.mark.parametrize(
    ("stop", "code", "lines"), [(KeyboardInterrupt, 130, 0), (MemoryError, 1, 1)]
)
def test_being_stopped_gives_no_traceback(command, monkeypatch, stop, code, lines):
    def run(**_):
        raise stop

    monkeypatch.setattr(report, "run", run)
    result = command(REPORT)
    assert (result.code, len(result.err.splitlines())) == (code, lines)
