"""CSV, JSON and ORC by Spark's own readers, with defaults that lose nothing silently.

Every column of a CSV is text, so that `007` and `7` differ. Where numbers are needed, a column is
cast if each of its values is a plain number and no two become the same.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import compress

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
_MIXED_LINE_ENDS = "the CSV's lines end in different ways; give --option multiLine=false"
_UNCLOSED_QUOTE = (
    "a value in the CSV's last column runs over several lines and ends with one, as after a quote "
    "that is never closed. If it is meant to, give --option multiLine=true"
)
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
_LONG_INTEGER = r"^-?[1-9][0-9]{18,37}$"
_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"
_TEXT = "sparksketch_text"


def open_format(
    spark: SparkSession, paths: Sequence[str], format: str, options: Mapping[str, str]
) -> Source:
    """The files at these paths. The options' keys are in lower case."""
    for key, value in _CSV_SETTINGS.items() if format == "csv" else ():
        spark.conf.set(key, value)

    def load(**more: str) -> DataFrame:
        reader = spark.read.options(**{**_DEFAULTS[format], **more, **options})
        return reader.load(list(map(for_hadoop, paths)), format)

    try:
        frame = load()
        is_empty = not frame.columns
    except SPARK_ERRORS as error:
        if not has_class(error, "UNABLE_TO_INFER_SCHEMA"):
            raise
        is_empty = True
    if is_empty:
        raise SketchError(f"there is no {format.upper()} data at {', '.join(paths)}")
    refuse_table_formats(spark, files := input_files(frame))
    if format == "csv" and len(files) > 1:  # Spark would take every file to have one's header
        frame = load(enforceschema="false")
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
    if "multiline" not in options and frame.schema[-1].dataType == T.StringType():
        last = quoted(frame.columns[-1])
        fault = F.when(last.endswith("\r"), _MIXED_LINE_ENDS)
        fault = fault.when(last.rlike(r"(?s)\n.*\n\z"), _UNCLOSED_QUOTE)
        failure = F.raise_error(F.concat(F.lit("SketchError: "), fault))
        frame = frame.where(F.when(fault.isNull(), True).otherwise(failure))
    if has_encoding:
        return frame

    def checked(name: str) -> Column:
        failure = F.raise_error(f"SketchError: {_OTHER_ENCODING}")
        return F.when(quoted(name).contains("\ufffd"), failure).otherwise(quoted(name))

    return frame.withColumns({name: checked(name) for name in _text_columns(frame)})


def _text_columns(frame: DataFrame) -> list[str]:
    return [field.name for field in frame.schema if field.dataType == T.StringType()]


def with_numbers(frame: DataFrame, query: str | None = None) -> DataFrame:
    """With text columns as numbers where that loses nothing; or only those that some SQL names.

    For SQL, numbers that would merge are an error, since either reading may be meant.
    """
    names = _text_columns(frame)
    if query is not None:
        names = [n for n in names if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", query, re.I)]
    kinds = _number_types(frame, names)
    fractional = [name for name, kind in kinds.items() if kind == "double"]
    merges = [
        F.count_distinct(column) != F.count_distinct(column.cast("double"))
        for column in map(quoted, fractional)
    ]
    for name in compress(fractional, frame.agg(*merges).collect()[0] if merges else []):
        if query is not None:
            raise SketchError(
                f"column '{name}' spells one number in several ways, as in 1.1 and 1.10. Give "
                "--option inferSchema=true to read numbers as numbers, or false to keep all text"
            )
        del kinds[name]
    return frame.withColumns({name: quoted(name).cast(kind) for name, kind in kinds.items()})


def _number_types(frame: DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Of those that have only plain numbers, which one type holds."""

    def forms(name: str) -> Column:
        text = quoted(name)
        form = F.when(text.rlike(_INTEGER), F.when(F.length(text) > 15, "long").otherwise("short"))
        form = form.when(text.rlike(_LONG_INTEGER), "huge").when(text.rlike(_NUMBER), "fraction")
        return F.collect_set(form.when(text.isNotNull(), "text"))

    holds = {
        "long": {"short", "long"},
        "decimal(38, 0)": {"short", "long", "huge"},
        "double": {"short", "fraction"},
    }
    found = (
        dict(zip(names, frame.agg(*map(forms, names)).collect()[0], strict=True)) if names else {}
    )
    fitting = {
        name: [k for k in holds if set(seen) <= holds[k]] for name, seen in found.items() if seen
    }
    return {name: kinds[0] for name, kinds in fitting.items() if kinds}


def where_on_numbers(frame: DataFrame, predicate: str) -> DataFrame:
    """The rows, still as text, that pass a predicate which sees numbers as numbers."""
    _ = frame.where(predicate).schema  # so that an error names only the file's own columns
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
