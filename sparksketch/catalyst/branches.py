"""Catalyst's physical plan as reads of Parquet files, each with steps to do to its rows.

Spark has already resolved names and inserted casts there. An unknown step raises Unscannable.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from sparksketch.catalyst import joins
from sparksketch.catalyst.file_scans import (
    FIELD_ID,
    ROW_DELETED,
    class_of,
    is_delta,
    stored_columns,
)
from sparksketch.catalyst.options import parse_type
from sparksketch.catalyst.plans import without_runtime_filters
from sparksketch.catalyst.stand_ins import snapshot_key
from sparksketch.catalyst.translation import SparkFunction, Translator, symbol
from sparksketch.catalyst.trees import Tree, estimated_bytes
from sparksketch.errors import Unscannable
from sparksketch.expressions.steps import Explode, Join, Keep, Step
from sparksketch.expressions.tables import BY_SPARK, Table
from sparksketch.expressions.tree import (
    Binder,
    Call,
    Expression,
    Field,
    Literal,
    all_of,
    can_fail,
    case_reaches,
    conjuncts,
    fields_of,
)
from sparksketch.parquet.scan import Read

MAX_READS = 1000  # the sides of unions, times any grouping sets

# By Spark's estimate of a join's other side, in bytes: up to the first, Spark computes it. Past the
# second, the join is left to Spark unless the scan can read that side too.
SMALL_SIDE, MAX_ESTIMATE = 4 << 20, 128 << 20

_ICEBERG_SCAN = "org.apache.iceberg.spark.source.SparkBatchQueryScan"
_NO_METADATA = "it reads file metadata"


@dataclass(frozen=True, eq=False)
class Relation:
    """A set of Parquet files that a query reads, as Catalyst's plan describes it."""

    node: Any  # Catalyst's, which lists them; None where there is no plan to see
    partition_filters: Sequence[Tree] = ()  # those that Spark can apply as it lists
    partitions: frozenset[str] = frozenset()  # the names of its partition columns
    snapshot: str | None = None  # the key of the snapshot that it stands in for
    connector: str | None = None  # "delta" or "iceberg", if that has chosen its files
    has_field_ids: bool = False  # by which Spark may find its columns, in place of their names


class Branch(NamedTuple):
    """One read of a relation."""

    relation: Relation
    read: Read

    def then(self, *steps: Step, outputs: Mapping[str, Expression] | None = None) -> Branch:
        """Return a copy of the branch with these steps added, and with any new outputs."""
        outputs = self.read.outputs if outputs is None else outputs
        return self._replace(
            read=replace(self.read, steps=(*self.read.steps, *steps), outputs=outputs)
        )


class SparkFunctions(NamedTuple):
    """Functions with the same arguments, for Spark to compute at each value that those take."""

    arguments: list[Branch]  # whose outputs are the arguments
    functions: dict[Table, SparkFunction]


class JoinedSide(NamedTuple):
    """The side of a join that becomes its table, and the ways to get that side's rows."""

    table: Table
    join: joins.JoinSides
    names: list[str]  # of `join.columns`, in the scan
    keeps_repeats: bool  # a row that occurs twice gives twice the joined rows
    reads: list[Branch]  # its keys and then its columns, if the scan can read those
    arguments: list[Branch]  # for `join.pairing`, the scanned side's keys


@dataclass
class Reading:
    """All that a scan does. The rows of its branches together are those of the query."""

    branches: list[Branch]
    # To fill, in order.
    tables: list[SparkFunctions | JoinedSide] = field(default_factory=list)

    @property
    def all_branches(self) -> list[Branch]:
        """Its branches, and those that are read to fill its tables."""
        sides = [table.reads for table in self.tables if isinstance(table, JoinedSide)]
        return [*self.branches, *chain(*sides, *(table.arguments for table in self.tables))]


def translate_plan(frame: DataFrame, *, ignores_duplicates: bool = False) -> Reading:
    """Translate the frame's physical plan into reads of files, or raise Unscannable.

    With `ignores_duplicates`, the reads may give a row any number of times.
    """
    execution = without_runtime_filters(frame)._jdf.queryExecution()
    top, reading = Tree(execution.sparkPlan()), Reading([])
    planner = _Planner(reading, ignores_duplicates)
    try:
        reading.branches = _renamed(planner.branches(top), top, frame.columns)
    except KeyError as error:
        if error.args[0] in planner.unread:
            raise Unscannable(_NO_METADATA) from None
        raise
    return reading


def _renamed(branches: list[Branch], step: Tree, names: Sequence[str]) -> list[Branch]:
    pairs = list(zip(names, map(symbol, step.output), strict=True))
    return [b.then(outputs={name: b.read.outputs[old] for name, old in pairs}) for b in branches]


def _with_outputs(branch: Branch, values: Sequence[Expression]) -> Branch:
    return branch.then(outputs={str(i): value for i, value in enumerate(values)})


def _with_columns(branch: Branch, step: Step, names: Sequence[str]) -> Branch:
    return branch.then(
        step, outputs={**branch.read.outputs, **{name: Field(name) for name in names}}
    )


class _Planner:
    """Turns a physical plan into branches, whose outputs are named by each column's `symbol`."""

    def __init__(self, reading: Reading, ignores_duplicates: bool) -> None:
        self.reading, self.ignores_duplicates = reading, ignores_duplicates
        self.translator = Translator()
        self.unread: set[str] = set()  # the symbols of columns that no branch has

    def branches(self, step: Tree) -> list[Branch]:
        found = self._of_step(step)
        if len(found) > MAX_READS:
            raise Unscannable(f"it is a union of over {MAX_READS:,} reads")
        return found

    def _of_step(self, step: Tree) -> list[Branch]:
        match name := step.name.strip():
            case "Project":
                below, items = self.branches(step.child), self._readable(step.parts("projectList"))
                return self._projected(below, items, items)
            case "Filter":
                return self._filtered(self.branches(step.child), [Tree(step.java.condition())])
            case "BatchEvalPython" | "ArrowEvalPython":
                below, items = self.branches(step.child), [*step.child.output, *step.parts("udfs")]
                return self._projected(below, items, step.output)
            case "Expand":  # a union, with a side for each grouping set
                below, lists = self.branches(step.child), step.parts("projections")
                sides = [self._projected(below, row.parts("toList"), step.output) for row in lists]
                return [branch for side in sides for branch in side]
            case "Union":
                return self._union(step)
            case "Generate":
                return self._exploded(step)
            case "HashAggregate" | "ObjectHashAggregate" | "SortAggregate" if (
                self._only_drops_duplicates(step)
            ):
                keys, items = step.parts("groupingExpressions"), step.parts("resultExpressions")
                grouped = self._projected(self.branches(step.child), keys, keys)
                return self._projected(grouped, items, items)
            case _ if name in (*joins.ON_EQUAL_KEYS, *joins.ON_ANY_CONDITION):
                return self._joined(joins.describe(step))
        kind = class_of(step.java)
        if kind.endswith(".BatchScanExec") and class_of(step.java.scan()) == _ICEBERG_SCAN:
            return self._scanned_by_iceberg(step)
        if not kind.endswith(".FileSourceScanExec"):
            raise Unscannable(f"its plan has a step that the scan cannot run: {name}")
        return self._scanned(step)

    def _only_drops_duplicates(self, aggregate: Tree) -> bool:
        if not (self.ignores_duplicates and aggregate.java.aggregateExpressions().isEmpty()):
            return False
        # Whether -0.0 becomes 0.0 depends on which such steps Spark's optimiser leaves out.
        kinds = [
            key.java.dataType().catalogString() for key in aggregate.parts("groupingExpressions")
        ]
        return bool(kinds) and not any("float" in kind or "double" in kind for kind in kinds)

    def _readable(self, items: list[Tree]) -> list[Tree]:
        """Leave out the items that need an unread column, which are then unread too."""
        for item in items if self.unread else ():
            if any(
                symbol(leaf) in self.unread
                for leaf in item.parts("collectLeaves")
                if leaf.is_column
            ):
                self.unread.add(symbol(item))
        return [item for item in items if not self.unread or symbol(item) not in self.unread]

    def _scanned(self, step: Tree) -> list[Branch]:
        files = step.java.relation()
        stored, partitions = (
            stored_columns(step.java),
            frozenset(files.partitionSchema().fieldNames()),
        )
        outputs: dict[str, Expression] = {}
        for column in step.output:
            name = column.java.name()
            if name in stored or name in partitions:
                outputs[symbol(column)] = Field(name)
            elif not is_delta(files):
                raise Unscannable(_NO_METADATA)
            elif name == ROW_DELETED:  # the scan drops those rows as it reads
                outputs[symbol(column)] = Literal(pa.scalar(0, pa.int8()))
            else:  # Delta asks for all of a file's metadata, to get a row's position
                self.unread.add(symbol(column))
        filters = step.parts("partitionFilters")
        later = [part for part in filters if "subquery#" in part.java.toString()]
        listed = [part for part in filters if part not in later]
        relation = Relation(step.java, listed, partitions, snapshot_key(files))
        if is_delta(files):
            relation = replace(relation, connector="delta")
        elif FIELD_ID in files.dataSchema().json():
            relation = replace(relation, has_field_ids=True)
        return self._filtered([Branch(relation, Read(stored, outputs))], later)

    def _scanned_by_iceberg(self, step: Tree) -> list[Branch]:
        """Translate an Iceberg scan. Filters on whole partitions have chosen its files already."""
        stored = {field.name: field.type for field in parse_type(step.java.schema().json())}
        outputs = {symbol(column): Field(column.java.name()) for column in step.output}
        return [Branch(Relation(step.java, connector="iceberg"), Read(stored, outputs))]

    def _union(self, step: Tree) -> list[Branch]:
        kinds = [[f.type for f in parse_type(side.java.schema().json())] for side in step.children]
        if any(side != kinds[0] for side in kinds):
            raise Unscannable("the sides of a union name a struct's fields differently")
        names = list(map(symbol, step.output))
        return [b for side in step.children for b in _renamed(self.branches(side), side, names)]

    def _projected(
        self, branches: list[Branch], items: Sequence[Tree], columns: Sequence[Tree]
    ) -> list[Branch]:
        names = list(map(symbol, columns))
        pairs = zip(branches, self._bound(branches, self._translated(items)), strict=True)
        return [b.then(outputs=dict(zip(names, values, strict=True))) for b, values in pairs]

    def _filtered(self, branches: list[Branch], conditions: Sequence[Tree]) -> list[Branch]:
        """Add filters, first those that cannot fail, which leaves Spark fewer values to compute."""
        parts = [part for whole in self._translated(conditions) for part in conjuncts(whole)]
        for risky in (False, True):
            if condition := all_of([part for part in parts if can_fail(part) == risky]):
                pairs = zip(branches, self._bound(branches, [condition]), strict=True)
                branches = [branch.then(Keep(bound)) for branch, (bound,) in pairs]
        return branches

    def _exploded(self, step: Tree) -> list[Branch]:
        generator, branches = Tree(step.java.generator()), self.branches(step.child)
        if generator.name not in ("Explode", "PosExplode"):
            raise Unscannable(f"it has a generator that the scan cannot run: {generator.name}")
        names = list(map(symbol, step.parts("generatorOutput")))
        options = {"has_position": generator.name == "PosExplode", "outer": step.java.outer()}
        pairs = zip(
            branches, self._bound(branches, self._translated(generator.children)), strict=True
        )
        return [_with_columns(b, Explode(value, names, **options), names) for b, (value,) in pairs]

    def _joined(self, join: joins.JoinSides) -> list[Branch]:
        branches, table = self.branches(join.streamed), Table()
        keys = self._translated(join.keys) or [Literal(pa.scalar(0))]
        pairs = list(zip(branches, self._bound(branches, keys), strict=True))
        keeps_repeats = not (self.ignores_duplicates or join.kind in joins.FILTERING)
        reads = self._reads_of_side(join, keeps_repeats)
        if not reads and join.estimate > MAX_ESTIMATE:
            raise Unscannable(
                f"it joins a side off the scan that may have over {MAX_ESTIMATE >> 20} MB"
            )
        arguments = [_with_outputs(b, values) for b, values in pairs if join.pairing]
        names = list(map(symbol, join.added))
        self.reading.tables.append(
            JoinedSide(
                table, join, list(map(symbol, join.columns)), keeps_repeats, reads, arguments
            )
        )
        branches = [
            _with_columns(b, Join(join.kind, keys, table, names), names) for b, keys in pairs
        ]
        return self._filtered(branches, join.conditions)

    def _reads_of_side(self, join: joins.JoinSides, keeps_repeats: bool) -> list[Branch]:
        """Plan a scan of a join's other side, if that is possible and the side is not small."""
        if join.side_keys and estimated_bytes(join.logical_side) > SMALL_SIDE:
            planner = _Planner(own := Reading([]), ignores_duplicates=not keeps_repeats)
            with suppress(Unscannable, KeyError):
                below = planner.branches(join.side)
                values = planner._bound(
                    below, planner._translated([*join.side_keys, *join.columns])
                )
                self.reading.tables += own.tables
                return list(map(_with_outputs, below, values))
        return []

    def _translated(self, trees: Sequence[Tree]) -> list[Expression]:
        for tree in trees:
            if not tree.is_column and not tree.java.deterministic():
                raise Unscannable(f"{tree.unaliased.java.sql()} is not deterministic")
        return [self.translator.translate(tree) for tree in trees]

    def _bound(
        self, branches: list[Branch], expressions: list[Expression]
    ) -> list[list[Expression]]:
        """Bind the expressions to each branch's columns, and note the calls left to Spark."""
        binders = [Binder(branch.read.outputs) for branch in branches]
        by_arguments: dict[tuple[int, ...], SparkFunctions] = {}
        calls = list(_left_to_spark(expressions, ()))  # kept alive, so that no id is reused
        for call, guards in calls:
            guards = guards if any(map(can_fail, call.arguments)) else ()
            bound = [list(map(binder.bind, call.arguments)) for binder in binders]
            if (key := tuple(map(id, (*guards, *bound[0])))) not in by_arguments:
                reads = [
                    branch.then(
                        *[Keep(binder.bind(guard)) for guard in guards],
                        outputs={str(i): value for i, value in enumerate(values)},
                    )
                    for branch, binder, values in zip(branches, binders, bound, strict=True)
                ]
                by_arguments[key] = SparkFunctions(reads, {})
            function = self.translator.functions[table := call.options["table"]]
            by_arguments[key].functions[table] = function
            if function.is_users_code and not all(map(_of_partitions, by_arguments[key].arguments)):
                raise Unscannable("it calls a UDF of more than partition columns")
        self.reading.tables += by_arguments.values()
        return [list(map(binder.bind, expressions)) for binder in binders]


def _left_to_spark(
    expressions: Sequence[Expression], guards: tuple[Expression, ...]
) -> Iterator[tuple[Call, tuple[Expression, ...]]]:
    """Yield the calls left to Spark, inner first, each with the CASE conditions that guard it."""
    for call in expressions:
        if isinstance(call, Call):
            for i, argument in enumerate(call.arguments):
                more = (case_reaches(call, i),) if call.name == "case" and i else ()
                yield from _left_to_spark([argument], (*guards, *more))
            if call.name == BY_SPARK:
                yield call, guards


def _of_partitions(branch: Branch) -> bool:
    return set(fields_of(*branch.read.outputs.values())) <= branch.relation.partitions
