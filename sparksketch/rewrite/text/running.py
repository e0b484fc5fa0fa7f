"""Having a Spark Connect server check a rewritten query against the user's, and run it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache, cached_property
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparksketch.catalyst.printed_plans import PrintedPlan
from sparksketch.catalyst.statements import Arguments, ConnectText
from sparksketch.engine.query import MEMORY_CAP
from sparksketch.engine.routes.dataframe import HASHED_GROUPS
from sparksketch.errors import SketchError, log
from sparksketch.rewrite.counting.bounds import bound_names
from sparksketch.rewrite.running import WHOLE, Verdict, not_rewritten, noting_failure
from sparksketch.rewrite.steps import NO_BOUNDS_FOR_A_TABLE, NOT_A_QUERY, Options
from sparksketch.rewrite.text import sketch_sql
from sparksketch.rewrite.text.printing import printed_plan
from sparksketch.rewrite.text.shown import Rewritten, with_shown_counts_sketched
from sparksketch.rewrite.text.tokens import Statement, Tokens
from sparksketch.spark.jobs import described_jobs
from sparksketch.spark.results import materialize
from sparksketch.spark.session import changed_setting


class TextQuery:
    """One call of `sql` or `explain` on Spark Connect."""

    def __init__(
        self,
        spark: SparkSession,
        text: str,
        args: Arguments,
        values: Mapping[str, Any],
        options: Options,
    ) -> None:
        self.spark, self.options = spark, options
        self._formatted = ConnectText(spark, text, values)
        self._whole = Statement(self._formatted.text, args)
        self._problems: list[str] = []
        self._write = self._query = None
        with noting_failure(self._problems):
            self._tokens = Tokens(self._whole)
            self._write = self._tokens.write()
            query = self._tokens.joined(self._write.query) if self._write else self._whole
            if not self._formatted.is_query(*query):  # anything else would run if it were analysed
                raise SketchError(NOT_A_QUERY)
            self._query = Tokens(query)

    @cached_property
    def _original(self) -> DataFrame:
        """The user's query, or the one whose rows the statement writes. Nothing has run it."""
        assert self._query
        frame = self._formatted.run(*self._query.statement)
        if not (self._write and self._write.is_insert):
            self.options.require_columns(lambda: frame.columns)
        return frame

    @cached_property
    def _plan(self) -> PrintedPlan:
        return printed_plan(self._original)

    def _rewritten(self) -> tuple[Rewritten, DataFrame | None]:
        """Return the rewrite, and its frame if it changes anything. Raise if it is in doubt."""
        assert self._query
        if self._write and self._write.is_insert and self.options.exact:
            raise SketchError("exact counts were asked for, and the table's columns are not known")
        found = with_shown_counts_sketched(self._query, self._original.columns, self.options)
        if not found.estimated:
            return found, None
        if self._original.isStreaming:
            raise SketchError("it is a stream")
        # With its rows computed first, Spark would not see that it overwrites its own input.
        if self._write and not self._formatted.is_accepted(*self._whole):
            raise SketchError("Spark does not accept the statement")
        if self._plan.has_count_in(self._formatted.tables):
            raise SketchError("an estimate could contradict a distinct count inside a view")
        try:
            frame = self._formatted.run(*found.statement)
            types = [field.dataType for field in frame.schema]
        except AnalysisException as error:
            if f"`{sketch_sql.FUNCTION}`" in str(error) or "`theta_sketch_estimate`" in str(error):
                raise SketchError("before Spark 4.1, no sketch counts small sets exactly") from None
            raise SketchError("Spark does not accept it with sketches") from None
        if types != [field.dataType for field in self._original.schema]:
            raise SketchError("sketches would change its columns")
        return found, frame

    def explained(self) -> list[Verdict]:
        """Say what would become of each distinct count. Nothing is run."""
        if self._query:
            if not self._write:  # whose query may be valid only within it
                _ = self._original.columns  # an error in the query is Spark's own
            with noting_failure(self._problems):
                return self._rewritten()[0].verdicts
        return [Verdict(WHOLE, not_rewritten(self._problems[0]))]

    def run(self, with_bounds: bool) -> DataFrame:
        """Run the statement, with sketches if they can be had."""
        if with_bounds and self._write:
            raise SketchError(NO_BOUNDS_FOR_A_TABLE)
        rows, estimated = None, set[int]()
        if self._query and "DISTINCT" in self._query.words:
            with noting_failure(self._problems):
                found, frame = self._rewritten()
                with described_jobs(f"sql: {', '.join(v.subject for v in found.verdicts)}"):
                    rows = None if frame is None else self._computed(frame, found.grouped_sketches)
                estimated = found.estimated
                for verdict in found.verdicts:
                    log.info("%s", verdict)
        for problem in self._problems:
            log.info("%s", Verdict(WHOLE, not_rewritten(problem)))
        if self._write and rows is not None:
            head, args = self._tokens.joined([self._write.head])
            return self._formatted.run(
                f"{head}\nSELECT * FROM {self._formatted.name_of(rows)}", args
            )
        if self._write and not self._write.is_insert and not isinstance(self.options.exact, bool):
            _ = self._original  # which checks those names
        if self._write or not self._query:
            return self._formatted.run(*self._whole)
        rows = self._original if rows is None else rows
        return _with_bounds(rows, self._plan, estimated, self.options) if with_bounds else rows

    def _computed(self, frame: DataFrame, sketches: int) -> DataFrame:
        """Name the frame's columns, and run it now if it would otherwise sort its rows by group."""
        frame = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
        size = max(sketches, 1) * sketch_sql.sketch_bytes(self.options.precision)
        if sketches and self.spark.conf.get(HASHED_GROUPS, None) is None:
            groups = 3 * MEMORY_CAP // size  # most groups' sketches are far from full
            with changed_setting(self.spark, HASHED_GROUPS, groups) as is_changed:
                frame = materialize(frame, repeatable=False) if is_changed else frame
        return frame.toDF(*self._original.columns)


def unchanged(frame: DataFrame, options: Options, with_bounds: bool) -> DataFrame:
    """Return what `approximate` gives for a DataFrame of Spark Connect."""
    options.require_columns(lambda: frame.columns)
    _say_once()
    return _with_bounds(frame, printed_plan(frame), (), options) if with_bounds else frame


@cache
def _say_once() -> None:
    log.warning("approximate cannot rewrite a DataFrame on Spark Connect; give its SQL to sql")


def _with_bounds(
    frame: DataFrame, plan: PrintedPlan, estimated: Collection[int], options: Options
) -> DataFrame:
    counts = {} if frame.isStreaming else plan.plain_counts()
    labels, items, names = bound_names(frame.columns, counts), [], []
    for place, name in enumerate(frame.columns):
        items.append(column := f"c{place}")
        names += [name, *labels.get(place, ())]
        if place in counts and not counts[place]:  # Spark's approximate count has none
            items += ["CAST(NULL AS bigint)"] * 2
        elif place in counts:
            items += (
                sketch_sql.bounds(column, options.precision) if place in estimated else [column] * 2
            )
    numbered = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
    return numbered.selectExpr(*items).toDF(*names) if counts else frame
