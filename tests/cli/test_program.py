import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcal
from jaxcal.cli import compiling, demo, report

REPORT = "report --labels y.npy --logits z.npy"


def test_version_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jaxcal", "--version"])
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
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
        ("fit --labels y --probs p --head h --config c --method beta --intercept", "goes with"),
        (f"{REPORT} --scale 10", "--scale goes with --probs"),
        ("apply --probs p --output o.npy --prior high", "such as 0.9,0.1"),
        ("apply --probs p --output o.npy --source-prior 0.5", "goes with --prior"),
        ("demo --seeds 1", "must be above 1"),
    ],
)
def test_wrong_arguments(command, line, cause):
    assert cause in command.failure(line, code=2)


def test_arrays_need_no_extra(command, data, table, monkeypatch):
    def hide(package):
        for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
            monkeypatch.setitem(sys.modules, name, None)

    demo._digits.cache_clear()
    hide("sklearn")
    assert 'pip install ".[demo]"' in command.failure("demo")
    hide("matplotlib")
    assert 'pip install ".[demo]"' in command.failure("demo")
    assert 'pip install ".[plot]"' in command.failure(f"{REPORT} --plot a.png")
    monkeypatch.delattr("jaxcal.cli.sources.columns", raising=False)
    monkeypatch.delitem(sys.modules, "jaxcal.cli.sources.columns", raising=False)
    hide("pyarrow")
    hide("safetensors")
    assert 'pip install ".[tables]"' in command.failure("report t.csv --labels y --probs p")
    fit = "fit --labels y.npy --logits z.npy --method temperature --head h --config c.json"
    assert command(fit).code == 0
    assert command("apply --logits z.npy --config c.json --output o.npy").code == 0


@pytest.mark.parametrize(
    ("stop", "code", "lines"), [(KeyboardInterrupt, 130, 1), (MemoryError, 1, 1)]
)
def test_being_stopped_gives_no_traceback(command, monkeypatch, stop, code, lines):
    def run(**_):
        raise stop

    monkeypatch.setattr(report, "run", run)
    result = command(REPORT)
    assert (result.code, len(result.err.splitlines())) == (code, lines)


def start(*words, code="pass", **streams):
    """The command in a process of its own, after some code."""
    script = f"import sys, jaxcal.cli\n{code}\nsys.exit(jaxcal.cli.main())"
    environment = os.environ | {"PYTHONPATH": str(Path(jaxcal.__file__).parents[1])}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(
        [sys.executable, "-c", script, *words], env=environment, text=True, timeout=300, **streams
    )


def test_ctrl_c_while_jax_is_imported():
    code = (
        "import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job ignores it.
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] == 'jax' "
        f"and signal.raise_signal({int(signal.SIGINT)}))"
    )
    result = start("--version", code=code)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "jaxcal: interrupted\n")


def test_sigterm_while_writing_leaves_nothing(table, monkeypatch):
    jaxcal.save_calibration("config.json", {"p": jaxcal.Temperature(2.0)})
    os.mkdir("scratch")
    monkeypatch.setenv("TMPDIR", os.path.abspath("scratch"))
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    code = (
        "import signal, jaxcal.cli.heads\n"
        "jaxcal.cli.heads.Head.__call__ = lambda *_: signal.raise_signal(signal.SIGTERM)"
    )
    result = start("apply", "t.csv", "--probs", "p", "--output", "o.parquet", code=code)
    assert (result.returncode, result.stderr) == (143, "jaxcal: stopped by SIGTERM\n")
    assert sorted(map(str, Path().rglob("*"))) == ["config.json", "scratch", "t.csv"]


def test_the_cache_drops_the_oldest_entries_and_those_of_a_failed_run(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "MOST_CACHED_BYTES", 25)
    for time, name in enumerate(["a-cache", "b-cache", "c-cache", "complete", "d-cache"], 1):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time, time))
    compiling.prune(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["b-cache", "c-cache", "complete"]


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        result = start("--help", stdout=closed)
    assert result.returncode == 1
    assert result.stderr == "jaxcal: error: the output was closed before all of it was written.\n"


@pytest.mark.slow
def test_only_the_commands_own_process_gets_a_compilation_cache(command, data, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # Importing JAX has set it.
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    line = "fit --labels y.npy --logits z.npy --method temperature --head h --config c.json"
    assert command(line).code == 0
    assert not Path("cache").exists()
    first = start(*line.split())
    programs = set(Path("cache/jaxcal").glob("*-cache"))
    (damaged := min(programs)).write_bytes(b"cut")
    second = start(*line.split())
    assert (first.returncode, first.stderr) == (second.returncode, second.stderr) == (0, "")
    assert first.stdout == second.stdout
    assert set(Path("cache/jaxcal").glob("*-cache")) == programs
    assert damaged.read_bytes() != b"cut"


@pytest.mark.parametrize(
    "action", ["fit --labels y.npy --method temperature", "apply --output o.npy --overwrite"]
)
def test_awkward_configs_and_names_get_one_line(command, data, action):
    line = f"{action} --logits z.npy --head h --config"
    Path("loop.json").symlink_to("loop.json")
    assert "loop.json" in command.failure(line, "loop.json")
    Path("deep.json").write_text('{"a": ' + "[" * 200_000 + "]" * 200_000 + "}")
    assert "deep.json" in command.failure(line, "deep.json")
    # Whether 1,200 levels can be read depends on the version of Python.
    Path("deep.json").write_text('{"a": ' + "[" * 1200 + "]" * 1200 + "}")
    for words in (["deep.json"], ["c.json", "--head", "\udcff"], ["\udcff/c.json"]):
        result = command(line, *words)
        assert result.code in (0, 1)
        assert len((result.out + result.err).encode().splitlines()) == 1
