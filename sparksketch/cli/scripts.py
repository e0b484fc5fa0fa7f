"""A SQL script as its statements, cut where `spark-sql` cuts it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import ClassVar, NamedTuple

from sqlglot.dialects.spark import Spark
from sqlglot.errors import TokenError
from sqlglot.tokens import Token, TokenType

from sparksketch.errors import SketchError
from sparksketch.spark.session import is_dropped_from_scripts

# `END IF` and the like close what their second word opened, which we do not count.
_ENDS_OF_OTHER_BLOCKS = {"IF", "WHILE", "LOOP", "REPEAT", "FOR"}
_FOR_THE_SESSION = re.compile(
    r"(SET|RESET|USE|DECLARE) |(CREATE (OR REPLACE )?|DROP )(GLOBAL )?TEMP(ORARY)? (VIEW|FUNCTION) "
)


class _Tokenizer(Spark.Tokenizer):
    """Spark's tokens, with none skipped after a word such as SHOW."""

    COMMANDS: ClassVar[set[TokenType]] = set()


class ScriptStatement(NamedTuple):
    """One statement of a script."""

    text: str  # without the comments before it, or its semicolon
    lines: Sequence[int]  # the number in the script of each line of the text
    opening: str  # its first words in upper case, each followed by a space

    @property
    def line(self) -> int:
        """The number of the script's line on which it starts."""
        return self.lines[0]

    def with_script_lines(self, error: str) -> str:
        """Change the line that an error of Spark's names to that line's number in the script."""
        numbers = {str(own): str(number) for own, number in enumerate(self.lines, 1)}
        return re.sub(r"(?<=\bline )\d+(?=,? pos)", lambda own: numbers.get(own[0], own[0]), error)

    @property
    def changes_only_the_session(self) -> bool:
        """Whether it only sets a setting or variable, or defines a temporary view or function."""
        return bool(_FOR_THE_SESSION.match(self.opening))


def statements_of(script: str, name: str, is_file: bool = True) -> list[ScriptStatement]:
    """Cut a script into statements, up to any `exit`. An error calls it by this name.

    From a file or standard input, `spark-sql` first drops the lines that look like comments, even
    within a string or another comment.
    """
    lines = dict(enumerate(script.split("\n"), 1))
    numbers = [n for n, line in lines.items() if not (is_file and is_dropped_from_scripts(line))]
    script = "\n".join(lines[number] for number in numbers)
    tokenizer = _Tokenizer(dialect="spark")
    try:
        # For Spark, a comment goes on after a line that ends in a backslash.
        tokens = tokenizer.tokenize(script.replace("\\\n", "  "))
    except TokenError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        line = numbers[script.count("\n", 0, len(script) - len(script[read:].lstrip()))]
        raise SketchError(f"{name}:{line}: a quote or a comment is not closed") from None
    found = _cut(script, numbers, tokens)
    return list(takewhile(lambda statement: statement.opening not in ("EXIT ", "QUIT "), found))


def _cut(script: str, numbers: Sequence[int], tokens: list[Token]) -> Iterator[ScriptStatement]:
    words: list[str] = []
    start = counted = depth = line = 0
    for token in [*tokens, Token(TokenType.SEMICOLON, ";", start=len(script), end=len(script))]:
        if token.token_type != TokenType.SEMICOLON or (depth > 0 and token.start < len(script)):
            start = start if words else token.start
            words.append(script[token.start : token.end + 1].upper())
            depth += _change_of_depth(words)
        elif words:
            line, counted = line + script.count("\n", counted, start), start
            text = script[start : token.start]
            lines = numbers[line : line + text.count("\n") + 1]
            yield ScriptStatement(text, lines, " ".join([*words[:6], ""]))
            words, depth = [], 0


def _change_of_depth(words: list[str]) -> int:
    """Return 1 if the latest word opens a block of a `BEGIN … END`, and -1 if it closes one."""
    if words[0] != "BEGIN" or words[-2:-1] == ["."]:
        return 0
    if words[-2:-1] == ["END"] and words[-1] in (*_ENDS_OF_OTHER_BLOCKS, "CASE"):
        return int(words[-1] != "CASE")
    return {"BEGIN": 1, "CASE": 1, "END": -1}.get(words[-1], 0)
