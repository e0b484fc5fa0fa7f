"""From a ledger and the input as it is now, to the next ledger. This needs no Spark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from sparksketch.errors import SketchError
from sparksketch.store.answers import Question, ask, matches, read_before
from sparksketch.store.batches import repeated_by
from sparksketch.store.context import Context, Input, Stamp
from sparksketch.store.days import has_day
from sparksketch.store.ledger import BATCH, Ledger, Part, Source, State, total, unpack_marks
from sparksketch.store.names import is_hidden
from sparksketch.store.review import Counts, Day, Review, Verdict
from sparksketch.store.rewrites import carried_over, rewritten
from sparksketch.store.table_log import Fate, TableLog

RECENT_MILLIS = 10_000  # clocks of file systems tick as slowly as every 2 s, and may lag ours


class Update:
    """One rollup's changes to the ledger. Call `from_files` or `from_batch`, once."""

    def __init__(self, ledger: Ledger, context: Context) -> None:
        self._context = context
        self._before = ledger.sources
        self.sources = dict(ledger.sources)
        self.days: dict[int, list[Part]] = defaultdict(list)
        for part in ledger.parts:
            self.days[part.day].append(part)
        self.incoming: list[Source] = []  # new or changed
        self.refreshed: list[Source] = []  # unchanged, but read again
        self.added: list[Part] = []  # of both
        self.dropped: list[Part] = []  # their sketches must leave the data files
        self.used: set[str] = set()  # the `replace` patterns that decided something
        self._next_id = max(self.sources, default=0) + 1

    @property
    def ledger(self) -> Ledger:
        """The result. A source that is gone and has no parts is left out."""
        parts = [part for day in sorted(self.days) for part in self.days[day]]
        needed = {part.source for part in parts}
        sources = {s.id: s for s in self.sources.values() if s.id in needed or not s.gone}
        return Ledger(sources, parts)

    @property
    def changed(self) -> bool:
        """Whether there is anything to commit."""
        went = any(self.sources[s.id].gone != s.gone for s in self._before.values())
        return went or bool(self.incoming or self.refreshed or self.dropped)

    @property
    def replaced(self) -> list[str]:
        """The files and batches whose rows, or some of them, were taken out."""
        again = {source.name for source in self.refreshed}
        counted = {part.source for part in self.dropped if part.state != State.SKIPPED}
        sources = [self._before[number] for number in counted & self._before.keys()]
        return sorted({source.label for source in sources if source.name not in again})

    @property
    def repeats_batch(self) -> bool:
        """Whether this is a batch with just the rows that it had before."""

        def content(parts: Iterable[Part]) -> set[tuple[object, ...]]:
            sources = self.sources
            return {
                (sources[p.source].name, sources[p.source].measures, p.day, p.sums) for p in parts
            }

        is_batch = any(source.batch for source in self.incoming)
        return is_batch and bool(self.added) and content(self.added) == content(self.dropped)

    def new_source(self, name: str, stamp: Stamp, batch: str | None = None) -> Source:
        """Enter a source that is about to be read."""
        recent = not batch and stamp.modified > self._context.started - RECENT_MILLIS
        table = self._context.table
        source = Source(
            self._next_id,
            name,
            batch=batch,
            measures=self._context.measures,
            recent=recent,
            table=table.name if table else None,
            version=table.history.version if table else None,
            **stamp._asdict(),
        )
        self.sources[source.id] = source
        self._next_id += 1
        return source

    def from_batch(self, batch: str, sources: Sequence[Source], parts: Sequence[Part]) -> None:
        """Put a batch's rows in the place of an earlier load of that name."""
        self.incoming = list(sources)
        earlier = {s.id for s in self.sources.values() if s.batch == batch}
        earlier -= {source.id for source in sources}
        self._mark_gone(earlier)
        self._drop([p for day in self.days.values() for p in day if p.source in earlier])
        self._clear_rebuilt_days()
        for part in sorted(self._add(parts)):
            self._refuse_repeat(part)

    def _refuse_repeat(self, part: Part) -> None:
        """A cached or checkpointed DataFrame may not tell which files it came from."""
        counted = [p for p in self.days[part.day] if p.state != State.SKIPPED]
        files = [p for p in counted if not self.sources[p.source].batch]
        repeated = repeated_by(part, files) if files and part.state == State.OPEN else []
        for name in sorted(self.sources[other.source].name for other in repeated):
            if not matches(self._context.answers.keep, name, part.day):
                raise read_before(name)
        if repeated:
            self._keep(part)

    def from_files(self, listing: Mapping[str, Stamp], files: Input) -> None:
        """Read what is new or changed, and settle what became of the files that are gone."""
        known = {s.name: s for s in self.sources.values() if not s.gone and not s.batch}
        unchanged = {n for n, s in known.items() if listing.get(n) == Stamp.of(s)}
        unchanged -= self._changed_unseen([known[name] for name in sorted(unchanged)], files)
        vanished = self._vanished(listing, files)
        elsewhere = {s.id for n, s in known.items() if n not in listing and n not in vanished}
        self._clear_rebuilt_days(sparing=elsewhere)
        for name, stamp in sorted(listing.items()):
            if name not in unchanged:
                self.incoming.append(self.new_source(name, stamp))
            elif self._is_stale(known[name].id):
                self.refreshed.append(self.new_source(name, stamp))
        read = self.incoming + self.refreshed
        successors = self._find_gone(vanished, read)
        new = self._add(files.read(read) if read else [])
        self._settle(new, successors, listing, files)

    def _is_stale(self, source: int) -> bool:
        return self.sources[source].stale or self.sources[source].measures < self._context.measures

    def _changed_unseen(self, sources: Sequence[Source], files: Input) -> set[str]:
        """Check the rows of files whose size and time may be those of an earlier version."""
        recent = [source for source in sources if source.recent]
        if not recent:
            return set()
        for source in recent:
            if source.modified <= self._context.started - RECENT_MILLIS:
                self.sources[source.id] = source._replace(recent=False)
        return {self.sources[n].name for n in self._differing(recent, files.search(recent, ()))}

    def _differing(self, sources: Sequence[Source], found: Iterable[Part]) -> set[int]:
        """The sources whose rows, as just found, are not those in the ledger."""
        ids = {source.id for source in sources}
        stored = {
            (p.source, p.day, p.sums) for d in self.days.values() for p in d if p.source in ids
        }
        return {source for source, _, _ in stored ^ {(p.source, p.day, p.sums) for p in found}}

    def _clear_rebuilt_days(self, sparing: Collection[int] = ()) -> None:
        """Spared are files that exist outside the listing: they would not be read in again."""
        cleared = [
            part
            for day, parts in self.days.items()
            for part in parts
            if day in self._context.rebuild
            and (part.source not in sparing or part.state == State.SKIPPED)
        ]
        self._drop(cleared)
        for part in cleared:
            self.sources[part.source] = self.sources[part.source]._replace(stale=True)

    def _vanished(self, listing: Collection[str], files: Input) -> set[str]:
        """The files that no longer exist. One whose name is hidden cannot be sought."""
        names = {source.name for source in self.sources.values() if not source.gone}
        unlisted = {name for name in names if name not in listing and not name.startswith(BATCH)}
        table = self._context.table
        owned = {source.name for source in self.sources.values() if table and table.owns(source)}
        sought = sorted(name for name in unlisted - owned if not is_hidden(name))
        return unlisted.difference(files.existing(sought) if sought else ())

    def _find_gone(self, vanished: Collection[str], read: Sequence[Source]) -> dict[int, set[int]]:
        """Mark the sources that are gone. Gives the successors of each: any read in its place."""
        newer = {source.name: source.id for source in read}
        older = [s for s in self.sources.values() if not s.gone and s.id != newer.get(s.name)]
        successors = {s.id: {newer[s.name]} for s in older if s.name in newer}
        successors |= {s.id: set() for s in older if s.name in vanished}
        # A batch's rows that cannot be traced to one of its files may be from any of them.
        untraced = {s.batch: s.id for s in self.sources.values() if s.name.startswith(BATCH)}
        for source in [s for s in older if s.id in successors and s.batch in untraced]:
            successors.setdefault(untraced[source.batch], set()).update(successors[source.id])
        self._mark_gone(successors)
        return successors

    def _mark_gone(self, sources: Iterable[int]) -> None:
        for source in sources:
            self.sources[source] = self.sources[source]._replace(gone=True)

    def _add(self, parts: Iterable[Part]) -> set[Part]:
        for part in parts:
            modified = self.sources[part.source].modified
            part = part._replace(generation=self._context.generation, modified=modified)
            if has_day(self._context.forgotten, part.day):
                part = part._replace(marks=b"", state=State.SKIPPED)
            self.days[part.day].append(part)
            self.added.append(part)
        return set(self.added)

    def _drop(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self.days[part.day].remove(part)
            self.dropped.append(part)

    def _set_state(self, part: Part, state: State) -> None:
        parts = self.days[part.day]
        parts[parts.index(part)] = part._replace(state=state)

    def _settle(
        self,
        new: set[Part],
        successors: Mapping[int, set[int]],
        listing: Collection[str],
        files: Input,
    ) -> None:
        days_of: dict[int, set[int]] = defaultdict(set)
        for part in (*self.dropped, *(p for parts in self.days.values() for p in parts)):
            days_of[part.source].add(part.day)
        days = {part.day for part in new}.union(*(days_of[source] for source in successors))
        for day in days:
            self._carry_over(day, new, successors)
        table, reviews = self._context.table, {}
        questions = self._follow(table, days, new) if table else []
        for day in days:
            parts = self.days[day]
            if has_day(self._context.forgotten, day):
                self._drop([part for part in parts if self.sources[part.source].gone])
                continue
            self._expose_batches(day, successors)
            gone = [p for p in parts if self.sources[p.source].gone or self.sources[p.source].batch]
            if gone:
                present = [part for part in parts if self._is_counted_file(part)]
                arrived = new.intersection(present)
                changed = rewritten(gone, arrived, self.sources, successors, days_of)
                reviews[day] = Review(Day(gone, present, arrived, changed))
        counts = self._search(reviews.values(), listing, files)
        for day, review in reviews.items():
            questions += self._apply(review, counts[day], new)
        if questions:
            raise ask(questions)

    def _follow(self, table: TableLog, days: Iterable[int], new: set[Part]) -> list[Question]:
        """Settle what the log can. Rows that came after a day was removed are left to a review."""
        answers, questions = self._context.answers, []
        for settled in table.settled({d: self.days[d] for d in days}, self.sources, new):
            if settled.fate == Fate.CORRECTED:
                self._drop(settled.gone)
                if total(settled.gone) == total(settled.arrived):
                    new.difference_update(settled.arrived)
                continue
            for part in () if settled.arrived else settled.gone:
                name = self.sources[part.source].name
                replacing = [p for p in answers.replace if matches([p], name, part.day)]
                if settled.fate == Fate.REMOVED or matches(answers.keep, name, part.day):
                    self._set_state(part, State.EXPIRED)
                elif replacing:
                    self.used.update(replacing)
                    self._drop([part])
                else:
                    self._set_state(part, State.EXPIRED)  # so that no review asks too
                    questions.append(Question(name, part, Verdict.EMPTIED))
        return questions

    def _is_counted_file(self, part: Part) -> bool:
        source = self.sources[part.source]
        return not source.gone and not source.batch and part.state != State.SKIPPED

    def _expose_batches(self, day: int, successors: Collection[int]) -> None:
        """Any new file may have a batch's rows, so they are compared like those of expired files.

        When one of the files that the batch is known to have read changes, they have just gone.
        """
        for part in list(self.days[day]):
            source = self.sources[part.source]
            if source.batch and part.state in (State.OPEN, State.EXPIRED):
                if not source.gone:
                    self._set_state(part, State.EXPIRED)
                elif source.id in successors and not self._before[source.id].gone:
                    self._set_state(part, State.OPEN)

    def _carry_over(self, day: int, new: set[Part], successors: Collection[int]) -> None:
        """Where new parts have just the rows of earlier ones, what was decided of those holds."""
        parts = self.days[day]
        for olds, copies in carried_over(parts, new, self.sources, successors):
            self._drop([old for old in olds if self.sources[old.source].gone])
            for part in copies:
                new.remove(part)
                carried = part._replace(generation=olds[0].generation, modified=olds[0].modified)
                parts[parts.index(part)] = carried
                if olds[0].state == State.SKIPPED:
                    self._skip(carried)

    def _skip(self, part: Part) -> None:
        self._set_state(part, State.SKIPPED)
        self.dropped.append(part)

    def _search(
        self, reviews: Iterable[Review], listing: Collection[str], files: Input
    ) -> Mapping[int, Counts]:
        """For each day, the marks that its review wants counted, from one pass over the files."""
        ids: set[int] = set()
        marks: set[int] = set()
        for review in reviews:
            more_ids, more_marks = review.search()
            ids |= more_ids
            marks |= more_marks
        sources = [self.sources[n] for n in sorted(ids) if self.sources[n].name in listing]
        found = files.search(sources, marks) if sources else []
        if changed := self._differing(sources, found):
            name = self.sources[min(changed)].name
            raise SketchError(
                f"{name} has changed since it was read, though its size and time have not; run "
                "again, after touching it if this persists. The store is unchanged"
            )
        counts: dict[int, dict[int, Mapping[int, int]]] = defaultdict(dict)
        for part in found:
            counts[part.day][part.source] = unpack_marks(part.marks)
        return counts

    def _apply(self, review: Review, counts: Counts, new: set[Part]) -> list[Question]:
        """Act on a day's verdicts and the user's answers. Gives what is still in doubt."""
        answers, questions = self._context.answers, []
        skipped: set[Part] = set()
        for part, verdict in review.verdicts(counts).items():
            name = self.sources[part.source].name
            replacing = [p for p in answers.replace if matches([p], name, part.day)]
            copies = self._named_by_skip(review, part, new)
            if verdict == Verdict.MOVED or (replacing and verdict != Verdict.EXPIRED):
                self.used.update(replacing)
                self._drop([part])
            elif verdict in (Verdict.EXPIRED, Verdict.OUTLIVED):
                if part.state == State.OPEN:
                    self._set_state(part, State.EXPIRED)
            elif copies and not self._would_lose_rows(review, part, verdict, copies):
                skipped |= copies
                self._keep(part)
            elif matches(answers.keep, name, part.day):
                self._keep(part)
            elif copies:
                questions.append(Question(name, part, Verdict.MIXED))
            elif verdict == Verdict.CORRECTED:
                self._drop([part])
            else:
                questions.append(Question(name, part, verdict))
        for part in skipped:
            self._skip(part)
        return questions

    def _named_by_skip(self, review: Review, part: Part, new: set[Part]) -> set[Part]:
        """The parts that the user says have nothing but some of this one's rows."""
        if not (patterns := self._context.answers.skip):
            return set()
        holders = review.holders(part)
        suspects = (holders & new) | review.seen.sharing(part, holders)
        return {p for p in suspects if matches(patterns, self.sources[p.source].name, p.day)}

    def _would_lose_rows(
        self, review: Review, part: Part, verdict: Verdict, copies: Iterable[Part]
    ) -> bool:
        """Whether this file was overwritten with new rows too, which a skip must not hide."""
        source = self.sources[part.source]
        in_place = any(self.sources[copy.source].name == source.name for copy in copies)
        has_more = part in review.rewritten and verdict != Verdict.TRIMMED
        return in_place and has_more and not source.batch

    def _keep(self, part: Part) -> None:
        if part.state != State.SKIPPED:
            self._set_state(part, State.KEPT)
