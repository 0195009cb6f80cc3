"""Programs that need their own process: `python -m tests.on_devices [PORT PROCESS]`."""

import re
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxcal
from tests import models, oracles

Y, Z = oracles.multiclass(n=512, k=64)
YB, S = oracles.binary(n=512)
EXPECTED = oracles.decomposition(Y, Z)


def place(array, mesh, *spec):
    sharding = NamedSharding(mesh, P(*spec))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def check(parts, expected=EXPECTED):
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose([x.addressable_data(0) for x in found], expected, rtol=1e-5)


def everything(y, z):
    stream = jaxcal.StreamingDecomposition.empty((1, 4)).update(y, logits=z)
    return jaxcal.loss_decomposition(y, logits=z), stream.compute()


def check_without_gathering(y, z):
    compiled = jax.jit(everything).lower(y, z).compile()
    for parts in compiled(y, z):
        check(parts)
    moved = re.findall(r"= (.*) (?:all-gather|all-to-all|collective-permute)", compiled.as_text())
    assert not moved, moved


def check_projected(mesh, rows, classes):
    rng = np.random.default_rng(0)
    hidden, unembedding = rng.standard_normal((2048, 8), "f"), rng.standard_normal((8, 64), "f")
    z = hidden.astype(float) @ unembedding
    y = (z / 2 + rng.gumbel(size=z.shape)).argmax(-1)
    logits = jaxcal.Projected(place(hidden, mesh, rows), place(unembedding, mesh, None, classes))
    given = place(y, mesh, rows), logits
    compiled = jax.jit(everything).lower(*given).compile()
    for parts in compiled(*given):
        check(parts, oracles.decomposition(y, z))
    assert not re.findall(r"= f32.*,(?:8|64)\].* (?:all-gather|all-to-all)", compiled.as_text())


def check_platt(mesh):
    curve = jaxcal.fit_platt(place(YB, mesh, "d"), logits=place(S, mesh, "d"))
    found = [x.addressable_data(0) for x in (curve.a, curve.b)]
    np.testing.assert_allclose(found, oracles.platt(YB, S), atol=1e-5)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("d",), (kind,))
        check_without_gathering(place(Y, mesh, "d"), place(Z, mesh, "d"))
        check_without_gathering(place(Y, mesh), place(Z, mesh, None, "d"))
        check_platt(mesh)
    check_projected(mesh, "d", None)
    check_projected(mesh, None, "d")

    y, z = place(Y, mesh, "d"), place(Z, mesh, "d")
    with jax.set_mesh(mesh):
        calibrator = jaxcal.fit_temperature(y, logits=z, guard=False)
        assert calibrator.temperature == pytest.approx(EXPECTED[2], rel=1e-5)
        guarded = [jaxcal.fit_temperature(a, logits=b).temperature for a, b in [(y, z), (Y, Z)]]
        assert float(guarded[0]) == pytest.approx(float(guarded[1]), rel=1e-5)
        assert calibrator(logits=z).sharding.is_equivalent_to(z.sharding, 2)
        gradient = jax.jit(jax.grad(lambda z, y: jaxcal.ts_refinement_loss(y, logits=z)))(z, y)
        assert np.abs(gradient).max() > 0
        assert np.vdot(gradient, Z) == pytest.approx(0, abs=1e-5)  # Scale changes nothing.
        with pytest.raises(ValueError, match="out of range"):
            jaxcal.fit_temperature(y + 1, logits=z)

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("d"), out_specs=(P(), P("d")))
    def by_hand(y, z):
        stream = jaxcal.StreamingDecomposition.empty().update(y, logits=z)
        return jax.lax.psum(stream, "d"), jaxcal.ts_refinement_loss(y, logits=z)[None]

    stream, local = by_hand(y, z)
    check(stream.compute())
    assert np.asarray(local)[0] == pytest.approx(oracles.decomposition(Y[:128], Z[:128])[1], 1e-5)

    given = jax.random.key(0), models.fit_ridge, models.squared_error, {"alpha": np.arange(1.0, 8)}
    single = jaxcal.cross_validate(*given, Z[:, :4], S, stratify=YB)
    X, s, classes = (place(x, mesh, "d") for x in (Z[:, :4], S, YB))
    results = [jaxcal.cross_validate(*given, Z[:, :4], S, stratify=YB, mesh=mesh)]
    with jax.set_mesh(mesh):
        results += [jaxcal.cross_validate(*given, X, s, stratify=classes, mesh=mesh, batch_size=1)]
    for spread in results:
        np.testing.assert_allclose(spread.fold_losses, single.fold_losses, rtol=1e-5)
        np.testing.assert_allclose(spread.corrected_loss, single.corrected_loss, rtol=1e-5)

    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        parts = jaxcal.sweep(Y, logits=place(np.stack([Z, Z, Z * np.nan, Z]), mesh, "d"))
    assert parts["status"].tolist() == [0, 0, jaxcal.Status.INVALID_INPUT, 0]


def two_processes(port, process):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    mesh = jax.make_mesh((2,), ("d",))
    for parts in everything(place(Y, mesh, "d"), place(Z, mesh, "d")):
        check(parts)
    check_platt(mesh)
    with pytest.raises(ValueError, match="out of range in row 400"):
        jaxcal.loss_decomposition(
            place(np.where(np.arange(512) == 400, -1, Y), mesh, "d"), logits=place(Z, mesh, "d")
        )


if __name__ == "__main__":
    two_processes(*sys.argv[1:]) if sys.argv[1:] else four_devices()
    print("checked")
