"""A query's text as the steps that Catalyst would make of it, as far as the text tells.

A clause that is not known here becomes a step that the rules do not know either, so every count
that goes into it stays exact.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sparksketch.errors import SketchError
from sparksketch.rewrite.counting.related import Counted
from sparksketch.rewrite.text.expressions import (
    ANY_NAME,
    UNKNOWN_COLUMNS,
    Scope,
    Table,
    TextNode,
    any_of,
    call,
    spelling,
    unclear,
)

MOST_STEPS = 2000  # with each WITH table standing wherever it is used
# Beside an exact DISTINCT, Spark would build one sketch for each of that aggregate's values.
BESIDE_DISTINCT = "it is beside a DISTINCT that is left to Spark"
_READ_FIRST = {"with_", "hint", "from_", "joins", "laterals", "where", "group", "expressions"}
_READ_FIRST |= {"this", "expression", "alias"}
_STEP_OF_CLAUSE = {"having": "Filter", "order": "Sort", "limit": "GlobalLimit", "offset": "Offset"}
_STEP_OF_CLAUSE |= {"distinct": "Distinct"}
_GENERATORS = {"inline", "stack", "jsontuple"}  # that SQLGlot may know as plain functions
_SEEDED = {"rand", "random", "randn", "uuid", "shuffle", "uniform", "randstr"}
_WithTables = Mapping[str, "_WithTable"]


@dataclass(frozen=True)
class _WithTable:
    tree: Any
    earlier: _WithTables


@dataclass
class TextCount:
    """A `count(DISTINCT …)` of one SELECT, wherever that repeats it."""

    node: TextNode
    counted: Counted
    calls: list[Any] = field(default_factory=list)  # SQLGlot's, without any FILTER


class Reader:
    """Reads one query. It raises SketchError if it cannot tell how the counts are used."""

    def __init__(self, text: str) -> None:
        self.counts: dict[tuple[int, str], TextCount] = {}
        self.other_counts: list[Counted] = []  # in spellings that are never estimated
        self._steps = 0
        try:
            (tree,) = filter(None, sqlglot.parse(text, "spark"))
            for node in tree.walk():
                _refuse_doubt(node)
                if node.is_string and text[node.meta.get("start", 0)] == '"':
                    node.meta["is_double_quoted"] = True
            self.names_of_counts = _names_of_counts(tree)
            self.name_positions = {
                name.meta.get("start", -1) for name in tree.find_all(exp.Identifier)
            }
            self.plan = self._query({}, tree, Scope(read_query=partial(self._query, {})))
        except SketchError:
            raise
        except (SqlglotError, ValueError, RecursionError):
            raise SketchError("SQLGlot cannot parse it") from None

    def _step(self, name: str, inputs: Sequence[TextNode], **fields: list[TextNode]) -> TextNode:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise SketchError(f"it has over {MOST_STEPS:,} steps")
        output = fields.pop("output", inputs[0].output if inputs else [])
        expressions = [expression for found in fields.values() for expression in found]
        every = {**fields, "children": list(inputs), "expressions": expressions, "output": output}
        return TextNode(name, every)

    def _query(self, tables: _WithTables, tree: Any, around: Scope) -> TextNode:
        for table in tree.ctes if isinstance(tree, exp.Query) else ():
            tables = {**tables, table.alias.lower(): _WithTable(table, tables)}
        scope = replace(around, tables=(), items=(), read_query=partial(self._query, tables))
        if isinstance(tree, exp.Select):
            return self._select(tables, tree, scope)
        if isinstance(tree, exp.Subquery):
            plan = self._query(tables, tree.this, around)
        elif isinstance(tree, exp.SetOperation):
            sides = [self._query(tables, side, around) for side in (tree.left, tree.right)]
            is_aligned = len({len(s.output) for s in sides}) == 1 and all(map(is_listed, sides))
            is_union = isinstance(tree, exp.Union) and is_aligned
            output = [replace(c, label=c.label or ANY_NAME) for c in sides[0].output]
            plan = self._step("Union" if is_union else tree.key.title(), sides, output=output)
        elif isinstance(tree, exp.Values):
            return self._step("Generate", [], values=[scope.read(tree)], output=[_unknown("")])
        else:
            raise SketchError("SQLGlot does not read it as a query")
        return self._clauses(tree, plan, replace(scope, items=plan.output))

    def _select(self, tables: _WithTables, tree: Any, scope: Scope) -> TextNode:
        plan = self._step("OneRowRelation", [])
        for clause in _from_clauses(tree):
            plan, scope = self._joined(tables, clause, plan, scope)
        if where := tree.args.get("where"):
            plan = self._step("Filter", [plan], condition=[scope.read(where)])
        step = TextNode("Aggregate")  # filled in below, since its counts refer to it
        scope = replace(scope, read_count=partial(self._count, tree, step, plan))
        for item in tree.expressions:
            scope = replace(scope, items=[*scope.items, *_items(tree, item, scope)])
        # The clauses above may use the input's columns too.
        items = [*scope.items, *scope.star()]
        output = [item.as_column() for item in scope.items]
        if tree.args.get("group") or any(item.find(exp.AggFunc) for item in tree.expressions):
            fields = {"groupingExpressions": _keys(tree, scope), "aggregateExpressions": items}
        else:
            step.name, fields = "Project", {"projectList": items}
        step.fields = self._step(step.name, [plan], output=output, **fields).fields
        step.is_repeatable = all(item.unaliased.is_column for item in scope.items)
        words = re.findall(r"\w+", hint.sql().lower()) if (hint := tree.args.get("hint")) else []
        hinted = [column for word in words for column in scope.candidates([word])]
        plan = self._clauses(tree, self._step("ResolvedHint", [step], columns=hinted), scope)
        return self._step("seeded draw", [plan]) if _draws_by_seed(tree) else plan

    def _clauses(self, tree: Any, plan: TextNode, scope: Scope) -> TextNode:
        """Add a step for each clause that follows the select list."""
        names = [name for name, value in tree.args.items() if value and name not in _READ_FIRST]
        for name in sorted(names, key=lambda name: name in ("limit", "offset")):
            clause = tree.args[name]
            if name == "order":
                fields = {"order": [_sort_key(key, scope) for key in clause.expressions]}
            else:
                parts = clause if isinstance(clause, list) else [clause]
                parts = [p.this if name == "having" else p for p in parts if p is not True]
                fields = {"parts": list(map(scope.read, parts))}
            plan = self._step(_STEP_OF_CLAUSE.get(name, f"{name} clause"), [plan], **fields)
        return plan

    def _joined(
        self, tables: _WithTables, clause: Any, plan: TextNode, scope: Scope
    ) -> tuple[TextNode, Scope]:
        source = clause.this if isinstance(clause, exp.From | exp.Join) else clause
        name = source.alias_or_name.lower()
        is_named = isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)
        renames, uses = [source.alias_column_names], []
        if is_named and not source.db and (table := tables.get(source.name.lower())):
            side = self._query(table.earlier, table.tree.this, scope)
            side = self._step("sample clause", [side]) if source.args.get("sample") else side
            renames.insert(0, table.tree.alias_column_names)
        elif isinstance(source, exp.Subquery):
            side = self._query(tables, source, scope)
        else:
            side = self._step(
                "Relation", [], output=[_unknown(exp.table_name(source) if is_named else name)]
            )
            uses = [] if is_named else [scope.read(source)]  # a generator's arguments
        for labels in filter(None, renames):
            side = self._renamed(side, labels)
        scope = replace(scope, tables=[*scope.tables, Table(name, side.output)])
        uses += [scope.read(clause.args["on"])] if clause.args.get("on") else []
        uses += [scope.resolved([key.name.lower()]) for key in clause.args.get("using") or ()]
        uses += scope.star() if clause.args.get("method") else []  # NATURAL
        if str(clause.args.get("kind")).upper() in ("SEMI", "ANTI"):
            scope = replace(scope, tables=scope.tables[:-1])
        if plan.name == "OneRowRelation":
            return self._step("SubqueryAlias", [side], uses=uses), scope
        return self._step("Join", [plan, side], uses=uses), scope

    def _renamed(self, plan: TextNode, labels: Sequence[str]) -> TextNode:
        if not is_listed(plan) or len(labels) != len(plan.output):
            return self._step("list of names", [plan], output=[_unknown(str(plan.id))])
        items = [call("Alias", [c], label=n) for c, n in zip(plan.output, labels, strict=True)]
        return self._step(
            "Project", [plan], projectList=items, output=[i.as_column() for i in items]
        )

    def _count(
        self, select: Any, step: TextNode, below: TextNode, tree: Any, scope: Scope
    ) -> TextNode | None:
        function = tree.this if isinstance(tree, exp.Filter) else tree
        if not isinstance(function, exp.Count | exp.ArrayUniqueAgg):
            return None
        scope = replace(scope, items=())
        is_distinct = isinstance(function.this, exp.Distinct)
        arguments = function.this.expressions if is_distinct else function.iter_expressions()
        is_of_rows = isinstance(function.this, exp.Star)
        values = [] if is_of_rows else list(map(scope.read, arguments))
        tests = [] if function is tree else [scope.read(tree.expression)]
        subject = tree.sql("spark", normalize_functions="lower", comments=False)
        if not (is_distinct and isinstance(function, exp.Count)):
            lists = [values] if isinstance(function, exp.ArrayUniqueAgg) else _distinct_rows(below)
            self.other_counts += [Counted(step, found, subject, "it is exact") for found in lists]
            return call("count", [*values, *tests], label=function.key, text=subject)
        node = call("AggregateExpression", [call("Count", values), *tests])
        reason = _reason_against(select, function, scope)
        made = TextCount(node, Counted(step, values, subject, reason))
        count = self.counts.setdefault((step.id, spelling(tree)), made)
        count.calls.append(function)
        return count.node


def is_listed(plan: TextNode) -> bool:
    """Say whether all of a plan's columns are known, in their order."""
    return all(column.label != UNKNOWN_COLUMNS for column in plan.output)


def _unknown(origin: str) -> TextNode:
    return TextNode("AttributeReference", label=UNKNOWN_COLUMNS, type_name=origin.lower())


def _refuse_doubt(node: Any) -> None:
    is_indirect = isinstance(node, exp.Anonymous) and node.name.lower() in ("identifier", "table")
    is_nested_join = isinstance(node, exp.Table | exp.Subquery) and node.args.get("joins")
    for is_there, what in (
        (is_indirect, "IDENTIFIER(…) or TABLE(…)"),
        (isinstance(node, exp.Parameter), "a variable outside a string"),
        (isinstance(node, exp.With) and node.recursive, "a recursive WITH"),
        (isinstance(node, exp.Pivot), "PIVOT or UNPIVOT"),
        (isinstance(node, exp.QueryTransform), "TRANSFORM"),
        (is_nested_join, "a join in brackets"),
    ):
        if is_there:
            raise SketchError(f"it has {what}, so its text does not show how a count is used")


def _names_of_counts(tree: Any) -> set[str]:
    """Return the aliases that may stand for a distinct count, or for something made of one."""
    names = {c.name.lower() for table in tree.find_all(exp.TableAlias) for c in table.columns}
    for alias in reversed(list(tree.find_all(exp.Alias))):  # the deepest first
        used = {column.name.lower() for column in alias.find_all(exp.Column)}
        names |= {alias.alias.lower()} if alias.find(exp.Distinct) or used & names else set()
    return names


def _from_clauses(select: Any) -> Iterator[Any]:
    for name in ("from_", "joins", "laterals"):
        clauses = select.args.get(name) or []
        yield from clauses if isinstance(clauses, list) else [clauses]


def _items(select: Any, item: Any, scope: Scope) -> list[TextNode]:
    """Return what one item of a select list makes."""
    if not (isinstance(item, exp.Star | exp.Column) and item.is_star):
        found = [call("Alias", [scope.read(item.unalias())], label=_label(item))]
        inner = item.unnest()
        is_generator = isinstance(inner, exp.Anonymous | exp.Aliases | exp.UDTF)
        return [_unknown(""), *found] if is_generator or inner.key in _GENERATORS else found
    star = item if isinstance(item, exp.Star) else item.this
    columns = scope.star(item.text("table"))
    joins = select.args.get("joins") or ()
    is_reordered = any(join.args.get("using") or join.args.get("method") for join in joins)
    if any(star.args.values()):  # EXCEPT
        return [call("Alias", [unclear(columns)], label=UNKNOWN_COLUMNS), *columns]
    # An unknown column comes first, so that no later column's position is trusted.
    return [_unknown(""), *columns] if is_reordered or not columns else columns


def _label(item: Any) -> str:
    if isinstance(item, exp.Alias | exp.Column):
        return str(item.output_name)
    while isinstance(item, exp.Paren | exp.Cast):  # which may keep a column's name
        item = item.this
    return ANY_NAME if isinstance(item, exp.Column) else ""


def _by_position(key: Any, scope: Scope) -> TextNode:
    """Read a key of GROUP BY or ORDER BY, which may be an item's number, or ALL."""
    items = [item.unaliased for item in scope.items]
    if isinstance(key, exp.Placeholder) or key.name.lower() == "all":
        return unclear([*items, scope.read(key)])
    if not key.unnest().is_int:
        return scope.read(key)
    place = int(key.unnest().to_py())
    is_sure = all(item.label != UNKNOWN_COLUMNS for item in scope.items[:place])
    return any_of(items[place - 1 : place] if is_sure and 0 < place <= len(items) else items)


def _sort_key(key: Any, scope: Scope) -> TextNode:
    return call("SortOrder", [_by_position(key.this, scope)])


def _keys(select: Any, scope: Scope) -> list[TextNode]:
    if not (group := select.args.get("group")):
        return []
    if group.args.get("all"):
        values = [item.unaliased for item in scope.items]
        return [v for v in values if all(p.name != "AggregateExpression" for p in v.walk())]
    lists = exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple
    keys = group.walk(prune=lambda part: not isinstance(part, lists))
    return [_by_position(key, scope) for key in keys if not isinstance(key, lists)]


def _draws_by_seed(select: Any) -> bool:
    own = select.walk(prune=lambda part: part is not select and isinstance(part, exp.Query))
    calls = [part for part in own if isinstance(part, exp.Func)]
    names = [part.name.lower() if isinstance(part, exp.Anonymous) else part.key for part in calls]
    return any(
        name in _SEEDED and any(part.iter_expressions())
        for name, part in zip(names, calls, strict=True)
    )


def _distinct_rows(plan: TextNode) -> Iterator[list[TextNode]]:
    """Yield the columns of each step that may make rows distinct, whose rows a count counts."""
    for step in plan.walk():
        if step.name in ("Distinct", "Intersect", "Except"):
            yield step.output
        elif step.name == "Aggregate":
            yield step.parts("groupingExpressions")


def _reason_against(select: Any, count: Any, scope: Scope) -> str | None:
    group = select.args.get("group")
    if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return "an estimated subtotal could be above the sum of its parts"
    if count.find(exp.Star, exp.Query) or "start" not in count.meta:
        return "it counts a * or a subquery"
    others = [found.parent for item in select.expressions for found in item.find_all(exp.Distinct)]
    if not all(isinstance(other, exp.Count) for other in others):
        return BESIDE_DISTINCT
    outer = scope.outer
    while outer and not outer.tables:
        outer = outer.outer
    return "it is in a subquery that may be correlated" if outer else None
