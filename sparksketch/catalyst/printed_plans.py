"""The analysed plan as Spark prints it, which is all that Spark Connect shows of it.

It says which columns are plain distinct counts, also within a view or a DataFrame. Constants are
printed with no quotes, so one with a lone bracket can hide a count. No value depends on this.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sparksketch.spark.session import changed_setting

_NODE = re.compile(r"\n([ :]*[+:]- )")
_COUNT = re.compile(r"(?:\[|, )(?:cast\()?(count\(distinct |approx_count_distinct\(|count\()")
_OF_VALUES = r"count\(distinct |collect_set\("
_ALIAS = r" AS (.*?#\d+L)(?=[,\]])"
_NOT_A_COUNT_OF_ROWS = r"\(distinct |\b(sum|avg|min|max|first|last|median|(approx|collect)_\w+)\("
_LABELS = ("SubqueryAlias", "View", "ResolvedHint", "Project", "Filter", "CTERelationDef")


@dataclass
class _Step:
    line: str
    depth: int
    inputs: list[_Step] = field(default_factory=list)

    @property
    def name(self) -> str:
        return re.split(r"\W", self.line, maxsplit=1)[0]

    @property
    def output(self) -> list[str]:
        """Its columns, as `name#id`, if its line or that of its one input lists them."""
        if self.name not in ("Project", "Aggregate", "CTERelationRef"):
            return self.inputs[-(self.name == "WithCTE")].output if self.inputs else []
        start = self.line.find("[")
        if self.name == "Aggregate":
            start = self.line.find("[", _after_bracket(self.line, start))
        items, item, depth = [], "", 0
        for part in self.line[start + 1 : _after_bracket(self.line, start) - 1].split(", "):
            item, depth = f"{item}, {part}", depth + sum(map(_nesting, part))
            if not depth and re.search(r"#\d+L?$", part):
                items.append(item[2:].rpartition(" AS ")[2])
                item = ""
        return items


def _nesting(character: str) -> int:
    return (character in "([") - (character in ")]")


def _after_bracket(line: str, opening: int) -> int:
    depth = 0
    for at in range(opening, len(line)):
        if not (depth := depth + _nesting(line[at])):
            return at + 1
    return len(line)


class PrintedPlan:
    """A Spark Connect DataFrame's plan. `passing` names the steps that pass on their rows."""

    def __init__(self, frame: Any, passing: Collection[str]) -> None:
        self._passing, self._width = passing, len(frame.columns)
        renamed = frame.toDF(*(f"c{place}" for place in range(self._width)))
        with changed_setting(frame.sparkSession, "spark.sql.debug.maxToStringFields", 100_000):
            text = renamed._explain_string(mode="extended")
        text = text.partition("== Analyzed Logical Plan ==\n")[2].partition("\n== Optimized")[0]
        first, *rest = _NODE.split(text)
        self._steps = [_Step(first[first.find("\nProject [") + 1 :], 0)]
        for indent, line in zip(rest[::2], rest[1::2], strict=True):
            step = _Step(line, len(indent) // 3)
            above = next(s for s in reversed(self._steps) if s.depth < step.depth)
            above.inputs += [step] if above.depth == step.depth - 1 else []  # else a subquery
            self._steps.append(step)

    def has_count_in(self, tables: Collection[str]) -> bool:
        """Say whether a view, or a table of one of these names, may have a distinct count in it."""
        depth = None
        counts_rows = any(map(self._counts_distinct_rows, self._steps))
        for step in self._steps:
            depth = None if depth is not None and step.depth <= depth else depth
            if depth is not None and (counts_rows or re.search(_OF_VALUES, step.line)):
                return True
            if depth is None and (step.name == "View" or any(t in step.line for t in tables)):
                depth = step.depth
        return False

    def plain_counts(self) -> dict[int, bool]:
        """Map the place of each column that is a plain distinct count to whether it is exact."""
        found = self._counts(self._steps[0])
        places = {column.partition("#")[0]: is_exact for column, is_exact in found.items()}
        own = {column.partition("#")[0] for column in self._steps[0].output if column in found}
        return {i: places[f"c{i}"] for i in range(self._width) if f"c{i}" in own}

    def _counts(self, step: _Step) -> dict[str, bool]:
        if step.name == "Aggregate":
            return dict(self._defined(step))
        if step.name in ("Union", "CTERelationRef"):
            sides = [(side.output, self._counts(side)) for side in self._sources(step)]
            return {
                column: all(counts[output[place]] for output, counts in sides)
                for place, column in enumerate(step.output)
                if all(output[place:] and output[place] in counts for output, counts in sides)
            }
        if step.name not in (*self._passing, *_LABELS):
            return {}
        found = {name: exact for s in step.inputs for name, exact in self._counts(s).items()}
        for name, is_exact in list(found.items()) if step.name == "Project" else ():
            same = rf"(?:\[|, )(?:{re.escape(name)}|cast\({re.escape(name)} as bigint\))"
            found |= dict.fromkeys(re.findall(same + _ALIAS, step.line), is_exact)
        return found

    def _sources(self, step: _Step) -> list[_Step]:
        if step.name != "CTERelationRef":
            return step.inputs
        definition = step.line.partition(",")[0].replace("Ref", "Def") + ","
        is_recursive = any(s.name == "UnionLoop" for s in self._steps)
        return [s for s in self._steps if s.line.startswith(definition) and not is_recursive] or [
            _Step("", 0)
        ]

    def _counts_distinct_rows(self, step: _Step) -> bool:
        if step.name != "Aggregate" or "count(" not in step.line or not step.inputs:
            return False
        below = step.inputs[0]
        while below.name in (*_LABELS, "CTERelationRef") and self._sources(below):
            below = self._sources(below)[0]
        has_calls = re.search(rf"{_NOT_A_COUNT_OF_ROWS}|count\(", below.line)
        is_distinct = re.match(r"Distinct|Deduplicate|(Intersect|Except)(?! All)", below.line)
        is_keys_only = below.name == "Aggregate" and not has_calls
        return bool(is_distinct or is_keys_only) and not re.search(_NOT_A_COUNT_OF_ROWS, step.line)

    def _defined(self, step: _Step) -> Iterator[tuple[str, bool]]:
        line = step.line
        for call in _COUNT.finditer(line):
            end = _after_bracket(line, line.index("(", call.start(1)))
            if line.startswith(" FILTER (", end):
                end = _after_bracket(line, line.index("(", end))
            alias = re.match(r" as bigint\)" * ("cast(" in call[0]) + _ALIAS, line[end:])
            if alias and (call[1] != "count(" or self._counts_distinct_rows(step)):
                yield alias[1], call[1].startswith("count")
