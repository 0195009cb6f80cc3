"""Each release's program still gives its values, and what the release stored still opens.

A release's folder is never edited. New keys, optional arguments and warnings are allowed.
"""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcal
from tests.compat.recording import leaves, plain, program_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/program.py"))
SLOW = "additions demo fit objects plots report resampled transformed types"
MARKS = dict.fromkeys(SLOW.split(), pytest.mark.slow)
MARKS["flax_metrics"] = pytest.mark.flax

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxcal.CalibrationWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def read(release, name):
    return json.loads((release / name).read_text())


def each_entry(file):
    cases = [
        pytest.param(release, name, value, id=f"{release.name}-{name}", marks=MARKS.get(name, ()))
        for release in RELEASES
        for name, value in read(release, file).items()
    ]
    return pytest.mark.parametrize(("release", "name", "recorded"), cases)


def differences(now, then, path=""):
    """Where `now` lacks or changes something of `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then:
            yield from differences(now.get(name, "<missing>"), then[name], f"{path}/{name}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            named = isinstance(pair[1], list) and pair[1] and isinstance(pair[1][0], str)
            yield from differences(*pair, f"{path}/{pair[1][0] if named else index}")
    elif isinstance(then, float) and isinstance(now, int | float):
        # L-BFGS stops where float32 can no longer see the loss fall, about 1e-3 from the optimum.
        slack = 2e-3 if "vector" in path or "matrix" in path else 2e-5
        if now != pytest.approx(then, rel=1e-4, abs=0 if "eps" in path else slack, nan_ok=True):
            yield f"{path}: {now} was {then}"
    elif now != then:
        yield f"{path}: {now!r:.200} was {then!r:.200}"


def assert_kept(now, then, path=""):
    found = list(differences(plain(now), then, path))
    assert not found, "\n".join(found[:20])


def restore(template, file):
    with np.load(file) as stored:
        wanted = leaves(template)
        assert {path: (leaf.shape, leaf.dtype) for path, leaf in wanted.items()} == {
            path: (leaf.shape, leaf.dtype) for path, leaf in stored.items()
        }
        return jax.tree.unflatten(jax.tree.structure(template), [stored[path] for path in wanted])


@each_entry("values.json")
@pytest.mark.usefixtures("own_methods")
def test_the_program_gives_its_values(release, name, recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_kept(program_of(release.name).PARTS[name](), recorded)


@every_release
def test_the_config_opens_and_is_saved_whole(release, tmp_path):
    loaded = jaxcal.load_calibration(release / "config.json")
    recorded = read(release, "values.json")["heads"]["loaded"]
    assert_kept(program_of(release.name).use(loaded), recorded)

    (copy := tmp_path / "config.json").write_bytes((release / "config.json").read_bytes())
    jaxcal.save_calibration(copy, loaded)
    assert_kept(read(tmp_path, "config.json"), read(release, "config.json"))


@each_entry("pickles.json")
def test_pickles_open_and_work(release, name, recorded):
    stored = pickle.loads((release / "pickles.pickle").read_bytes())[name]
    assert_kept(program_of(release.name).use(pickle.loads(stored)), recorded, name)


@every_release
def test_pytrees_keep_their_leaves(release):
    program = program_of(release.name)
    trees = program.make_calibrators() | program.make_states()
    assert {name: list(leaves(tree)) for name, tree in trees.items()} == read(
        release, "leaves.json"
    )


@every_release
def test_training_resumes_from_checkpoints(release):
    program, recorded = program_of(release.name), read(release, "pickles.json")
    for name, template in program.empty_states().items():
        state = restore(template, release / "checkpoints" / f"{name.replace(' ', '-')}.npz")
        assert_kept(program.use(state), recorded[name], name)


@every_release
@pytest.mark.flax
def test_nnx_metrics_resume_from_checkpoints(release):
    from flax import nnx

    metrics, recorded = program_of(release.name).nnx_metrics(), read(release, "pickles.json")
    template = nnx.to_pure_dict(nnx.state(metrics))
    nnx.update(metrics, restore(template, release / "checkpoints" / "nnx.npz"))
    expected = {"parts": "decomposition stream", "error": "error stream"}
    assert_kept(metrics.compute(), {key: recorded[name]["now"] for key, name in expected.items()})
