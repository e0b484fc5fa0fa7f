"""What the rules about estimates need to know of a query, whoever has parsed it.

Nodes have the names and fields of Catalyst's classes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

# Steps that change no row or column.
LABELS = {"SubqueryAlias", "View", "ResolvedHint", "PipeOperator"}
# Steps that pass on some of their input's rows as they are, perhaps with more columns.
PASSING = {
    *LABELS,
    *("Filter", "Sort", "GlobalLimit", "LocalLimit", "Offset", "Sample", "Join", "Window"),
    *("Generate", "Repartition", "RepartitionByExpression", "RebalancePartitions", "WithCTE"),
}
# Steps that only choose among the rows of their last input, and compute columns from them.
SELECTING = {*LABELS, "Project", "Filter", "WithCTE"}


class Node:
    """A step of a plan, or an expression. A subclass gives each attribute where it applies."""

    name: str  # its class, such as "Filter" or "Count"
    id: int  # of a column, an alias or an aggregate's result
    label: str  # the name of a column, of a struct's field, or of a function
    text: str  # of an expression with no arguments
    type_name: str  # an expression's type, or at least a text that differs if the type may
    is_constant: bool
    is_null: bool  # it is the constant null
    is_upcast: bool  # it is a cast that keeps every value
    is_idle_cast: bool  # it is a cast to the type that its value has already, which a view adds
    has_subqueries: bool  # among a step's own expressions

    def parts(self, field: str) -> list[Self]:
        """Return the nodes in one of this node's fields, which must be a sequence."""
        raise NotImplementedError

    def subquery(self) -> Self:
        """Return the plan of an expression that is a subquery."""
        raise NotImplementedError

    def is_deterministic(self) -> bool:
        """Say whether this node's own expressions are deterministic, whatever its inputs are."""
        raise NotImplementedError

    @property
    def children(self) -> list[Self]:
        """A plan's inputs, or an expression's arguments."""
        return self.parts("children")

    @property
    def child(self) -> Self:
        """The node's first child."""
        return self.children[0]

    @property
    def output(self) -> list[Self]:
        """A plan's columns."""
        return self.parts("output")

    @property
    def is_column(self) -> bool:
        """Whether an expression only refers to a column."""
        return self.name == "AttributeReference"

    @property
    def unaliased(self) -> Self:
        """An expression without its name."""
        return self.child.unaliased if self.name == "Alias" else self

    @property
    def uncast(self) -> Self:
        """An expression without any idle casts."""
        return self.child.uncast if self.is_idle_cast else self

    def walk(self) -> Iterator[Self]:
        """Yield this node and all those below it, except those in subqueries."""
        yield self
        for child in self.children:
            yield from child.walk()
