import pickle
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxcal.cli.sources import NumpyArray

REPORT = "report --labels y.npy --logits"


def save(name, array):
    with open(name, "wb") as file:
        np.save(file, array)


def save_version_2(name, array):
    with open(name, "wb") as file:
        np.lib.format.write_array(file, array, version=(2, 0))


def cut(name, size):
    Path(name).write_bytes(Path(name).read_bytes()[:size])


SPELLINGS = {
    "fortran.npy": lambda n, z: save(n, np.asfortranarray(z)),
    "big-endian.npy": lambda n, z: save(n, z.astype(">f4")),
    "float64.npy": lambda n, z: save(n, z.astype(np.float64)),
    "version-2.npy": save_version_2,
    "UPPER.NPY": save,
    "run 12:30.npy": save,
    "one.npz": np.savez,
    "one.safetensors": lambda n, z: save_file({"z": z}, n),
    "two.safetensors:lm.z": lambda n, z: save_file({"a": -z, "lm.z": z}, "two.safetensors"),
    "compressed.npz": np.savez_compressed,
    "two.npz:z": lambda n, z: np.savez("two.npz", other=-z, z=z),
    "a:b c.npz:dense/out:0": lambda n, z: np.savez("a:b c.npz", a=-z, **{"dense/out:0": z}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_ways_to_save_give_the_same_rows(read, data, name):
    SPELLINGS[name](name, data.z)
    np.testing.assert_array_equal(read("--labels y.npy --logits", name).values, data.z)


@pytest.mark.parametrize("limit", [1, 2e-4], ids=["whole", "streamed"])
def test_padded_tokens_in_bfloat16(read, data, limit):
    z, y = data.z.astype(jnp.bfloat16), np.where(np.arange(120) % 15 < 11, data.y, -100)
    save_file(
        {"z": z.reshape(8, 15, 3), "y": y.reshape(8, 15), "doc": np.arange(8) // 2}, "o.safetensors"
    )
    line = f"o.safetensors --labels y --logits z --groups doc --max-memory {limit}"
    with pytest.raises(ValueError, match=r"'-100' in row \(0, 11\).*pass --ignore-label -100"):
        read(line)
    found = read(line, "--ignore-label", "-100")
    np.testing.assert_array_equal(found.values, z[y >= 0])
    np.testing.assert_array_equal(found.y, y[y >= 0])
    np.testing.assert_array_equal(found.data.groups, np.arange(4).repeat(22))


def test_names_in_an_array(read, data):
    np.save("y.npy", np.array(["cat", "ant", "dog"])[data.y])
    with pytest.raises(ValueError, match="--classes"):
        read("--labels y.npy --logits z.npy")
    found = read("--labels y.npy --logits z.npy --classes cat,ant,dog")
    np.testing.assert_array_equal(found.y, data.y)


@pytest.mark.parametrize("limit", [1, 2e-4], ids=["whole", "mapped"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("labels", ["indices", "column", "one-hot"])
def test_leading_axes_become_rows_in_order(read, data, labels, order, limit):
    y = {"indices": data.y, "column": data.y[:, None], "one-hot": np.eye(3)[data.y]}[labels]
    np.save("y.npy", np.asarray(y.reshape(8, 15, *y.shape[1:]), order=order))
    np.save("z.npy", np.asarray(data.z.reshape(8, 15, 3), ">f2", order=order))
    found = read(f"--labels y.npy --logits z.npy --max-memory {limit}")
    np.testing.assert_array_equal(found.values, data.z)
    np.testing.assert_array_equal(found.y, y.squeeze())
    np.testing.assert_array_equal(found.data.groups, np.arange(8).repeat(15))


def appended(name, z):
    with open(name, "wb") as file:
        np.save(file, z)
        np.save(file, z)


def corrupted(name, z):
    np.savez(name, np.tile(z, (1, 50)))
    content = bytearray(Path(name).read_bytes())
    content[-1000] ^= 0xFF
    Path(name).write_bytes(content)


def damaged_lzma(name, z):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_LZMA) as archive:
        archive.write("z.npy")
    content = bytearray(Path(name).read_bytes())
    content[44:80] = b"\xff" * 36
    Path(name).write_bytes(content)


def other_archive(name, z):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(z))


FAULTS = {
    "missing.npy": (lambda n, z: None, "No such file"),
    "missing.npz:z": (lambda n, z: None, "No such file"),
    "folder": (lambda n, z: Path(n).mkdir(), "directory"),
    "empty.npy": (lambda n, z: Path(n).touch(), "the file is empty"),
    "short.npy": (lambda n, z: (save(n, z), cut(n, 500)), "truncated: it has 500 of 1,568 bytes"),
    "header.npy": (lambda n, z: (save(n, z), cut(n, 40)), "header is truncated"),
    "short.npz": (lambda n, z: (np.savez(n, z), cut(n, 500)), "truncated"),
    "corrupt.npz": (corrupted, "damaged"),
    "appended.npy": (appended, "1,568 bytes follow the first array"),
    "lzma.npz": (damaged_lzma, "damaged"),
    "loop.npy": (lambda n, z: Path(n).symlink_to(n), "symbolic links"),
    "loop.csv:p": (lambda n, z: Path("loop.csv").symlink_to("loop.csv"), "symbolic links"),
    "short.safetensors": (lambda n, z: (save_file({"z": z}, n), cut(n, 500)), "damaged"),
    "text.parquet:p": (lambda n, z: np.savetxt("text.parquet", z), "truncated or damaged"),
    "text.dat": (np.savetxt, "not NumPy's"),
    "pickle.npy": (lambda n, z: Path(n).write_bytes(pickle.dumps(z)), "a pickle"),
    "objects.npy": (lambda n, z: save(n, z.astype(object)), "pickled objects"),
    "objects.npz": (lambda n, z: np.savez(n, z.astype(object)), "pickled objects"),
    "model.pt": (other_archive, "holds no NumPy array"),
    "names.npy": (lambda n, z: save(n, z.astype(str)), "holds text"),
    "complex.npy": (lambda n, z: save(n, z + 0j), "not real numbers"),
    "bfloat16.npy": (lambda n, z: save(n, z.astype("f2").view("V2")), "bfloat16"),
    "no-rows.npy": (lambda n, z: save(n, z[:0]), "shape (0, 3)"),
    "scalar.npy": (lambda n, z: save(n, z[0, 0]), "shape ()"),
    "fewer.npy": (lambda n, z: save(n, z[1:]), "(119,) or (119, 3), but y.npy has shape (120,)"),
    "one-class.npy": (lambda n, z: save(n, z[..., None]), "has one class"),
    "several.npz": (
        lambda n, z: np.savez(n, a=z, b=z),
        "several.npz:KEY, where KEY is one of: a, b",
    ),
    "keyed.npz:b": (lambda n, z: np.savez("keyed.npz", a=z), "no array 'b'"),
    "z.npy:key": (lambda n, z: None, "takes no key"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(command, data, name):
    make, cause = FAULTS[name]
    make(name, data.z)
    message = command.failure(REPORT, name)
    assert message.startswith(name.partition(":")[0])
    assert cause in message


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        (f"{REPORT} z.npz", "unzip the .npz"),
        ("fit --labels y.npy --logits z.npy --method vector --head h --config c", "a sample"),
    ],
)
def test_what_cannot_stream_is_refused_from_its_header(command, data, monkeypatch, line, remedy):
    np.savez_compressed("z.npz", data.z)
    monkeypatch.delattr(NumpyArray, "reader")
    message = command.failure(line, "--max-memory", 0.001)
    assert "takes 0.00144 MB, and --max-memory is 0.001" in message
    assert remedy in message
