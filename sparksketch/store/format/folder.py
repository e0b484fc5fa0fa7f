"""Reading, writing and checking the files of a store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparksketch.errors import SketchError
from sparksketch.storage.folder import AtomicFolder
from sparksketch.storage.interface import LOCK, RequestFailed
from sparksketch.storage.local import is_draft_of
from sparksketch.store.format.commit import DATA, LEDGERS, MANIFEST, file_name
from sparksketch.store.format.ledger import Ledger
from sparksketch.store.format.manifest import DataFile, Manifest, digest

_ROW_GROUP_BYTES = 32 << 20


class Folder(AtomicFolder):
    """A store's manifest, ledger and data files."""

    def permissions_model(self, name: str) -> str | None:
        """Return the local file whose permissions a new one takes: a data file, or the manifest."""
        siblings = Path(self.path, DATA).glob("part-*.parquet") if "/" in name else iter(())
        model = next(siblings, Path(self.path, MANIFEST))
        return str(model) if model.exists() else None

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if a store could start here. Raise at anyone else's data."""
        return self.current()[1]

    def current(self) -> tuple[bytes | None, Manifest | None]:
        """Return the bytes of the manifest, and what `manifest` returns."""
        if self.storage.info(self.path) is not None:
            raise SketchError(f"{self.uri} is a file, not a sparksketch store")
        names = self.names()
        if MANIFEST in names:
            data = self.read(MANIFEST)
            return data, Manifest.from_bytes(data, f"{self.uri}/{MANIFEST}")
        if others := sorted(
            name for name in names if name != LOCK and not is_draft_of(MANIFEST, name)
        ):
            raise SketchError(
                f"{self.uri} is not a sparksketch store: it holds '{others[0]}' and no {MANIFEST}"
            )
        return None, None

    def read_ledger(self, manifest: Manifest) -> bytes:
        """Return the bytes of the ledger file that this manifest names."""
        assert manifest.ledger is not None
        name = f"{LEDGERS}/{manifest.ledger['name']}"
        with suppress(FileNotFoundError):
            if digest(data := self.read(name)) == manifest.ledger["digest"]:
                return data
        raise SketchError(
            f"the store's file {self.uri}/{name} is missing or damaged; restore it from a copy"
        )

    def write_ledger(self, ledger: Ledger, prefix: str) -> dict[str, str]:
        """Write a ledger file, and return its name and digest for the manifest."""
        name, data = file_name(prefix, "arrows"), ledger.to_bytes()
        self.write(f"{LEDGERS}/{name}", data)
        return {"name": name, "digest": digest(data)}

    def verify(self, files: Iterable[DataFile]) -> None:
        """Check each file's size, and its digest if its time has changed. Record the new time."""
        found = self.listing(DATA)
        for file in files:
            info = found.get(file.name)
            if info is None:
                raise SketchError(
                    f"{self._name(file)} is missing. Restore it from a copy; on a cluster, keep "
                    "the store where the driver and every executor can reach it"
                )
            touched = info.modified != file.modified
            if info.size != file.size or (
                touched and digest(self.read(f"{DATA}/{file.name}")) != file.digest
            ):
                raise self._damaged(file)
            file.modified = info.modified

    def write_data(self, table: pa.Table, prefix: str, measures: int) -> DataFile:
        """Write a data file that has `measures` measures, for the commit with this prefix."""
        sink = pa.BufferOutputStream()
        pq.write_table(
            table,
            sink,
            row_group_size=max(1, len(table) * _ROW_GROUP_BYTES // max(table.nbytes, 1)),
            write_batch_size=16,  # pages end only between batches, and a sketch may be large
            compression="zstd",
            use_dictionary=False,
            write_statistics=["day", "source"],
            write_page_checksum=True,
            store_schema=False,
        )
        data = sink.getvalue().to_pybytes()
        days = [end.as_py() for end in pc.min_max(table["day"].cast(pa.int32())).values()]
        file = DataFile(file_name(prefix, "parquet"), len(data), digest(data), days, measures)
        self.write(f"{DATA}/{file.name}", data)
        return file

    def read_data(self, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
        """Read these columns of a data file, or all, checked against their checksums."""
        try:
            with self.storage.open(f"{self.path}/{DATA}/{file.name}", file.size) as source:
                parquet = pq.ParquetFile(
                    source.handle, pre_buffer=False, page_checksum_verification=True
                )
                table = parquet.read(columns, use_threads=False)
            return table.select(columns) if columns else table
        except (OSError, KeyError, pa.ArrowException) as error:
            if isinstance(error, RequestFailed):
                raise SketchError(f"cannot read {self._name(file)}: {error}") from None
            raise self._damaged(file) from error

    def stored_rows(self, files: Iterable[DataFile]) -> Counter[tuple[int, int]]:
        """Count the source's rows that these data files stand for, by `source` and day."""
        found: Counter[tuple[int, int]] = Counter()
        for file in files:
            table = self.read_data(file, ["source", "day", "rows"])
            table = table.set_column(1, "day", table["day"].cast(pa.int32()))
            sums = table.group_by(["source", "day"]).aggregate([("rows", "sum")]).to_pydict()
            keys = zip(sums["source"], sums["day"], strict=True)
            found.update(dict(zip(keys, sums["rows_sum"], strict=True)))
        return found

    def _name(self, file: DataFile) -> str:
        return f"the store's file {self.uri}/{DATA}/{file.name}"

    def _damaged(self, file: DataFile) -> SketchError:
        return SketchError(f"{self._name(file)} is damaged or unreadable; restore it from a copy")
