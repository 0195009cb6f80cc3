"""Changing a file that others may be changing too: one at a time, and all or nothing."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path


def update(path: str | os.PathLike[str], change: Callable[[bytes | None], bytes]) -> None:
    """Replaces a file's content by `change(content)`, where None stands for a missing file.

    Links are followed, and the owner and mode are kept. Any `OSError` names `path`.
    """
    target = Path(os.path.realpath(path))
    try:
        with _locked(target):
            try:
                content, info = target.read_bytes(), target.stat()
            except FileNotFoundError:
                content, info = None, None
            # The mode is tested too, since root has access to every file.
            if info and not (info.st_mode & 0o222 and os.access(target, os.W_OK)):
                raise OSError(errno.EACCES, "The file is read-only")
            _replace(target, change(content), info)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes, old: os.stat_result | None) -> None:
    draft = target.with_name(f".jaxcal-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(stat.S_IRUSR | stat.S_IWUSR if old else 0o666, exist_ok=False)
        _write(draft, content)
        if old is None or _give(draft, old):
            if old:
                shutil.copymode(target, draft)
            draft.replace(target)
        else:  # Only writing in place keeps the owner. The draft showed that there is room.
            draft.unlink()
            _write(target, content)
    finally:
        draft.unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())


def _give(draft: Path, old: os.stat_result) -> bool:
    """Gives a file the owner and group of another, and says whether that was allowed."""
    new = draft.stat()
    try:
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            shutil.chown(draft, old.st_uid, old.st_gid)
    except OSError:
        return False
    return True


if sys.platform == "win32":

    @contextlib.contextmanager
    def _locked(target: Path) -> Iterator[None]:
        """Holds a lock file, which Windows deletes when it is closed or the process dies."""
        lock, deadline = target.with_name(f".{target.name}.lock"), time.monotonic() + 30
        while True:
            try:
                handle = os.open(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
                break
            except (FileExistsError, PermissionError):  # The latter while it is being deleted.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        try:
            yield
        finally:
            os.close(handle)

else:
    import fcntl

    @contextlib.contextmanager
    def _locked(target: Path) -> Iterator[None]:
        """Locks the folder, since the file itself may be missing and is about to be replaced."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                folder = os.open(target.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
                # Closing would not release a lock that a forked child has inherited.
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)
            yield
