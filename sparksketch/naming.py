"""Lists of column names, in and out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def unique_names(names: Sequence[tuple[str, bool]]) -> list[str]:
    """Of (name, whether it is the user's): ours stand, and theirs get a `_` where they clash."""
    taken = {name.lower() for name, theirs in names if not theirs}
    result = []
    for name, theirs in names:
        while theirs and name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        result.append(name)
    return result


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
