"""Telling SQL from its comments as Spark does. SQLGlot misreads some, such as `/*/* a */ b */`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_QUOTED = (
    r"""r'[^']*'|r"[^"]*"|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*`"""
    r"|AS\s+(?P<tag>\$\w*\$).*?(?P=tag)"
)
# A backslash at the end of a line continues its comment.
_NEXT = re.compile(rf"--(?:\\\n|[^\r\n])*+|/\*|{_QUOTED}|\w+|\S", re.DOTALL | re.IGNORECASE)


class Word(NamedTuple):
    """A keyword, name, number, string, hint or sign, and where it starts."""

    text: str
    start: int

    @property
    def is_unclosed(self) -> bool:
        """Whether it opens a quote or a comment that never ends."""
        return self.text in ("'", '"', "`", "/*")


def words_of(text: str, *, hints_nest: bool = False) -> Iterator[Word]:
    """Yield all that is not a comment, up to the first word that `is_unclosed`.

    For Spark's parser, a hint's end also ends a comment around it. With `hints_nest` it does not,
    so that no part of a statement that is commented out can run.
    """
    marks = re.compile(r"/\*|\*/" if hints_nest else r"/\*(?!\+)|\*/")
    position = 0
    while found := _NEXT.search(text, position):
        start, position = found.span()
        if found[0] == "/*":
            position = _end_of_comment(marks.finditer(text, position)) or position
        word = Word(text[start:position], start)
        if word.is_unclosed:
            yield word
            return
        if word.text.startswith("/*+") or not word.text.startswith(("--", "/*")):
            yield word


def _end_of_comment(marks: Iterator[re.Match[str]]) -> int | None:
    depth = 1
    for mark in marks:
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return None


def without_comments(text: str) -> str:
    """Put spaces in place of the comments, so that each word keeps its position."""
    pieces, position = [], 0
    for word in words_of(text):
        pieces += [" " * (word.start - position), word.text]
        position = word.start + len(word.text)
    return "".join(pieces)
