"""A SQL script as its statements, cut where `spark-sql` cuts it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from sparksketch.catalyst.lexing import Word, words_of
from sparksketch.errors import SketchError
from sparksketch.spark.session import is_dropped_from_scripts

_WORDS = r"(?>CASE .*? END |\S+ )*?"
_CONDITION = r"(?:SQLSTATE (?:VALUE )?|NOT )?\S+ (?:\. \S+ )*"
# What can come before a statement in a block, such as `outer: BEGIN` or `WHILE n < 3 DO`.
_HEADING = re.compile(
    rf"(?:\S+ : )?(?:(?P<block>BEGIN )(?:NOT )?(?:ATOMIC )?|(?:ELSE|LOOP|REPEAT) "
    rf"|(?:IF|ELSEIF|CASE|WHEN) {_WORDS}THEN |(?:WHILE|FOR) {_WORDS}DO "
    rf"|DECLARE \S+ HANDLER FOR {_CONDITION}(?:, {_CONDITION})*)"
)
_END_OF_A_BLOCK = re.compile(r"END (?!(?:IF|WHILE|LOOP|REPEAT|FOR|CASE) )")
_RUN_OTHERS = {"BEGIN", "EXECUTE", "CALL", "$"}  # the last opens a variable, which may be anything
_FOR_THE_SESSION = re.compile(
    r"(SET|RESET|USE|DECLARE) |(CREATE (OR REPLACE )?|DROP )(GLOBAL )?TEMP(ORARY)? (VIEW|FUNCTION) "
)


class ScriptStatement(NamedTuple):
    """One statement of a script."""

    text: str  # without the comments before it, or its semicolon
    lines: Sequence[int]  # the number in the script of each line of the text
    opening: str  # its first words in upper case, each followed by a space
    may_write_twice: bool  # so that it can fail after it has changed a table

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
    words = list(words_of(script, hints_nest=True))
    if words and words[-1].is_unclosed:
        line = numbers[script.count("\n", 0, words[-1].start)]
        raise SketchError(f"{name}:{line}: a quote or a comment is not closed")
    found = _cut(script, numbers, words)
    return list(takewhile(lambda statement: statement.opening not in ("EXIT ", "QUIT "), found))


def _cut(script: str, numbers: Sequence[int], words: Sequence[Word]) -> Iterator[ScriptStatement]:
    taken: list[str] = []
    start = counted = depth = line = since_semicolon = 0
    for word in [*words, Word(";", len(script))]:
        if word.text == ";" and taken[:1] == ["BEGIN"]:
            depth += _change_of_depth(taken[since_semicolon:])
            since_semicolon = len(taken) + 1
        if word.text != ";" or (depth > 0 and word.start < len(script)):
            start = start if taken else word.start
            taken.append(word.text.upper())
        elif taken:
            line, counted = line + script.count("\n", counted, start), start
            text = script[start : word.start]
            yield ScriptStatement(
                text=text,
                lines=numbers[line : line + text.count("\n") + 1],
                opening=" ".join([*taken[:6], ""]),
                may_write_twice=taken[0] in _RUN_OTHERS or taken.count("INSERT") > 1,
            )
            taken, depth, since_semicolon = [], 0, 0


def _change_of_depth(words: Sequence[str]) -> int:
    """Count the blocks that the words between two semicolons open, less any that they close.

    BEGIN and END can be the names of columns, so they count only where a statement can start.
    """
    text = "".join(f"{word if word.isidentifier() else word[0]} " for word in words)
    opened = position = 0
    while heading := _HEADING.match(text, position):
        opened, position = opened + bool(heading["block"]), heading.end()
    return opened - bool(_END_OF_A_BLOCK.match(text, position))
