"""Choosing the counts of a query's text that may be estimates, by the rules for any plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from sparksketch.errors import SketchError
from sparksketch.rewrite.counting.exactness import ASKED, traced_counts
from sparksketch.rewrite.counting.related import with_related_reasons
from sparksketch.rewrite.running import Verdict, not_rewritten
from sparksketch.rewrite.steps import Options
from sparksketch.rewrite.text import sketch_sql
from sparksketch.rewrite.text.expressions import may_be_named
from sparksketch.rewrite.text.reader import BESIDE_DISTINCT, Reader, is_listed
from sparksketch.rewrite.text.tokens import Statement, Tokens

_REWRITTEN = (
    "rewritten as Spark's Theta sketch because it is only shown, "
    "unless it is of nested or collated values"
)


@dataclass(frozen=True, kw_only=True)
class Rewritten:
    """A query with its shown counts as sketches."""

    statement: Statement
    verdicts: list[Verdict]
    estimated: set[int]  # the places of the result's columns that may be estimates
    grouped_sketches: int  # the most that one group has, or 0 if there are no groups


def with_shown_counts_sketched(
    tokens: Tokens, columns: Sequence[str], options: Options
) -> Rewritten:
    """Rewrite a query, whose result has these columns. Raise SketchError if it cannot be read."""
    if "|>" in tokens.words:
        raise SketchError("it has pipe operators, which SQLGlot turns into another query")
    reader = Reader(tokens.bare_text)
    for word in tokens.unread_words(reader.names_of_counts, reader.name_positions):
        raise SketchError(f"SQLGlot does not take {word} for the name of a count")
    exact, shown = traced_counts(reader.plan)
    output = reader.plan.output
    if is_listed(reader.plan) and len(output) != len(columns):
        raise SketchError("its text does not show all its columns")

    def counts_in(place: int) -> frozenset[int]:
        if is_listed(reader.plan):
            return shown.get(output[place].id, frozenset())
        named = [c for c in output if may_be_named(c, columns[place].lower())]
        return frozenset().union(*(shown.get(column.id, ()) for column in named))

    presented = list(map(counts_in, range(len(columns))))
    for name, ids in zip(columns, presented, strict=True):
        if options.is_exact(name):
            exact |= dict.fromkeys(ids, ASKED)
    counts = list(reader.counts.values())
    reasons = _reasons(reader, exact, frozenset().union(*presented))
    chosen = [count for count, reason in zip(counts, reasons, strict=True) if not reason]
    calls = [tokens.call_at(call.meta["start"]) for count in chosen for call in count.calls]
    verdicts = {
        count.calls[0].meta.get("start"): Verdict(
            count.counted.subject, not_rewritten(reason) if reason else _REWRITTEN
        )
        for count, reason in zip(counts, reasons, strict=True)
    }
    grouped = [c.counted.step for c in chosen if c.counted.step.parts("groupingExpressions")]
    sketched = {count.node.id for count in chosen}
    return Rewritten(
        statement=tokens.replaced(
            {c.whole: sketch_sql.estimate(c, options.precision) for c in calls}
        ),
        verdicts=list(verdicts.values()),
        estimated={place for place, found in enumerate(presented) if found & sketched},
        grouped_sketches=max(map(grouped.count, grouped), default=0),
    )


def _reasons(reader: Reader, exact: Mapping[int, str], shown: Set[int]) -> list[str | None]:
    """Say why each of the reader's counts must be left to Spark, or give None if it need not."""
    counts, counted = list(reader.counts.values()), []
    for count in counts:
        unseen = None if count.node.id in shown else "it is not shown"
        reason = exact.get(count.node.id) or count.counted.reason or unseen
        counted.append(count.counted._replace(reason=reason))
    reasons = with_related_reasons(reader.plan, [*counted, *reader.other_counts])[: len(counts)]
    mixed = {count.step for count, reason in zip(counted, reasons, strict=True) if reason}
    for place, count in enumerate(counts):
        if count.counted.step in mixed:
            reasons[place] = reasons[place] or BESIDE_DISTINCT
    # A WITH table is read once for each use, and all its uses have one text.
    uses = {(id(c.calls[0]), not reason) for c, reason in zip(counts, reasons, strict=True)}
    if len(uses) > len(dict(uses)):
        raise SketchError("a WITH table's count is shown by one use, and must be exact for another")
    return reasons
