"""The commands that ask a question of a source."""

from __future__ import annotations

import json
import secrets
from pathlib import Path
from typing import Any

import click

import sparksketch as ss
from sparksketch.cli.options import (
    ACCURACY,
    BY,
    COLUMN,
    CONFIDENCE,
    COUNT,
    EXACT,
    ITEM,
    PATHS,
    PRECISION,
    SAVING,
    SHARE,
    WEIGHT,
    WHERE,
    K,
    command,
    items_of,
    many,
    source_of,
)
from sparksketch.cli.results.json_lines import json_lines
from sparksketch.cli.results.output import Output
from sparksketch.cli.results.text import print_table
from sparksketch.cli.spellings import Amount
from sparksketch.errors import SketchError


@command(*PATHS, COLUMN, BY, WHERE, PRECISION, CONFIDENCE, EXACT, *SAVING)
def distinct(out: Output, paths: list[str], table: str | None, **options: Any) -> None:
    """Estimate COUNT(DISTINCT column), or count it exactly."""
    source = source_of(out, paths, table, options)
    out.emit(ss.count_distinct(source, **options), len(options["by"]))


@command(
    *PATHS,
    COLUMN,
    K,
    click.option("--share", type=SHARE, help="All values with this share of their group."),
    click.option(
        "--min-count", type=Amount(click.FLOAT), help="All values with at least this count."
    ),
    BY,
    WHERE,
    WEIGHT,
    EXACT,
    click.option("--capacity", type=COUNT, help="With -k, how many values to track."),
    *SAVING,
)
def top(out: Output, paths: list[str], table: str | None, **options: Any) -> None:
    """Find the most frequent values."""
    k, capacity, share, least = map(options.pop, ("k", "capacity", "share", "min_count"))
    ranked = share is None and least is None
    if not ranked and (k is not None or capacity is not None or None not in (share, least)):
        raise click.UsageError("Give only one of -k, --share and --min-count.")
    source = source_of(out, paths, table, options)
    groups = len(options["by"])
    if ranked:
        result = ss.top_k(source, k=10 if k is None else k, capacity=capacity, **options)
        out.emit(result, groups + 1, bars=True)
        return
    from sparksketch.spark.columns import quoted

    result = ss.heavy_hitters(source, share=share, min_count=least, **options)
    columns = [quoted(name) for name in result.columns]
    out.emit(result.orderBy(*columns[:groups], columns[-3].desc(), *columns[groups:-3]), bars=True)


@command(
    *PATHS,
    COLUMN,
    ITEM,
    click.option("--items", metavar="PATH", help="A file or table of the values to look up."),
    WHERE,
    WEIGHT,
    *ACCURACY,
    *SAVING,
)
def frequency(
    out: Output,
    paths: list[str],
    table: str | None,
    item: list[str],
    items: str | None,
    **options: Any,
) -> None:
    """Estimate how often given values occur."""
    if bool(item) == bool(items):
        raise click.UsageError("Give either --item or --items.")
    listed = [out.inputs.open([items], as_items=True)] if items else []
    source = source_of(out, paths, table, options, *listed)
    if listed:
        out.inputs.check_header(listed[0], options["column"])
    wanted = listed[0].frame if listed else items_of(item, len(options["column"]))
    out.emit(ss.frequency(source, items=wanted, **options))


@command(
    *PATHS,
    click.option("-n", type=COUNT, help="How many rows, or units, for each group."),
    click.option("--fraction", type=SHARE, help="What share of them, as 0.05 or 5%."),
    BY,
    WHERE,
    WEIGHT,
    many("--unit", metavar="U", help="Draw distinct values of this column, with all their rows."),
    click.option("--seed", type=int, help="Repeat an earlier sample."),
    click.option("--with-weights", is_flag=True, help="Add a sampling_weight column."),
    *SAVING,
)
def sample(
    out: Output, paths: list[str], table: str | None, seed: int | None, **options: Any
) -> None:
    """Draw a random sample of exact size."""
    if (options["n"] is None) == (options["fraction"] is None):
        raise click.UsageError("Give either -n or --fraction.")
    drawn = secrets.randbits(32) if seed is None else seed
    options["unit"] = options["unit"] or None
    source = source_of(out, paths, table, options)
    out.emit(ss.sample(source, seed=drawn, **options), amounts=False)
    if seed is None:
        out.run.say(f"To repeat this sample, add --seed {drawn}")


@command(
    *PATHS,
    many("--column", "-c", metavar="C", help="A column to profile; by default, all."),
    WHERE,
    click.option("--html", metavar="FILE", help="Also write one self-contained page."),
    *SAVING,
)
def profile(
    out: Output, paths: list[str], table: str | None, html: str | None, **options: Any
) -> None:
    """Describe each column: type, nulls, distinct count, range and top values."""
    from sparksketch.cli.results import page
    from sparksketch.storage.locations import expand_home

    target = Path(expand_home(html)) if html else None
    if target:
        page.check_target(target, out.overwrite)
    source = source_of(out, paths, table, options)
    if target and out.holds(target):
        raise SketchError(f"--html {html} is inside --output, which holds only the result")
    source = out.inputs.all_numbers(source)
    result = ss.profile(source, options["column"] or None, where=options["where"])
    rows = [json.loads(line) for line in json_lines(result)]
    if target:
        page.save(target, page.render(table or ", ".join(paths), rows), out.overwrite)
    if out.as_json or out.folder is not None:
        out.emit(result)
        return
    out.run.end_progress()
    for row in rows:
        row["top values"] = row["note"] or page.summary(row)
        row["distinct"] = page.distinct(row)
        row |= {end: page.extreme(row, end) for end in ("min", "max")}
    names = ["column", "type", "nulls", "distinct", "min", "max", "top values"]
    print_table(names, rows, amounts=["nulls"], right=["distinct"])
