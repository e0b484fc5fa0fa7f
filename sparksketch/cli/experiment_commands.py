"""The commands for splits and retention."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import click

import sparksketch as ss
from sparksketch.cli.options import (
    BY,
    CONFIDENCE,
    PATHS,
    SAVING,
    SHARE,
    WHERE,
    command,
    many,
    source_of,
    split_lists,
)
from sparksketch.cli.results.json_lines import json_lines
from sparksketch.cli.results.output import TABLE_ROWS, Output
from sparksketch.cli.results.text import parse_row, print_table
from sparksketch.cli.store_commands import DAYS, columns_of_store, is_here, once, windows_of
from sparksketch.naming import unique_names


def _shares(context: click.Context, option: click.Parameter, given: Sequence[str]) -> Any:
    shares: dict[str, float] = {}
    for piece in (piece for text in given for piece in text.split(",")):
        name, _, share = (part.strip() for part in piece.rpartition("="))
        if not name or name in shares:
            raise click.BadParameter(f"give each part once, as in train=80%; not {piece!r}")
        shares[name] = SHARE.convert(share, option, context)
    return shares


@command(
    *PATHS,
    many("--share", "shares", metavar="NAME=S", callback=_shares, help="A part."),
    click.option("--folds", type=int, help="So many equal parts, numbered from 0."),
    click.option("--name", default="split", help="That of the new column."),
    many("--by", metavar="G", help="Split each stratum of this column in those shares."),
    WHERE,
    many("--unit", metavar="U", help="Split distinct values of this column, with all their rows."),
    click.option("--seed", type=int, help="Repeat an earlier split."),
    *SAVING,
)
def split(
    out: Output, paths: list[str], table: str | None, seed: int | None, **options: Any
) -> None:
    """Label every row with one of several disjoint parts, of exact sizes."""
    if bool(options["shares"]) == ((folds := options.pop("folds")) is not None):
        raise click.UsageError("Give either --share or --folds.")
    options["shares"] = options["shares"] or folds
    drawn = secrets.randbits(32) if seed is None else seed
    source = source_of(out, paths, table, options)
    out.emit(ss.split(source, seed=drawn, **options), amounts=False)
    if seed is None:
        out.run.say(f"To repeat this split, add --seed {drawn}")


@command(
    click.argument("store", metavar="DIR"),
    many("--column", "-c", metavar="C", required=True, help="A column of rollup's --overlap."),
    many("--after", metavar="DAYS", default=["1,7,30"], callback=windows_of, help="Days later."),
    *DAYS,
    BY,
    once("--where", metavar="SQL", help="Use only the groups that pass this predicate."),
    CONFIDENCE,
    *SAVING,
)
def retention(out: Output, store: str, **options: Any) -> None:
    """Show how many of each day's units came back. A small local store needs no JVM."""
    from sparksketch.store.read.retention import retention_locally

    split_lists(options, columns_of_store(out, store))
    out.check([store])
    result = None
    if is_here(store) and not out.run.has_spark:
        result = retention_locally(store, **options)
    if result is None:
        _ = out.run.spark
        out.check([store])  # Spark may have another default file system
        result = ss.retention(store, **options)
    keys, columns = 1 + len(options["by"]), len(set(options["after"]))
    if out.as_json or out.folder is not None:
        out.emit(result, keys + 1, utc=True)
        return
    lines = list(json_lines(result, keys + 1, (TABLE_ROWS + 1) * columns, utc=True))
    out.run.end_progress()
    _print_grid(map(parse_row, lines[: TABLE_ROWS * columns]), keys)
    if len(lines) > TABLE_ROWS * columns:
        out.run.say(f"These are the first {TABLE_ROWS:,} cohorts; --json or --output gives all.")


def _print_grid(rows: Iterable[dict[str, Any]], keys: int) -> None:
    """Print retention as a grid, with a row for each cohort and a column for each later day."""
    cohorts: dict[str, dict[str, Any]] = {}
    for row in rows:
        shown = dict(list(row.items())[:keys])
        cohort = cohorts.setdefault(json.dumps(shown), {**shown, "cohort": row["cohort"]})
        heading = unique_names([*((name, False) for name in shown), (f"day {row['after']}", True)])
        cohort[heading[-1]] = _share(row)
    names = list(next(iter(cohorts.values()), ["day", "cohort"]))
    print_table(names, list(cohorts.values()), amounts=["cohort"], right=names[keys:])


def _share(row: dict[str, Any]) -> str:
    """Format the share that came back, ± its farther bound. It is blank until that day comes."""
    if row["estimate"] is None or not row["cohort"]:
        return ""
    margin = max(row["upper"] - row["estimate"], row["estimate"] - row["lower"]) / row["cohort"]
    return f"{row['estimate'] / row['cohort']:.1%}" + f" ±{100 * margin:.1f}" * (margin > 0)
