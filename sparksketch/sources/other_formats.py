"""CSV, JSON and ORC by Spark's own readers, with defaults that lose nothing silently.

Every column of a CSV is text, so that `007` and `7` differ. Where numbers are needed, a column is
cast only if each of its values is a plain number and no two become the same.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.errors import SketchError
from sparksketch.sources.opening import for_hadoop
from sparksketch.sources.source import Source
from sparksketch.sources.table_formats import refuse_table_formats
from sparksketch.spark.columns import quoted, resolve
from sparksketch.spark.errors import SPARK_ERRORS, has_class
from sparksketch.spark.files import input_files

_DEFAULTS = {
    "csv": {
        "header": "true",
        "multiline": "true",  # a quoted value may hold a line break
        "escape": '"',  # and a doubled quote
        "mode": "FAILFAST",
        "enforceschema": "false",  # so that a file with its columns in another order is refused
    },
    "json": {"mode": "FAILFAST"},
    "orc": {"mergeschema": "true"},
}
_CSV_SETTINGS = {
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or uneven lines go unnoticed
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise refuses Windows' encodings
}
_UNDECODED = "[\ufffd\0]"  # what bytes of another encoding turn into
_OTHER_ENCODING = (
    "the CSV is not UTF-8. Give its encoding, as --option encoding=windows-1252 (Excel's plain "
    "CSV) or encoding=UTF-16; or encoding=UTF-8 to take it as it is"
)
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"
_TEXT = "sparksketch_text"


def open_format(
    spark: SparkSession, paths: Sequence[str], format: str, options: Mapping[str, str]
) -> Source:
    """The files at these paths. The options' keys are in lower case."""
    for key, value in _CSV_SETTINGS.items() if format == "csv" else ():
        spark.conf.set(key, value)
    reader = spark.read.options(**{**_DEFAULTS[format], **options})
    try:
        frame = reader.load(list(map(for_hadoop, paths)), format)
        is_empty = not frame.columns
    except SPARK_ERRORS as error:
        if not has_class(error, "UNABLE_TO_INFER_SCHEMA"):
            raise
        is_empty = True
    if is_empty:
        raise SketchError(f"there is no {format.upper()} data at {', '.join(paths)}")
    refuse_table_formats(spark, input_files(frame))
    return Source(_checked_csv(frame, options) if format == "csv" else frame)


def _checked_csv(frame: DataFrame, options: Mapping[str, str]) -> DataFrame:
    has_encoding = bool({"encoding", "charset"} & options.keys())
    if not has_encoding and re.search(_UNDECODED, "".join(frame.columns)):
        raise SketchError(_OTHER_ENCODING)
    first, *others = frame.columns
    if first.lower().startswith("sep="):
        raise SketchError("the CSV begins with Excel's line 'sep=', which Spark cannot skip")
    if not (others or {"sep", "delimiter"} & options.keys()) and re.search("[;\t|]", first):
        raise SketchError(
            f"the CSV has the one column {first[:60]!r}, so its separator is not a comma; give "
            "it, as --option sep=';' or sep='\\t'"
        )
    if has_encoding:
        return frame

    def checked(name: str) -> Column:
        failure = F.raise_error(f"SketchError: {_OTHER_ENCODING}")
        return F.when(quoted(name).contains("\ufffd"), failure).otherwise(quoted(name))

    return frame.withColumns({name: checked(name) for name in _text_columns(frame)})


def _text_columns(frame: DataFrame) -> list[str]:
    return [field.name for field in frame.schema if field.dataType == T.StringType()]


def with_numbers(frame: DataFrame, mentioned_in: str | None = None) -> DataFrame:
    """With text columns as longs or doubles where that loses nothing; or only those in some SQL."""
    names = _text_columns(frame)
    if mentioned_in is not None:
        names = [name for name in names if name.lower() in mentioned_in.lower()]
    kinds = _number_types(frame, names)
    if fractional := [quoted(name) for name, kind in kinds.items() if kind == "double"]:
        same = [F.count_distinct(c) == F.count_distinct(c.cast("double")) for c in fractional]
        flags = iter(frame.agg(*same).collect()[0])
        kinds = {name: kind for name, kind in kinds.items() if kind == "long" or next(flags)}
    return frame.withColumns({name: quoted(name).cast(kind) for name, kind in kinds.items()})


def _number_types(frame: DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Of those that have only plain numbers."""

    def rank(name: str) -> Column:
        text = quoted(name)
        kind = F.when(text.rlike(_INTEGER), 0).when(text.rlike(_NUMBER), 1)
        return F.max(kind.when(text.isNotNull(), 2))

    ranks = frame.agg(*map(rank, names)).collect()[0] if names else []
    return {n: ("long", "double")[r] for n, r in zip(names, ranks, strict=True) if r in (0, 1)}


def where_on_numbers(frame: DataFrame, predicate: str) -> DataFrame:
    """The rows, still as text, that pass a predicate which sees numbers as numbers."""
    both = frame.withColumn(_TEXT, F.struct("*"))
    return with_numbers(both, predicate).where(predicate).select(f"{_TEXT}.*")


def with_weight(frame: DataFrame, name: str) -> DataFrame:
    """With this column as numbers."""
    (term,) = resolve(frame, name)
    if term.type != T.StringType():
        return frame
    if not (kind := _number_types(frame, [term.name]).get(term.name)):
        raise SketchError(f"the weight '{term.name}' must have only plain numbers, such as 1234.5")
    return frame.withColumn(term.name, term.column.cast(kind))
