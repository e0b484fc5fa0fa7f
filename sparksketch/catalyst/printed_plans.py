"""The analysed plan as Spark prints it, which is all that Spark Connect shows of it.

It says which columns are plain distinct counts, also within a view or a DataFrame. Constants and
names are printed with no quotes, so brackets need not match, and a list is cut at its columns' ids.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sparksketch.catalyst.nodes import PASSING, SELECTING
from sparksketch.spark.session import changed_setting

_NODE = re.compile(r"\n([ :]*[+:]- )")
# What would make a string or a name pass for a step, a column's id or a call. Spark prints
# `count(*)` as `count(1)`, so a string like that is not told from the call.
MISLEADING = re.compile(rf"{_NODE.pattern}|#(?=\d)|\((?!1\))")
_UP_TO_AN_ID = re.compile(r"((.*?)#(\d+)L?)(?:, |$)", re.DOTALL)
_CAST = r"(?:(?:try_)?cast\()"
# An operator is printed in brackets, so a bigint that starts like this is that call and no more.
_COUNT = re.compile(rf"{_CAST}?(count\(distinct |approx_count_distinct\(|count\().*L$", re.DOTALL)
_RENAMED = re.compile(rf"{_CAST}*(.*?)#(\d+)L(?: as bigint\))* AS ", re.DOTALL)
_OF_VALUES = r"count\(distinct |collect_set\("
# Spark's aggregates other than `count`, since a printed call does not show its kind.
_OTHER_AGGREGATES = (
    r"(try_)?(sum|avg)|mean|product|(min|max)(_by)?|(any|first|last)(_value)?|some|every|median"
    r"|mode|(bit|bool)_(and|or|xor)|count_(if|min_sketch)|corr|kurtosis|skewness|variance|listagg"
    r"|(approx_|collect_|covar_|histogram_|percentile|regr_|std|var_|\w+_agg)\w*"
)
_NOT_A_COUNT_OF_ROWS = rf"\(distinct |\b({_OTHER_AGGREGATES})\("


class _Item(NamedTuple):
    """One item of a step's list of columns, such as `count(distinct u#1) AS n#2L`."""

    id: str
    text: str  # empty for a column that is only passed on


@dataclass
class _Step:
    line: str
    depth: int
    inputs: list[_Step] = field(default_factory=list)

    @property
    def name(self) -> str:
        return re.split(r"\W", self.line, maxsplit=1)[0]

    @property
    def calls(self) -> str:
        """Its line without the aliases, which may look like calls."""
        return re.sub(r" AS [^#]*#\d+", "", self.line)

    @cached_property
    def ids_below(self) -> set[str]:
        """The ids of the columns that its inputs, and theirs, mention."""
        own = (re.findall(r"#(\d+)", step.line) for step in self.inputs)
        return set().union(*own, *(step.ids_below for step in self.inputs))

    @cached_property
    def lists(self) -> tuple[str, str]:
        """Its list of keys, which only a grouped Aggregate has, and its list of columns."""
        inside = self.line.partition("[")[2].rpartition("]")[0]
        keys, between, items = inside.partition("], [")
        has_new_ids = not self.ids_below.issuperset(re.findall(r" AS [^#]*#(\d+)", keys))
        is_grouped = self.name == "Aggregate" and between and not has_new_ids
        return (keys, items) if is_grouped else ("", inside)


def _masked(plan: str, texts: Iterable[str]) -> str:
    """Replace what is misleading in these texts, wherever the plan has one of them whole.

    A whole text stands between separators. It is looked up by its length, so that a long `IN`
    list does not cost a pass over the plan for each value.
    """
    misleading = set(filter(MISLEADING.search, texts))
    lengths = sorted(set(map(len, misleading)), reverse=True)
    pieces, done = [], 0
    for before in re.finditer(r"[\[( ,]", plan):
        start = before.end()
        ends = (start + n for n in lengths if plan.startswith(("]", ")", " ", ",", "#"), start + n))
        if start >= done and (end := next((e for e in ends if plan[start:e] in misleading), 0)):
            pieces += [plan[done:start], MISLEADING.sub("_", plan[start:end])]
            done = end
    return "".join([*pieces, plan[done:]])


class PrintedPlan:
    """A Spark Connect DataFrame's plan. `texts` are the strings and names known to be in it."""

    def __init__(self, frame: Any, *, texts: Iterable[str]) -> None:
        renamed = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
        with (
            changed_setting(frame.sparkSession, "spark.sql.debug.maxToStringFields", 100_000),
            changed_setting(frame.sparkSession, "spark.sql.maxPlanStringLength", 1 << 30),
        ):
            text = renamed._explain_string(mode="extended")
        analysed = text.partition("== Analyzed Logical Plan ==\n")[2]
        self._text = _masked(analysed.rpartition("\n== Optimized Logical Plan ==")[0], texts)
        first, *rest = _NODE.split(self._text)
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
        found = self._counts(top := self._steps[0])
        output = re.findall(r" AS c(\d+)#(\d+)L(?:, |\]$)", top.line)
        return {int(place): found[column] for place, column in output if column in found}

    def _counts(self, step: _Step) -> dict[str, bool]:
        """Map the id of each plain count, up to this step, to whether it is exact."""
        if step.name == "Aggregate":
            calls = {item.id: _COUNT.match(item.text) for item in self._items(step)}
            return {
                column: call[1].startswith("count")
                for column, call in calls.items()
                if call and (call[1] != "count(" or self._counts_distinct_rows(step))
            }
        if step.name in ("Union", "CTERelationRef"):
            sides = [(self._output(side), self._counts(side)) for side in self._sources(step)]
            columns = self._output(step)
            if any(len(output) != len(columns) for output, _ in sides):
                return {}  # a list was misread, so its places mean nothing
            return {
                column: all(counts[output[place]] for output, counts in sides)
                for place, column in enumerate(columns)
                if all(output[place] in counts for output, counts in sides)
            }
        if step.name not in (*PASSING, *SELECTING):
            return {}
        found = {name: exact for s in step.inputs for name, exact in self._counts(s).items()}
        for item in self._items(step) if step.name == "Project" and found else ():
            old = _RENAMED.match(item.text)
            if old and old[2] in found and self._is_name(old[1]):  # unlike `-n`
                found[item.id] = found[old[2]]
        return found

    def _output(self, step: _Step) -> list[str]:
        """Return the ids of a step's columns, as its line or those of its inputs list them."""
        if step.name in ("Project", "Aggregate", "CTERelationRef"):
            return [item.id for item in self._items(step)]
        if step.name == "Range":  # its one column is not printed, so an id is made up
            return [f"of range {id(step)}"]
        if step.name == "Join" and not re.match("Join Left(Semi|Anti)", step.line):
            return [column for side in step.inputs for column in self._output(side)]
        if not step.inputs:
            return re.findall(r"#(\d+)", step.line)
        return self._output(step.inputs[-(step.name == "WithCTE")])

    def _items(self, step: _Step) -> Iterator[_Item]:
        """Cut a step's list. An item ends in an alias with a new id, or is an input's column."""
        (_, listed), start = step.lists, 0
        for piece in _UP_TO_AN_ID.finditer(listed):
            _, before, column = piece.groups()
            is_alias = " AS " in listed[start : piece.end()] and column not in step.ids_below
            is_column = piece.start() == start and ("(" not in before or self._is_name(before))
            if is_alias or is_column:
                yield _Item(column, listed[start : piece.end(1)] if is_alias else "")
                start = piece.end()

    def _is_name(self, text: str) -> bool:
        """Say whether an alias or a table gives a column this name."""
        in_table = re.compile(rf"[\[,] ?{re.escape(text)}#")
        tables = (step.line for step in self._steps if not step.inputs)
        return f" AS {text}#" in self._text or any(map(in_table.search, tables))

    def _sources(self, step: _Step) -> list[_Step]:
        if step.name != "CTERelationRef":
            return step.inputs
        definition = step.line.partition(",")[0].replace("Ref", "Def") + ","
        tables = (s.inputs for s in self._steps if s.line.startswith(definition))
        return next(tables, [_Step("", 0)])

    def _counts_distinct_rows(self, step: _Step) -> bool:
        if step.name != "Aggregate" or "count(" not in step.line or not step.inputs:
            return False
        below = step.inputs[0]
        while below.name in (*SELECTING, "CTERelationRef") and self._sources(below):
            below = self._sources(below)[-1]
        return self._has_distinct_rows(below) and not re.search(_NOT_A_COUNT_OF_ROWS, step.calls)

    def _has_distinct_rows(self, step: _Step) -> bool:
        """Say whether a step only drops repeated rows."""
        if step.name == "Aggregate":
            keys, items = step.lists
            used = set(re.findall(r"#(\d+)", items)) & step.ids_below
            has_calls = re.search(rf"{_NOT_A_COUNT_OF_ROWS}|\bcount\(", step.calls)
            return bool(keys) and not has_calls and used <= set(re.findall(r"#(\d+)", keys))
        if step.name == "Deduplicate":  # its line lists its keys, which must be all its columns
            return len(set(self._output(step))) <= len(set(re.findall(r"#(\d+)", step.line)))
        return bool(re.match(r"Distinct|(Intersect|Except)(?! All)", step.line))
