"""The command that runs the user's own SQL, with the options of `spark-sql`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sparksketch.cli.options import EXACT, FORMAT, PRECISION, SAVING, command, many
from sparksketch.cli.results.output import Output
from sparksketch.cli.runtime import Run
from sparksketch.errors import SketchError

_STANDARD_INPUT = "-"


def _pairs(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair[1:]:
            raise click.BadParameter(f"give NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in given)


@command(
    click.argument("query", required=False),
    click.option("-e", "given", metavar="SQL", help="The same as QUERY."),
    click.option("--file", "-f", metavar="FILE", help="Read UTF-8 SQL from a file; - is stdin."),
    many(
        *("--define", "-d", "--hivevar", "variables"),
        metavar="NAME=VALUE",
        callback=_pairs,
        help="The text for ${NAME}.",
    ),
    many("--conf", metavar="KEY=VALUE", callback=_pairs, help="A setting of Spark's."),
    many("--hiveconf", metavar="KEY=VALUE", callback=_pairs, help="The same; it overrides -d."),
    many("--view", metavar="NAME=PATH", help="Make the files at a path a table of this name."),
    *FORMAT,
    EXACT,
    PRECISION,
    click.option("--seed", type=int, help="Repeat the samples of an earlier run."),
    click.option("--with-bounds", is_flag=True, help="Add _lower and _upper after each estimate."),
    click.option("--explain", is_flag=True, help="Say what would be rewritten; change no table."),
    *SAVING,
)
def sql(
    out: Output,
    query: str | None,
    given: str | None,
    file: str | None,
    variables: dict[str, str],
    conf: dict[str, str],
    hiveconf: dict[str, str],
    view: list[str],
    explain: bool,
    **options: Any,
) -> None:
    """Run SQL statements in order, with sketches wherever they keep the meaning."""
    texts = [text for text in (query, given) if text is not None]
    is_piped = not (sys.stdin.isatty() or out.run.submitted)
    if len(texts) + (file is not None) > 1 or not (texts or file or is_piped):
        raise click.UsageError("Give one of QUERY, -e, --file and standard input.")
    views = _views(view)
    out.run.needs_catalog, out.run.settings = True, conf | hiveconf
    name = "SQL" if texts else "stdin" if file in (None, _STANDARD_INPUT) else str(file)
    script = texts[0] if texts else _read(out.run, file or _STANDARD_INPUT, name)
    from sparksketch.cli.scripts import statements_of

    statements = statements_of(script, name, is_file=not texts)
    if not statements and not file:
        raise click.UsageError("Give one of QUERY, -e, --file and standard input.")
    out.run.set_all({key: text for key, text in variables.items() if key not in hiveconf})
    from sparksketch.cli.script_run import ScriptRun

    place = None if texts and len(statements) == 1 else name
    running = ScriptRun(out, statements, place, views, options)
    running.explain() if explain else running.run()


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


def _read(run: Run, file: str, name: str) -> str:
    data = run.read_input() if file == _STANDARD_INPUT else Path(file).expanduser().read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # as in UTF-16 with no mark
        raise SketchError(f"{name} is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
