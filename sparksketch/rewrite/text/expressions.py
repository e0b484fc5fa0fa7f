"""SQLGlot's expressions as nodes. With no schemas, a name stands for all that it might mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any, NamedTuple

from sqlglot import exp

from sparksketch.catalyst.nodes import Node
from sparksketch.catalyst.trees import SUBQUERIES

UNKNOWN_COLUMNS = "*"  # the label of a column that stands for all those of a table
ANY_NAME = "?"  # the label of a column whose name only Spark knows

_CATALYST_NAMES: dict[type, str] = {
    exp.EQ: "EqualTo",
    exp.NEQ: "EqualTo",
    exp.In: "In",
    exp.Between: "Between",
    exp.GT: "GreaterThan",
    exp.GTE: "GreaterThanOrEqual",
    exp.LT: "LessThan",
    exp.LTE: "LessThanOrEqual",
    exp.Add: "Add",
    exp.Sub: "Subtract",
    exp.Mul: "Multiply",
    exp.Div: "Divide",
    exp.Round: "Round",
    exp.Floor: "Floor",
    exp.Ceil: "Ceil",
    exp.Coalesce: "Coalesce",
    exp.Cast: "Cast",
    exp.TryCast: "Cast",
    exp.If: "If",
    exp.Ordered: "SortOrder",
}
_UNLISTED_FUNCTIONS = {"bround": "BRound", "zeroifnull": "ZeroIfNull"}
_FIRST_ARGUMENTS = ("this", "true", "false")
_LITERALS = exp.Literal, exp.Null, exp.Boolean, exp.Placeholder, exp.DataType
_new_id = count().__next__


@dataclass(eq=False)
class TextNode(Node):
    """A node that was read from SQL text."""

    name: str
    fields: dict[str, list[TextNode]] = field(default_factory=dict)
    id: int = field(default_factory=_new_id)
    label: str = ""
    text: str = ""
    type_name: str = ""  # for a table's column, where it comes from
    is_constant: bool = False
    is_null: bool = False
    is_upcast: bool = False
    is_idle_cast: bool = False
    is_repeatable: bool = True

    def parts(self, field: str) -> list[TextNode]:
        return self.fields.get(field, [])

    def subquery(self) -> TextNode:
        return self.fields["plan"][0]

    def is_deterministic(self) -> bool:
        return self.is_repeatable

    @property
    def has_subqueries(self) -> bool:  # type: ignore[override]
        """Whether a step's own expressions have a subquery."""
        return any(
            p.name in SUBQUERIES for whole in self.parts("expressions") for p in whole.walk()
        )

    def as_column(self) -> TextNode:
        """Return a reference to the column that an item of a select list makes."""
        return TextNode("AttributeReference", {}, self.id, self.label, type_name=self.type_name)


def call(name: str, arguments: Iterable[TextNode], **facts: Any) -> TextNode:
    """Make an expression of some others."""
    return TextNode(name, {"children": list(arguments)}, **facts)


def any_of(candidates: Sequence[TextNode]) -> TextNode:
    """Return the one candidate, or else an expression in which no count may be an estimate."""
    return candidates[0] if len(candidates) == 1 else unclear(candidates)


def unclear(candidates: Sequence[TextNode]) -> TextNode:
    """Return an expression that may use these in any way."""
    return call("Unclear", candidates, label="a name or a * that the text does not settle")


def may_be_named(column: TextNode, name: str) -> bool:
    """Say whether a column may have this name. For one with no label, Spark makes up `(n * 2)`."""
    return column.label.lower() in (name, ANY_NAME) or not (column.label or name.isidentifier())


class Table(NamedTuple):
    """One of the tables of a FROM clause."""

    name: str
    columns: list[TextNode]


def _no_count(tree: Any, scope: Scope) -> None:
    """Find no count, as in the clauses that come before a select list."""


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What names can mean in one place of a query."""

    tables: Sequence[Table] = ()
    items: Sequence[TextNode] = ()  # of the select list, as far as those can be named here
    outer: Scope | None = None  # around a subquery
    outer_uses: list[TextNode] = field(default_factory=list)  # which `resolved` adds to
    read_query: Callable[[Any, Scope], TextNode]
    # Returns the node for a call that counts or collects values, and None for anything else.
    read_count: Callable[[Any, Scope], TextNode | None] = _no_count

    def star(self, table: str = "") -> list[TextNode]:
        """Return the columns of `table.*`, or of `*`."""
        return [c for t in self.tables if table.lower() in ("", t.name) for c in t.columns]

    def candidates(self, path: Sequence[str]) -> list[TextNode]:
        """Return the known columns and items that a dotted name may mean or be a part of."""
        found = [column for column in self.star() if may_be_named(column, path[0])]
        found += [c for t, name in pairwise(path) for c in self.star(t) if may_be_named(c, name)]
        found += [item.unaliased for item in self.items if may_be_named(item, path[0])]
        if self.outer:
            self.outer_uses.extend(self.outer.candidates(path))
        return list({node.id: node for node in found}.values())

    def resolved(self, path: Sequence[str]) -> TextNode:
        """Return what a column's dotted name means."""
        is_qualified = len(path) > 1 and bool(self.star(path[0]))
        inner = path[is_qualified:]
        if (found := self.candidates(path)) and len(inner) == 1:
            return any_of(found)
        tables = [column.type_name for column in self.star(path[0] if is_qualified else "")]
        origin = " ".join([*sorted(set(tables)), *inner])
        column = TextNode("AttributeReference", label=path[-1], type_name=origin)
        return unclear([*found, column]) if found else column

    def read(self, tree: Any) -> TextNode:
        """Return the node for one of SQLGlot's expressions."""
        if found := self.read_count(tree, self):
            return found
        if isinstance(tree, exp.Paren | exp.Where):
            return self.read(tree.this)
        if isinstance(tree, exp.Query):
            inner = Scope(outer=self, read_query=self.read_query)
            kind = "ListQuery" if isinstance(tree.parent, exp.In | exp.Exists) else "ScalarSubquery"
            plan = self.read_query(tree, inner)
            return TextNode(kind, {"plan": [plan], "children": inner.outer_uses}, text=str(plan.id))
        if isinstance(tree, exp.Star | exp.Column | exp.Dot) and tree.is_star:
            return unclear(self.star())
        if isinstance(tree, exp.Column):
            return self.resolved([part.name.lower() for part in tree.parts])
        # A setting makes "n" a name, and SQLGlot takes some names for keywords.
        is_word = isinstance(tree, exp.Var | exp.Identifier) or tree.meta.get("is_double_quoted")
        if is_word and (named := self.candidates([tree.name.lower()])):
            return unclear(named)
        if isinstance(tree, exp.Case) and len(tree.args["ifs"]) == 1 and not tree.this:
            (branch,) = tree.args["ifs"]
            parts = branch.this, branch.args["true"], tree.args.get("default")
            return call("CaseWhen", [self.read(p) for p in parts if p], label="CASE")
        return self._call(tree)

    def _call(self, tree: Any) -> TextNode:
        names = [*_FIRST_ARGUMENTS, *(name for name in tree.args if name not in _FIRST_ARGUMENTS)]
        values = [tree.args.get(name) for name in names]
        values = [part for v in values for part in (v if isinstance(v, list) else [v])]
        arguments = [self.read(value) for value in values if isinstance(value, exp.Expression)]
        label = tree.name.lower() if isinstance(tree, exp.Anonymous) else tree.key
        name = _CATALYST_NAMES.get(type(tree)) or _UNLISTED_FUNCTIONS.get(label, label)
        is_arithmetic = isinstance(tree, exp.Neg | exp.Add | exp.Sub | exp.Mul | exp.Div)
        node = call(
            name,
            arguments,
            label=label,
            text=f"{label} {spelling(tree)}" if not arguments else "",
            type_name=str([value for value in values if isinstance(value, str | bool)]),
            is_constant=isinstance(tree, _LITERALS)
            or (is_arithmetic and all(argument.is_constant for argument in arguments)),
            is_null=isinstance(tree, exp.Null),
        )
        if isinstance(tree, exp.Cast):
            is_count = arguments[0].name == "AggregateExpression"
            is_wide = tree.to.is_type("double", "text") or (is_count and tree.to.is_type("bigint"))
            return replace(node, is_upcast=is_wide)
        return node


def spelling(tree: Any) -> str:
    """Return a text that two expressions share only if they have the same value."""
    markers = [id(marker) for marker in tree.find_all(exp.Placeholder) if not marker.this]
    return f"{tree.sql('spark', normalize=True, comments=False)} {markers}"
