"""Expressions as trees: computing one on a batch, and ruling one out from statistics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, decoded, from_numpy
from sparksketch.arrow.slices import Slices, as_array
from sparksketch.errors import Unscannable
from sparksketch.expressions.functions import FUNCTIONS
from sparksketch.expressions.record import Range, picked
from sparksketch.hashing.arrays import dictionary_codes


@dataclass(frozen=True)
class Field:
    """A column of the files, or a partition column."""

    name: str


@dataclass(frozen=True)
class Literal:
    """The same value in every row."""

    value: pa.Scalar


@dataclass(frozen=True, eq=False)
class Call:
    """A call of one of FUNCTIONS, with its options' values. One used twice is computed once."""

    name: str
    arguments: tuple[Expression, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


Expression: TypeAlias = Field | Literal | Call


def parts_of(*expressions: Expression) -> list[Expression]:
    """List the expressions and all their subexpressions once each, arguments before calls."""
    found: dict[int, Expression] = {}

    def visit(expression: Expression) -> None:
        if id(expression) not in found:
            for argument in expression.arguments if isinstance(expression, Call) else ():
                visit(argument)
            found[id(expression)] = expression

    for expression in expressions:
        visit(expression)
    return list(found.values())


def fields_of(*expressions: Expression) -> Iterator[str]:
    """Yield the names of the columns that the expressions read."""
    return (part.name for part in parts_of(*expressions) if isinstance(part, Field))


def can_fail(expression: Expression) -> bool:
    """Say whether some values make an expression raise Unscannable."""
    return any(isinstance(p, Call) and FUNCTIONS[p.name].can_fail for p in parts_of(expression))


def conjuncts(condition: Expression | None) -> list[Expression]:
    """Split a condition at its ANDs into the parts that must all be true."""
    if isinstance(condition, Call) and condition.name == "and":
        return [part for argument in condition.arguments for part in conjuncts(argument)]
    return [] if condition is None else [condition]


def all_of(conditions: list[Expression]) -> Expression | None:
    """Join conditions with AND, or return None if there are none."""
    return Call("and", tuple(conditions)) if conditions else None


def case_reaches(case: Call, place: int) -> Expression:
    """Build a condition that is true in the rows where a CASE needs its argument at `place`."""
    no, yes = (Literal(pa.scalar(value)) for value in (False, True))
    earlier = [part for condition in case.arguments[: place - 1 : 2] for part in (condition, no)]
    return Call("case", (*earlier, *([case.arguments[place - 1], yes] if place % 2 else [yes])))


class Binder:
    """Puts expressions in place of columns. Parts that come out the same become one object."""

    def __init__(self, columns: Mapping[str, Expression]) -> None:
        self.columns = columns
        self._known: dict[Any, Expression] = {}

    def bind(self, expression: Expression) -> Expression:
        """Rewrite an expression with each column replaced by the expression that defines it."""
        if isinstance(expression, Field):
            return self.columns[expression.name]
        if isinstance(expression, Literal):
            value = pa.repeat(expression.value, 1)
            key: Any = (
                id(expression)
                if value.type.num_fields
                else (value.type, *map(_bytes, value.buffers()))
            )
            return self._known.setdefault(key, expression)
        arguments = tuple(map(self.bind, expression.arguments))
        options = [
            v if isinstance(v, str | int | bytes) else id(v) for v in expression.options.values()
        ]
        key = expression.name, *map(id, arguments), *options
        return self._known.setdefault(key, Call(expression.name, arguments, expression.options))


def _bytes(buffer: pa.Buffer | None) -> bytes | None:
    return None if buffer is None else buffer.to_pybytes()


def evaluate(expression: Expression, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """Compute an expression for each row of a batch. The result may be dictionary-encoded."""
    return evaluate_all([expression], columns, rows)[0]


def evaluate_all(
    expressions: Iterable[Expression],
    columns: Mapping[str, pa.Array | Slices],
    rows: int,
    *,
    keeps_slices: bool = False,
) -> list[pa.Array]:
    """Compute several expressions for each row of a batch, sharing their common parts.

    It is fastest to compute every branch of a CASE for every row. If that fails, the failure may be
    in a branch that the row does not take, so each is then computed only where Spark would.
    With `keeps_slices`, a plain column that is given as `Slices` is returned as that.
    """
    eager, found = _Evaluation(columns, rows, lazy=False), []
    for expression in expressions:
        try:
            found.append(eager.value(expression, keeps_slices))
        except Unscannable:
            found.append(_Evaluation(columns, rows, lazy=True).value(expression))
    return found


class _Evaluation:
    def __init__(self, columns: Mapping[str, pa.Array], rows: int, *, lazy: bool) -> None:
        self.columns, self.rows, self.lazy = columns, rows, lazy
        self._known: dict[Call, pa.Array] = {}

    def value(self, expression: Expression, keeps_slices: bool = False) -> pa.Array:
        if isinstance(expression, Field):
            column = self.columns[expression.name]
            return column if keeps_slices else as_array(column)
        if isinstance(expression, Literal):
            return pa.repeat(expression.value, self.rows)
        if expression not in self._known:
            self._known[expression] = _applied(expression, self._arguments(expression))
        return self._known[expression]

    def _arguments(self, call: Call) -> list[Any]:
        """Compute a call's arguments. Constants stay scalars, unless all are constants."""
        function = FUNCTIONS[call.name]
        needs_next = function.needs_next
        if not (self.lazy and needs_next):
            varies = not all(isinstance(argument, Literal) for argument in call.arguments)
            return [
                a.value
                if varies and isinstance(a, Literal)
                else self.value(a, function.takes_slices)
                for a in call.arguments
            ]
        values = [decoded(self.value(call.arguments[0]))]
        for argument in call.arguments[1:]:
            values.append(decoded(self._only_where(needs_next(*values), argument)))
        return values

    def _only_where(self, needed: Array, expression: Expression) -> pa.Array:
        """Compute an expression for only the needed rows, and put null in the others."""
        mask = from_numpy(needed)
        columns = {
            name: as_array(self.columns[name]).filter(mask) for name in fields_of(expression)
        }
        some = _Evaluation(columns, int(needed.sum()), lazy=True).value(expression)
        return some.take(from_numpy(np.cumsum(needed) - 1, needed))


def _applied(call: Call, values: list[Any]) -> pa.Array:
    kernel = FUNCTIONS[call.name].kernel
    coded, *others = [value for value in values if isinstance(value, pa.Array | Slices)]
    if isinstance(coded, pa.DictionaryArray) and not others and len(coded.dictionary) < len(coded):
        entries = pa.concat_arrays([coded.dictionary, pa.nulls(1, coded.type.value_type)])
        with suppress(Unscannable):  # perhaps at an entry that no row uses
            found = kernel(*[entries if v is coded else v for v in values], **call.options)
            return picked(decoded(found), dictionary_codes(coded))
    return kernel(*[decoded(v) if isinstance(v, pa.Array) else v for v in values], **call.options)


def value_range(expression: Expression, range_of: Callable[[str], Range | None]) -> Range | None:
    """Bound an expression's non-null values from its columns' ranges, or return None."""
    if isinstance(expression, Field):
        return range_of(expression.name)
    if isinstance(expression, Literal):
        return Range.of(expression.value)
    rule = FUNCTIONS[expression.name].prune
    if rule is None:
        return None
    return rule(*(value_range(a, range_of) for a in expression.arguments), **expression.options)


def may_match(condition: Expression, range_of: Callable[[str], Range | None]) -> bool:
    """Say whether a row within the columns' ranges might pass a condition. False is certain."""
    found = value_range(condition, range_of)
    return found is None or bool(found.greatest)
