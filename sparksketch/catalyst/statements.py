"""Telling what SQL text is, and analysing it, without running it.

`spark.sql` runs any statement that is not a query, before it returns.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import pyspark
from pyspark.errors import ParseException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.sql_formatter import SQLStringFormatter

from sparksketch.catalyst.lexing import without_comments
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.spark.errors import SPARK_ERRORS, raise_if_cancelled
from sparksketch.spark.jvm import jvm_class
from sparksketch.spark.session import is_classic

Arguments: TypeAlias = Mapping[str, Any] | Sequence[Any] | None

_WRITES = {
    "UnresolvedInsert",
    "InsertIntoStatement",
    "InsertIntoDir",
    "CreateTableAsSelect",
    "ReplaceTableAsSelect",
}
_NAMED_LATER = "PlanWithUnresolvedIdentifier"  # any statement whose table is an IDENTIFIER(…)
_WRITING_COMMANDS = "Insert|AsSelect|AppendData|Overwrite"


@contextmanager
def formatted(spark: Any, text: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text with each `{name}` filled in, by the formatter of classic `spark.sql`.

    A DataFrame among the values is a temporary view until the block ends.
    """
    formatter = SQLStringFormatter(spark)
    try:
        yield formatter.format(text, **values) if values else text  # with none, braces are text
    finally:
        formatter.clear()


class ConnectText:
    """A text with each `{name}` filled in by Spark Connect's formatter, and a way to run it."""

    def __init__(self, spark: Any, text: str, values: Mapping[str, Any]) -> None:
        from pyspark.sql.connect import sql_formatter  # which needs gRPC

        self._spark, self._formatter = spark, sql_formatter.SQLStringFormatter(spark)
        self.text = self._formatter.format(text, **values) if values else text

    @property
    def tables(self) -> list[str]:
        """How the server's names for the DataFrames among the values begin, if there are any."""
        return [name.rpartition("_")[0] for _, name in self._formatter._temp_views]

    def name_of(self, frame: DataFrame) -> str:
        """Return a name by which a text for `run` can read a DataFrame."""
        return self._formatter.format("{}", frame)

    def is_query(self, text: str, arguments: Arguments) -> bool:
        """Say whether a text for `run` only selects rows."""
        return _is_query_on_connect(text, lambda wrapped: self.run(wrapped, arguments))

    def is_accepted(self, text: str, arguments: Arguments) -> bool:
        """Say whether Spark can plan a statement. It is not run."""
        return self.run(f"EXPLAIN\n{text}", arguments).collect()[0][0].startswith("== Physical")

    def run(self, text: str, arguments: Arguments) -> DataFrame:
        """Call `spark.sql` with a text that may name those DataFrames."""
        frames = {name: frame for frame, name in self._formatter._temp_views if name in text}
        text = text.replace("{", "{{").replace("}", "}}") if frames else text
        for name in frames:
            text = text.replace(name, f"{{{name}}}")
        given = list(arguments) if isinstance(arguments, tuple) else arguments
        return self._spark.sql(text, given, **frames)


def is_query(spark: Any, text: str) -> bool:
    """Say whether the text only selects rows, so that `spark.sql` does not run it at once."""
    if not is_classic(spark):
        return _is_query_on_connect(text, spark.sql)
    parser = spark._jsparkSession.sessionState().sqlParser()
    # An extension's parser, such as Iceberg's, may take any statement for a query.
    plain = jvm_class(spark, "org.apache.spark.sql.execution.SparkSqlParser")()
    for spelling in (text, _without_semicolon(text)):
        with suppress(ParseException):  # Spark 3.5 reads only as much as makes a query
            return bool(plain.parseQuery(spelling).nodeName() == parser.parsePlan(text).nodeName())
    return False


def _is_query_on_connect(text: str, run: Callable[[str], Any]) -> bool:
    """Ask the server, which has no parser to call. But only a query can stand in brackets."""
    if re.match(r"\s*SELECT\s", text, re.IGNORECASE):
        return True
    try:
        run(f"(\n{_without_semicolon(text)}\n)")
    except SPARK_ERRORS as error:
        raise_if_cancelled(error)
        return not isinstance(error, ParseException)
    return True


def _without_semicolon(text: str) -> str:
    return text[: len(without_comments(text).rstrip("; "))]


def analysed_write(builder: Builder, text: str, arguments: Arguments) -> Tree | None:
    """Analyse an `INSERT` or a `CREATE TABLE … AS` without running it, and return its command.

    Its field `query` gives the rows. Other statements give None; an invalid one, Spark's error.
    """
    spark: Any = builder.spark
    state = spark._jsparkSession.sessionState()
    parsed = Tree(state.sqlParser().parsePlan(text))
    if (parsed.child if parsed.name == "UnresolvedWith" else parsed).name not in {
        *_WRITES,
        _NAMED_LATER,
    }:
        return None
    skip = jvm_class(spark, "org.apache.spark.sql.execution.CommandExecutionMode").SKIP()
    command = Tree(state.executePlan(_bound(builder, parsed.java, arguments), skip).analyzed())
    return (
        command
        if re.search(_WRITING_COMMANDS, command.name) and "query" in dir(command.java)
        else None
    )


def rows_of(builder: Builder, text: str, arguments: Arguments = None) -> DataFrame | None:
    """Return the rows that a query gives or a statement would write, or None. Nothing is run."""
    if command := analysed_write(builder, text, arguments):
        return builder.frame(Tree(command.java.query()))
    given: Any = list(arguments) if isinstance(arguments, tuple) else arguments
    return builder.spark.sql(text, given) if is_query(builder.spark, text) else None


def _bound(builder: Builder, plan: Any, arguments: Arguments) -> Any:
    """Bind the arguments to the parameter markers of a parsed plan."""
    if not arguments:
        return plan
    given = arguments.values() if isinstance(arguments, Mapping) else arguments
    literals = builder.plan(builder.spark.range(0).select(*map(F.lit, given)))
    values = [item.unaliased.java for item in literals.parts("projectList")]
    is_old = pyspark.__version__.startswith("3.")
    if not isinstance(arguments, Mapping):
        expression = "org.apache.spark.sql.catalyst.expressions.Expression"
        listed = builder.array(expression, values) if is_old else builder.sequence(values)
        return builder.catalyst("analysis.PosParameterizedQuery")(plan, listed)
    named = builder.catalyst("analysis.NameParameterizedQuery")
    if is_old:
        utilities = jvm_class(builder.spark, "org.apache.spark.api.python.PythonUtils")
        return named(plan, utilities.toScalaMap(dict(zip(arguments, values, strict=True))))
    return named(plan, builder.sequence(arguments), builder.sequence(values))
