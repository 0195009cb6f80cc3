import json
from pathlib import Path

import numpy as np
import pytest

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
        given = dict(zip(("y_true", "y_pred"), jaxcal.top_label(**given), strict=True))
    jaxcal.save_calibration("expected.json", {"h": function(**given)})
    expected = json.loads(Path("expected.json").read_text())["calibration"]
    stored = json.loads(Path("config.json").read_text())
    assert stored == {"size": 3, "calibration": {"other": other} | expected}


def test_the_affine_methods():
    assert fit.METHODS["vector"] is jaxcal.fit_vector_scaling
    assert fit.METHODS["matrix"] is jaxcal.fit_matrix_scaling


def test_platt_on_the_top_label_of_real_predictions(command, real, tmp_path):
    files = "--labels", real.paths[0], "--probs", real.paths[1], "--config", tmp_path / "c.json"
    result = command("fit --method platt --top-label --head top", *files)
    curve = jaxcal.load_calibration(tmp_path / "c.json")["top"]
    assert (curve.a, curve.b) == pytest.approx((real.a, real.b), abs=1e-4)
    assert f"a = {curve.a:.5g}, b = {curve.b:.5g}, {len(real.y):,} rows" in result.out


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
