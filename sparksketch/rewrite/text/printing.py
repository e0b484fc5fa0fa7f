"""Finding a DataFrame's own strings and names, so that its printed plan is not misread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sparksketch.catalyst.printed_plans import MISLEADING, PrintedPlan
from sparksketch.errors import SketchError
from sparksketch.rewrite.text.tokens import Statement, Tokens


def printed_plan(frame: Any) -> PrintedPlan:
    """Return a Spark Connect DataFrame's plan. What is inside a view is known only as printed."""
    texts = set(_strings_in(frame._plan.plan(frame.sparkSession.client)))
    for text in [text for text in texts if MISLEADING.search(text) or "\\" in text]:
        with suppress(SketchError):  # it need not be SQL
            texts.update(Tokens(Statement(text, None)).texts)
    return PrintedPlan(frame, texts={*texts, *frame.columns})


def _strings_in(message: Any) -> Iterator[str]:
    """Yield each string of a Protobuf message, at any depth."""
    waiting = [message]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif hasattr(value, "ListFields"):
            waiting += [part for _, part in value.ListFields()]
        elif not isinstance(value, bytes | int | float):  # a map or a list
            waiting += value.values() if hasattr(value, "values") else value
