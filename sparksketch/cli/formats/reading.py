"""One read of CSV, JSON or ORC files: Spark's reader for them, and errors that name them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparksketch.errors import SketchError
from sparksketch.sources.lakes.detection import refuse_table_formats
from sparksketch.spark.errors import SPARK_ERRORS, has_class
from sparksketch.spark.files import input_files, load_literally

_PATHS_SHOWN = 3


@dataclass(frozen=True)
class Reading:
    """Some paths, their format, and the user's options, whose keys are in lower case."""

    spark: SparkSession
    paths: Sequence[str]
    format: str
    options: Mapping[str, str]

    @property
    def encoding(self) -> str | None:
        """The encoding that the user has given, under either of its names."""
        return self.options.get("encoding") or self.options.get("charset")

    def load(self, schema: StructType | None = None, **defaults: str) -> DataFrame:
        """Return the rows. The user's options win over these defaults."""
        reader = self.spark.read.options(**{**defaults, **self.options})
        return reader.load(list(self.paths), self.format, schema)

    def inferred(self, **defaults: str) -> tuple[DataFrame, list[str]]:
        """Return the rows and the URIs of their files. Raise if there are no columns."""
        try:
            frame = self.load(None, **defaults)
            is_empty = not frame.columns
        except SPARK_ERRORS as error:
            if not has_class(error, "UNABLE_TO_INFER_SCHEMA"):
                raise
            is_empty = True
        if is_empty:
            raise SketchError(f"there is no {self.format.upper()} data at {named(self.paths)}")
        refuse_table_formats(self.spark, files := input_files(frame), self.paths)
        return frame, files

    def lines(self, files: Sequence[str], **options: str) -> DataFrame:
        """Return the files' lines as the column `value`. The options replace the user's."""
        given = {key: self.options[key] for key in {"linesep", "encoding"} & self.options.keys()}
        options = {**(options or given), "recursiveFileLookup": "true"}
        return load_literally(self.spark, files, "text", None, **options)

    def is_on(self, option: str) -> bool:
        """Return whether the user has set this option to true."""
        return self.options.get(option, "").lower() == "true"

    def error(self, cause: str, file: str | None = None) -> SketchError:
        """Return an error that names this file, or else the paths."""
        return SketchError(f"cannot read {file or named(self.paths)}: {cause}")


def named(paths: Sequence[str]) -> str:
    """Spell out the first few paths, for a message."""
    more = len(paths) - _PATHS_SHOWN
    return ", ".join(paths[:_PATHS_SHOWN]) + (f" and {more} more" if more > 0 else "")


def file_of(rows: DataFrame) -> Column:
    """Return the URI of each row's file, for rows that come straight from a reader."""
    hidden = "_metadata"
    while hidden in map(str.lower, rows.columns):  # Spark then renames its own column
        hidden = f"_{hidden}"
    return F.col(f"{hidden}.file_path")


def with_columns(rows: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """Replace these columns, of which there may be none. Spark Connect wants at least one."""
    return rows.withColumns(columns) if columns else rows


def failure(file: Column, cause: Column | str) -> Column:
    """Return a column that fails the query when it is computed, with the file and the cause."""
    return F.raise_error(
        F.concat(F.lit("SketchError: cannot read "), file, F.lit(": "), F.lit(cause))
    )
