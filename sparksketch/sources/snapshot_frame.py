"""A snapshot's rows by Spark's own Parquet reader, for all that the scan does not do.

The files are sorted by their footers, and each sort is read with its own names and types and cast
to the table's. Partition values come from a join on the file's name, and deleted rows go by an
anti join on their positions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.catalyst.file_scans import VERIFY_CHECKSUMS
from sparksketch.errors import SketchError, Unscannable
from sparksketch.parquet import footers
from sparksketch.parquet.deletions import PositionDeletes
from sparksketch.parquet.mapping import ELEMENT, TableColumn
from sparksketch.parquet.opening import DELETED_ROWS, deleted_positions
from sparksketch.parquet.scan import File, partition_columns
from sparksketch.sources.snapshot import Snapshot, files_and_deletions, unreadable_message
from sparksketch.spark import files as hadoop
from sparksketch.spark import session
from sparksketch.spark.columns import quoted
from sparksketch.spark.hadoop_settings import storages_for
from sparksketch.spark.jvm import in_session
from sparksketch.spark.results import local_frame, unless_problem
from sparksketch.spark.tasks import map_tasks, reduce_tasks
from sparksketch.spark.types import spark_type
from sparksketch.storage.locations import split_uri

_FILES_IN_A_TASK = 64  # at least, for footers and deletions
_BROADCAST_ROWS = 5_000_000  # deleted ones; more are shuffled
_ABSENT = "sparksketch_absent_"  # begins a name that no file has, which Spark reads as null


class _Sort(NamedTuple):
    """Files that Spark can read together."""

    layout: footers.Layout
    partitions: tuple[str, ...]
    has_deletions: bool


def read_layouts(spark: SparkSession, files: Sequence[File]) -> footers.Layouts:
    """Have tasks read the files' footers, or raise Unscannable if we cannot reach them."""
    uris = list({file.uri: None for file in files})
    work = partial(footers.layouts_of, storages_for(spark, uris))
    return (uris and reduce_tasks(spark, _shares(spark, uris), work, footers.combined)) or {}


def _shares(spark: SparkSession, items: Sequence[Any]) -> list[Sequence[Any]]:
    size = max(_FILES_IN_A_TASK, -(-len(items) // session.parallelism(spark)))
    return [items[start : start + size] for start in range(0, len(items), size)]


def read_by_spark(
    spark: SparkSession, snapshot: Snapshot, files: Sequence[File], uri_column: str | None = None
) -> DataFrame:
    """Read these files of a snapshot with Spark. A `uri_column` names each row's file."""
    try:
        layout_of = {u: key for key, uris in read_layouts(spark, files).items() for u in uris}
        sorts: dict[_Sort, list[File]] = {}
        for file in files:
            sort = _Sort(layout_of[file.uri], tuple(file.constants), bool(file.deletions))
            sorts.setdefault(sort, []).append(file)
        frames = [_read(spark, snapshot, *pair, uri_column) for pair in sorts.items()]
    except Unscannable as reason:
        raise SketchError(f"cannot read {snapshot.kind}: {reason}") from None
    fields = [
        *snapshot.schema,
        *([T.StructField(uri_column, T.StringType())] if uri_column else []),
    ]
    if not frames:
        frames = [spark.range(0).select(*[F.lit(None).cast(field.dataType) for field in fields])]
    rows = _union(frames).toDF(*[f"c{i}" for i in range(len(fields))])
    return rows.select(
        *[F.col(f"c{i}").alias(f.name, metadata=f.metadata) for i, f in enumerate(fields)]
    )


def _union(frames: Sequence[DataFrame]) -> DataFrame:
    """Unite the frames as a balanced tree, since Spark analyses each step."""
    half = len(frames) // 2
    return _union(frames[:half]).union(_union(frames[half:])) if half else frames[0]


def _read(
    spark: SparkSession, snapshot: Snapshot, sort: _Sort, files: list[File], uri_column: str | None
) -> DataFrame:
    stored, case_sensitive = sort.layout.schema, session.is_case_sensitive(spark)
    find = snapshot.mapping.finder(stored, case_sensitive)
    wanted: list[T.StructField] = []  # from the files
    columns: list[Column] = []
    for field in snapshot.schema:
        mapping = snapshot.mapping.member(field.name)
        place = find(field.name)
        found = None if place is None else stored.field(place)
        if reason := snapshot.unreadable.get(field.name):
            column = _failing(field.name, reason)
        elif field.name in sort.partitions:
            column = F.col(f"partition{sort.partitions.index(field.name)}")
        elif found is None:
            column = _default(spark, mapping.default)
        elif types.is_null(found.type):
            column = F.lit(None)
        elif refused := footers.refused_type(found) or "uuid" * _has_uuid(mapping):
            reason = f"this query leaves the scan, and Spark's reader refuses its type, {refused}"
            column = _failing(field.name, reason)
        else:
            kind = _stored_type(found.type, field.dataType, mapping, case_sensitive)
            column = F.col(f"stored{len(wanted)}")
            wanted.append(T.StructField(found.name, kind))
        columns.append(column.cast(field.dataType))
    schema = T.StructType([*wanted, T.StructField(_ABSENT, T.IntegerType())])
    rows = _loaded(spark, files, schema, snapshot.options)
    named = [quoted(field.name).alias(f"stored{i}") for i, field in enumerate(wanted)]
    if not (sort.partitions or sort.has_deletions or uri_column):
        return rows.select(*named).select(*columns)
    hidden = "_metadata"
    while hidden in (field.name.lower() for field in wanted):  # as Spark renames it
        hidden = f"_{hidden}"
    facts = F.col(f"{hidden}.file_path").alias("path"), F.col(f"{hidden}.row_index").alias("row")
    spellings = hadoop.metadata_paths(rows, [file.uri for file in files])
    rows = _with_file_facts(rows.select(*named, *facts), spellings, files, sort.partitions)
    if sort.has_deletions:
        rows = rows.join(_deleted(spark, files), ["file", "row"], "anti")
    return rows.select(*columns, *[F.col("uri")] * bool(uri_column))


def _failing(name: str, reason: str) -> Column:
    """Return a column that fails only a query which uses it."""
    return F.raise_error(F.lit(f"SketchError: {unreadable_message(name, reason)}"))


def _default(spark: SparkSession, value: pa.Scalar | None) -> Column:
    if value is None or not value.is_valid:
        return F.lit(None)
    if types.is_timestamp(value.type) and value.type.tz:
        return F.timestamp_micros(F.lit(value.value))
    return F.lit(value.as_py() if types.is_binary(value.type) else str(value.as_py()))


def _has_uuid(mapping: TableColumn) -> bool:
    return mapping.is_uuid or any(map(_has_uuid, mapping.members.values()))


def _stored_type(
    found: pa.DataType, wanted: T.DataType, mapping: TableColumn, case_sensitive: bool
) -> T.DataType:
    """Return the type to read before a cast to the wanted one, which renames fields by position."""

    def inner(kind: pa.DataType, goal: T.DataType, column: TableColumn) -> T.DataType:
        return _stored_type(kind, goal, column, case_sensitive)

    if types.is_struct(found) and isinstance(wanted, T.StructType):
        find, result = mapping.finder(found, case_sensitive), T.StructType()
        for number, field in enumerate(wanted):
            place = find(field.name)
            if place is None or types.is_null(found.field(place).type):
                result.add(f"{_ABSENT}{number}", field.dataType)
            else:
                member = found.field(place)
                kind = inner(member.type, field.dataType, mapping.member(field.name))
                result.add(member.name, kind)
        return result
    if types.is_map(found) and isinstance(wanted, T.MapType):
        entry = mapping.member(ELEMENT)
        key = inner(found.key_type, wanted.keyType, entry.member("key"))
        return T.MapType(key, inner(found.item_type, wanted.valueType, entry.member("value")))
    if types.is_list(found) and isinstance(wanted, T.ArrayType):
        return T.ArrayType(inner(found.value_type, wanted.elementType, mapping.member(ELEMENT)))
    if types.is_null(found):  # Parquet stores it as an int
        return T.IntegerType() if isinstance(wanted, T.StringType | T.NumericType) else wanted
    own = spark_type(found)
    return own if is_widening(own, wanted) else wanted


def is_widening(narrow: T.DataType, wide: T.DataType) -> bool:
    """Say whether the types differ, and a cast from the first loses nothing."""
    digits = {"byte": 3, "short": 5, "integer": 10, "long": 19}
    names = narrow.typeName(), wide.typeName()
    if isinstance(wide, T.DecimalType) and isinstance(narrow, T.DecimalType):
        whole = wide.precision - wide.scale >= narrow.precision - narrow.scale
        return whole and wide.scale >= narrow.scale and narrow != wide
    if names[0] in digits:
        room = wide.precision - wide.scale if isinstance(wide, T.DecimalType) else 0
        return digits[names[0]] < {**digits, "double": 15, "decimal": room + 1}.get(names[1], 0)
    return names in (("float", "double"), ("date", "timestamp_ntz"))


def _loaded(
    spark: SparkSession, files: Sequence[File], schema: T.StructType, options: Mapping[str, str]
) -> DataFrame:
    uris = [file.uri for file in files]
    if len(set(uris)) < len(uris):
        raise Unscannable("it names one file twice")
    options = {**options, VERIFY_CHECKSUMS: "true", "recursiveFileLookup": "true"}
    lister = hadoop.listing_session(spark, uris)
    rows = in_session(spark, hadoop.load_literally(lister, uris, "parquet", schema, **options))
    if lacking := set(map(split_uri, uris)) - set(map(split_uri, hadoop.input_files(rows))):
        raise Unscannable(f"Spark's reader skips a file with the name {min(lacking).path}")
    return rows


def _with_file_facts(
    rows: DataFrame, spellings: Mapping[str, str], files: Sequence[File], partitions: Sequence[str]
) -> DataFrame:
    """Add each row's `file`, as a number, its `uri`, and its partition values."""
    paths = {uri: path for path, uri in spellings.items()}
    values = partition_columns(files, partitions).values()
    facts = {
        "path": [paths[file.uri] for file in files],
        "number": list(range(len(files))),
        "uri": [file.uri for file in files],
        **{f"partition{i}": column for i, column in enumerate(values)},
    }
    rows = rows.join(F.broadcast(local_frame(rows.sparkSession, pa.table(facts))), "path", "left")
    unknown = F.raise_error(F.concat(F.lit("SketchError: Spark misnames a file, as "), "path"))
    rows = rows.withColumn("file", F.coalesce("number", unknown))
    return rows.where(F.col("file") >= 0)  # so that the check runs


def _deleted(spark: SparkSession, files: Sequence[File]) -> DataFrame:
    """Return a frame with the `file` and `row` of each deleted row."""
    work = partial(deleted_positions, storages_for(spark, files_and_deletions(files)))
    numbered = [(i, file._replace(statistics=None)) for i, file in enumerate(files)]
    rows = map_tasks(spark, _shares(spark, numbered), work, DELETED_ROWS)
    rows = rows.select(*[unless_problem(F.col(name)).alias(name) for name in DELETED_ROWS.names])
    return rows.hint("broadcast" if _deleted_rows(files) <= _BROADCAST_ROWS else "merge")


def _deleted_rows(files: Sequence[File]) -> int:
    """Return an upper bound on the deleted rows. One delete file may serve many data files."""
    deletions = [deletion for file in files for deletion in file.deletions]
    listed = {d.uri: d.rows for d in deletions if isinstance(d, PositionDeletes)}
    return sum(listed.values()) + sum(
        d.rows for d in deletions if not isinstance(d, PositionDeletes)
    )
