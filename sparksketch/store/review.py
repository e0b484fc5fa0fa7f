"""What became of one day's rows whose files are gone.

New files are always counted, even if they may be copies: while the originals exist, the source
itself holds those rows twice. The decision comes when a file is gone. Its part is then one of:

- moved: other files hold its rows, so its sketches go. Equal checksums show this, and so does
  finding all its marks in other files, which also works when those hold further rows;
- expired: no other file has its marks, so its sketches stay;
- in doubt, and the user is asked.

Finding a row elsewhere shows a copy only if separate events do not look alike. With precise times
they rarely do. With dates or whole minutes they often do, and more evidence is needed.
"""

from __future__ import annotations

import enum
import operator
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sparksketch.store.ledger import Part, State, are_timed, total
from sparksketch.store.sightings import Sightings
from sparksketch.store.sums import same_rows

CONVINCING = 16  # so many different rows, each as often as before, are no coincidence
ENOUGH = 8  # so many marks, all absent or all present, stand for the rest of a part
_SUSPICIOUS = 4  # fewer marks than this say nothing of how much two parts overlap
_NEARLY_ALL = 0.9  # of a compaction's output; the rest may be late rows
_COINCIDENCE = 0.001  # what separate events would show less often than this is taken for a copy

Counts = Mapping[int, Mapping[int, int]]  # source → mark → its rows that day, from a search


class Verdict(enum.Enum):
    """The user's patterns may overrule all but the first two. The rest say why they must."""

    MOVED = "its rows are in other files"
    EXPIRED = "its rows are in no other file"
    CORRECTED = "it was overwritten with other rows for the same days"
    TRIMMED = "it was overwritten with fewer rows for the day, and no new one shows among them"
    OUTLIVED = "it is gone, and a few other rows have arrived for the day"
    REPEATED = "other files have rows like all of its own, which may be copies or separate events"
    OVERLAPS = "other files have some of its rows"
    HIDDEN = "a later file, also gone, had copies of other files' rows and may have had these"
    SWAPPED = "about as many other rows have arrived for the day"
    REUSED = "its file has been read again, and gave other rows for the day"
    MIXED = "it was overwritten with some new rows for the day, which skipping it would lose"
    EMPTIED = "one commit emptied the day, and may have been an update that moved them to another"
    UNKNOWN = "version 1 of the store kept too little to tell whether later files have its rows"


class Day(NamedTuple):
    """The parts of one day."""

    gone: Sequence[Part]
    present: Sequence[Part]  # counted, and in files that exist
    new: Collection[Part]  # those of `present` that this rollup is the first to see
    rewritten: Mapping[Part, Verdict]  # of `gone`, if nothing shows that they have moved


class Review:
    """Compares checksums at once. `verdicts` compares marks, after any `search` that it needs."""

    def __init__(self, day: Day) -> None:
        self._day, self.rewritten = day, day.rewritten
        self.seen = Sightings((*day.gone, *day.present))
        self._marks = self.seen.marks
        counts = [rows for marks in self._marks.values() for rows in marks.values()]
        # Whether identical rows are common even within one file.
        self._repetitive = 4 * sum(rows > 1 for rows in counts) > len(counts)
        # Whether two identical rows can be taken for the same event.
        self._distinctive = are_timed(self._marks) and not self._repetitive
        self._earlier_sums = Counter(part.sums for part in self._marks if part not in day.new)
        self._decided: dict[Part, Verdict] = {}
        self._unexplained = set(day.new)  # new, and not known to be copies

        just_gone = [part for part in day.gone if part.state == State.OPEN]
        self._match_sums(just_gone, day.new)
        explained = set(day.new) - self._unexplained
        self._match_sums(just_gone, [part for part in day.present if part not in explained])
        self._match_sums([p for p in day.gone if p.state == State.EXPIRED], self._unexplained)
        self._pending = [
            part
            for part in day.gone
            if part not in self._decided
            and (part.state == State.OPEN or self._unexplained or part in day.rewritten)
        ]

    def _match_sums(self, gone: Sequence[Part], among: Iterable[Part]) -> None:
        """Decide the parts whose rows, taken together, are just those of some others."""
        others = list(among)
        while match := same_rows([p for p in gone if p not in self._decided], others):
            originals, copies = match
            different = len({mark for part in originals for mark in self._marks[part]})
            if not all(part.marks for part in originals):
                different = total(originals)[0]
            self._decide_move(originals, copies, different, different)
            self._unexplained.difference_update(copies)
            matched = {*originals, *copies}
            others = [part for part in others if part not in matched]

    def _decide_move(
        self, gone: Sequence[Part], holders: Collection[Part], marks: int, as_often: int
    ) -> None:
        certain = self._is_move(gone, holders, marks, as_often)
        self._decided |= dict.fromkeys(gone, Verdict.MOVED if certain else Verdict.REPEATED)

    def _is_move(
        self, gone: Sequence[Part], holders: Collection[Part], marks: int, as_often: int
    ) -> bool:
        """Whether it is beyond coincidence that the holders have all these parts' rows.

        Of so many `marks`, they have `as_often` exactly as often as the parts did.
        """
        if self._distinctive:
            return True
        if total(holders)[0] < total(gone)[0]:
            return False
        just_gone = all(part.state == State.OPEN for part in gone)
        if just_gone and self._unexplained.issuperset(holders) and as_often == marks:
            return True  # they went as the holders came
        has_twin = any(self._earlier_sums[part.sums] > 1 for part in gone)  # as snapshots may
        matches = not has_twin and as_often >= max(CONVINCING, marks / 2)
        return matches and not self._may_have_everyone(gone, holders)

    def _may_have_everyone(self, gone: Sequence[Part], holders: Collection[Part]) -> bool:
        """Whether the holders may have these rows only because they have nearly all that occur.

        A large file of a day's active users does. That is ruled out if they lack most rows of some
        other file, or if the files that they seem to have copied account for their size.
        """
        rows, holders = total(gone)[0], set(holders)
        for other in self._marks.keys() - {*gone, *holders}:
            known = self.seen.known(other, holders)
            if len(known) >= _SUSPICIOUS and 2 * len(self.seen.found(other, holders)) < len(known):
                return False
            rows += other.rows if self.seen.is_within(other, holders, 1) else 0
        size = total(holders)[0]
        return total(gone)[0] < _NEARLY_ALL * size and not _NEARLY_ALL * size <= rows <= size

    def holders(self, part: Part, among: Iterable[Part] | None = None) -> set[Part]:
        """The parts that this one's rows may have gone to; by default, of those that exist."""
        others, age = self._day.present if among is None else among, part.age
        found = set(others) if self._distinctive else {o for o in others if o.age >= age}
        found.discard(part)
        return found

    def search(self) -> tuple[set[int], set[int]]:
        """The sources that should be read for `verdicts`, and the marks to count in them."""
        sources: set[int] = set()
        wanted: set[int] = set()
        for part in self._pending:
            holders = self.holders(part)
            unsure = self.seen.unsure(part, holders)
            too_few = len(self.seen.known(part, holders)) < ENOUGH
            if unsure and (too_few or self.seen.found(part, holders)):
                sources.update(holder.source for holder in unsure)
                wanted.update(self._marks[part])
        return sources, wanted

    def verdicts(self, counts: Counts) -> dict[Part, Verdict]:
        """One for each part that has just gone, and for those gone earlier that are affected."""
        for part in self._day.present:
            self.seen.add(part, counts.get(part.source, {}))
        pending = [
            part
            for part in self._pending
            if part.state == State.OPEN
            or part in self._day.rewritten
            or not part.marks
            or self.seen.found(part, self._unexplained)
        ]
        self._match_arrivals([part for part in pending if part.state == State.OPEN])
        for state in (State.OPEN, State.EXPIRED):
            self._match_marks([p for p in pending if p.state == state and p not in self._decided])
        moved = [part for part in pending if self._decided.get(part) == Verdict.MOVED]
        left = [part for part in pending if part not in self._decided]
        just_gone = {part for part in left if part.state == State.OPEN}
        doubts = self._compare_gone(just_gone)
        copied = {part for part in just_gone if self._decided.get(part) == Verdict.MOVED}
        just_gone -= copied
        went, arrived = total(just_gone)[0], total(self._unexplained)[0] - total(moved)[0]
        for part in left:
            if part not in self._decided:
                self._decided[part] = (
                    self._day.rewritten.get(part)
                    or self._doubt(part)
                    or doubts.get(part)
                    or _by_size(part, went, arrived)
                )
        if any(
            self._decided[part] not in (Verdict.EXPIRED, Verdict.OUTLIVED) for part in just_gone
        ):
            # The user may remove the very copies that these count on, so they are asked about too.
            self._decided |= dict.fromkeys(copied, Verdict.REPEATED)
        for part, verdict in self._day.rewritten.items():
            if verdict != Verdict.REUSED and self._decided[part] != Verdict.MOVED:
                self._decided[part] = verdict
        return self._decided

    def _match_arrivals(self, gone: Sequence[Part]) -> None:
        """Decide parts that went just as others came with all their rows, and more like them."""
        arrived = self._unexplained
        if self._distinctive or not arrived or not all(part.marks for part in gone):
            return
        enough = total(arrived)[0] >= total(gone)[0]
        if enough and self.seen.chance_of_cover(gone, arrived) < _COINCIDENCE:
            self._decided |= dict.fromkeys(gone, Verdict.MOVED)

    def _match_marks(self, gone: Sequence[Part]) -> None:
        """Decide the parts whose every mark is in other files."""
        whole: dict[Part, Counter[int]] = {}
        holding: set[Part] = set()
        expected: Counter[int] = Counter()
        for part in gone:
            holders = self.holders(part)
            found = self.seen.found(part, holders)
            complete = all(found[mark] >= rows for mark, rows in self._marks[part].items())
            if found and complete and total(holders)[0] >= part.rows:
                whole[part] = found
                holding |= self.seen.sharing(part, holders)
                expected.update(self._marks[part])
        as_often = {m for found in whole.values() for m in found if found[m] == expected[m]}
        self._decide_move(list(whole), holding, len(expected), len(as_often))

    def _doubt(self, part: Part) -> Verdict | None:
        """Any reason to think that files which exist have some of this part's rows."""
        holders = self.holders(part)
        if not part.marks:
            later = self._unexplained if part.state != State.OPEN else holders
            enough = total(other for other in later if other.age >= part.age)[0] >= part.rows
            return Verdict.UNKNOWN if enough and part.state != State.KEPT else None
        marks, found = self._marks[part], self.seen.found(part, holders)
        if not found:
            return None
        as_often = sum(found[mark] == rows for mark, rows in marks.items()) / len(marks)
        if self._repetitive:  # some rows in common are to be expected
            at_once = part.state == State.OPEN and self.seen.found(part, self._unexplained)
            return Verdict.OVERLAPS if as_often >= 1 / 2 or at_once else None
        if self._distinctive or part.state == State.OPEN:
            return Verdict.OVERLAPS
        # Late rows for a day that has expired often look like earlier ones, as when users return.
        # They are in doubt only if most of the old rows are back, or a file has nothing else.
        mostly = as_often == 1 or (as_often >= 3 / 4 and len(found) >= _SUSPICIOUS)
        arrived = self.seen.sharing(part, self._unexplained)
        only_old = any(self.seen.is_within(other, {part}, ENOUGH) for other in arrived)
        return Verdict.OVERLAPS if mostly or only_old else None

    def _compare_gone(self, parts: set[Part]) -> dict[Part, Verdict]:
        """Decide the parts that were copied to others which went with them. Gives those in doubt.

        A compaction's output may have expired too, before a rollup saw the originals go. But these
        files were all there at the last rollup, so rows in common are no sign of that.
        """
        self._match_sums(list(parts), parts)
        if self._distinctive:
            return self._find_copies({part for part in parts if part not in self._decided})
        if all(part in self._day.new for part in self._day.present):  # the whole day has expired
            for part in parts:
                if self._decided.get(part) == Verdict.REPEATED:
                    del self._decided[part]
            return {}
        parts = {part for part in parts if self._decided.get(part) != Verdict.MOVED}
        fits, doubts = operator.eq if self._repetitive else operator.ge, {}
        for part in parts:
            holders, marks = self.holders(part, parts), self._marks[part]
            found = self.seen.found(part, holders)
            if found and all(fits(found[m], marks[m]) for m in self.seen.known(part, holders)):
                doubts[part] = Verdict.REPEATED
        return doubts

    def _find_copies(self, parts: set[Part]) -> dict[Part, Verdict]:
        """As `_compare_gone`, by marks. No file can be searched, so a small one may not show."""
        seen, outputs = self.seen, set()  # of a compaction
        if all(len(seen.sharing(part, parts)) <= 1 for part in parts):
            return {}
        later = {p: {o for o in parts if o.age >= p.age and o != p} for p in parts}
        suspects = {part for part in parts if seen.may_be_within(part, later[part])}
        for part in parts:
            evidence = min(ENOUGH, len(self._marks[part])) or 1
            if seen.is_within(part, later[part], evidence):
                outputs |= seen.sharing(part, later[part])
                newer = {other for other in later[part] if other.age > part.age}
                if seen.is_within(part, newer, evidence):
                    self._decided[part] = Verdict.MOVED
            if len(seen.found(part, {s for s in suspects if part in later[s]})) >= CONVINCING:
                outputs.add(part)
        return {
            part: Verdict.HIDDEN
            for part in suspects
            if seen.unsure(part, copies := outputs & later[part]) or seen.sharing(part, copies)
        }


def _by_size(part: Part, went: int, arrived: int) -> Verdict:
    """With no row in common, only their number tells an overwritten day from late rows."""
    if part.state != State.OPEN or arrived <= 0:
        return Verdict.EXPIRED
    return Verdict.SWAPPED if went / 2 < arrived < went * 2 else Verdict.OUTLIVED
