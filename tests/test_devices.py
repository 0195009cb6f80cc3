import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcal
from jaxcal._src.passes import reductions
from tests import oracles


def run_together(*argument_lists):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.on_devices", *arguments],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            output = process.communicate(timeout=400)[0]
            assert process.returncode == 0, output
            assert "checked" in output
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_four_simulated_devices():
    run_together([])


@pytest.mark.slow
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    run_together([port, "0"], [port, "1"])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_with_no_blocking_and_no_callback(platform):
    def everything(y, z):
        gradient = jax.grad(lambda z: jaxcal.ts_refinement_loss(y, logits=z))(z)
        stream = jaxcal.StreamingDecomposition.empty().update(y, logits=z)
        curve = jaxcal.fit_platt(*jaxcal.top_label(y, logits=z))
        calibrated = jaxcal.fit_temperature(y, logits=z)(logits=z)
        return gradient, stream.sums, curve.a, calibrated, jaxcal.log_loss(y, logits=z)

    shapes = jax.ShapeDtypeStruct((4096,), "int32"), jax.ShapeDtypeStruct((4096, 1200), "bfloat16")
    module = jax.export.export(jax.jit(everything), platforms=[platform])(*shapes).mlir_module()
    assert "stablehlo.while" in module
    assert "custom_call" not in module
    assert "x12x100x" not in module


def test_the_accelerator_path_on_this_device(monkeypatch, no_programs):
    monkeypatch.setattr(reductions, "tuned_for_cpu", lambda: False)
    y, z = oracles.multiclass(n=333, k=77)
    parts = jaxcal.loss_decomposition(y, logits=z)
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose(found, oracles.decomposition(y, z), rtol=1e-5)
