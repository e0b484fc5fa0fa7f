"""A Delta table's latest version, through the `deltalake` library.

An out-of-date `_last_checkpoint` is tolerated: it is only a hint, and the library reads on to the
newest commit.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, DeltaProtocolError
from pyarrow import types
from pyspark.sql import SparkSession

from sparksketch.arrow.buffers import columns_of
from sparksketch.errors import SketchError
from sparksketch.expressions.record import Range
from sparksketch.parquet.scan import File
from sparksketch.sources.lakes import delta_log
from sparksketch.sources.lakes.delta_format import DeltaColumns, deletion_of, mapping_mode, resolved
from sparksketch.sources.snapshot import Snapshot, TableId, Unsupported
from sparksketch.spark.hadoop_settings import storages_for
from sparksketch.spark.lookups import session_zone
from sparksketch.spark.types import arrow_type
from sparksketch.storage.locations import split_uri
from sparksketch.values.reader import read_column

_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    *("variantType", "variantType-preview", "variantShredding", "variantShredding-preview"),
}
_CATALOG_COMMITS = "catalogManaged|catalogOwned|coordinatedCommits|managedCommit"


def read_snapshot(spark: SparkSession, root: str) -> Snapshot:
    """Read the latest version of the table in this folder.

    Raise Unsupported or Unscannable if only Spark's connector can read it.
    """
    table = _Table(spark, root)
    columns = table.columns
    return Snapshot(
        kind="a Delta table",
        schema=columns.schema,
        files=table.files(),
        mapping=columns.mapping,
        unreadable=columns.unreadable,
        table=TableId(root, table.id),
    )


def read_properties(spark: SparkSession, root: str) -> Mapping[str, str]:
    """Return the table's properties. It raises as `read_snapshot` does."""
    with _library_errors(root):
        return _load(spark, root).metadata().configuration


@contextmanager
def _library_errors(root: str) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError) as error:
        text = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split())
        if isinstance(error, DeltaProtocolError) or re.search(
            "nsupported|not supported|Feature '", text
        ):
            raise Unsupported(text) from None
        raise SketchError(f"cannot read the log of the Delta table {root}: {text}") from None


def _load(spark: SparkSession, root: str) -> DeltaTable:
    place = split_uri(root)
    if re.search("%[0-9A-Fa-f]{2}", place.path):  # it would read another folder's commits
        raise Unsupported("the deltalake library takes the % in its path for an escape")
    # This checks that the storage answers. The library would try for minutes.
    storage = storages_for(spark, [f"{root}/_delta_log"])[place.root]
    try:
        uri, options = storage.for_deltalake(place.path)
    except SketchError as error:
        raise Unsupported(str(error)) from None
    return DeltaTable(uri, storage_options=options)


class _Table:
    """A table at the version that was the latest when it was opened."""

    def __init__(self, spark: SparkSession, root: str) -> None:
        self._spark, self.root = spark, root
        with _library_errors(root):
            self._table = table = _load(spark, root)
            self.version, metadata, protocol = table.version(), table.metadata(), table.protocol()
            fields = json.loads(table.schema().to_json())["fields"]
        self.id = str(metadata.id)
        unknown = set(protocol.reader_features or ()) - _READER_FEATURES
        unknown |= {f for f in protocol.writer_features or () if re.match(_CATALOG_COMMITS, f)}
        if unknown or protocol.min_reader_version > 3:
            feature = min(unknown, default=f"reader version {protocol.min_reader_version}")
            raise Unsupported(f"it uses the feature {feature}")
        features = protocol.reader_features or ()
        mode = mapping_mode(protocol.min_reader_version, features, metadata.configuration)
        self.columns = DeltaColumns(fields, mode)

    @property
    def _log(self) -> delta_log.LogFolder:
        root, path = split_uri(folder := f"{self.root}/_delta_log")
        return delta_log.LogFolder(storages_for(self._spark, [folder])[root], path)

    def files(self) -> Sequence[File]:
        """Return its files, with their partition values and deleted rows."""
        table, version = self._table, self.version
        with _library_errors(self.root):
            actions = columns_of(pa.table(table.get_add_actions(flatten=False)))
        paths, sizes = actions["path"].to_pylist(), actions["size_bytes"].to_pylist()
        if not paths:
            return []
        partitions = self._partition_values(actions, table.metadata().partition_columns, version)
        vectors = actions.get("deletion_vector", pa.nulls(len(paths))).to_pylist()
        ranges = cache(partial(self.columns.ranges, actions))
        return [
            File(
                uri=resolved(self.root, path),
                size=sizes[row],
                is_immutable=True,
                constants={name: values[row] for name, values in partitions.items()},
                deletions=(deletion_of(self.root, vectors[row]),) if vectors[row] else (),
                statistics=partial(_range_at, ranges, row),
            )
            for row, path in enumerate(paths)
        ]

    def _partition_values(
        self, actions: Mapping[str, pa.Array], names: Sequence[str], version: int
    ) -> dict[str, pa.Array]:
        found = {}
        for name in (name for name in names if name not in self.columns.unreadable):
            if name not in self.columns.schema.names:
                raise SketchError(f"the table no longer has the partition column '{name}'")
            kind = arrow_type(self.columns.schema[name].dataType)
            zone = session_zone(self._spark)
            if types.is_timestamp(kind) and kind.tz and zone not in ("UTC", "Etc/UTC"):
                # The log may give no zone. The library then assumes UTC, and Spark the session's.
                paths, key = actions["path"].to_pylist(), self.columns.stored_name(name)
                texts = delta_log.partition_texts(self._log, version, paths, key)
                found[name] = read_column(pa.array(texts, pa.string()), kind, name, zone)
            else:
                found[name] = actions["partition"].field(name).cast(kind)
        return found


def _range_at(ranges: Any, row: int, name: str) -> Range | None:
    found = ranges(name)
    return found[row] if found else None
