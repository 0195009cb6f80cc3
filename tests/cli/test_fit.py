import json
from pathlib import Path

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import jaxcal
from jaxcal.cli import fit

FIT = "fit --labels y.npy --logits z.npy --head h --config config.json --method"


@pytest.mark.parametrize(
    ("method", "function"),
    [
        ("temperature", jaxcal.fit_temperature),
        ("isotonic --top-label", jaxcal.fit_isotonic),
    ],
)
def test_stores_the_librarys_fit_and_keeps_the_rest(command, data, method, function):
    other = {"a": 2.0, "b": 0.5, "items": 7}
    Path("config.json").write_text(json.dumps({"size": 3, "calibration": {"other": other}}))
    result = command(f"{FIT} {method}")
    assert (result.code, result.err) == (0, "")
    assert result.out.startswith(f"config.json: head 'h' is {method.split()[0]}")

    given = {"y_true": data.y, "logits": data.z, "sample_weight": np.ones(120, bool)}
    if "--top-label" in method:
        with jax.enable_x64(True):
            top = map(np.asarray, jaxcal.top_label(**given))
            given = dict(zip(("y_true", "y_pred"), top, strict=True))
    notes = {"h": {"top_label": True, "columns": 3}} if "--top-label" in method else {}
    notes = notes or {"h": {"prior": (np.bincount(data.y) / 120).tolist()}}
    jaxcal.save_calibration("expected.json", {"h": function(**given)}, metadata=notes)
    expected = json.loads(Path("expected.json").read_text())["calibration"]
    stored = json.loads(Path("config.json").read_text())
    if "--top-label" not in method:
        mean = stored["calibration"]["h"]["metadata"].pop("mean_prediction")
        np.testing.assert_allclose(mean, function(**given)(logits=data.z).mean(axis=0), atol=1e-6)
    assert stored == {"size": 3, "calibration": {"other": other} | expected}


def test_methods_come_from_the_register():
    assert {"auto", "vector", "matrix", *jaxcal.Calibrator.methods()} <= set(fit.methods())


def test_an_intercept_removes_a_shift(command, table):
    table.write(y=table.y, z=2 * table.s + 3)
    line = "fit t.csv --labels y --logits z --head h --config c.json --method temperature"
    assert "Add --intercept" in command(line).err
    assert command(line, "--intercept").err == ""
    found = jaxcal.load_calibration("c.json")["h"](logits=2 * table.s + 3)
    library = jaxcal.fit_temperature(
        table.y, logits=2 * table.s + 3, sample_weight=np.ones(600, bool), intercept=True
    )
    np.testing.assert_allclose(found, library(logits=2 * table.s + 3), atol=1e-6)
    exact = sm.Logit(table.y, sm.add_constant(table.s)).fit(disp=False).get_prediction()
    assert np.all(np.abs(found - exact.predicted) < exact.se / 2)  # The intercept is shrunk.


@pytest.mark.slow
def test_the_short_command_prints_its_table_and_stores_the_choice(command, table):
    result = command("fit t.csv --labels y --probs p")
    expected = jaxcal.select_calibrator(
        jax.random.key(0), table.y, table.p, sample_weight=np.ones(600, bool)
    )
    rows = {line.split()[0]: line.split()[1:] for line in result.out.splitlines() if line}
    losses = [float(rows[name][0]) for name in expected.names]
    assert losses == pytest.approx(expected.cv_losses.tolist(), abs=1e-6)
    assert [name for name in rows if "chosen" in rows[name]] == [expected.name]
    stored = jaxcal.load_calibration("config.json")["p"]
    np.testing.assert_allclose(stored(table.p), expected.calibrator(table.p), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [40, 600])
def test_the_default_mends_a_shift(command, table, rows):
    table.write(y=table.y, p=expit(table.s + 3), used=(np.arange(600) < rows).astype(int))
    result = command("fit t.csv --labels y --probs p --weights used")
    assert (result.code, result.err) == (0, "")
    found = jaxcal.load_calibration("config.json")["p"](expit(table.s + 3))
    assert np.abs(found - expit(table.s)).mean() < 1 / np.sqrt(rows)


def test_soft_labels_and_weights_give_the_prior(command, table):
    y, counts = np.where(np.arange(600) < 50, 0.5, table.y), 1 + table.y
    table.write(y=y, p=table.p, n=counts)
    assert command("fit t.csv --labels y --probs p --counts n --method temperature").code == 0
    prior = jaxcal.load_calibration("config.json")["p"].head_metadata["prior"]
    assert prior[1] == pytest.approx(np.average(y, weights=counts))


def test_a_table_of_counts_is_mended_or_refused(command, table):
    s = np.linspace(-3, 3, 10)
    events = np.round(2000 * expit(s - 0.5))
    table.write(y=np.repeat([1, 0], 10), p=expit(np.tile(s, 2)), n=np.r_[events, 2000 - events])
    refused = command("fit t.csv --labels y --probs p --weights n")
    assert (refused.code, "--counts" in refused.err) == (1, True)
    for flags in ("--counts n", "--weights n --method platt"):
        assert command(f"fit t.csv --labels y --probs p {flags}").code == 0
        found = jaxcal.load_calibration("config.json")["p"](expit(s))
        np.testing.assert_allclose(found, expit(s - 0.5), atol=1e-3)


def test_the_rows_of_the_fit_show_no_new_prior(command, table):
    table.write(y=table.y, p=expit(table.s + 0.2))
    assert command("fit t.csv --labels y --probs p --method temperature").code == 0
    line = "apply t.csv --probs p --output"
    assert command(line, "a.npy").code == command(line, "b.npy", "--prior", "estimate").code == 0
    np.testing.assert_allclose(np.load("b.npy"), np.load("a.npy"), atol=1e-4)


def test_beta_on_a_published_table(command, published, tmp_path):
    files = published("calzone_subgroups.csv"), "--config", tmp_path / "c.json"
    assert command("fit --labels label --probs proba_1 --method beta --head h", *files).code == 0
    curve = jaxcal.load_calibration(tmp_path / "c.json")["h"]
    assert (curve.a, curve.b, curve.c) == pytest.approx((0.63998, 0.69710, -0.07962), abs=1e-4)


def test_platt_on_the_top_label_of_real_predictions(command, real, tmp_path):
    files = "--labels", real.paths[0], "--probs", real.paths[1], "--config", tmp_path / "c.json"
    result = command("fit --method platt --top-label --head top", *files)
    curve = jaxcal.load_calibration(tmp_path / "c.json")["top"]
    p = np.load(real.paths[1])
    confidence = p.max(axis=1) / p.sum(axis=1)
    exact = sm.Logit(p.argmax(axis=1) == real.y, sm.add_constant(logit(confidence))).fit(disp=False)
    np.testing.assert_allclose(curve(confidence), exact.predict(), atol=1e-4)
    assert f"{len(real.y):,} rows" in result.out


def test_a_binary_method_says_what_to_do_with_more_classes(command, data):
    message = command.failure(f"{FIT} platt")
    assert message.startswith("z.npy: --method platt is binary")
    assert "Add --top-label" in message
    assert not Path("config.json").exists()


def test_a_bad_config_is_named_and_left_alone(command, data):
    Path("config.json").write_text('{"size": ')
    assert command.failure(f"{FIT} temperature").startswith("config.json is not valid JSON")
    assert Path("config.json").read_text() == '{"size": '
    message = command.failure(f"{FIT} temperature --config out/config.json")
    assert message.endswith("config.json: No such file or directory.")
