"""The public functions: run a query with sketches, or say what they would do to it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from pyspark.errors import ParseException
from pyspark.sql import DataFrame, SparkSession

from sparksketch.catalyst import statements
from sparksketch.catalyst.trees import Builder, Tree, hidden_plan_reason
from sparksketch.engine.cold_start import compiling_ahead
from sparksketch.errors import SketchError, log, whole_number
from sparksketch.rewrite.counting.distinct import distinct_counts
from sparksketch.rewrite.pinning import with_small_parts_computed
from sparksketch.rewrite.running import (
    WHOLE,
    Answers,
    Verdict,
    described,
    not_rewritten,
    noting_failure,
)
from sparksketch.rewrite.samples import random_limits
from sparksketch.rewrite.steps import NO_BOUNDS_FOR_A_TABLE, NOT_A_QUERY, Options, Step, read_plan
from sparksketch.rewrite.top import top_groups
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.reservoir import MAX_SEED
from sparksketch.spark.errors import unless_spark_fails
from sparksketch.spark.session import get_session, has_only_text

RULES = (distinct_counts, top_groups, random_limits)


@compiling_ahead(HyperLogLog)
def sql(
    query: str,
    args: statements.Arguments = None,
    *,
    spark: SparkSession | None = None,
    exact: bool | str | Sequence[str] = False,
    precision: int = 14,
    seed: int | None = None,
    with_bounds: bool = False,
    **values: Any,
) -> DataFrame:
    """Run SQL as `spark.sql` does, with sketches wherever they keep its meaning.

    A distinct count becomes a HyperLogLog if it is only shown, and else a fast exact count.
    `ORDER BY rand() LIMIT n` becomes a sample, and the top groups by a count or sum a certified
    top-k. Those parts run at once; the rest is left to Spark. On Spark Connect, only the distinct
    counts that are only shown change, to Spark's own sketches.

    Args:
        query: A query, an `INSERT … SELECT` or a `CREATE TABLE … AS`. Other statements just run.
        args: Values for its parameter markers: a dict for `:name`, or a list for `?`.
        spark: The session to run it in. By default that is this thread's active one, which in
            `foreachBatch` is the batch's.
        exact: True for the same rows as `spark.sql`, or the output columns that must be exact.
        precision: From 4 to 21. The standard error is at most 1.04 / sqrt(2 ** precision).
        seed: Repeats the samples whose `rand()` has no seed of its own.
        with_bounds: Add `NAME_lower` and `NAME_upper`, at 95%, after each plain distinct count.
        **values: A DataFrame, a Column or a value for each `{name}` in the query.

    Returns:
        The query's own columns, with their names, types and order.

    Raises:
        SketchError: For a bad option. Errors in the query are Spark's own.

    Example:
        >>> ss.sql("SELECT country, count(DISTINCT user_id) FROM events GROUP BY country").show()
    """
    if not isinstance(query, str):
        raise SketchError("the query must be SQL text; for a DataFrame, use approximate")
    spark = spark or get_session()
    options = _options(spark, exact, precision, seed)
    with _explaining_clashes(query):
        if has_only_text(spark):
            return _on_text().TextQuery(spark, query, args, values, options).run(with_bounds)
        if hidden_plan_reason(spark):
            return _approximated(options, _spark_sql(spark, query, args, **values), with_bounds)
        with statements.formatted(spark, query, values) as text:
            return _run(Builder(spark), options, text, args, with_bounds)


def _run(
    builder: Builder, options: Options, query: str, args: statements.Arguments, with_bounds: bool
) -> DataFrame:
    spark, command = builder.spark, None
    with unless_spark_fails():  # `spark.sql` has the last word on what is valid
        command = statements.analysed_write(builder, query, args)
    if command is None:
        return _approximated(options, _spark_sql(spark, query, args), with_bounds)
    if with_bounds:
        raise SketchError(NO_BOUNDS_FOR_A_TABLE)
    query_plan = Tree(command.java.query())
    options.require_columns(lambda: [column.java.name() for column in query_plan.output])
    problems: list[str] = []
    with noting_failure(problems):
        rows = builder.frame(query_plan)
        result = _approximated(options, rows, with_bounds=False)
        changed = result is not rows
        command = builder.with_field(command, "query", builder.plan(result).java)
    return builder.frame(command) if not problems and changed else _spark_sql(spark, query, args)


@compiling_ahead(HyperLogLog)
def approximate(
    frame: DataFrame,
    *,
    exact: bool | str | Sequence[str] = False,
    precision: int = 14,
    seed: int | None = None,
    with_bounds: bool = False,
) -> DataFrame:
    """Run a DataFrame's query with sketches. The options and the result are those of `sql`.

    Example:
        >>> events.groupBy("country").agg(F.count_distinct("user_id")).transform(ss.approximate)
    """
    if not hasattr(type(frame), "selectExpr"):
        raise SketchError("approximate takes a DataFrame; for SQL text, use sql")
    options = _options(frame.sparkSession, exact, precision, seed)
    if has_only_text(frame.sparkSession):
        return _on_text().unchanged(frame, options, with_bounds)
    return _approximated(options, frame, with_bounds)


def explain(
    query_or_frame: str | DataFrame,
    args: statements.Arguments = None,
    *,
    spark: SparkSession | None = None,
    exact: bool | str | Sequence[str] = False,
    precision: int = 14,
    seed: int | None = None,
    with_bounds: bool = False,
    **values: Any,
) -> str:
    """Say what `sql` or `approximate` would do. It lists files, but runs no query or statement.

    It takes SQL text or a DataFrame, and then the arguments of `sql`.

    Returns:
        A line for each candidate: whether it would be rewritten, on which route, and why; and
        what in the data could change that.

    Example:
        >>> print(ss.explain("SELECT count(*) - count(DISTINCT id) FROM orders"))
    """
    is_text = isinstance(query_or_frame, str)
    given: Any = query_or_frame
    if not is_text and not hasattr(type(given), "selectExpr"):
        raise SketchError("explain takes SQL text or a DataFrame")
    session = (spark or get_session()) if is_text else given.sparkSession
    options = _options(session, exact, precision, seed)
    if is_text and has_only_text(session):
        with _explaining_clashes(given):
            return _lines(_on_text().TextQuery(session, given, args, values, options).explained())
    if reason := hidden_plan_reason(session):
        return str(Verdict(WHOLE, not_rewritten(reason)))
    frame = given
    if is_text:
        with _explaining_clashes(given), statements.formatted(session, given, values) as text:
            frame = statements.rows_of(Builder(session), text, args)
    if frame is None:
        return str(Verdict("the statement", not_rewritten(NOT_A_QUERY)))
    options.require_columns(lambda: frame.columns)
    problems: list[str] = []
    with noting_failure(problems):
        return _lines(described(_planned(options, frame)))
    return str(Verdict(WHOLE, not_rewritten(problems[0])))


def _on_text() -> Any:
    """Import the rewrite of text late, since SQLGlot takes a while and classic Spark needs none."""
    from sparksketch.rewrite.text import running

    return running


def _lines(verdicts: Iterable[Verdict]) -> str:
    return "\n".join(map(str, verdicts)) or "the query has nothing to rewrite"


def _spark_sql(spark: SparkSession, text: str, args: Any, /, **values: Any) -> DataFrame:
    return spark.sql(text, list(args) if isinstance(args, tuple) else args, **values)


@contextmanager
def _explaining_clashes(query: str) -> Iterator[None]:
    """Explain the failure of a query whose `{name}` has the name of one of our options."""
    try:
        yield
    except (KeyError, ParseException):
        if clash := re.search(r"\{(spark|exact|precision|seed|with_bounds)\}", query):
            raise SketchError(
                f"{clash[1]}= is an option of sparksketch, and does not fill {clash[0]}; "
                "give that placeholder another name"
            ) from None
        raise


def _options(spark: SparkSession, exact: Any, precision: int, seed: int | None) -> Options:
    if not hasattr(type(spark), "createDataFrame"):
        raise SketchError(f"spark must be a SparkSession, not {type(spark).__name__}")
    if not isinstance(exact, bool):
        names = [exact] if isinstance(exact, str) else exact
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise SketchError(f"exact must be True, False or the names of columns, not {exact!r}")
        exact = frozenset(map(str.lower, names))
    seed = None if seed is None else whole_number("seed", seed, 0, MAX_SEED)
    return Options(exact=exact, precision=HyperLogLog(precision).precision, seed=seed)


def _planned(options: Options, frame: DataFrame) -> Step:
    if reason := hidden_plan_reason(frame.sparkSession) or (frame.isStreaming and "it is a stream"):
        raise SketchError(reason)
    return reduce(lambda plan, rule: rule(plan, options), RULES, read_plan(frame))


def _approximated(options: Options, frame: DataFrame, with_bounds: bool) -> DataFrame:
    options.require_columns(lambda: frame.columns)
    problems: list[str] = []
    with noting_failure(problems):
        plan = _planned(options, frame)
        if (pinned := with_small_parts_computed(plan)) is not plan.tree:
            plan = _planned(options, frame := plan.builder.frame(pinned))
        answers = Answers(plan, with_bounds=with_bounds)
        result = frame if answers.plan is plan.tree else plan.builder.frame(answers.plan)
        for verdict in answers.verdicts:
            log.info("%s", verdict)
        return result
    log.info("%s", Verdict(WHOLE, not_rewritten(problems[0])))
    return frame
