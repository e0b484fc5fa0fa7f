"""A profile as one HTML page with no scripts and nothing to fetch. Every value is escaped."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from sparksketch.cli.results.text import cell
from sparksketch.errors import SketchError

Row = dict[str, Any]
_SUMMARY_TEXT = 50  # characters of a value on the terminal
_START = '<!doctype html>\n<html lang="en"><meta name="generator" content="sparksketch">'


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a place where the page cannot be written, or where it would replace something."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise SketchError(f"--html {path}: there is no folder {folder}")
    if path.exists():
        if not path.is_file() or not _is_page(path):
            raise SketchError(
                f"--html {path} exists and is not an earlier profile; it is left alone"
            )
        if not overwrite:
            raise SketchError(f"--html {path} exists; add --overwrite to replace it")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise SketchError(f"--html {path} cannot be written: it is read-only")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START.encode()


def save(path: Path, text: str, overwrite: bool) -> None:
    """Write into the file itself, so that it keeps its mode, owner, ACL, links and mount.

    The old page is not truncated first, so after a failure there is room to put it back.
    """
    check_target(path, overwrite)  # a file may have appeared while the job ran
    path, data = Path(os.path.realpath(path)), text.encode(errors="replace")
    old = path.read_bytes() if path.exists() else None
    path.touch()
    try:
        _fill(path, data)
    except BaseException:
        if old is None:
            path.unlink()
        else:
            _fill(path, old)
        raise


def _fill(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def _standing_out(row: Row) -> list[Row]:
    """Return the top values that their bounds set apart. On flat data they are arbitrary."""
    return [entry for entry in row["top"] if 2 * entry["lower"] > entry["upper"]]


def summary(row: Row) -> str:
    """Describe a column's top values in one line, for the terminal."""
    entries = _standing_out(row)[:3]
    return (
        ", ".join(f"{cell(e['value'], limit=_SUMMARY_TEXT)} ({e['estimate']:,})" for e in entries)
        or "none stands out"
    )


def distinct(row: Row) -> str:
    """Show a column's distinct count on the terminal, ± its farther bound."""
    if row["estimate"] is None:
        return ""
    margin = max(row["upper"] - row["estimate"], row["estimate"] - row["lower"])
    return f"{row['estimate']:,}" + f" ±{margin:,}" * (margin > 0)


def extreme(row: Row, end: str) -> str:
    """Show a column's "min" or "max" on the terminal. It is blank if there is none."""
    return "" if row[end] is None else cell(row[end], limit=_SUMMARY_TEXT)


def _text(value: Any) -> str:
    if value in (None, ""):
        return f"<i>{'null' if value is None else 'empty'}</i>"
    return escape(cell(value))


def _bar(entry: Row, share: Any) -> str:
    """Draw a bar to the estimate in HTML, with a whisker from the lower bound to the upper."""
    value, low, high = (100 * share(entry[name]) for name in ("estimate", "lower", "upper"))
    whisker = f'<u style="left:{low:.2f}%;width:{high - low:.2f}%"></u>'
    title = f"between {entry['lower']:,} and {entry['upper']:,}"
    return f'<div class="bar" title="{title}"><b style="width:{value:.2f}%"></b>{whisker}</div>'


def _histogram(bins: Sequence[Row]) -> str:
    tallest, total = max(b["sampled"] for b in bins), sum(b["sampled"] for b in bins)
    bars = "".join(
        f'<b style="height:{100 * b["sampled"] / tallest:.1f}%" '
        f'title="{escape(b["least"])} to {escape(b["greatest"])}: {b["sampled"]:,} sampled"></b>'
        if b["sampled"]
        else "<s></s>"
        for b in bins
    )
    ends = f"<span>{_text(bins[0]['least'])}</span><span>{_text(bins[-1]['greatest'])}</span>"
    caption = f"<small>from a sample of {total:,} values</small>"
    return f'<figure><div class="bins">{bars}</div><div class="ends">{ends}</div>{caption}</figure>'


def _card(row: Row) -> str:
    nulls = ("" if row["nulls"] is None else f"{row['nulls']:,} null") + (
        f" ({row['nulls'] / row['rows']:.1%})" if row["nulls"] else ""
    )
    head = f"<h2>{_text(row['column'])} <small>{_text(row['type'])}</small></h2>"
    if row["note"]:
        return f'<section>{head}<p>{nulls}</p><p class="quiet">{escape(row["note"])}</p></section>'
    bounds = "" if row["lower"] == row["upper"] else f" ({row['lower']:,} to {row['upper']:,})"
    distinct = _bar(row, lambda n: math.log1p(n) / math.log1p(max(row["rows"], 1)))
    longest = max([1, *(entry["upper"] for entry in row["top"])])
    lines = "".join(
        f"<tr><th>{_text(entry['value'])}</th><td>{_bar(entry, lambda n: n / longest)}</td>"
        f"<td>{'' if entry['lower'] == entry['upper'] else '≥ '}{entry['estimate']:,}</td></tr>"
        for entry in row["top"]
    )
    is_flat = lines and not _standing_out(row)
    top = '<p class="quiet">No value stands out.</p>' if is_flat else f"<table>{lines}</table>"
    facts = f"<p><strong>{row['estimate']:,}</strong> distinct{bounds}, {nulls}</p>"
    scale = f'<div class="scale">{distinct}</div>'
    ends = [f"<dt>{e}</dt><dd>{_text(row[e])}</dd>" for e in ("min", "max") if row[e] is not None]
    drawn = _histogram(row["histogram"]) if row["histogram"] else ""
    return f"<section>{head}{facts}{scale}<dl>{''.join(ends)}</dl>{drawn}{top}</section>"


def _sample(rows: Sequence[Row]) -> str:
    shown = [row for row in rows if row["sample"]]
    head = "".join(f"<th>{_text(row['column'])}</th>" for row in shown)
    body = "".join(
        "<tr>" + "".join(f"<td>{_text(value)}</td>" for value in values) + "</tr>"
        for values in zip(*(row["sample"] for row in shown), strict=True)
    )
    table = f'<h2>Sampled rows</h2><div class="rows"><table><tr>{head}</tr>{body}</table></div>'
    return table if shown else ""


def render(title: str, rows: Sequence[Row]) -> str:
    """Render the rows of a profile as an HTML page."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return f"""{_START}
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Profile of {_text(title)}</title><style>{style}</style>
<h1>Profile of {_text(title)}</h1>
<p class="quiet">{rows[0]["rows"]:,} rows, {len(rows):,} columns. The thin bar is the distinct
count, on a log scale up to the number of rows. Whiskers show bounds: 95% for distinct counts, and
certain for top values.</p>
<main>{"".join(map(_card, rows))}</main>
{_sample(rows)}
</html>
"""
