"""Records a release for test_releases.py.

Write its program.py, and run `python -m tests.compat.recording FOLDER` on the oldest stack, whose
pickles the later ones can read.
"""

import contextlib
import importlib
import json
import pickle
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxcal


def program_of(release):
    return importlib.import_module(f"tests.compat.{release}.program")


def plain(value):
    """`value` as JSON. A NamedTuple keeps its fields in order, since programs unpack it."""
    if hasattr(value, "_fields"):
        return [[name, plain(field)] for name, field in zip(value._fields, value, strict=True)]
    if isinstance(value, dict):
        return {name: plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return plain(value.tolist())
    return float(f"{value:.8g}") if isinstance(value, float) else value


def leaves(state):
    """A pytree's leaves by path, which is how checkpoints hold them."""
    pairs = jax.tree_util.tree_leaves_with_path(state)
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in pairs}


def record(folder):
    from flax import nnx

    def write(name, value):
        with open(folder / name, "x") as file:  # A release is recorded once.
            entries = (f"{json.dumps(key)}: {json.dumps(value[key])}" for key in value)
            print("{", ",\n".join(entries), "}", sep="\n", file=file)

    if folder.name != "v" + jaxcal.__version__.replace(".", "_"):
        sys.exit(f"This is jaxcal {jaxcal.__version__}, which does not belong in {folder.name}.")
    program, values = program_of(folder.name), {}
    for name, part in program.PARTS.items():
        with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
            values[name] = plain(part())
    write("values.json", values)
    write("config.json", values["heads"]["stored"])

    objects = program.make_objects()
    pickles = {name: pickle.dumps(thing) for name, thing in objects.items()}
    (folder / "pickles.pickle").write_bytes(pickle.dumps(pickles))
    write("pickles.json", {name: plain(program.use(thing)) for name, thing in objects.items()})

    metrics = program.nnx_metrics()
    metrics.update(labels=program.y, logits=program.z)
    states = program.make_states() | {"nnx": nnx.to_pure_dict(nnx.state(metrics))}
    (folder / "checkpoints").mkdir()
    for name, state in states.items():
        np.savez(folder / "checkpoints" / f"{name.replace(' ', '-')}.npz", **leaves(state))
    trees = program.make_calibrators() | program.make_states()
    write("leaves.json", {name: list(leaves(tree)) for name, tree in trees.items()})


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
