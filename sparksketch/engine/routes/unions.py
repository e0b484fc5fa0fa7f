"""Reading a file once for all the sides of a union that read it.

    SELECT u FROM t WHERE a > 50 UNION ALL SELECT u FROM t WHERE c = 'x'

becomes one read of the rows where `a > 50 OR c = 'x'`, which are then sent through both sides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparksketch.expressions.steps import Keep, Side, Step, Union, columns_needed
from sparksketch.expressions.tree import Call, Field, all_of, can_fail
from sparksketch.parquet.scan import File, Read, Scan

_OUTPUT = "\0{}"  # the name of a side's output, which no stored column has


def reading_files_once(scan: Scan) -> Scan:
    """Return a scan of the same rows, with one read of each file where that saves work."""
    if len(scan.spec.reads) < 2:
        return scan
    mentions: dict[str, list[File]] = defaultdict(list)
    for file in scan.files:
        mentions[file.uri].append(file)
    reads, files = list(scan.spec.reads), []
    merged: dict[tuple[int, ...], int | None] = {}  # the new read for each set of old ones
    for first, *others in mentions.values():
        numbers = tuple(file.read for file in (first, *others))
        if numbers not in merged:
            read = _merged([reads[number] for number in numbers])
            merged[numbers] = len(reads) if read else None
            reads += filter(None, [read])
        number = merged[numbers]
        is_alike = all(_facts(file) == _facts(first) for file in others)
        files += [first._replace(read=number)] if is_alike and number else [first, *others]
    return replace(scan, files=files, spec=replace(scan.spec, reads=reads))


def _facts(file: File) -> tuple[Any, ...]:
    return file.size, file.modified, file.deletions, file.is_immutable, dict(file.constants)


def _merged(reads: Sequence[Read]) -> Read | None:
    """Join reads of one file into one, unless they would read it differently, or gain nothing."""
    stored = {name: kind for read in reads for name, kind in read.stored.items()}
    if len(reads) < 2 or any(read.mapping is not reads[0].mapping for read in reads):
        return None
    if any(stored[name] != kind for read in reads for name, kind in read.stored.items()):
        return None
    filters = [read.first_filters for read in reads]
    later = [
        columns_needed(read.steps[len(first) :], read.outputs.values()) & stored.keys()
        for read, first in zip(reads, filters, strict=True)
    ]
    conditions = [[part for step in first for part in step.expressions] for first in filters]
    if any(names != later[0] for names in later) and any(conditions):
        return None  # one side's columns would be read for another's rows
    if any(can_fail(part) for parts in conditions for part in parts):
        return None
    sides = [Side(r.steps, {_OUTPUT.format(n): e for n, e in r.outputs.items()}) for r in reads]
    either = Keep(Call("or", tuple(filter(None, map(all_of, conditions)))), is_optional=True)
    outputs = {name: Field(_OUTPUT.format(name)) for name in reads[0].outputs}
    steps: list[Step] = [*[either] * all(conditions), Union(sides)]
    return Read(stored, outputs, steps, reads[0].mapping, mentions=len(reads))
