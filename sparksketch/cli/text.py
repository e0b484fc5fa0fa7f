"""Results on a terminal."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_AMOUNTS = ("estimate", "lower", "upper", "exact", "rows", "nulls")
_BAR_WIDTH = 20
_LONGEST_CELL = 200


class Number(str):
    """A JSON number with a fraction, kept as it was written."""


def printable(text: str) -> str:
    """With the characters that would steer a terminal written as escapes."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def cell(value: Any, amount: bool = False) -> str:
    if value is None:
        return "NULL"
    if amount and isinstance(value, int):
        return f"{value:,}"
    if amount and isinstance(value, Number):
        return f"{float(value):,.2f}" if float(value) >= 1 else f"{float(value):.3g}"
    text = printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text[:_LONGEST_CELL] + "…" if len(text) > _LONGEST_CELL else text


def print_table(
    names: Sequence[str],
    rows: Sequence[dict[str, Any]],
    *,
    bars: bool = False,
    amounts: bool = True,
) -> None:
    from rich import box
    from rich.bar import Bar
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    terminal = sys.stdout.isatty()
    bars = bars and terminal
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in names:
        numeric = any(type(row[name]) in (int, Number) for row in rows)
        table.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold"
        )
    if bars:
        table.add_column(width=_BAR_WIDTH)
    longest = max((float(row["estimate"]) for row in rows), default=0) if bars else 0
    for row in rows:
        cells: list[Any] = [Text(cell(row[name], amounts and name in _AMOUNTS)) for name in names]
        table.add_row(
            *cells, *([Bar(longest or 1, 0, float(row["estimate"]), color="cyan")] if bars else [])
        )
    Console(width=None if terminal else 100_000).print(table)  # a pipe gets one line for each row
