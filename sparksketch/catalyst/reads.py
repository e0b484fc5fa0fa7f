"""What a question reads from its files: by Catalyst's plan, or on Spark Connect by its names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame

from sparksketch.catalyst.branches import Branch, Reading, Relation, translate_plan
from sparksketch.catalyst.file_scans import FIELD_ID
from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.steps import Keep
from sparksketch.expressions.tree import Call, Expression, Field, can_fail
from sparksketch.naming import backticked
from sparksketch.parquet.scan import Read
from sparksketch.spark.columns import Term, filtered, resolve
from sparksketch.spark.session import is_classic
from sparksketch.spark.types import arrow_type, has_arrow_form


def describe_reading(
    frame: DataFrame,
    terms: Mapping[str, Term],
    conditions: Sequence[str | Column],
    *,
    from_paths: bool,
    ignores_duplicates: bool = False,
) -> Reading:
    """Describe how the scan reads these terms from the rows that pass, or raise Unscannable.

    `from_paths` says that the frame is nothing but the files at some paths, or their stand-in.
    """
    if is_classic(frame.sparkSession):
        wires = [term.wire().alias(name) for name, term in terms.items()]
        reading = translate_plan(
            reduce(filtered, conditions, frame).select(*wires),
            ignores_duplicates=ignores_duplicates,
        )
        reading.branches = [_guarded(branch, terms) for branch in reading.branches]
        return reading
    if not from_paths:
        raise Unscannable("Spark Connect does not show a DataFrame's plan; pass a path")
    from sparksketch.expressions.predicates import parse_predicate  # executors lack SQLGlot

    columns: dict[str, pa.DataType] = {}

    def expression(term: Term) -> Expression:
        if term.predicate is not None:
            return parse_predicate(term.predicate, lookup)
        if not term.path:
            raise Unscannable("on Spark Connect the scan takes only column names")
        field = frame.schema[term.path[0]]
        if not has_arrow_form(field.dataType) or re.search("CHAR_VARCHAR|_DEFAULT", field.json()):
            raise Unscannable(f"column '{field.name}' needs Spark's reader")
        kind = columns[field.name] = arrow_type(field.dataType)
        result: Expression = Field(field.name)
        for name in term.path[1:]:
            result = Call("member", (result,), {"ordinal": kind.get_field_index(name)})
            kind = kind.field(name).type
        return result

    def lookup(name: str) -> tuple[Expression, pa.DataType]:
        try:
            (term,) = resolve(frame, backticked(name), counted=False)
        except SketchError:  # such as current_date
            raise Unscannable(f"'{name}' in its predicate is not a column") from None
        return expression(term), columns[term.path[0]]

    outputs = {name: expression(term) for name, term in terms.items()}
    steps = [Keep(parse_predicate(condition, lookup)) for condition in conditions]
    relation = Relation(None, has_field_ids=FIELD_ID in frame.schema.json())
    return Reading([Branch(relation, Read(columns, outputs, steps))])


def _guarded(branch: Branch, terms: Mapping[str, Term]) -> Branch:
    """Make the branch compute each term that could fail only where its guard is true."""
    outputs = dict(branch.read.outputs)
    for name, term in terms.items():
        if term.guard and can_fail(outputs[name]):
            outputs[name] = Call("case", (outputs[term.guard], outputs[name]))
    return branch.then(outputs=outputs)
