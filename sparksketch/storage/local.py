"""The local disk, as a `Storage`."""

from __future__ import annotations

import os
import re
import stat
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparksketch.storage.interface import LOCK, FileInfo, OpenFile, Storage
from sparksketch.storage.permissions import copy_permissions


class _LocalFile(OpenFile):
    def __init__(self, path: str) -> None:
        self._handle, self._path = pa.OSFile(path), path

    @property
    def handle(self) -> pa.NativeFile:
        return self._handle

    @property
    def info(self) -> FileInfo:
        # pyarrow 15 gives no descriptor. The time is read after the opening, so it is never older.
        return FileInfo(self._handle.size(), os.stat(self._path).st_mtime_ns)

    def close(self) -> None:
        self._handle.close()


def is_draft_of(name: str, other: str) -> bool:
    """Say whether `other` names a file that a writer made on its way to replacing this one."""
    return bool(re.fullmatch(rf"\.+{re.escape(name.partition('.')[0])}[\w.-]*\.tmp", other))


class LocalStorage(Storage):
    """A disk, on which files are synced and renamed, and the kernel holds the lock."""

    is_remote = False

    def open(self, path: str, size: int | None = None, ahead: Any = None) -> OpenFile:
        return _LocalFile(path)

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def info(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISDIR((found := os.stat(path)).st_mode):
                return FileInfo(found.st_size, found.st_mtime_ns)
        return None

    def listing(self, folder: str) -> dict[str, FileInfo | None]:
        return {name: self.info(f"{folder}/{name}") for name in self.names(folder)}

    def names(self, folder: str) -> Collection[str]:
        with suppress(FileNotFoundError):
            return os.listdir(folder)
        return []

    def write(self, path: str, data: bytes, like: str | None = None) -> None:
        parent, _, base = path.rpartition("/")
        draft = f"{parent}/.{base}.tmp"
        os.makedirs(parent, exist_ok=True)
        self.delete(draft)  # one left by a killed writer would keep its mode
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if like else 0o666)) as file:
            if like:
                copy_permissions(like, draft)
            file.write(data)
        _sync(draft)
        self.move(draft, path)

    def move(self, path: str, to: str) -> None:
        """Rename a file within its folder, and sync that to the disk."""
        os.replace(path, to)
        _sync(os.path.dirname(to))

    def replace(self, path: str, old: bytes | None, new: bytes, like: str | None = None) -> bool:
        """Replace a file safely, even on a network mount whose lock does not keep others out.

        A writer saves a draft, deletes all other drafts, checks the file, and renames its draft. Of
        two writers, the later to save its draft finds the other's draft and deletes it, or else
        finds the file changed. So they cannot both succeed.
        """
        folder, _, name = path.rpartition("/")
        draft = f"{folder}/.{name.partition('.')[0]}-{uuid.uuid4().hex}.tmp"
        with suppress(FileNotFoundError):
            self.write(draft, new, like)
            for other in self.names(folder):
                if is_draft_of(name, other) and f"{folder}/{other}" != draft:
                    self.delete(f"{folder}/{other}")
            if (self.read(path) if name in self.names(folder) else None) == old:
                self.move(draft, path)
                return True
        self.delete(draft)
        return False

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    @contextmanager
    def changing(self, folder: str) -> Iterator[None]:
        import fcntl  # Windows has none, and a reader needs none

        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/{LOCK}", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel frees it if we die
            yield

    def has_changed(self, listed: int, now: int) -> bool:
        return now != listed

    def for_deltalake(self, path: str) -> tuple[str, None]:
        return Path(path).as_uri(), None


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
