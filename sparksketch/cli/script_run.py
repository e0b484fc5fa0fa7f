"""Running a script's statements in order, or explaining them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import click
from pyspark.sql import DataFrame
from pyspark.sql import types as T

import sparksketch as ss
from sparksketch.catalyst.statements import is_query, rows_of
from sparksketch.catalyst.trees import Builder, hidden_plan_reason
from sparksketch.cli.results.output import Output
from sparksketch.cli.results.text import printable
from sparksketch.cli.scripts import ScriptStatement
from sparksketch.engine.obstacles import with_needed_columns
from sparksketch.errors import SketchError
from sparksketch.naming import backticked, unique_names
from sparksketch.sources.narrowing import narrowed
from sparksketch.sources.source import FrameSource, Source
from sparksketch.spark.columns import quoted
from sparksketch.spark.errors import SPARK_ERRORS, explain, has_class, unless_spark_fails
from sparksketch.spark.types import nested_types

_VARIABLE = re.compile(r"\$\{(?:hivevar:|hiveconf:)?([\w.]+)\}")


class _View(NamedTuple):
    source: Source
    plan_hash: int | None


class ScriptRun:
    """One run of a script. `name` is its name in messages, or None for a lone statement."""

    def __init__(
        self,
        out: Output,
        statements: Sequence[ScriptStatement],
        name: str | None,
        views: Mapping[str, str],
        options: Mapping[str, Any],
    ) -> None:
        self.out, self.statements, self.name = out, statements, name
        self.views, self.options, self.spark = views, options, out.run.spark
        script = "\n".join(statement.text for statement in statements)
        inputs = out.inputs
        self._sources = [inputs.all_numbers(inputs.open([p]), script) for p in views.values()]
        self._registered: dict[str, _View] = {}
        inputs.refuse_unused_options()

    def run(self) -> None:
        """Run each statement, and print any rows. `--output` takes those of the last query."""
        no_query = SketchError("--output saves the rows of a query, and this has no valid one")
        if self.out.folder is not None:
            if not any(self._is_query(s) or "${" in s.text for s in self.statements[::-1]):
                raise no_query
            self._check_output([])  # before any statement has changed a table
        is_saved = self.out.folder is None
        for place, statement in enumerate(self.statements):
            self.out.run.resume_progress()
            with self._naming_its_line(statement):
                # A variable can make a statement of any kind, so this is known only now.
                has_rows, later = self._is_query(statement), self.statements[:place:-1]
                saves = has_rows and self.out.folder is not None
                if saves and is_saved:
                    raise SketchError("a SET has made this a query after the last one was saved")
                saves = saves and not any(map(self._is_query, later))
                with_bounds = self.options["with_bounds"] and (
                    has_rows or len(self.statements) == 1
                )
                self._with_views(statement, partial(self._run, statement, with_bounds, saves))
                is_saved |= saves
        if not is_saved:
            raise no_query

    def _is_query(self, statement: ScriptStatement) -> bool:
        """Say whether it is a query, even one with a mistake, for which no other may be saved."""
        may_write = re.search(r"(?i)\b(INSERT|MERGE|UPDATE|DELETE)\b|\$\{", statement.text)
        is_plain = statement.opening.startswith(("SELECT ", "WITH ")) and not may_write
        return is_plain or is_query(self.spark, statement.text)

    def _run(self, statement: ScriptStatement, with_bounds: bool, saves: bool) -> None:
        if saves:
            self._check_output([FrameSource(self.spark.sql(statement.text))])
        result = ss.sql(statement.text, **{**self.options, "with_bounds": with_bounds})
        is_assignment = statement.opening.startswith("SET ") and "=" in statement.text
        if result.columns and not is_assignment:
            names = unique_names((name, True) for name in result.columns)
            result = result.toDF(*names)
            is_cut_short = self.out.emit(result, amounts=False, saves=saves)
            if is_cut_short and not saves:  # a later row may fail, as a check by assert_true does
                self.out.run.resume_progress()
                _compute_whole(result)

    def _check_output(self, more: Sequence[Source]) -> None:
        read = [place for source in (*self._sources, *more) for place in source.locations()]
        self.out.check([*self.views.values(), *read])

    def explain(self) -> None:
        """Explain each statement. Only those that change nothing but the session are run."""
        has_skipped = False
        for statement in self.statements:
            with self._naming_its_line(statement):
                try:
                    self._with_views(statement, partial(self._explain, statement))
                except SPARK_ERRORS as error:
                    missing = "TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND", "UNRESOLVED_COLUMN"
                    if not (has_skipped and has_class(error, *missing)):
                        raise
                    reason = "not known until the statements before it have run"
                    self._print(
                        statement, f"{reason}: {statement.with_script_lines(explain(error))}"
                    )
            has_skipped |= not (statement.changes_only_the_session or self._is_query(statement))

    def _explain(self, statement: ScriptStatement) -> None:
        if statement.changes_only_the_session:
            self.spark.sql(statement.text)
            self._print(statement, "the statement: run, since it changes only the session")
        else:
            self._print(statement, ss.explain(statement.text, **self.options))

    def _print(self, statement: ScriptStatement, text: str) -> None:
        self.out.run.end_progress()
        for line in text.split("\n"):
            click.echo(printable(self._place(statement) + line))

    def _place(self, statement: ScriptStatement) -> str:
        return f"{self.name}:{statement.line}: " if self.name else ""

    @contextmanager
    def _naming_its_line(self, statement: ScriptStatement) -> Iterator[None]:
        for name in dict.fromkeys(_VARIABLE.findall(statement.text)):
            with unless_spark_fails():
                if self.spark.conf.get(name, None) is None:
                    note = f"${{{name}}} is not defined, so Spark puts nothing in its place"
                    self.out.run.say(f"Warning: {self._place(statement)}{note}")
        try:
            yield
        except (SketchError, *SPARK_ERRORS) as error:
            reason = str(error) if isinstance(error, SketchError) else explain(error)
            raise SketchError(
                self._place(statement) + statement.with_script_lines(reason)
            ) from error

    def _with_views(self, statement: ScriptStatement, work: Callable[[], None]) -> None:
        """Do one statement's work, and again if a view turns out to need other files' columns."""

        def attempt(*sources: Source) -> None:
            self._sources = list(sources)
            # A later statement may need other files, so only a lone one narrows the views.
            shown = self._narrowed(statement.text) if len(self.statements) == 1 else sources
            for name, source in zip(self.views, shown, strict=True):
                self._register(name, source)
            if not statement.may_write_twice:
                work()

        if statement.may_write_twice:  # it gets one attempt, since another would repeat its writes
            self._sources = [_with_columns_named_in(statement.text, s) for s in self._sources]
        with_needed_columns(attempt, *self._sources)
        if statement.may_write_twice:
            work()

    def _register(self, name: str, source: Source) -> None:
        """Make the source a view, unless the script has since replaced or dropped that view."""
        old = self._registered.get(name)
        if not old or (source is not old.source and self._plan_hash(name) == old.plan_hash):
            source.frame.createOrReplaceTempView(backticked(name))
            self._registered[name] = _View(source=source, plan_hash=self._plan_hash(name))

    def _plan_hash(self, view: str) -> int | None:
        with unless_spark_fails():
            return self.spark.table(backticked(view)).semanticHash()
        return None

    def _narrowed(self, text: str) -> list[Source]:
        """Plan a query on the views' outlines, and return each with only the files it needs."""
        if self._sources and not hidden_plan_reason(self.spark):
            self._registered = {}
            for name, source in zip(self.views, self._sources, strict=True):
                source.outline.createOrReplaceTempView(backticked(name))
            with unless_spark_fails():  # the run itself reports a faulty query
                if (query := rows_of(Builder(self.spark), text)) is not None:
                    return [narrowed(source, query) for source in self._sources]
        return self._sources


def _compute_whole(result: DataFrame) -> None:
    # No format takes a calendar interval, not even this one, which keeps nothing.
    columns = [
        quoted(n).cast("string") if "interval" in kind else quoted(n) for n, kind in result.dtypes
    ]
    result.select(*columns).write.save(format="noop", mode="overwrite")


def _with_columns_named_in(text: str, source: Source) -> Source:
    """Return the source with the columns of all its files, if the text names one that it lacks."""
    wider = source.with_every_column()
    lacking = "|".join(map(re.escape, _field_names(wider) - _field_names(source)))
    return wider if lacking and re.search(rf"(?i)(?<!\w)({lacking})(?!\w)|\$\{{", text) else source


def _field_names(source: Source) -> set[str]:
    kinds = nested_types(source.whole.schema)
    return {name for kind in kinds if isinstance(kind, T.StructType) for name in kind.names}
