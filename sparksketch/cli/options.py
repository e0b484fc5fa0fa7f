"""What the commands share. Spark and the kernels load only once a command runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

import click

import sparksketch as ss
from sparksketch.cli.formats.inputs import FORMATS, Inputs
from sparksketch.cli.results.output import Output
from sparksketch.cli.runtime import Run
from sparksketch.cli.spellings import Amount, Share, split_names
from sparksketch.errors import RollupStopped, SketchError

if TYPE_CHECKING:
    from sparksketch.sources.source import Source

Command = Callable[..., Any]
COUNT, SHARE = Amount(click.INT), Share()
# The options that name columns.
NAME_LISTS = ("column", "by", "unit", "distinct", "top", "frequency", "overlap", "sum")


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(ss.__version__)
def cli() -> None:
    """Distinct counts, frequent values and samples of tables and files, on Spark, with bounds."""


def many(*names: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    """Declare an option that may be given more than once."""
    return click.option(*names, multiple=True, help=f"{help} May be repeated.", **settings)


FORMAT = [
    click.option(
        "--format",
        type=click.Choice(FORMATS, case_sensitive=False),
        help="That of the files, where their extension does not tell.",
    ),
    many("--option", metavar="KEY=VALUE", help="For Spark's CSV, JSON or ORC reader."),
]
PATHS = [
    click.argument("paths", nargs=-1, metavar="PATH..."),
    click.option("--table", metavar="NAME", help="Read this table in place of a path."),
    *FORMAT,
]
WHERE = click.option("--where", metavar="SQL", help="Use only the rows that pass this predicate.")
COLUMN = many("--column", "-c", metavar="C", required=True, help="The column to count.")
BY = many("--by", metavar="G", help="Answer for each group of this column.")
WEIGHT = click.option("--weight", metavar="W", help="A column of weights.")
ITEM = many("--item", metavar="X", help="A value; with several columns, a JSON array of them.")
K = click.option("-k", type=COUNT, help="How many values.  [default: 10]")
EXACT = click.option("--exact", is_flag=True, help="Give precisely the answer of the SQL.")
PRECISION = click.option("--precision", default=14, help="4 to 21; the error is 1.04 / sqrt(2^p).")
CONFIDENCE = click.option(
    "--confidence", type=SHARE, default=0.95, help="The chance that the bounds hold."
)
ACCURACY = [
    click.option(
        "--epsilon", type=SHARE, default=0.001, help="Count-Min's error, as a share of the total."
    ),
    click.option("--delta", type=SHARE, default=0.01, help="The chance of a larger error."),
]
SAVING = [
    click.option("--output", metavar="DIR", help="Write the result as Parquet."),
    click.option("--overwrite", is_flag=True, help="Replace an earlier result in DIR."),
]
ALWAYS = [
    click.option("--json", "as_json", is_flag=True, help="JSON Lines on standard output."),
    click.option("--verbose", "-v", is_flag=True, help="Show the route taken, and Spark's log."),
]


def command(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Declare a command whose function is called with an `Output` and then its own options."""

    def declare(function: Command) -> Command:
        @wraps(function)
        def invoke(
            as_json: bool,
            verbose: bool,
            output: str | None = None,
            overwrite: bool = False,
            format: str | None = None,
            option: Sequence[str] = (),
            **given: Any,
        ) -> None:
            run = Run(verbose, needs_catalog=bool(given.get("table")))
            try:
                with run, Inputs(run, format, option) as inputs:
                    function(Output(run, inputs, as_json, output, overwrite), **given)
            except BrokenPipeError:
                raise  # click ends quietly, as for `| head`
            except (SketchError, OSError) as error:
                first, *others = error.args if isinstance(error, RollupStopped) else [error]
                for line in (f"Error: {first}", *others):
                    run.say(line)
                sys.exit(1)

        declared: Command = invoke
        for add in reversed([*options, *ALWAYS]):
            declared = add(declared)
        return cli.command()(declared)

    return declare


def split_lists(options: dict[str, Any], is_column: Callable[[str], bool]) -> None:
    """Read "a,b" as a repeated option, in each option that names columns."""
    for name in NAME_LISTS:
        if options.get(name):
            options[name] = split_names(options[name], is_column)


def columns_of(opened: Callable[[], Source]) -> Callable[[str], bool]:
    """Return a test of whether the source has a column, which opens the source only if called."""
    from sparksketch.spark.columns import resolve

    def is_column(name: str) -> bool:
        frame = opened().outline
        try:
            return bool(resolve(frame, name, counted=False))
        except SketchError:
            return False

    return is_column


def source_of(
    out: Output, paths: Sequence[str], table: str | None, options: dict[str, Any], *others: Source
) -> Any:
    """Open the source, check --output against it and `others`, and split the lists of columns."""
    if bool(paths) == bool(table):
        raise click.UsageError("Give either a PATH or --table.")
    is_parquet = not table and out.inputs.format_of(paths) == "parquet"
    out.inputs.refuse_unused_options()
    spark = out.run.spark
    from sparksketch.sources.opening import open_source
    from sparksketch.spark.errors import unless_spark_fails

    opened = cache(lambda: open_source(spark.table(table)) if table else out.inputs.open(paths))
    if out.folder is not None:
        places = [place for source in (opened(), *others) for place in source.locations()]
        with unless_spark_fails():  # the question reports a bad predicate
            where = click.get_current_context().params.get("where")  # it may read another table
            places += opened().where(where).locations() if where else []
        folders = {file.rpartition("/")[0] for file in opened().whole.inputFiles()} if table else ()
        out.check([*out.inputs.paths, *places, *folders])
    split_lists(options, columns_of(opened))
    # A rollup also takes Parquet paths that have no files left, and so cannot be opened.
    return list(paths) if is_parquet else out.inputs.with_numbers(opened(), options)


def items_of(texts: Sequence[str], width: int) -> list[Any]:
    """Return the values of --item, still as text, and as tuples if there are several columns."""
    if width == 1:
        return list(texts)
    try:
        rows = [json.loads(text, parse_int=str, parse_float=str) for text in texts]
    except ValueError:
        raise SketchError(
            """with several columns, an --item is a JSON array: '["a", 1]'"""
        ) from None
    return [tuple(row) if isinstance(row, list) else row for row in rows]
