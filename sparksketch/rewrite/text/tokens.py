"""SQL text as SQLGlot's tokens, from which another text can be put together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import sqlglot
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from sparksketch.catalyst.lexing import without_comments
from sparksketch.catalyst.statements import Arguments
from sparksketch.errors import SketchError

Piece: TypeAlias = str | range  # new text, or the positions of some of the user's

_NESTING = {TokenType.L_PAREN: 1, TokenType.L_BRACKET: 1}
_NESTING |= {TokenType.R_PAREN: -1, TokenType.R_BRACKET: -1}
_MAKES_ROWS = {"SELECT", "VALUES", "FROM", "UNION", "EXCEPT", "INTERSECT", "MINUS"}


class Statement(NamedTuple):
    """Text for `spark.sql`, with the values of its parameter markers."""

    text: str
    args: Arguments


class Write(NamedTuple):
    """A statement that writes a query's rows."""

    head: range  # such as `INSERT INTO t`
    query: list[Piece]
    is_insert: bool


class CallText(NamedTuple):
    """Where the parts of a call with DISTINCT are."""

    whole: range  # with any FILTER
    arguments: list[range]
    filter: range  # empty if it has none


class Tokens:
    """A statement's tokens, each with its depth in brackets."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.bare_text = without_comments(statement.text)
        try:
            self._tokens = sqlglot.tokenize(self.bare_text, "spark")
        except SqlglotError:
            raise SketchError("SQLGlot cannot parse it") from None
        self._depths = list(accumulate(_NESTING.get(t.token_type, 0) for t in self._tokens))
        # As written, so that a string or a quoted name never passes for a keyword.
        self.words = [self.bare_text[t.start : t.end + 1].upper() for t in self._tokens]

    def _between(self, first: int, last: int) -> range:
        return range(self._tokens[first].start, self._tokens[last].end + 1)

    def _closing(self, opening: int) -> int:
        return self._depths.index(self._depths[opening] - 1, opening)

    def call_at(self, start: int) -> CallText:
        """Take apart the `name(DISTINCT …)` that starts at this position of the text."""
        name = [token.start for token in self._tokens].index(start)
        if self.words[name : name + 3] != ["COUNT", "(", "DISTINCT"]:
            raise SketchError("SQLGlot cannot say where a count is")
        last = closing = self._closing(name + 1)
        inside = range(name + 3, closing)
        commas = [
            i for i in inside if (self.words[i], self._depths[i]) == (",", self._depths[name + 1])
        ]
        ends = zip([name + 2, *commas], [*commas, closing], strict=True)
        if self.words[closing + 1 : closing + 3] == ["FILTER", "("]:
            last = self._closing(closing + 2)
        whole = self._between(name, last)
        arguments = [self._between(before + 1, after - 1) for before, after in ends]
        return CallText(whole, arguments, range(self._tokens[closing].end + 1, whole.stop))

    def write(self) -> Write | None:
        """Take apart an `INSERT` or a `CREATE TABLE … AS` whose query begins with a keyword."""
        top = [(i, word) for i, word in enumerate(self.words) if not self._depths[i]]
        is_create = self.words[:1] in (["CREATE"], ["REPLACE"]) and "TABLE" in self.words[1:5]
        pairs = enumerate(pairwise(self.words))
        inserts = [i for i, pair in pairs if pair in (("INSERT", "INTO"), ("INSERT", "OVERWRITE"))]
        if not is_create and (len(inserts) != 1 or self.words[0] not in ("INSERT", "WITH")):
            return None
        first = 0 if is_create else inserts[0]
        query = next((i for i, word in top if i > first and word in ("SELECT", "WITH")), None)
        if query is None or _MAKES_ROWS & set(self.words[first:query]):
            return None
        head = range(self._tokens[first].start, self._tokens[query].start)
        return Write(
            head, [range(head.start), range(head.stop, len(self.statement.text))], not is_create
        )

    def unread_words(self, names: Set[str], read: Set[int]) -> list[str]:
        """List the words among `names` that are not called, and start at no position in `read`."""
        triples = zip(self._tokens, self.words, [*self.words[1:], ""], strict=True)
        found = [w for token, w, after in triples if after != "(" and token.start not in read]
        return [word for word in found if word.strip("`").lower() in names]

    @property
    def texts(self) -> list[str]:
        """The tokens' values, in which strings and names have no quotes or escapes."""
        return [token.text for token in self._tokens]

    def replaced(self, replacements: Mapping[range, list[Piece]]) -> Statement:
        """Return the statement with other pieces in these places, and all else as it was."""

        def pieces() -> Iterator[Piece]:
            position = 0
            for place in sorted(replacements, key=lambda place: place.start):
                yield from (range(position, place.start), *replacements[place])
                position = place.stop
            yield range(position, len(self.statement.text))

        return self.joined(pieces())

    def joined(self, pieces: Iterable[Piece]) -> Statement:
        """Put pieces together. Each `?` among them keeps its value, however often it is copied."""
        (text, args), pieces = self.statement, list(pieces)
        if args and not isinstance(args, Mapping):
            markers = [
                t.start for t, word in zip(self._tokens, self.words, strict=True) if word == "?"
            ]
            values = list(zip(markers, args, strict=False))
            args = [v for p in pieces if isinstance(p, range) for start, v in values if start in p]
        return Statement(
            "".join(p if isinstance(p, str) else text[p.start : p.stop] for p in pieces), args
        )
