import concurrent.futures
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Platt, _files
from tests import oracles

FORMAT_1 = Path(__file__).with_name("format-1.json")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_whole(path, encoding):
    path.write_text(FORMAT_1.read_text(), encoding=encoding, newline="\r\n")
    heads = jaxcal.load_calibration(path)
    expected = [special.expit(1.9 * np.log(9) + 1.2), 0.7475, 0.8, 0.81 / 0.91, 0.9 / 1.9]
    np.testing.assert_allclose([head(0.9) for head in heads.values()], expected, rtol=1e-5)
    jaxcal.save_calibration(path, heads)
    assert json.loads(path.read_text()) == json.loads(FORMAT_1.read_text())


def test_fitted_calibrators_round_trip(path):
    y, s = oracles.binary()
    p = special.expit(s.astype(np.float64))
    fits = (jaxcal.fit_platt, jaxcal.fit_temperature, jaxcal.fit_isotonic)
    heads = {fit.__name__: fit(y, p) for fit in fits}
    jaxcal.save_calibration(path, heads)
    for name, loaded in jaxcal.load_calibration(path).items():
        np.testing.assert_allclose(loaded(p), heads[name](p), atol=1e-6)
    stored = json.loads(path.read_text())["calibration"]
    assert list(stored["fit_platt"]) == ["a", "b", "items"]
    assert len(stored["fit_isotonic"]["values"]) < 50


def by_the_manual(entry, y_pred=None, logits=None):
    """The formulas of docs/storage.md."""
    method = entry.get("method", "platt")
    eps = 1e-6 if method == "platt" else entry["eps"]
    if "temperature" in entry:
        is_binary = np.ndim(logits if y_pred is None else y_pred) == 1
        if y_pred is None:
            z = np.c_[0 * logits, logits] if is_binary else logits
        else:
            z = np.log(np.maximum(np.c_[1 - y_pred, y_pred] if is_binary else y_pred, eps))
        u = special.log_softmax(z / entry["temperature"], axis=-1)
        if share := entry["smoothing"]:
            u = np.log((1 - share) * np.exp(u) + share / z.shape[-1])
        if "weights" in entry:
            w = np.array(entry["weights"])
            u = (u @ w.T if method == "matrix_scaling" else w * u) + entry["bias"]
        q = special.softmax(u, axis=-1)
        return q[:, 1] if is_binary else q
    s = logits if y_pred is None else special.logit(y_pred.clip(eps, 1 - eps))
    if method == "isotonic":
        p = special.expit(s) if y_pred is None else y_pred
        x = s if entry["input"] == "logits" else p
        return np.interp(x, entry["thresholds"], entry["values"])
    if method == "spline":
        low, high = [-np.inf, *entry["knots"][1:-1]], [*entry["knots"][1:-1], np.inf]
        spans = np.clip(s[:, None], low, high) - np.clip(0, low, high)
        return special.expit(entry["intercept"] + spans @ entry["slopes"])
    if method == "beta":
        log_p, log_rest = special.log_expit([s, -s])
        return special.expit(entry["a"] * log_p - entry["b"] * log_rest + entry["c"])
    return special.expit(entry["a"] * s + entry["b"])


BIAS = np.array([0.5, 0, -0.5])
STORED = {
    "platt": (Platt(0.3, 0.5), 1),
    "beta": (jaxcal.Beta(0.1, 0.3, -0.5), 1),
    "spline": (jaxcal.Spline(np.array([-3.0, -2, 1, 1, 4]), np.array([0.1, 1, 9, 0.2]), 0.5), 1),
    "isotonic": (jaxcal.Isotonic(np.array([0.1, 0.2, 0.3, 0.9]), np.array([0, 0, 0, 0.8])), 1),
    "on logits": (jaxcal.Isotonic(np.array([-50.0, 0, 50]), 0.5 - BIAS, on_logits=True), 1),
    "temperature": (jaxcal.Temperature(15.0, 0.01), 3),
    "binary intercept": (jaxcal.Affine(15.0, 0.0, np.ones(2), BIAS[::2]), 1),
    "intercept": (jaxcal.Affine(1.5, 0.0, np.ones(3), BIAS), 3),
    "vector": (jaxcal.Affine(1.5, 0.01, np.array([0.8, 1, 1.3]), BIAS), 3),
    "matrix": (jaxcal.Affine(1.5, 0.01, np.eye(3) + np.tri(3) / 5, BIAS), 3),
}


@pytest.mark.filterwarnings("ignore::jaxcal.CalibrationWarning")  # The floors are meant to show.
@pytest.mark.parametrize(("calibrator", "columns"), STORED.values(), ids=STORED)
def test_another_runtime_can_follow_the_manual(path, calibrator, columns):
    jaxcal.save_calibration(path, {"topic": calibrator})
    entry = json.loads(path.read_text())["calibration"]["topic"]
    z = np.random.default_rng(0).normal(size=(32, 3)) * np.geomspace(0.1, 1e3, 32)[:, None]
    z, p = (z, special.softmax(z, axis=-1)) if columns == 3 else (z[:, 0], special.expit(z[:, 0]))
    for given in ({"y_pred": p}, {"logits": z}):
        expected = by_the_manual(entry, **given)
        np.testing.assert_allclose(calibrator(**given), expected, rtol=1e-4, atol=1e-12)


def test_saving_keeps_the_rest(path, tmp_path):
    before = {"z": "naïve", "calibration": {"old": {"method": "later"}, "act": 1}, "n": 10**30}
    path.write_text(json.dumps(before))
    path.chmod(0o640)
    link = tmp_path / "link.json"
    link.symlink_to(path)
    jaxcal.save_calibration(link, {"act": Platt(2.0, 0.5, 7)})
    before["calibration"]["act"] = {"a": 2.0, "b": 0.5, "items": 7}
    assert list(json.loads(path.read_bytes()).items()) == list(before.items())
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("calibrator", "words"),
    [
        (Platt(-1.0, 0.0), "does not rise"),
        (Platt(0.0, 0.0), "does not rise"),
        (Platt(np.nan, 0.0), "finite"),
        (Platt(1.0, 0.0, status=jaxcal.Status.INVALID_INPUT), "invalid"),
        (Platt(np.ones(2), np.ones(2), status=np.zeros(2)), "batch"),
        (jaxcal.Temperature(-1.0), "positive"),
        (jaxcal.Isotonic([0.0, 1.0], [0.5, 0.5]), "does not rise"),
        (jaxcal.Affine(1.0, 0.01, [1.0, -0.5], [0.0, 0.0]), "does not rise"),
        (jaxcal.Affine(1.0, 0.01, [[1.0, 2.0], [0.0, 1.0]], [0.0, 0.0]), "does not rise"),
        ({"a": 1}, "calibrator"),
    ],
)
def test_bad_curves_are_refused(path, calibrator, words):
    with pytest.raises(jaxcal.InputError, match=f"head 'bad'.*{words}") as caught:
        jaxcal.save_calibration(path, {"good": Platt(1.0, 0.0), "bad": calibrator})
    assert (caught.value.argument, caught.value.fault) == ("calibration", jaxcal.Fault.STORED)
    assert not path.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1"),
        ('{"a": 1,\n "b": }', "line 2"),
        ("[]", "top level"),
        ('{"calibration": 3}', '"calibration" must be'),
        ('{"x": 1, "x": 2}', "'x' appears twice"),
    ],
)
def test_damaged_files_are_left_alone(path, text, words):
    path.write_text(text)
    with pytest.raises(jaxcal.InputError, match=f"config.json.*{words}"):
        jaxcal.load_calibration(path)
    with pytest.raises(jaxcal.InputError, match=f"config.json.*{words}"):
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("head", "change", "words"),
    [
        ("act", {"a": "1.9"}, '"a" must be'),
        ("act", {"b": True}, '"b" must be'),
        ("act", {"a": np.nan}, '"a" must be'),
        ("act", {"items": -1}, '"items" must be'),
        ("act", {"method": "later"}, '"method" must be'),
        ("act", {"method": "temperature"}, '"temperature" is missing'),
        ("topic", {"smoothing": 2}, '"smoothing" must be'),
        ("topic", {"fitted_columns": 0}, '"fitted_columns" must be'),
        ("spam", {"values": [1, 0.5, 0]}, "must rise"),
        ("spam", {"values": [1]}, '3 "thresholds" and 1'),
        ("intent", {"weights": [[1, 0], [1]]}, "matrix"),
        ("tone", {"bias": [0, 0, 0]}, "shape"),
    ],
)
def test_damaged_entries_are_named(path, head, change, words):
    config = json.loads(FORMAT_1.read_text())
    config["calibration"][head] |= change
    path.write_text(json.dumps(config))
    with pytest.raises(jaxcal.InputError, match=f"head '{head}'.*{words}"):
        jaxcal.load_calibration(path)
    if change != {"method": "later"}:
        with pytest.raises(jaxcal.InputError, match=f"head '{head}'.*{words}"):
            jaxcal.save_calibration(path, {"new": Platt(1.0, 0.0)})


def test_nonstandard_json_loads_but_is_not_written(path):
    path.write_text('{"limits": [0, Infinity]}')
    assert jaxcal.load_calibration(path) == {}
    with pytest.raises(jaxcal.InputError, match=r"\['limits'\]\[1\]"):
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})


def test_a_failed_write_loses_nothing(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_text("{}")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*config\.json"):
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})
    assert [file.read_text() for file in path.parent.iterdir()] == ["{}"]


def test_loading_is_host_work_even_while_tracing(path):
    jaxcal.save_calibration(path, {"act": jaxcal.Affine(1.0, 0.0, [2.0, 2.0], [0.0, 0.0])})
    calibrate = jax.jit(lambda p: jaxcal.load_calibration(path)["act"](p))
    assert calibrate(0.75) == pytest.approx(0.9)


def save_many(path, prefix):
    for index in range(10):
        jaxcal.save_calibration(path, {f"{prefix}-{index}": Platt(1.0, 0.0)})


def test_saves_from_threads_lose_no_head(path):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(save_many, [path] * 8, range(8)))
    assert len(jaxcal.load_calibration(path)) == 80
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_saves_from_processes_lose_no_head(path):
    program = """
import sys, jaxcal
curve = jaxcal.Platt(1.0, 0.0)
print(flush=True), input()
for index in range(40):
    jaxcal.save_calibration(sys.argv[1], {f"{sys.argv[2]}-{index}": curve})
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [subprocess.Popen([sys.executable, "-c", program, path, x], **pipes) for x in "ab"]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        os.write(saver.stdin.fileno(), b"\n")
    for saver in savers:
        saver.communicate()
    assert len(jaxcal.load_calibration(path)) == 80


def test_the_file_layer_imports_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "fcntl", None)
    namespace = {}
    exec(Path(_files.__file__).read_text("utf-8"), namespace)
    assert "Windows" in namespace["_locked"].__doc__


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("may_chown", [True, False])
def test_the_owner_is_kept(path, monkeypatch, may_chown):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    path.write_text('{"calibration": {"act": {"a": 1, "b": 0' + " " * 200 + "}}}")
    os.chown(path, 1234, 5678)
    path.chmod(0o664)
    if not may_chown:
        monkeypatch.setattr(shutil, "chown", refuse)
    jaxcal.save_calibration(path, {"act": Platt(2.0, 0.0)})
    info = path.stat()
    assert (info.st_uid, info.st_gid, info.st_mode & 0o777) == (1234, 5678, 0o664)
    assert jaxcal.load_calibration(path)["act"].a == 2
    assert list(path.parent.iterdir()) == [path]


def test_a_read_only_file_is_refused(path):
    path.write_text("{}")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*config\.json"):
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})
    assert path.read_text() == "{}"


def test_other_values_keep_every_character(path):
    values = f'[1e400, 0.10000000000000000001, -0, 1.50, {"9" * 5000}, "\\ud800 \\u00e9 }}"]'
    head = '"old": {"a": 1.00000000000000000001, "b": 0E0}'
    path.write_text(f'{{"x": {values}, "calibration": {{{head}, "act": NaN}},\t"y": {values}}}')
    jaxcal.save_calibration(path, {"act": Platt(2.0, 0.0), "\udc80": Platt(3.0, 0.0)})
    text = path.read_text("utf-8")
    assert (text.count(values), text.count(head)) == (2, 1)
    slopes = {name: curve.a for name, curve in jaxcal.load_calibration(path).items()}
    assert slopes == {"old": 1, "act": 2, "\udc80": 3}


@pytest.mark.parametrize(
    "config",
    [{}, {"a": [1, {}]}, {"calibration": None, "é": "{"}, {"calibration": {"x": {"a": 1, "b": 0}}}],
)
@pytest.mark.parametrize("names", [[], ["x"], ["y", 'x"', "x"]])
def test_an_indented_file_stays_indented(path, config, names):
    def text(config):
        return json.dumps(config, indent=2, ensure_ascii=False) + "\n"

    path.write_text(text(config), "utf-8")
    jaxcal.save_calibration(path, dict.fromkeys(names, Platt(2.0, 0.5, 7)))
    heads = (config.get("calibration") or {}) | {x: {"a": 2.0, "b": 0.5, "items": 7} for x in names}
    assert path.read_text("utf-8") == text(config | {"calibration": heads})


@pytest.mark.parametrize("depth", [950, 1200, 100_000])
def test_deep_nesting_is_named(path, depth):
    path.write_text('{"x": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(jaxcal.InputError, match=r"config\.json.*nested too deeply"):
        jaxcal.load_calibration(path)
    with pytest.raises(jaxcal.InputError, match=r"config\.json.*nested too deeply"):
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})


def test_a_loop_of_links_is_named(path):
    path.symlink_to(path)
    with pytest.raises(OSError, match=r"config\.json") as caught:
        jaxcal.save_calibration(path, {"act": Platt(1.0, 0.0)})
    assert caught.value.errno == errno.ELOOP
    assert path.is_symlink()


def test_metadata_stays_with_its_head(path):
    notes = {"top_label": True, "classes": ["cat", "dog"]}
    heads = {"pet": Platt(1.0, 0.0), "act": Platt(2.0, 0.0)}
    jaxcal.save_calibration(path, heads, metadata={"pet": notes})
    jaxcal.save_calibration(path, jaxcal.load_calibration(path))
    assert [x.head_metadata for x in jaxcal.load_calibration(path).values()] == [notes, {}]
    jaxcal.save_calibration(path, heads)
    assert jaxcal.load_calibration(path)["pet"].head_metadata == {}
    for bad in (notes, {"pet": {"x": np.nan}}, {"pet": {"x": object()}}, {"pet": ["cat"]}):
        with pytest.raises(jaxcal.InputError, match=r"metadata|head 'pet'"):
            jaxcal.save_calibration(path, heads, metadata=bad)
