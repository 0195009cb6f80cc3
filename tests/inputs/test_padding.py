import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcal
from jaxcal._src.base import compilation
from jaxcal._src.passes import calls
from tests import oracles


@pytest.fixture
def traces(monkeypatch, no_programs):
    seen, prepare = [], calls.prepare
    monkeypatch.setattr(calls, "prepare", lambda x, **kw: seen.append(1) or prepare(x, **kw))
    return seen


def test_a_hundred_lengths_share_few_programs(traces):
    y, z = oracles.multiclass(n=10_000, k=3)
    for n in np.linspace(1_000, 10_000, 100, dtype=int):
        found = jaxcal.log_loss(y[:n], logits=z[:n])
        assert found == pytest.approx(oracles.log_loss(y[:n], z[:n]), rel=2e-6)
    assert 1 <= len(traces) <= 10


def test_other_values_and_options_share_a_program(traces):
    y = np.arange(11) % 2
    for scale in (1.0, 2.0, 3.0):
        z = scale * (y - np.linspace(-0.5, 1.4, 11, dtype=np.float32))
        jaxcal.find_optimal_temperature(y, None, scale, int(20 * scale), logits=z)
    assert len(traces) == 1
    assert not jax.config.read("jax_enable_x64")


def test_results_by_row_lose_their_padding():
    y, z = oracles.multiclass(n=35)
    y, z = y.reshape(5, 7), z.reshape(5, 7, 5)
    for function in (jaxcal.row_losses, jaxcal.top_label):
        padded, exact = function(y, logits=z), function(y, logits=jnp.asarray(z))
        assert jax.tree.map(jnp.shape, padded) == jax.tree.map(jnp.shape, exact)
        np.testing.assert_allclose(padded, exact, rtol=1e-6)


def test_the_last_row_keeps_its_number():
    y, z = oracles.multiclass(n=35)
    z[-1] = np.nan
    with pytest.raises(jaxcal.InputError) as caught:
        jaxcal.log_loss(y.reshape(5, 7), logits=z.reshape(5, 7, 5))
    assert caught.value.row == (4, 6)


@pytest.mark.parametrize("limit", ["_MOST_PROGRAMS", "_MOST_MAPS"])
def test_programs_are_dropped_when_there_are_too_many(limit, monkeypatch, tmp_path):
    (tmp_path / "maps").write_text("a map\n" * 6)
    monkeypatch.setattr(compilation, "_MAPS", tmp_path / "maps")
    monkeypatch.setattr(compilation, "_COUNT_MAPS_EVERY", 4)
    monkeypatch.setattr(compilation, limit, 5)
    monkeypatch.setattr(compilation, "_PROGRAMS", compilation._Programs())
    double = compilation.bounded_jit(lambda x: 2 * x)
    client, counts = jax.devices()[0].client, []
    for n in range(1, 30):
        assert np.asarray(double(np.ones(n, np.float32))).sum() == 2 * n
        counts.append(len(client.live_executables()))
    assert max(counts) - counts[0] <= 6


def test_the_users_own_programs_are_kept(monkeypatch):
    monkeypatch.setattr(compilation, "_MOST_PROGRAMS", 2)
    monkeypatch.setattr(compilation, "_PROGRAMS", compilation._Programs())
    traces = []
    theirs = jax.jit(lambda x: traces.append(x.shape) or 2 * x)
    ours = compilation.bounded_jit(lambda x: x[0])
    for n in range(1, 11):
        assert theirs(ours(np.ones(n, np.float32))) == 2
    assert len(traces) == 1
