"""Deciding what new input replaces, from each file's row count and checksum for each day.

A file that has vanished may have expired, and then its history must stay; or its rows may be in a
new file, and then it must go. Equal checksums prove the second. No shared day proves the first.
Anything else is the user's to say.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from sparksketch.errors import SketchError
from sparksketch.storage import split_uri
from sparksketch.store.manifest import Contribution

Sums = dict[int, tuple[int, int]]  # day → rows, checksum


class Verdict(NamedTuple):
    replaced: list[Contribution]
    kept: list[Contribution]  # gone, on a day with new rows, and kept at the user's word


def day_text(day: int) -> str:
    return str(datetime.date(1970, 1, 1) + datetime.timedelta(min(max(day, -719162), 2932896)))


def _sums(plus: Iterable[Contribution], minus: Iterable[Contribution] = ()) -> Sums:
    """Only the days on which the two sides differ."""
    sums: Sums = {}
    for sign, sources in ((1, plus), (-1, minus)):
        for source in sources:
            for day, rows, checksum in source.days:
                if day is not None:
                    before = sums.get(day, (0, 0))
                    sums[day] = before[0] + sign * rows, (before[1] + sign * checksum) % 2**64
    return {day: value for day, value in sums.items() if value != (0, 0)}


def _content(source: Contribution) -> frozenset[tuple[int, tuple[int, int]]]:
    return frozenset(_sums([source]).items())


def reconcile(
    stored: Sequence[Contribution],
    incoming: Sequence[Contribution],
    is_gone: Callable[[str], bool],
    replace: Sequence[str] | None,
) -> Verdict:
    """`stored` are the files that the store knows, and `incoming` those just read."""
    names = {source.name for source in incoming}
    replaced = [source for source in stored if source.name in names]
    others = [source for source in stored if source.name not in names]
    for pattern in replace or ():
        matches = [s for s in others if _matches(s.name, pattern) and is_gone(s.name)]
        if not matches:
            raise SketchError(
                f"no file that the store has read, and that is gone, matches {pattern!r}"
            )
        replaced += matches
        others = _without(others, matches)

    unexplained = _sums(incoming, replaced)
    others = [source for source in others if unexplained.keys() & _sums([source])]
    gone = [source for source in others if is_gone(source.name)]
    present = _without(others, gone)
    known = {source.name for source in stored}
    new = [source for source in incoming if source.name not in known]
    by_content = {_content(source): source for source in gone}
    renamed = [by_content.pop(key) for source in new if (key := _content(source)) in by_content]
    replaced, gone = replaced + renamed, _without(gone, renamed)
    for suspects in ([source for source in gone if not source.settled], gone):
        compacted = _compacted(_without(suspects, replaced), _sums(incoming, replaced))
        replaced += compacted

    unexplained = _sums(incoming, replaced)
    doubtful = [
        s for s in _without(gone, replaced) if not s.settled and unexplained.keys() & _sums([s])
    ]
    if replace is None:
        _refuse_doubt(doubtful, unexplained)
        _refuse_copies(present, new, unexplained)
    return Verdict(replaced, doubtful)


def _matches(uri: str, pattern: str) -> bool:
    spellings = uri, split_uri(uri)[1]
    return any(name == pattern or fnmatchcase(name, pattern) for name in spellings)


def _without(
    sources: Sequence[Contribution], unwanted: Sequence[Contribution]
) -> list[Contribution]:
    ids = {source.id for source in unwanted}
    return [source for source in sources if source.id not in ids]


def _compacted(gone: list[Contribution], unexplained: Sums) -> list[Contribution]:
    """The files whose rows, taken together, are exactly the new rows of each of their days."""
    gone = [source for source in gone if _sums([source]).keys() <= unexplained.keys()]
    while True:
        wrong = {day for day, value in _sums(gone).items() if unexplained[day] != value}
        if not wrong:
            return gone
        gone = [source for source in gone if wrong.isdisjoint(_sums([source]))]


def _refuse_doubt(doubtful: Sequence[Contribution], unexplained: Sums) -> None:
    if doubtful:
        day = day_text(min(unexplained.keys() & _sums(doubtful[:1])))
        listed = ", ".join(source.name for source in doubtful[:3])
        more = f" and {len(doubtful) - 3:,} more" if len(doubtful) > 3 else ""
        raise SketchError(
            f"new files have other rows for {day} than files that are now gone: {listed}{more}. "
            "If those were rewritten, name them with --replace PATTERN (replace=[pattern]). If "
            "they expired and the new rows are late, use --replace-nothing (replace=[]). "
            "The store is unchanged"
        )


def _refuse_copies(
    present: Sequence[Contribution], new: Sequence[Contribution], unexplained: Sums
) -> None:
    contents = {_content(source) for source in present}
    days = {day for day, value in _sums(present).items() if unexplained.get(day) == value}
    for source in new:
        if _content(source) in contents or not days.isdisjoint(_sums([source])):
            raise SketchError(
                f"{source.name} repeats rows of files that the store has read and that still "
                "exist. If a compaction is under way, run again once it has deleted them. If the "
                "rows really did occur twice, use --replace-nothing (replace=[]). "
                "The store is unchanged"
            )
