r"""Java's regular expressions as RE2's, for those on which the two must agree.

Both take the leftmost match, and prefer alternatives and repeats in the same order. They differ in
some classes, which are spelled out here, and in what is refused: a repeat of a part that can be
empty or that has a group in it, word boundaries, lookaround, back references and most flags.

>>> translated(r"(?i)^a\d+$").text
'\\A[\\x{41}\\x{61}][0-9]+\\z'
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple, NoReturn

from sparksketch.errors import Unscannable

LINE_ENDS = r"\n\r\x{85}\x{2028}\x{2029}"
MAX_LENGTH, MAX_DEPTH = 2000, 30
_MOST_REPEATS = 100
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r" \t\n\x{b}\f\r"}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_REPEAT = re.compile(r"(?:[*+?]|\{(\d{1,3})(,(\d{1,3})?)?\})\??", re.ASCII)
_PREFIX = re.compile(r"\\A(?:\[\\x\{[2-7][\da-f]\}\](?![*+?{]))+")  # ASCII, with no repeat


class Regex(NamedTuple):
    """A pattern for RE2."""

    text: str
    groups: int  # that Java's has
    can_be_empty: bool
    has_end: bool  # it has `$`, which in Java also matches before a last line break
    prefix: bytes  # with which every string that it matches begins


class _Part(NamedTuple):
    text: str
    can_be_empty: bool


def translated(pattern: str, kept: Collection[int] = ()) -> Regex:
    """Translate a pattern, or raise Unscannable. The `kept` groups are named `g1` and so on."""
    parser = _Parser(pattern, kept)
    whole = parser.alternatives(0)
    if parser.at < len(pattern):
        _refuse()
    start = "" if parser.has_alternatives else (_PREFIX.match(whole.text) or [""])[0]
    prefix = bytes(int(code, 16) for code in re.findall(r"\{(\w+)\}", start))
    return Regex(whole.text, parser.groups, whole.can_be_empty, parser.has_end, prefix)


def _refuse() -> NoReturn:
    raise Unscannable("RE2 may not match a regular expression as Java does")


class _Parser:
    def __init__(self, pattern: str, kept: Collection[int]) -> None:
        if len(pattern) > MAX_LENGTH or max(pattern, default="") > "\ud7ff":
            _refuse()
        self.pattern, self.kept = pattern, kept
        self.at = self.groups = 0
        self.has_end = self.has_alternatives = False
        self.ignores_case = self._take("(?i)")  # which in Java is only for ASCII

    def _take(self, text: str) -> bool:
        self.at += len(text) * (is_next := self.pattern.startswith(text, self.at))
        return is_next

    def _next(self) -> str:
        self.at += 1
        return self.pattern[self.at - 1 : self.at] or _refuse()

    def alternatives(self, depth: int) -> _Part:
        found = [self._sequence(depth)]
        while self._take("|"):
            self.has_alternatives |= depth == 0
            found.append(self._sequence(depth))
        return _Part("|".join(p.text for p in found), any(p.can_be_empty for p in found))

    def _sequence(self, depth: int) -> _Part:
        found = []
        while self.pattern[self.at : self.at + 1] not in ("", "|", ")"):
            before = self.groups + self.pattern.startswith("(", self.at)
            before -= self.pattern.startswith("(?", self.at)
            part = self._atom(depth)
            if repeat := _REPEAT.match(self.pattern, self.at):
                has_inner_group = any(before < number <= self.groups for number in self.kept)
                least = int(repeat[1] or repeat[0][0] == "+")
                most = int(repeat[3] or least)
                if part.can_be_empty or has_inner_group or not least <= most <= _MOST_REPEATS:
                    _refuse()
                if re.search(r"[{,]0\d", repeat[0]):  # RE2 would take it for plain text
                    _refuse()
                part, self.at = _Part(part.text + repeat[0], least == 0), repeat.end()
            found.append(part)
        return _Part("".join(p.text for p in found), all(p.can_be_empty for p in found))

    def _atom(self, depth: int) -> _Part:
        match character := self._next():
            case "(":
                return self._group(depth + 1)
            case "[":
                return _Part(self._class(), False)
            case ".":
                return _Part(f"[^{LINE_ENDS}]", False)
            case "^":
                return _Part(r"\A", True)
            case "$":
                self.has_end = True
                return _Part(r"\z", True)
            case "*" | "+" | "?" | "{":
                _refuse()
            case "\\" if (name := self.pattern[self.at : self.at + 1]).lower() in _CLASSES:
                self.at += 1
                return _Part(f"[{'^' * name.isupper()}{_CLASSES[name.lower()]}]", False)
        single = self._escaped() if character == "\\" else character
        return _Part(f"[{self._between(single, single)}]", False)

    def _group(self, depth: int) -> _Part:
        opening = "(?:"
        if not self._take("?:"):
            self.groups += 1
            opening = f"(?P<g{self.groups}>" if self.groups in self.kept else opening
        inner = self.alternatives(depth) if depth <= MAX_DEPTH else _refuse()
        return (
            _Part(f"{opening}{inner.text})", inner.can_be_empty) if self._take(")") else _refuse()
        )

    def _escaped(self) -> str:
        character = self._next()
        return _CONTROLS.get(character) or (_refuse() if character.isalnum() else character)

    def _class(self) -> str:
        members: list[str] = []
        is_negated = self._take("^")
        while not (members and self._take("]")):
            if name := next((name for name in _CLASSES if self._take(f"\\{name}")), None):
                members.append(_CLASSES[name])
                if self.pattern.startswith("-", self.at) and self.pattern[self.at + 1 :][:1] != "]":
                    _refuse()
                continue
            first = last = self._member()
            if not self.pattern.startswith("-]", self.at) and self._take("-"):
                last = self._member()
            members.append(self._between(first, last) if first <= last else _refuse())
        return f"[{'^' * is_negated}{''.join(members)}]"

    def _member(self) -> str:
        character = self._next()
        if character in "[]" or (character == "&" and self.pattern.startswith("&", self.at)):
            _refuse()
        return self._escaped() if character == "\\" else character

    def _between(self, first: str, last: str) -> str:
        """Spell a range of characters for a class, with any letters' other case."""
        ranges = {(first, last)}
        for low, high in (("a", "z"), ("A", "Z")) if self.ignores_case else ():
            if (start := max(first, low)) <= (end := min(last, high)):
                ranges.add((start.swapcase(), end.swapcase()))
        return "".join(
            "-".join(rf"\x{{{ord(end):x}}}" for end in dict.fromkeys(pair))
            for pair in sorted(ranges)
        )
