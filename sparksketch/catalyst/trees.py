"""Reading and building Catalyst's analysed plans and expressions, on classic Spark.

Every question to the JVM is a round trip, so a `Tree` remembers the answers.
"""

# Properties stand for the attributes of a Node, which nothing assigns.
# mypy: disable-error-code="override"

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import pyspark
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.catalyst.nodes import Node
from sparksketch.spark.jvm import elements, frame_of, jvm_class
from sparksketch.spark.session import is_classic

TESTED_VERSIONS = ("3.5", "4.0", "4.1", "4.2", "4.3")
SUBQUERIES = {"ScalarSubquery", "ListQuery", "Exists", "LateralSubquery"}
_UNKNOWN_SIZE = 2**62  # Spark's estimate for a source that has none is above this
PLAIN_TYPES = r"boolean|(tiny|small|big)?int|decimal\(.*|string|date|timestamp(_ntz)?"
_CATALYST = "org.apache.spark.sql.catalyst"


class Tree(Node):
    """A node of a plan, or of an expression. `java` is Catalyst's own."""

    def __init__(self, java: Any, parent: Tree | None = None) -> None:
        self.java, self.parent = java, parent
        self._parts: dict[str, list[Tree]] = {}

    @cached_property
    def name(self) -> str:
        """Its class, such as "Filter" or "Count"."""
        return str(self.java.nodeName())

    @cached_property
    def id(self) -> int:
        """The number of a column, an alias, an aggregate's result, or a value named by `With`."""
        if self.name in ("CommonExpressionDef", "CommonExpressionRef"):
            return -1 - int(self.java.id().id())  # these are numbered apart from the others
        is_aggregate = self.name == "AggregateExpression"
        return int((self.java.resultId() if is_aggregate else self.java.exprId()).id())

    @property
    def label(self) -> str:
        """The name of a column, of a struct's field, or of a function."""
        getters = {"AttributeReference": "name", "GetStructField": "extractFieldName"}
        return str(getattr(self.java, getters.get(self.name, "prettyName"))())

    @property
    def text(self) -> str:
        """An expression as Catalyst prints it."""
        return str(self.java.toString())

    @property
    def is_constant(self) -> bool:
        """Whether Catalyst can fold an expression into a constant."""
        return bool(self.java.foldable())

    @property
    def is_null(self) -> bool:
        """Whether an expression is the constant null."""
        return self.is_constant and self.java.eval(None) is None

    @property
    def is_upcast(self) -> bool:
        """Whether a cast keeps every value."""
        return bool(self.java.canUpCast(self.child.java.dataType(), self.java.dataType()))

    @property
    def is_idle_cast(self) -> bool:
        """Whether it is a cast to the type that its value has already."""
        return self.name == "Cast" and self.java.dataType() == self.child.java.dataType()

    @property
    def has_subqueries(self) -> bool:
        """Whether a step's own expressions have a subquery."""
        return not self.java.subqueries().isEmpty()

    @cached_property
    def type_name(self) -> str:
        """An expression's type, as SQL spells it."""
        return str(self.java.dataType().catalogString())

    @property
    def has_plain_type(self) -> bool:
        """Whether its equal values are alike: it is no float, collated string or nested value."""
        return bool(re.fullmatch(PLAIN_TYPES, self.type_name))

    def subquery(self) -> Tree:
        return Tree(self.java.plan())

    def parts(self, field: str) -> list[Tree]:
        if field not in self._parts:
            self._parts[field] = [Tree(j, self) for j in elements(getattr(self.java, field)())]
        return self._parts[field]

    def ancestors(self) -> Iterator[Tree]:
        """Yield the nodes above this one, nearest first, up to the top of its query or subquery."""
        node = self
        while node.parent is not None:
            node = node.parent
            yield node

    def means(self, other: Tree) -> bool:
        """Say whether two expressions always have the same value."""
        return self.name == other.name and bool(self.java.semanticEquals(other.java))

    def reads_only(self, plan: Tree) -> bool:
        """Say whether this expression uses only columns that the plan gives."""
        return bool(self.java.references().subsetOf(plan.java.outputSet()))

    def is_deterministic(self) -> bool:
        if self.java.deterministic():
            return True
        is_step = "expressions" in dir(self.java)
        return is_step and all(part.java.deterministic() for part in self.parts("expressions"))

    def number(self) -> float | None:
        """Return the value of a numeric constant, or None for any other expression."""
        try:
            return float(str(self.java.eval(None))) if self.java.foldable() else None
        except ValueError:
            return None


def estimated_bytes(plan: Tree) -> int:
    """Estimate a plan's size, at most the sum of its sources': Spark multiplies a join's sides."""
    size = int(str(plan.java.stats().sizeInBytes()))
    if plan.children:
        return min(size, sum(map(estimated_bytes, plan.children)))
    return size if size < _UNKNOWN_SIZE else 0


def hidden_plan_reason(spark: SparkSession) -> str | None:
    """Say why this session's plans cannot be worked on, or return None if they can."""
    if not is_classic(spark):
        return "Spark Connect does not show its plans"
    if ".".join(spark.version.split(".")[:2]) not in TESTED_VERSIONS:
        return f"the rewrite has not been tested on Spark {spark.version}"
    return None


def column_of(spark: SparkSession, expression: Any) -> Column:
    """Wrap one of Catalyst's expressions as a Column."""
    if pyspark.__version__.startswith("3."):
        return Column(jvm_class(spark, "org.apache.spark.sql.Column")(expression))
    utilities = jvm_class(spark, "org.apache.spark.sql.classic.ExpressionUtils")
    return Column(utilities.column(expression))


def cast_in_mode(frame: DataFrame, name: str, kinds: Sequence[str], mode: str) -> Column:
    """Cast a column to each of these SQL types in turn, by the rules of "ANSI" or "LEGACY" mode."""
    builder = Builder(frame.sparkSession)
    value = builder.plan(frame).output[frame.columns.index(name)]
    rules = builder.catalyst("expressions.EvalMode").withName(mode)
    parse = jvm_class(builder.spark, "org.apache.spark.sql.types.DataType").fromDDL
    for kind in kinds:
        value = builder.call("Cast", value, parse(kind), builder.option(None), rules)
    return builder.column(value)


class Builder:
    """Makes new plans and expressions, for one session."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._class = cache(lambda name: jvm_class(spark, name))

    def catalyst(self, name: str) -> Any:
        """Look up a class of Catalyst's, by its name within that package."""
        return self._class(f"{_CATALYST}.{name}")

    def sequence(self, values: Iterable[Any]) -> Any:
        """Build a Scala sequence of the values, with each Tree as its Java node."""
        java = [value.java if isinstance(value, Tree) else value for value in values]
        return self._class("org.apache.spark.api.python.PythonUtils").toSeq(java)

    def array(self, kind: str, values: Sequence[Any]) -> Any:
        """Build a Java array of the values, whose class is named by `kind`."""
        gateway: Any = self.spark.sparkContext._gateway
        result = gateway.new_array(self._class(kind), len(values))
        for i, value in enumerate(values):
            result[i] = value
        return result

    def option(self, value: Any) -> Any:
        """Wrap a value in a Scala Option, which is empty for None."""
        return self._class("scala.Option").apply(value)

    def has_pattern(self, tree: Tree, *names: str) -> bool:
        """Say whether the node, or any below it, has one of Catalyst's named tree patterns."""
        return any(tree.java.containsPattern(self._pattern(name)) for name in names)

    def _pattern(self, name: str) -> Any:
        return self.catalyst("trees.TreePattern").withName(name)

    def standalone_plan(self, frame: DataFrame) -> Tree:
        """Return the frame's plan, in a form whose parts can be run apart and still agree.

        Cached queries are leaves, the current time is a constant, and a `WITH` table stands where
        it is used, unless it is random and used twice. Spark's optimiser starts the same way.
        """
        plan = self.inlined(Tree(frame._jdf.queryExecution().withCachedData()))
        return Tree(self.catalyst("optimizer.ComputeCurrentTime").apply(plan.java))

    def inlined(self, plan: Tree) -> Tree:
        """Return the plan with each `WITH` table where it is used, if that means the same."""
        inlining = self.catalyst("optimizer.InlineCTE")
        switches = inlining._java_lang_class.getConstructors()[0].getParameterCount()
        return Tree(inlining(*[False] * switches).apply(plan.java))

    def cached_query(self, relation: Tree) -> Tree | None:
        """Return the query whose rows an InMemoryRelation holds. Spark 3.5 does not keep it."""
        cache = relation.java.cacheBuilder()
        return self.inlined(Tree(cache.logicalPlan())) if "logicalPlan" in dir(cache) else None

    def plan(self, frame: DataFrame) -> Tree:
        """Return the frame's analysed plan."""
        return Tree(frame._jdf.queryExecution().analyzed())

    def frame(self, plan: Tree) -> DataFrame:
        """Wrap a plan as a DataFrame. If the plan is a command, that runs it."""
        return frame_of(self.spark, plan.java)

    def column(self, expression: Tree) -> Column:
        """Wrap an expression as a Column."""
        return column_of(self.spark, expression.java)

    def call(self, name: str, *arguments: Any) -> Tree:
        """Build an expression, from the name of its class and its constructor's arguments."""
        java = [value.java if isinstance(value, Tree) else value for value in arguments]
        return Tree(self.catalyst(f"expressions.{name}")(*java))

    def literal(self, value: str | int) -> Tree:
        """Build a constant expression: a string, or a long."""
        column = F.lit(value) if isinstance(value, str) else F.expr(f"{value}L")
        return self.plan(self.spark.range(0).select(column)).parts("projectList")[0].child

    def alias(self, expression: Tree, name: str) -> Tree:
        """Name an expression as a new column, with an id of its own."""
        number = self.catalyst("expressions.NamedExpression").newExprId()
        none = self.sequence([])
        return self.call("Alias", expression, name, number, none, self.option(None), none)

    def alias_as(self, expression: Tree, column: Tree) -> Tree:
        """Give an expression a column's name, id and metadata, so that it can stand in for it."""
        java = column.java
        details = java.name(), java.exprId(), java.qualifier(), self.option(java.metadata())
        return self.call("Alias", expression, *details, self.sequence([]))

    def project(self, items: Iterable[Tree], plan: Tree) -> Tree:
        """Build a plan that selects these columns and aliases from another."""
        return Tree(self.catalyst("plans.logical.Project")(self.sequence(items), plan.java))

    def joined(self, left: Tree, right: Tree, condition: Tree) -> Tree:
        """Build an inner join of two plans."""
        kind, hint = (
            self.catalyst("plans.JoinType").apply("inner"),
            self.catalyst("plans.logical.JoinHint").NONE(),
        )
        join = self.catalyst("plans.logical.Join")
        return Tree(join(left.java, right.java, kind, self.option(condition.java), hint))

    def is_in(self, value: Tree, plan: Tree) -> Tree:
        """Build `value IN (plan)`, for a plan with one column."""
        number, none = self.catalyst("expressions.NamedExpression").newExprId(), self.sequence([])
        listed = self.call("ListQuery", plan, none, number, 1, none, self.option(None))
        return self.call("InSubquery", self.sequence([value]), listed)

    def scalar_subquery(self, plan: Tree) -> Tree:
        """Build `(plan)` as a value, for a plan with one column and at most one row."""
        model = self.plan(self.spark.sql("SELECT (SELECT 1)")).parts("projectList")[0].child
        return Tree(model.java.withNewPlan(plan.java))

    def all_of(self, conditions: Iterable[Tree]) -> Tree | None:
        """Join conditions with AND, or return None if there are none."""
        found = None
        for part in conditions:
            found = part if found is None else self.call("And", found, part)
        return found

    def aggregate(self, function: Tree, conditions: Iterable[Tree]) -> Tree:
        """Build the call of an aggregate function, for the rows that pass every condition."""
        test = self.all_of(conditions)
        return Tree(function.java.toAggregateExpression(False, self.option(test and test.java)))

    def null_like(self, expression: Tree) -> Tree:
        """Build a null of an expression's type."""
        return self.call("Literal", None, expression.java.dataType())

    def filtered(self, conditions: Iterable[Tree], plan: Tree) -> Tree:
        """Build a plan that keeps only the rows that pass every condition."""
        for condition in conditions:
            plan = Tree(self.catalyst("plans.logical.Filter")(condition.java, plan.java))
        return plan

    def with_children(self, tree: Tree, children: Sequence[Tree]) -> Tree:
        """Copy a node with other children, or return the node itself if they are the same."""
        if all(new is old for new, old in zip(children, tree.children, strict=True)):
            return tree
        return Tree(tree.java.withNewChildren(self.sequence(children)))

    def with_field(self, tree: Tree, field: str, value: Any) -> Tree:
        """Copy a node with another value in one of its fields."""
        java, old = tree.java, getattr(tree.java, field)()
        fields = [java.productElement(i) for i in range(java.productArity())]
        fields[fields.index(old)] = value
        return Tree(java.makeCopy(self.array("java.lang.Object", fields)))

    def substituted(self, expression: Tree, replacement: Callable[[Tree], Tree | None]) -> Tree:
        """Replace each outermost part of an expression for which `replacement` returns a node."""
        return replacement(expression) or self.with_children(
            expression, [self.substituted(child, replacement) for child in expression.children]
        )

    def expanded(self, expression: Tree, definitions: Iterable[Tree]) -> Tree:
        """Replace each column that one of these aliases defines with that definition."""
        known = {item.id: item for item in definitions if item.name == "Alias"}

        def definition(part: Tree) -> Tree | None:
            return known[part.id].child.uncast if part.is_column and part.id in known else None

        return self.substituted(expression, definition)

    def typed_like(self, frame: DataFrame, models: Sequence[Tree]) -> Tree:
        """Return the frame's plan, with its first columns as nullable as the models, at any depth.

        A question's result allows nulls everywhere, though its values came from those expressions.
        """
        plan = self.plan(frame)
        pairs = list(zip(plan.output, models, strict=False))
        if any(found.java.dataType() != model.java.dataType() for found, model in pairs):
            plan = self._retyped(frame, [model.java.dataType() for model in models])
        items = list(plan.output)
        for i, model in enumerate(models):
            if (nullable := model.java.nullable()) != items[i].java.nullable():
                known = self.call("KnownNullable" if nullable else "KnownNotNull", items[i])
                items[i] = self.alias(known, f"c{i}")
        return self.project(items, plan)

    def _retyped(self, frame: Any, kinds: list[Any]) -> Tree:
        schema = self._class("org.apache.spark.sql.types.StructType")()
        for i, field in enumerate(frame._jdf.schema().fields()):
            kind = kinds[i] if i < len(kinds) else field.dataType()
            if not kind.sameType(field.dataType()):
                raise TypeError(f"a result is {field.dataType().sql()}, and not {kind.sql()}")
            schema = schema.add(f"c{i}", kind)
        rows = frame._jdf.queryExecution().toRdd()
        typed = frame.sparkSession._jsparkSession.internalCreateDataFrame(rows, schema, False)
        return Tree(typed.queryExecution().analyzed())


def with_nullability(result: DataFrame, source: DataFrame) -> DataFrame:
    """Give rows that have been through Arrow the types and nullability of their source again.

    Spark Connect scans only paths, whose columns allow nulls throughout, as Arrow's do.
    """
    spark = source.sparkSession
    pairs = zip(result.schema, source.schema, strict=False)
    if not is_classic(spark) or all(
        (a.dataType, a.nullable) == (b.dataType, b.nullable) for a, b in pairs
    ):
        return result
    builder = Builder(spark)
    return builder.frame(builder.typed_like(result, builder.plan(source).output))
