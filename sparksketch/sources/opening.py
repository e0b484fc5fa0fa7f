"""From what a user passes as `source` to a Source."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from sparksketch.errors import OtherTypes, SketchError, UnknownColumn
from sparksketch.sources.folders import open_folders
from sparksketch.sources.snapshot import CANNOT_BE_READ
from sparksketch.sources.source import Source, SourceLike
from sparksketch.sources.tables import open_table
from sparksketch.spark.errors import SPARK_ERRORS, explain, has_class, question
from sparksketch.spark.session import get_session, refuse_old_connect
from sparksketch.storage import LOCAL, expand_home, split_uri

P = ParamSpec("P")
R = TypeVar("R")
_OTHER_COLUMNS_MAY_HELP = (
    *("UNRESOLVED_COLUMN", "FIELD_NOT_FOUND", "FAILED_READ_FILE", "DATATYPE_MISMATCH"),
    *("SchemaColumnConvertNotSupportedException", "ClassCastException", "PARQUET_TYPE_ILLEGAL"),
    "UnsupportedOperationException",
)


def open_source(source: SourceLike | Source) -> Source:
    """Check a DataFrame, read a table's log, or have Spark list the Parquet at some paths."""
    if isinstance(source, Source):
        return source
    if hasattr(source, "sparkSession"):  # Spark 3.5 has no one base class for its DataFrames
        frame: Any = source
        refuse_old_connect()
        if frame.isStreaming:
            raise SketchError(
                "the source is a stream. In foreachBatch each batch is answered alone; for a "
                "total, merge each batch's sketches (see Streams in docs/questions.md)"
            )
        return Source(frame)
    given: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(path, str | os.PathLike) and str(path) for path in given):
        raise SketchError("the source must be a DataFrame, a path or a list of paths")
    paths = [for_hadoop(os.fspath(path)) for path in given]
    spark = get_session()
    return (open_table(spark, *paths) if len(paths) == 1 else None) or open_folders(spark, paths)


def for_hadoop(path: str) -> str:
    """Hadoop knows no home folder, and takes what stands before an early colon for a scheme."""
    split_uri(path)  # refuses credentials, before Spark can put them in a message
    if (expanded := expand_home(path)) != path:
        return LOCAL + expanded
    return f"./{path}" if re.match(r"[^/:]*:(?!/)", path) else path


def reopening_if_needed(ask: Callable[..., R], *sources: Source) -> R:
    """Ask about the sources; and again if a column was lacking that a slower opening may read."""
    try:
        return ask(*sources)
    except (SketchError, *SPARK_ERRORS) as error:
        if not _is_about_columns(error):
            raise
        reopened = [source.reopen and source.reopen() for source in sources]
        if not any(reopened):
            raise
    return ask(*[new or old for new, old in zip(reopened, sources, strict=True)])


def _is_about_columns(error: Any) -> bool:
    if not isinstance(error, SketchError):
        return has_class(error, *_OTHER_COLUMNS_MAY_HELP) or CANNOT_BE_READ in explain(error)
    if isinstance(error.__cause__, SPARK_ERRORS):
        return _is_about_columns(error.__cause__)
    return isinstance(error, UnknownColumn | OtherTypes) or CANNOT_BE_READ in str(error)


def question_of_source(function: Callable[P, R]) -> Callable[P, R]:
    """As `question`, for a function whose first argument is `source`. It gets that opened."""
    call: Callable[..., R] = function

    @wraps(function)
    def ask(*arguments: Any, **options: Any) -> R:
        if not arguments and "source" not in options:
            return call(**options)  # Python says what is missing
        source, *others = arguments or [options.pop("source")]
        return reopening_if_needed(lambda s: call(s, *others, **options), open_source(source))

    return question(ask)
