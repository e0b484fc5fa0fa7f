"""Every function that the scan computes, by name. Each one's record is in its subject's file."""

from __future__ import annotations

from sparksketch.expressions import (
    conditionals,
    logic,
    nested,
    numbers,
    patterns,
    tables,
    text,
    times,
)
from sparksketch.expressions.record import Function

FUNCTIONS: dict[str, Function] = {
    name: function
    for subject in (logic, conditionals, numbers, text, patterns, times, nested, tables)
    for name, function in subject.FUNCTIONS.items()
}
