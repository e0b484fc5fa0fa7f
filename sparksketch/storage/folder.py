"""A folder on any `Storage`, in which each file appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from sparksketch.errors import SketchError
from sparksketch.storage.interface import FileInfo, Settings
from sparksketch.storage.locations import split_uri
from sparksketch.storage.schemes import storage_for


class AtomicFolder:
    """A store's folder as plain files. Names are relative to it."""

    def __init__(self, uri: str | os.PathLike[str], settings: Settings | None = None) -> None:
        self.uri = os.fspath(uri).rstrip("/")
        if not self.uri:
            raise SketchError("the store needs a folder of its own")
        self.root, self.path = split_uri(self.uri)
        self.storage = storage_for(self.root, settings)
        self.write_obstacle = self.storage.write_obstacle()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out of a disk. In a bucket, check that `replace` will stop them."""
        self._require_writable()
        with ExitStack() as stack:
            try:
                stack.enter_context(self.storage.changing(self.path))
            except BlockingIOError:
                raise SketchError(
                    f"another rollup, seal or forget is writing to {self.uri}; run again when it "
                    "has finished"
                ) from None
            yield

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the storage's failures into a SketchError."""
        try:
            yield
        except OSError as error:
            raise SketchError(f"cannot use the store {self.uri}: {error}") from error

    def listing(self, folder: str) -> dict[str, FileInfo | None]:
        """Return the size and time of each file in a folder within the store."""
        return self.storage.listing(f"{self.path}/{folder}")

    def names(self, folder: str = "") -> Collection[str]:
        """Return the names in a folder within the store."""
        return self.storage.names(f"{self.path}/{folder}".rstrip("/"))

    def read(self, name: str) -> bytes:
        """Read a whole file."""
        return self.storage.read(f"{self.path}/{name}")

    def write(self, name: str, data: bytes) -> None:
        """Write a file, which appears whole or not at all, and is on the disk afterwards."""
        self._require_writable()
        self.storage.write(f"{self.path}/{name}", data, self.permissions_model(name))

    def replace(self, name: str, old: bytes | None, new: bytes) -> bool:
        """Write a file only if it still holds `old`, or for None is absent. Say if it did."""
        self._require_writable()
        return self.storage.replace(f"{self.path}/{name}", old, new, self.permissions_model(name))

    def permissions_model(self, name: str) -> str | None:
        """Return the local file whose permissions a new one of this name takes, if any."""
        return None

    def delete(self, name: str) -> None:
        """Delete a file if it is there."""
        self.storage.delete(f"{self.path}/{name}")

    def _require_writable(self) -> None:
        if self.write_obstacle:
            raise SketchError(f"cannot write to the store {self.uri}: {self.write_obstacle}")
