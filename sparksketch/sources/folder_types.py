"""The check of a folder's types that comes before Spark's own reader gets its Parquet files.

Spark takes the types from one file and reads the others' bits as those: the short 257 as the byte
1, or a timestamp as a long. The scan notices such a file by itself.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from pyspark.sql import types as T

from sparksketch.errors import OtherTypes, SketchError
from sparksketch.sources.listing import load
from sparksketch.sources.narrowing import needed_files
from sparksketch.sources.source import ParquetSource, SnapshotSource
from sparksketch.spark.errors import SPARK_ERRORS, explain, has_class, raise_if_cancelled
from sparksketch.spark.files import as_pattern

_FEW_FILES = 16  # are sooner checked than chosen among


@dataclass(frozen=True)
class TypeCheck:
    """Raises OtherTypes if a source's types may not hold its files' values, so it is reopened."""

    files: int  # how many the source has
    _passed: set[tuple[str, frozenset[str] | None]] = field(default_factory=set)

    def __call__(self, source: ParquetSource) -> None:
        """Check the files that the source may read, unless that has been done."""
        uris = source.needed
        if uris is None and source.conditions and self.files > _FEW_FILES:
            uris = needed_files(source, source.outline)
        if uris is not None and 2 * len(uris) > self.files:  # then listing them again costs more
            uris = None
        uris = source.focus or uris
        if uris != frozenset() and (key := (source.whole.schema.json(), uris)) not in self._passed:
            _check(source, uris)
            self._passed.add(key)


def _check(source: ParquetSource, uris: frozenset[str] | None) -> None:
    schema, conflict = source.whole.schema, None
    paths = list(map(as_pattern, uris)) if uris else source.paths
    options = {"recursiveFileLookup": "true"} if uris else {}  # so partitions are ignored
    try:  # Spark merges only types that are the same, and needs no Python worker for it
        together = load(source.spark, paths, "parquet", None, mergeSchema="true", **options)
        if _agree(schema, together.schema):
            return
    except SPARK_ERRORS as error:
        raise_if_cancelled(error)
        conflict = error
    if isinstance(merged := source.reopen(), SnapshotSource):
        if merged.unreadable or not _agree(schema, merged.snapshot.schema):
            raise OtherTypes(f"the files at {', '.join(source.paths)} differ in their types")
    elif conflict and has_class(conflict, "CANNOT_MERGE_SCHEMAS") and not source.focus:
        # Only Spark reaches these files. A rollup, which has a focus, picks their types itself.
        raise SketchError(
            f"the files at {', '.join(source.paths)} differ in their types, and Spark may misread "
            f"some: {explain(conflict).rstrip('.')}. Pass a DataFrame with types that hold every "
            "value, from spark.read.schema(…).parquet(…)"
        ) from conflict


def _agree(one: T.DataType, other: T.DataType) -> bool:
    """Return whether the types are the same, but for fields that only one of them has."""
    if isinstance(one, T.StructType) and isinstance(other, T.StructType):
        known = {member.name.lower(): member.dataType for member in other}
        known |= {member.name: member.dataType for member in other}
        pairs = [(m.dataType, known.get(m.name, known.get(m.name.lower()))) for m in one]
        return all(_agree(mine, theirs) for mine, theirs in pairs if theirs is not None)
    if isinstance(one, T.ArrayType) and isinstance(other, T.ArrayType):
        return _agree(one.elementType, other.elementType)
    if isinstance(one, T.MapType) and isinstance(other, T.MapType):
        return _agree(one.keyType, other.keyType) and _agree(one.valueType, other.valueType)
    return one == other
