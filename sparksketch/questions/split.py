"""Labelling every row with one of several disjoint parts, of exact sizes.

Each row or unit has a random 64-bit key, and a part is a range of keys. The rows stay in the JVM.
Where a key follows from the row itself, by its unit or its place in a file, nothing is cached: the
result is the source with one more expression.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.catalyst.plans import is_repeatable
from sparksketch.engine.asking import question
from sparksketch.engine.request import Request
from sparksketch.engine.routes.route import Route
from sparksketch.errors import SketchError
from sparksketch.questions.sampling.cuts import CUTS, KEY, find_cuts
from sparksketch.questions.sampling.design import as_hashed, chosen_seed, resolve_units
from sparksketch.questions.sampling.in_jvm import fingerprint, with_group_numbers
from sparksketch.questions.shares import parts_of
from sparksketch.sketches.reservoir.priorities import seed_word
from sparksketch.sources.source import ParquetSource, Source
from sparksketch.spark.columns import ColumnsLike, Term, fields_if_valid, resolve, top_level
from sparksketch.spark.files import input_files
from sparksketch.spark.results import cache_on_executors, materialize
from sparksketch.storage.locations import depth_in_table

_APART_FROM_SAMPLES = 1  # mixed into the seed, so that a sample of that seed is independent
_PATH, _SIZE, _ROW = "_metadata.file_path", "_metadata.file_size", "_metadata.row_index"
_CHEAP_TYPES = T.NumericType, T.TimestampType, T.TimestampNTZType, T.DateType
_MIXED_COLUMNS = 8  # of those types, whose values go into a row's key


@question()
def split(
    source: Source,
    shares: Mapping[str, float] | int,
    *,
    by: ColumnsLike | None = None,
    where: str | Column | None = None,
    unit: ColumnsLike | None = None,
    seed: int | None = None,
    name: str = "split",
) -> Request[DataFrame]:
    """Put each row in one of several parts at random, such as for training and testing.

    Args:
        source: A DataFrame, the path of a Delta or Iceberg table, or Parquet paths.
        shares: Each part's name and share, which add up to 1. A part's size is its share of the
            rows, rounded up or down so that the sizes add up. A number asks for that many equal
            folds, which are numbered from 0.
        by: The columns of strata, each of which is split in those shares.
        where: A predicate on the rows. The others are left out.
        unit: Columns whose distinct values are split in place of rows, each with all its rows.
        seed: Repeats a split. With none, one is drawn and logged.
        name: The name of the new column.

    Returns:
        The source's columns, untouched, and the new one: the part, or null for a null unit.
        Every action on the result sees the same labels.

    Raises:
        SketchError: For bad arguments, unreadable input, or a unit that is in several strata.

    Example:
        >>> ss.split("/data/events", {"train": 0.8, "test": 0.2}, unit="user_id", seed=1)
    """
    ends = parts_of(shares)
    if not isinstance(name, str) or not name:
        raise SketchError(f"name must be a name for the new column, not {name!r}")
    salt = F.lit(seed_word(chosen_seed(seed), _APART_FROM_SAMPLES) >> 1).cast("long")
    opened = source.with_every_column().where(where)
    outline = opened.outline
    if name.lower() in map(str.lower, outline.columns):
        raise SketchError(f"the source already has a column '{name}'; choose another name")
    splitter = _Splitter(opened, resolve(outline, by), resolve_units(outline, unit), salt)
    if any(term.explodes for term in (*splitter.by, *splitter.unit)):
        raise SketchError("by and unit need one value for each row; explode the source first")

    def work(route: Route) -> DataFrame:
        rows = splitter.with_cuts([float(end) for end in ends.values()][:-1])
        *parts, last = ends
        label = F.when(F.col(KEY).isNull(), None)
        for place, part in enumerate(parts):
            cut = F.get(CUTS, place)  # null if the later parts are all empty
            label = label.when(cut.isNull() | (F.col(KEY) < cut), part)
        return rows.select(*splitter.columns, label.otherwise(last)).toDF(*outline.columns, name)

    return Request(source=opened, terms={}, work=work, against_scan="a split keeps every row")


@dataclass(frozen=True)
class _Splitter:
    source: Source
    by: list[Term]
    unit: list[Term]
    salt: Column

    @property
    def columns(self) -> list[str]:
        return [f"c{i}" for i in range(len(self.source.outline.columns))]

    @property
    def groups(self) -> list[str]:
        return [f"g{i}" for i in range(len(self.by))]

    def with_cuts(self, ends: list[float]) -> DataFrame:
        """Return the rows, each with its random KEY and the CUTS of its stratum."""
        cuts = None
        if self.unit:
            rows = self._fixed(self._keyed(self._unit_key()))
            cuts = find_cuts(self._units(rows), self.groups, ends, self.salt)
        elif place := self._place():
            rows = self._fixed(self._keyed(F.xxhash64(self.salt, *place)))
            cuts = find_cuts(rows, self.groups, ends, self.salt)
        if cuts is None:  # no places, or they repeat because a file is listed twice
            rows = self._numbered()
            cuts = find_cuts(rows, self.groups, ends, self.salt)
        assert cuts is not None  # xxhash64 gives no two longs the same key
        return with_group_numbers(rows, self.groups, cuts)

    def _keyed(self, key: Column) -> DataFrame:
        rows = self.source.frame.select("*", *[term.column for term in self.by], key)
        return rows.toDF(*self.columns, *self.groups, KEY)

    def _fixed(self, rows: DataFrame) -> DataFrame:
        return rows if is_repeatable(rows, in_order=False) else materialize(rows, repeatable=False)

    def _place(self) -> list[Column] | None:
        """Return columns that identify a row of Parquet paths, wherever its table is moved."""
        source, frame = self.source, self.source.frame
        if not isinstance(source, ParquetSource) or "_metadata" in map(str.lower, frame.columns):
            return None
        if not fields_if_valid(lambda: frame.select(_PATH, _SIZE, _ROW)):
            return None
        if not (first := source.whole.select(_PATH).head()):
            return None
        depth = depth_in_table(unquote(first[0]), [*source.paths, *input_files(source.whole)])
        skipped = len(first[0].rsplit("/", depth)[0].encode())
        within = F.substring(F.col(_PATH).cast("binary"), skipped + 1, 2**31 - 1)
        # Two days' files may share a name, and if their values are of a fixed width, a size too.
        fields = [f for f in frame.schema if isinstance(f.dataType, _CHEAP_TYPES)][:_MIXED_COLUMNS]
        fields = fields or [f for f in frame.schema if isinstance(f.dataType, T.StringType)][:1]
        return [within, F.col(_SIZE), F.col(_ROW), *(top_level(field).column for field in fields)]

    def _numbered(self) -> DataFrame:
        """Key the rows by position, and store them, since positions depend on the partitions."""
        rows = self._keyed(F.monotonically_increasing_id())
        rows = materialize(rows, repeatable=is_repeatable(self._keyed(F.lit(0))))
        return rows.withColumn(KEY, F.xxhash64(self.salt, fingerprint(rows, self.columns), KEY))

    def _unit_key(self) -> Column:
        key = F.xxhash64(self.salt, *map(as_hashed, self.unit))
        for term in self.unit:
            key = F.when(term.column.isNotNull(), key)
        return key

    def _units(self, rows: DataFrame) -> DataFrame:
        """Return a row for each unit. Raise if a unit is in several strata."""
        units = rows.select(*self.groups, KEY).where(F.col(KEY).isNotNull()).distinct()
        units = cache_on_executors(units, repeatable=True)
        if self.groups and (count := units.groupBy(KEY).count().where("count > 1").count()):
            raise SketchError(
                f"{count:,} unit(s) have rows in several strata, so the strata cannot have exact "
                "sizes while units stay whole. Give by one value for each unit, as in "
                "F.max(column).over(Window.partitionBy(unit))"
            )
        return units
