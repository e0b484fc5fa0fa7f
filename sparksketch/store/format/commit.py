"""Replacing the manifest, so that of two writers at most one succeeds."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sparksketch.errors import SketchError
from sparksketch.storage.folder import AtomicFolder
from sparksketch.storage.local import is_draft_of

MANIFEST = "manifest.json"
PREVIOUS = "manifest.previous.json"
DATA = "data"
LEDGERS = "ledger"
# Version 1 put no generation in a name. A file being written has a dot before and .tmp after.
_OURS = re.compile(r"\.?part-(?:(\d+)-[0-9a-f]{8}-)?[0-9a-f]{32}\.(?:parquet|arrows)(?:\.tmp)?")


def file_name(prefix: str, extension: str) -> str:
    """Return a new name for a file of the commit with this prefix."""
    return f"{prefix}{uuid.uuid4().hex}.{extension}"


class Commit:
    """One writer's step from a manifest, given as its bytes, to the next generation."""

    def __init__(self, storage: AtomicFolder, current: bytes | None, generation: int) -> None:
        self._storage, self._current = storage, current
        self.generation = generation
        self.prefix = f"part-{generation}-{uuid.uuid4().hex[:8]}-"

    def publish(self, manifest: bytes, keep_previous: bool = True) -> None:
        """Replace the manifest, unless another writer has done so since it was read.

        The copy of the previous manifest may be left absent, but never stale.
        """
        storage = self._storage
        storage.delete(PREVIOUS)
        if not storage.replace(MANIFEST, self._current, manifest):
            raise self._overtaken()
        previous, self._current = self._current, manifest
        if keep_previous and previous:
            storage.write(PREVIOUS, previous)
            if not self._is_unchanged():
                storage.delete(PREVIOUS)

    def require_unchanged(self) -> None:
        """Give up if another writer has replaced the manifest."""
        if not self._is_unchanged():
            raise self._overtaken() from None

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Name another writer as the cause if there was one, since it may have deleted files."""
        try:
            yield
        except SketchError:
            self.require_unchanged()
            raise

    def _is_unchanged(self) -> bool:
        storage = self._storage
        return (storage.read(MANIFEST) if MANIFEST in storage.names() else None) == self._current

    def _overtaken(self) -> SketchError:
        return SketchError(f"another writer changed {self._storage.uri} meanwhile; run again")

    def abandon(self) -> None:
        """Delete this writer's files. Never call it after a `publish` that may have succeeded."""
        for folder in (DATA, LEDGERS):
            for name in self._storage.names(folder):
                if name.lstrip(".").startswith(self.prefix):
                    self._storage.delete(f"{folder}/{name}")


def sweep(storage: AtomicFolder, generation: int, wanted: Iterable[str]) -> None:
    """Delete the files that the manifest of this generation does not want.

    Files meant for a later generation stay, since another writer may be about to commit them.
    """
    keep = set(wanted)
    for name in storage.names(""):
        if PREVIOUS in name and is_draft_of(PREVIOUS, name):  # its writer was killed
            storage.delete(name)
    for folder in (DATA, LEDGERS):
        for name in storage.names(folder):
            ours = name not in keep and _OURS.fullmatch(name)
            if ours and int(ours[1] or 0) <= generation:
                storage.delete(f"{folder}/{name}")
