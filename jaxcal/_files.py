"""Replacing a file that others may be replacing too: one at a time, and all or nothing."""

import contextlib
import errno
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

Location = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Location, *, overwrite: bool, exclusive: bool = False) -> Iterator[Path]:
    """Yields an empty file to write, which becomes `path` only if the block succeeds.

    Links are followed, and the owner and mode are kept. Any exception leaves nothing behind.

    Args:
        path: The file.
        overwrite: Whether an existing file may be replaced.
        exclusive: Makes other writers in that folder wait for the whole block, and not only for
            the renaming. Set it if the block reads `path`, so that no other change is lost.

    Raises:
        FileExistsError: Without `overwrite`, if `path` exists before the block or after it.
        OSError: If `path` is read-only, is no regular file, or cannot be written. It names `path`.
    """
    target = Path(os.path.realpath(path))
    draft = target.parent / f".jaxcal-{uuid.uuid4().hex}.tmp"
    try:
        with contextlib.ExitStack() as stack:
            if exclusive:
                stack.enter_context(_locked(target))
            draft.touch(0o600 if _replaceable(target, overwrite) else 0o666, exist_ok=False)
            yield draft
            _sync(draft)
            if not exclusive:
                stack.enter_context(_locked(target))
            _publish(draft, target, overwrite)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), str(target)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _replaceable(target: Path, overwrite: bool) -> os.stat_result | None:
    """The state of a file that may be replaced, or None if there is no file."""
    try:
        info = target.stat()
    except FileNotFoundError:
        return None
    if not target.is_file():
        raise OSError(errno.EINVAL, "This is not a regular file")
    if not overwrite:
        raise OSError(errno.EEXIST, "The file exists")
    # The mode is tested too, since root has access to every file.
    if not (info.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "The file is read-only")
    return info


def _sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _publish(draft: Path, target: Path, overwrite: bool) -> None:
    if old := _replaceable(target, overwrite):
        new = draft.stat()
        try:
            if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                shutil.chown(draft, old.st_uid, old.st_gid)
        except OSError:
            _copy_into(draft, target, old.st_size)
            return
        shutil.copymode(target, draft)
    draft.replace(target)


def _copy_into(draft: Path, target: Path, size: int) -> None:
    """Writes in place, which is the only way to keep an owner to whom we cannot give a file."""
    with draft.open("rb") as new:
        try:  # The file grows first, so that a full disk is met while the old content is whole.
            with target.open("ab") as file:
                new.seek(size)
                shutil.copyfileobj(new, file)
        except BaseException:
            os.truncate(target, size)
            raise
        with target.open("r+b") as file:
            new.seek(0)
            shutil.copyfileobj(new, file)
            file.truncate()
    _sync(target)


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
