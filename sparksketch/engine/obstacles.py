"""What work finds out only by trying, and the one loop that tries again with those facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sparksketch.errors import OtherTypes, SketchError, UnknownColumn, Unscannable
from sparksketch.sources.snapshot import CANNOT_BE_READ
from sparksketch.sources.source import Source
from sparksketch.spark.errors import SPARK_ERRORS, explain, has_class, is_cancellation

R = TypeVar("R")
MOST_RESTARTS = 3
_OTHER_COLUMNS_MAY_HELP = (
    *("UNRESOLVED_COLUMN", "FIELD_NOT_FOUND", "FAILED_READ_FILE", "DATATYPE_MISMATCH"),
    *("SchemaColumnConvertNotSupportedException", "ClassCastException", "PARQUET_TYPE_ILLEGAL"),
    "UnsupportedOperationException",
)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What earlier attempts at a question have shown."""

    against_scan: str | None = None  # why Spark must read the rows
    has_other_columns: bool = False  # the source must be opened with every file's columns
    has_many_groups: bool = False  # too many to merge on the driver
    has_many_values: bool = False  # too many for the driver to count exactly
    has_large_groups: bool = False  # among tiny ones, and too large for one task
    full_slices: int = 0  # how often a task had no room for its slice of the distinct values
    has_long_values: bool = False  # too long for Spark to send in large batches
    fails_in_jvm: bool = False  # Spark's own sketches failed on files that the scan may read
    summary_capacity: int | None = None  # that a summary needs, to certify the top values
    restarts: int = 0  # after an executor was lost with rows that cannot be computed again

    def opened(self, source: Source) -> Source:
        """Return the source, opened again if that was found to be needed."""
        return (self.has_other_columns and source.reopen()) or source


class Obstacle(Exception):
    """Ends an attempt. Its keywords are the fields of `Facts` that the next one must heed."""

    def __init__(self, **facts: Any) -> None:
        super().__init__(facts)
        self.facts = facts


def until_done(
    attempt: Callable[[Facts], R], sources: Sequence[Source] = (), facts: Facts | None = None
) -> R:
    """Make attempts until one succeeds, or fails in a way that shows nothing new.

    A cancelled job is never tried again, whatever error it was turned into on the way here.

    Args:
        attempt: The work, which is given all that is known so far.
        sources: Those that the attempt can take again through `Facts.opened`.
        facts: What is known at the start.
    """
    facts = facts or Facts()
    while True:
        try:
            return attempt(facts)
        except Exception as error:
            cause: BaseException | None = error
            while cause is not None and not is_cancellation(cause):
                cause = cause.__cause__
            if cause is not None and cause is not error:
                raise cause from None
            if cause is error or (learned := _learned(facts, error, sources)) == facts:
                raise
        facts = learned


def with_needed_columns(ask: Callable[..., R], *sources: Source) -> R:
    """Ask about the sources, and only if it fails for want of other files' columns, ask again."""

    def attempt(facts: Facts) -> R:
        return ask(*map(facts.opened, sources))

    return until_done(attempt, sources, Facts(restarts=MOST_RESTARTS))


def _learned(facts: Facts, error: Exception, sources: Sequence[Source]) -> Facts:
    if isinstance(error, Obstacle):
        return replace(facts, **error.facts)
    if isinstance(error, Unscannable):
        lasting = Facts(has_other_columns=facts.has_other_columns, restarts=facts.restarts)
        return facts if facts.against_scan else replace(lasting, against_scan=str(error))
    if has_class(error, "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND"):
        return replace(facts, restarts=min(facts.restarts + 1, MOST_RESTARTS))
    may_help = not facts.has_other_columns and _is_about_columns(error)
    if may_help and any(source.reopen() for source in sources):
        return Facts(has_other_columns=True, restarts=facts.restarts)
    return facts


def _is_about_columns(error: BaseException | None) -> bool:
    if isinstance(error, SPARK_ERRORS):
        return has_class(error, *_OTHER_COLUMNS_MAY_HELP) or CANNOT_BE_READ in explain(error)
    if not isinstance(error, SketchError):
        return False
    if isinstance(error.__cause__, SPARK_ERRORS):
        return _is_about_columns(error.__cause__)
    return isinstance(error, UnknownColumn | OtherTypes) or CANNOT_BE_READ in str(error)
