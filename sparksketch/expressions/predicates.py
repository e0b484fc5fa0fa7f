"""Simple SQL predicates as scan expressions, where there is no JVM to parse them.

It takes `column op literal`, IN, BETWEEN and null tests under AND, OR and NOT, and only with a
literal that Spark would compare without a surprising cast. Anything else is left to Spark.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pyarrow as pa
import sqlglot
from pyarrow import types
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.tree import Call, Expression, Literal

Lookup = Callable[[str], tuple[Expression, pa.DataType]]  # a name → its expression and type

_OPERATORS = {exp.EQ: "=", exp.NEQ: "=", exp.NullSafeEQ: "<=>"}
_OPERATORS |= {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_KNOWN_FIELDS = {"this", "expression", "expressions", "low", "high"}
# Spark's settings decide what escapes, variables, double quotes and doubled quotes mean.
_PLAIN_TEXT = re.compile(r"""(?:`[^`$]*`|'[^'\\$]*'(?!')|[\w\s(),.<>=!]|-(?!-))*+""", re.ASCII)


def parse_predicate(text: Any, lookup: Lookup) -> Expression:
    """Parse a SQL predicate, or raise Unscannable. `lookup` resolves each column's name."""
    try:
        if not isinstance(text, str) or not _PLAIN_TEXT.fullmatch(text):
            raise ValueError
        tree = sqlglot.parse_one(text, "spark", into=exp.Condition)
        if _joining_words(text) != _joining_words(tree.sql("spark")):  # SQLGlot forgives slips
            raise ValueError
        return _condition(tree, lookup)
    except SketchError:  # from the lookup
        raise
    except (SqlglotError, ValueError, OverflowError, RecursionError):
        raise Unscannable("only Spark can evaluate its predicate") from None


def _joining_words(text: str) -> list[str]:
    kinds = [token.token_type.name for token in sqlglot.tokenize(text, "spark")]
    if ("NOT", "IS") in pairwise(kinds):
        raise ValueError
    plain = ("IS" if kind == "NULLSAFE_EQ" else kind for kind in kinds)  # as it prints `<=>`
    return [kind for kind in plain if kind in ("COMMA", "AND", "IS")]


def _condition(tree: Any, lookup: Lookup) -> Expression:
    if isinstance(tree, exp.Paren):
        return _condition(tree.this, lookup)
    if isinstance(tree, exp.And | exp.Or):
        return Call(tree.key, tuple(_condition(part, lookup) for part in tree.flatten()))
    if isinstance(tree, exp.Not):
        inner = _condition(tree.this, lookup)
        if isinstance(inner, Call) and inner.name == "is null":
            return Call("is not null", inner.arguments)
        return Call("not", (inner,))
    is_test = type(tree) in (*_OPERATORS, exp.Is, exp.In, exp.Between)
    if not is_test or {name for name, value in tree.args.items() if value} - _KNOWN_FIELDS:
        raise ValueError
    if not isinstance(tree.this, exp.Column) or tree.this.table:
        raise ValueError
    return _test(tree, *lookup(tree.this.name))


def _test(tree: Any, column: Expression, kind: pa.DataType) -> Expression:
    if isinstance(tree, exp.Is) and isinstance(tree.expression, exp.Null):
        return Call("is null", (column,))
    if types.is_signed_integer(kind) or types.is_large_string(kind):
        kind = pa.int64() if types.is_integer(kind) else pa.string()
        column = Call("widen", (column,), {"result": kind})

    def compared(operator: str, other: Any) -> Expression:
        return Call(operator, (column, Literal(pa.scalar(_literal(other, kind), kind))))

    if isinstance(tree, exp.In) and tree.expressions:
        choices = [_literal(choice, kind) for choice in tree.expressions]
        return Call("in", (column,), {"choices": pa.array(choices, kind)})
    if isinstance(tree, exp.Between):
        return Call("and", (compared(">=", tree.args["low"]), compared("<=", tree.args["high"])))
    if type(tree) not in _OPERATORS:
        raise ValueError
    found = compared(_OPERATORS[type(tree)], tree.expression)
    return Call("not", (found,)) if isinstance(tree, exp.NEQ) else found


def _literal(tree: Any, kind: pa.DataType) -> Any:
    if types.is_date32(kind):
        tree = tree.this if isinstance(tree, exp.Cast) and tree.to.is_type("date") else tree
        if tree.is_string and re.fullmatch(r"\d{4}-\d\d-\d\d", tree.name, re.ASCII):
            return datetime.date.fromisoformat(tree.name)
    if types.is_string(kind) and tree.is_string:
        return tree.name
    if types.is_boolean(kind) and isinstance(tree, exp.Boolean):
        return tree.this
    number = tree.sql() if tree.is_number else ""
    if types.is_int64(kind) and re.fullmatch(r"-?\d+", number):
        return int(number)
    if types.is_float64(kind) and len(number) < 16 and re.fullmatch(r"-?\d+(\.\d+)?", number):
        return float(number)
    raise ValueError
