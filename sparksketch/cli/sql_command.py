"""The command that runs the user's own SQL."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import sparksketch as ss
from sparksketch.cli.options import EXACT, FORMAT, PRECISION, SAVING, command, many
from sparksketch.cli.results.output import Output
from sparksketch.cli.results.text import printable
from sparksketch.errors import SketchError
from sparksketch.naming import backticked, unique_names

if TYPE_CHECKING:
    from sparksketch.sources.source import Source


@command(
    click.argument("query", required=False),
    click.option("--file", metavar="FILE", help="Read the SQL from this UTF-8 file."),
    many("--view", metavar="NAME=PATH", help="Make the files at a path a table of this name."),
    *FORMAT,
    EXACT,
    PRECISION,
    click.option("--seed", type=int, help="Repeat the samples of an earlier run."),
    click.option("--with-bounds", is_flag=True, help="Add _lower and _upper after each estimate."),
    click.option("--explain", is_flag=True, help="Say what would be rewritten, and run nothing."),
    *SAVING,
)
def sql(
    out: Output, query: str | None, file: str | None, view: list[str], explain: bool, **options: Any
) -> None:
    """Run a query, with sketches wherever they keep its meaning."""
    if (query is None) == (file is None):
        raise click.UsageError("Give either a QUERY or --file.")
    views = _views(view)
    text = query or (_read(file) if file else "")
    out.run.needs_catalog = True
    spark = out.run.spark
    from sparksketch.catalyst.statements import query_frame
    from sparksketch.engine.obstacles import with_needed_columns
    from sparksketch.sources.source import FrameSource

    def answer(*sources: Source) -> None:
        for name, source in zip(
            views, _narrowed(dict(zip(views, sources, strict=True)), text), strict=True
        ):
            source.frame.createOrReplaceTempView(backticked(name))
        if explain:
            lines = ss.explain(text, **options).split("\n")
            out.run.end_progress()
            click.echo("\n".join(map(printable, lines)))
            return
        if out.folder is not None:
            rows = query_frame(spark, text)
            if rows is None:
                raise SketchError("--output saves the rows of a query, and this is not a valid one")
            read = [
                place for source in (*sources, FrameSource(rows)) for place in source.locations()
            ]
            out.check([*views.values(), *read])
        result = ss.sql(text, **options)
        if result.columns:  # a statement has none
            names = unique_names((name, True) for name in result.columns)
            out.emit(result.toDF(*names), amounts=False)

    opened = [out.inputs.all_numbers(out.inputs.open([path]), text) for path in views.values()]
    out.inputs.refuse_unused_options()
    with_needed_columns(answer, *opened)


def _narrowed(views: dict[str, Source], text: str) -> list[Source]:
    """Plan the query on the views' outlines, and return each view with only the files it needs."""
    from sparksketch.catalyst.statements import rows_of
    from sparksketch.catalyst.trees import Builder, hidden_plan_reason
    from sparksketch.sources.narrowing import narrowed
    from sparksketch.spark.errors import unless_spark_fails

    sources = list(views.values())
    if sources and not hidden_plan_reason(sources[0].spark):
        for name, source in views.items():
            source.outline.createOrReplaceTempView(backticked(name))
        with unless_spark_fails():  # the run itself reports a faulty query
            if (query := rows_of(Builder(sources[0].spark), text)) is not None:
                return [narrowed(source, query) for source in sources]
    return sources


def _views(pairs: list[str]) -> dict[str, str]:
    views: dict[str, str] = {}
    for pair in pairs:
        name, _, path = (part.strip() for part in pair.partition("="))
        if not name or not path or "/" in name:
            raise click.UsageError(f"--view takes NAME=PATH, not {pair!r}.")
        if name.lower() in map(str.lower, views):
            raise click.UsageError(f"--view names '{name}' twice.")
        views[name] = path
    return views


def _read(file: str) -> str:
    try:
        return Path(file).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SketchError(f"{file} is not UTF-8 text; save it as UTF-8") from None
