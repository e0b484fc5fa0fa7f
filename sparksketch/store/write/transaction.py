"""One change to a store: new data files and a new ledger, and then the manifest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, fixed_view, from_numpy, whole
from sparksketch.days import as_runs
from sparksketch.errors import SketchError
from sparksketch.store.format.commit import Commit, sweep
from sparksketch.store.format.folder import Folder
from sparksketch.store.format.ledger import Ledger
from sparksketch.store.format.manifest import VERSION, DataFile, Manifest
from sparksketch.store.format.old_versions import read_old_ledger, upgraded_ledger
from sparksketch.store.format.settings import Settings


def current_state(folder: Folder, manifest: Manifest) -> tuple[Manifest, Ledger]:
    """Return the manifest and its ledger as this version has them. Nothing is written."""
    if manifest.is_blank:
        return manifest, Ledger()
    if manifest.version == VERSION:
        return manifest, Ledger.from_bytes(folder.read_ledger(manifest))
    old = manifest.inline_ledger or read_old_ledger(folder.read_ledger(manifest))
    settings = replace(manifest.settings, follows_files=not all(s["batch"] for s in old["sources"]))
    forgotten = [run for stone in manifest.forgotten if stone.groups is None for run in stone.days]
    stored = folder.stored_rows(manifest.files)
    return replace(manifest, settings=settings), upgraded_ledger(old, stored, forgotten)


class Transaction:
    """One writer's change, made by `changing`. Until `commit`, readers see the store as it was."""

    def __init__(self, folder: Folder, start: Settings | None):
        self.folder = folder
        data, manifest = folder.current()
        if start and (manifest is None or manifest.is_blank):
            # This marks the folder as a store before any data goes in.
            before, manifest = data, Manifest(start, manifest.generation if manifest else 0)
            manifest.unfilled = [[] for _ in start.measures]
            Commit(folder, before, 0).publish(data := manifest.to_bytes(), keep_previous=False)
        if manifest is None:
            raise SketchError(f"there is no store at {folder.uri}")
        self._commit = Commit(folder, data, manifest.generation + 1)
        self.explaining_errors = self._commit.explaining_errors
        with self.explaining_errors():
            folder.verify(manifest.files)
            self.manifest, self.ledger = current_state(folder, manifest)
        self.generation, self.prefix = self._commit.generation, self._commit.prefix
        self._published = False

    def without(
        self, file: DataFile, columns: Sequence[str], unwanted: Callable[[pa.Table], Array]
    ) -> list[DataFile]:
        """Drop the rows that `unwanted` picks by these columns. Return the file, a copy, or []."""
        going = unwanted(self.folder.read_data(file, columns))
        if not going.any():
            return [file]
        if going.all():
            return []
        staying = self.folder.read_data(file).filter(from_numpy(~going))
        return [self.folder.write_data(staying, self.prefix, file.measures)]

    def without_days(
        self, files: Sequence[DataFile], days: Collection[int], entries: Sequence[int] | None = None
    ) -> list[DataFile]:
        """Return the data files with these days taken out: wholly, or for one entry each."""
        numbers, distinct, result = np.fromiter(days, np.int64), set(days), []
        pairs = numbers if entries is None else numbers + (np.array(entries, np.int64) << 32)

        def unwanted(table: pa.Table) -> Array:
            ids = 0 if entries is None else fixed_view(whole(table["source"]), np.int64) << 32
            return np.isin(fixed_view(whole(table["day"]), np.int32) + ids, pairs)

        for file in files:
            is_near = file.may_have(distinct)
            result += self.without(file, ["source", "day"], unwanted) if is_near else [file]
        return result

    def commit(self, manifest: Manifest, ledger: Ledger, erase: bool = False) -> None:
        """Make this the store's state. With `erase`, nothing of the previous state is kept."""
        self._commit.require_unchanged()  # or another writer may have swept our files away
        self.folder.verify(manifest.files)
        total = len(manifest.settings.measures)
        measures = ledger.measures_by_day(total)
        manifest = replace(
            manifest,
            version=VERSION,
            generation=self.generation,
            days=as_runs(measures),
            unfilled=[
                as_runs(d for d, n in measures.items() if n <= place) for place in range(total)
            ],
            ledger=self.folder.write_ledger(ledger, self.prefix),
        )
        replaced = self.manifest.file_names() - manifest.file_names()
        manifest.retired = [] if erase else sorted(replaced)
        self._published = True  # a commit that fails may yet have landed, so nothing is deleted
        try:
            self._commit.publish(manifest.to_bytes(), keep_previous=not erase)
        except SketchError:  # but the manifest that is there now says which files are wanted
            self.manifest = self.folder.manifest() or self.manifest
            self._sweep()
            raise
        self.manifest = manifest
        self._sweep()

    def close(self) -> None:
        """Unless a commit was tried, delete what this writer and killed ones left."""
        if not self._published:
            self._commit.abandon()
            self._sweep()

    def _sweep(self) -> None:
        wanted = {*self.manifest.file_names(), *self.manifest.retired}
        sweep(self.folder, self.manifest.generation, wanted)


@contextmanager
def changing(folder: Folder, start: Settings | None = None) -> Iterator[Transaction]:
    """Open the store for one change. Given settings, an empty folder becomes a store."""
    with folder.errors():
        if folder.manifest() is None and not start:  # a stranger's folder gets no lock file
            raise SketchError(f"there is no store at {folder.uri}")
        with folder.locked():
            transaction = Transaction(folder, start)
            try:
                with transaction.explaining_errors():
                    yield transaction
            finally:
                transaction.close()
