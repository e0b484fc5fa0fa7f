"""A SQL script as its statements, cut where `spark-sql` cuts it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import ClassVar, NamedTuple

from sqlglot.dialects.spark import Spark
from sqlglot.errors import TokenError
from sqlglot.tokens import Token, TokenType

from sparksketch.errors import SketchError

# `END IF` and the like close what their second word opened, which we do not count.
_ENDS_OF_OTHER_BLOCKS = {"IF", "WHILE", "LOOP", "REPEAT", "FOR"}
_DROPPED_LINE = re.compile(r"^--.*", re.MULTILINE)
_FOR_THE_SESSION = re.compile(
    r"(SET|RESET|USE|DECLARE) |(CREATE (OR REPLACE )?|DROP )(GLOBAL )?TEMP(ORARY)? (VIEW|FUNCTION) "
)


class _Tokenizer(Spark.Tokenizer):
    """Spark's tokens, with none skipped after a word such as SHOW."""

    COMMANDS: ClassVar[set[TokenType]] = set()


class ScriptStatement(NamedTuple):
    """One statement of a script."""

    text: str  # without the comments before it, or its semicolon
    line: int  # on which it starts
    opening: str  # its first words in upper case, each followed by a space

    @property
    def in_place(self) -> str:
        """Its text after blank lines, so that a line in Spark's error is a line of the script."""
        return "\n" * (self.line - 1) + self.text

    @property
    def changes_only_the_session(self) -> bool:
        """Whether it only sets a setting or variable, or defines a temporary view or function."""
        return bool(_FOR_THE_SESSION.match(self.opening))


def statements_of(script: str, name: str, is_file: bool = True) -> list[ScriptStatement]:
    """Cut a script into statements, up to any `exit`. An error calls it by this name.

    From a file or standard input, `spark-sql` drops each line that starts with `--`, even within
    a string or a comment. Here those become blank, so that the other lines keep their numbers.
    """
    blanked = _DROPPED_LINE.sub(lambda line: " " * len(line[0]), script) if is_file else script
    tokenizer = _Tokenizer(dialect="spark")
    try:
        # For Spark, a comment goes on after a line that ends in a backslash.
        tokens = tokenizer.tokenize(blanked.replace("\\\n", "  "))
    except TokenError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        line = blanked.count("\n", 0, len(blanked) - len(blanked[read:].lstrip())) + 1
        raise SketchError(f"{name}:{line}: a quote or a comment is not closed") from None
    found = _cut(script, blanked, tokens)
    return list(takewhile(lambda statement: statement.opening not in ("EXIT ", "QUIT "), found))


def _cut(script: str, blanked: str, tokens: list[Token]) -> Iterator[ScriptStatement]:
    words: list[str] = []
    pieces: list[str] = []  # the statement's tokens, and what stands between them
    end = counted = depth = 0
    line = 1
    for token in [*tokens, Token(TokenType.SEMICOLON, ";", start=len(script), end=len(script))]:
        if words:
            pieces.append(blanked[end : token.start])
        else:
            line, counted = line + script.count("\n", counted, token.start), token.start
        end = token.end + 1
        if token.token_type != TokenType.SEMICOLON or (depth > 0 and token.start < len(script)):
            word = script[token.start : end]
            if word != blanked[token.start : end]:  # a blank line would change a string
                word = re.sub(r"\n--.*", "", word)
            pieces.append(word)
            words.append(word.upper())
            depth += _change_of_depth(words)
        elif words:
            yield ScriptStatement("".join(pieces), line, " ".join([*words[:6], ""]))
            words, pieces, depth = [], [], 0


def _change_of_depth(words: list[str]) -> int:
    """Return 1 if the latest word opens a block of a `BEGIN … END`, and -1 if it closes one."""
    if words[0] != "BEGIN" or words[-2:-1] == ["."]:
        return 0
    if words[-2:-1] == ["END"] and words[-1] in (*_ENDS_OF_OTHER_BLOCKS, "CASE"):
        return int(words[-1] != "CASE")
    return {"BEGIN": 1, "CASE": 1, "END": -1}.get(words[-1], 0)
