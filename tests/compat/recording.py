"""Records what this release stores, beside its program.py: `python -m tests.compat.recording`.

Run it on the oldest stack, whose pickles and exports the later ones can read.
"""

import importlib
import json
import pickle
import sys
import warnings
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
    from flax import nnx, serialization

    def write(name, value):
        entries = (f"{json.dumps(key)}: {json.dumps(plain(value[key]))}" for key in value)
        (folder / name).write_text("{\n" + ",\n".join(entries) + "\n}\n")

    if (folder / "pickles.json").exists():
        sys.exit(f"{folder.name} is recorded, and a release is recorded once.")
    program = program_of(folder.name)
    heads, states = program.make_heads(), program.make_states()
    objects = heads | states | program.make_results() | program.make_estimators()

    jaxcal.save_calibration(folder / "config.json", heads, metadata=program.NOTES)
    loaded = jaxcal.load_calibration(folder / "config.json")
    write("values.json", {"heads": {"loaded": program.use(loaded)}})
    write("leaves.json", {name: list(leaves(tree)) for name, tree in (heads | states).items()})

    (checkpoints := folder / "checkpoints").mkdir(exist_ok=True)
    (checkpoints / "flax.msgpack").write_bytes(serialization.to_bytes(states))
    metrics = program.nnx_metrics()
    metrics.update(labels=program.y, logits=program.z)
    for name, state in (states | {"nnx": nnx.to_pure_dict(nnx.state(metrics))}).items():
        np.savez(checkpoints / f"{name.replace(' ', '-')}.npz", **leaves(state))

    trees = {name: x for name, x in objects.items() if jax.tree.structure(x).num_nodes > 1}
    trees |= {f"head {name}": head for name, head in loaded.items()}
    export = jax.export.export(jax.jit(lambda tree: tree), platforms=["cpu", "cuda"])
    exports = {name: bytes(export(tree).serialize()) for name, tree in trees.items()}
    (folder / "exports.pickle").write_bytes(pickle.dumps(exports))

    pickles = {name: pickle.dumps(thing) for name, thing in objects.items()}
    (folder / "pickles.pickle").write_bytes(pickle.dumps(pickles))
    write("pickles.json", program.use(objects))


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxcal.CalibrationWarning)  # Some fits are meant to fail.
    record(Path(__file__).with_name("v" + jaxcal.__version__.replace(".", "_")))
