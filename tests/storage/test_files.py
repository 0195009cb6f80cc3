import errno
import os
import shutil

import pytest

from jaxcal._files import replacing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.csv"


def contents(path):
    return {file.name: file.read_text() for file in path.parent.iterdir()}


def write(path, text, overwrite, meanwhile=lambda: None):
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(text)
        meanwhile()


def test_a_file_is_replaced_only_when_told(path):
    write(path, "first", overwrite=False)
    path.chmod(0o640)
    with pytest.raises(FileExistsError, match=r"out\.csv"):
        write(path, "second", overwrite=False, meanwhile=pytest.fail)
    assert contents(path) == {"out.csv": "first"}
    write(path, "third", overwrite=True)
    assert contents(path) == {"out.csv": "third"}
    assert path.stat().st_mode & 0o777 == 0o640


def test_of_two_writers_at_once_the_later_is_refused(path):
    with pytest.raises(FileExistsError):
        write(path, "slow", False, meanwhile=lambda: write(path, "quick", False))
    assert contents(path) == {"out.csv": "quick"}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(143), OSError("no number")])
def test_any_exception_comes_out_and_leaves_nothing(path, error):
    def stop():
        raise error

    path.write_text("old")
    with pytest.raises(type(error)) as caught:
        write(path, "new", overwrite=True, meanwhile=stop)
    assert caught.value is error
    assert contents(path) == {"out.csv": "old"}


def test_errors_name_the_file_at_fault(path):
    with pytest.raises(FileNotFoundError, match=r"input\.csv"):
        write(path, "new", False, meanwhile=path.with_name("input.csv").read_text)
    with pytest.raises(FileNotFoundError, match=r"missing.out\.csv"):
        write(path.parent / "missing" / path.name, "new", False)
    with pytest.raises(OSError, match="not a regular file"):
        write(path.parent, "new", True)
    assert contents(path) == {}


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
def test_a_full_disk_spares_a_file_that_is_written_in_place(path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    def fill(source, target):
        target.write(source.read(1))
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    os.chown(path, 1234, 5678)
    monkeypatch.setattr(shutil, "chown", refuse)
    write(path, "longer", overwrite=True)
    monkeypatch.setattr(shutil, "copyfileobj", fill)
    with pytest.raises(OSError, match="No space"):
        write(path, "longer still", overwrite=True)
    assert contents(path) == {"out.csv": "longer"}
    assert path.stat().st_uid == 1234
