"""The rewrite's plan: Catalyst's steps, each with the questions that are to answer it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from pyspark.sql import DataFrame

from sparksketch.catalyst.nodes import PASSING
from sparksketch.catalyst.trees import SUBQUERIES, Builder, Tree
from sparksketch.engine.request import Request
from sparksketch.errors import SketchError
from sparksketch.rewrite.counting.set_sizes import with_sizes_as_counts
from sparksketch.rewrite.seeds import draws_by_seed

# Steps that compare whole rows, or whose columns go on under other ids.
OPAQUE = {"Distinct", "Deduplicate", "Intersect", "Except", "CTERelationDef"}
# Nothing is rewritten below any other step, since its use of an estimate is unknown.
KNOWN = {*PASSING, *OPAQUE, "Project", "Aggregate", "Expand", "Union"}
# The fields in which a step may have a subquery that is rewritten.
SUBQUERY_FIELDS = {
    "Filter": ["condition"],
    "Join": ["condition"],
    "Project": ["projectList"],
    "Aggregate": ["groupingExpressions", "aggregateExpressions"],
}

NOT_A_QUERY = "it is not a query, a single INSERT or a CREATE TABLE … AS"
NO_BOUNDS_FOR_A_TABLE = "with_bounds would add columns to a table; write the query's result instead"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `sql` that the rules heed."""

    exact: bool | frozenset[str] = False  # or the names of output columns, in lower case
    precision: int = 14
    seed: int | None = None

    def is_exact(self, column: str) -> bool:
        """Say whether a column of the result was asked to be exact."""
        return self.exact if isinstance(self.exact, bool) else column.lower() in self.exact

    def require_columns(self, columns: Callable[[], Sequence[str]]) -> None:
        """Raise if `exact` names a column that the result lacks, which would stay an estimate."""
        if not isinstance(self.exact, bool) and (names := columns()):
            for name in sorted(self.exact - {column.lower() for column in names}):
                raise SketchError(f"exact names '{name}', which is not among [{', '.join(names)}]")


class Bounds(NamedTuple):
    """Expressions for an estimate's bounds."""

    lower: Tree
    upper: Tree


class Bounded(NamedTuple):
    """A plan with a step's columns, and after them the two bounds of each of its plain counts."""

    plan: Tree
    places: Sequence[int]  # of those counts

    @property
    def added(self) -> int:
        """How many of the plan's last columns are bounds."""
        return 2 * len(self.places)

    def bounds_among(self, columns: Sequence[Tree]) -> dict[int, Bounds]:
        """Pick each count's bounds, by its place, from the plan's columns or from their copies."""
        last = iter(columns[len(columns) - self.added :])
        return {place: Bounds(lower=next(last), upper=next(last)) for place in self.places}


class Replacement(NamedTuple):
    """A plan with the same columns as a step."""

    plan: Tree
    bounds: Mapping[int, Bounds] = {}  # by the id of an estimate's column, within that plan


@dataclass(frozen=True, kw_only=True)
class Question(ABC):
    """What is to answer a step. Its methods are given that step with its inputs answered."""

    builder: Builder
    subjects: Sequence[str]  # the parts of the query that it answers, as SQL

    method: ClassVar[str]  # what they become
    risk: ClassVar[str | None] = None  # what in the data would leave them to Spark

    def method_for(self, subject: str) -> str:
        """Say what one of the subjects becomes."""
        return self.method

    @abstractmethod
    def request(self, step: Tree) -> Request[Any]:
        """Return what to ask of the engine. No job is run."""

    @abstractmethod
    def replacement(self, step: Tree, answer: Any) -> Replacement | Question:
        """Return what takes the step's place, or a further question that will."""

    def keeping_bounds(self, step: Tree, add_bounds: Callable[[Tree], Bounded]) -> Question:
        """Return a question whose answer keeps the bounds of any counts that it copies."""
        return self

    def attempts(self) -> Sequence[Question]:
        """Return this question, and then any others to try in turn if it fails."""
        return [self]

    def repeats(self, step: Tree, other: Question, other_step: Tree) -> bool:
        """Say whether an earlier question's answer is this one's too."""
        return False


class Refusal(NamedTuple):
    """Parts of a step that are left to Spark, though a question might have answered them."""

    subjects: Sequence[str]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Step:
    """A step of the query, and through its inputs and subqueries, the whole plan below it."""

    builder: Builder
    tree: Tree  # as Catalyst analysed it
    inputs: tuple[Step, ...]
    subqueries: Mapping[Tree, Step]  # by the first of its expressions that has each
    obstacle: str | None  # why no question may answer it
    findings: tuple[Question | Refusal, ...] = ()  # in the order in which they are tried

    def transformed(self, change: Callable[[Step], Step]) -> Step:
        """Return the plan with each step changed, from the bottom up."""
        inputs = tuple(step.transformed(change) for step in self.inputs)
        subqueries = {key: step.transformed(change) for key, step in self.subqueries.items()}
        return change(replace(self, inputs=inputs, subqueries=subqueries))

    def below(self) -> Iterator[Step]:
        """Yield the steps of its inputs and subqueries, from the bottom up."""
        for step in (*self.inputs, *self.subqueries.values()):
            yield from step.below()
            yield step

    @property
    def questions(self) -> list[Question]:
        """The findings that are questions to ask, as opposed to refusals."""
        return [finding for finding in self.findings if isinstance(finding, Question)]

    @cached_property
    def refusal(self) -> str | None:
        """Why no question may answer it, for a reason above it or below it."""
        return self.obstacle or _obstacle_in_input(self.tree)

    def finding(
        self, subjects: Sequence[str], reason: str | None, ask: Callable[..., Question]
    ) -> Question | Refusal:
        """Return the question that `ask` makes, unless this reason or the step's rules it out."""
        if reason := self.refusal or reason:
            return Refusal(subjects, reason)
        return ask(builder=self.builder, subjects=subjects)

    def __str__(self) -> str:
        notes = [
            f"{subject} as {found.method_for(subject)}"
            if isinstance(found, Question)
            else f"{subject} is left to Spark"
            for found in self.findings
            for subject in found.subjects
        ]
        lines = [self.tree.name + (f": {'; '.join(notes)}" if notes else "")]
        for step in (*self.subqueries.values(), *self.inputs):
            lines += [f"  {line}" for line in str(step).split("\n")]
        return "\n".join(lines)


def read_plan(frame: DataFrame) -> Step:
    """Return the frame's plan, with no question in it yet."""
    builder = Builder(frame.sparkSession)
    return _read(builder, with_sizes_as_counts(builder, builder.standalone_plan(frame)), None)


def _read(builder: Builder, tree: Tree, obstacle: str | None) -> Step:
    if not obstacle and draws_by_seed(tree):
        obstacle = "a seeded draw depends on the order in which Spark gives its rows"
    below = obstacle
    if tree.name not in KNOWN:
        below = obstacle or f"it is below a step that the rewrite does not know: {tree.name}"
    if tree.name == "LocalLimit" and Tree(tree.java.limitExpr()).number() == 0:
        below = below or "no row of it is wanted"
    inputs = tuple(_read(builder, child, below) for child in tree.children)
    if tree.name not in SUBQUERY_FIELDS:
        below = below or f"it is in a subquery of a {tree.name}"
    subqueries: dict[Tree, Step] = {}
    for part in _subqueries(tree.parts("expressions")) if tree.has_subqueries else ():
        if not any(map(part.means, subqueries)):  # a group's key stands twice
            correlated = "it is in a correlated subquery" if part.java.isCorrelated() else None
            subqueries[part] = _read(builder, part.subquery(), below or correlated)
    return Step(builder=builder, tree=tree, inputs=inputs, subqueries=subqueries, obstacle=obstacle)


def _subqueries(expressions: Sequence[Tree]) -> Iterator[Tree]:
    for part in expressions:
        yield from [part] if part.name in SUBQUERIES else _subqueries(part.children)


def with_subqueries(step: Step, tree: Tree, plans: dict[Tree, Tree]) -> Tree:
    """Return the tree with a new plan in each subquery that means the same as one of these."""
    builder = step.builder
    made = {part: Tree(part.java.withNewPlan(plan.java)) for part, plan in plans.items()}

    def replacement(part: Tree) -> Tree | None:
        if part.name not in SUBQUERIES:
            return None
        return next((new for old, new in made.items() if part.means(old)), part)

    for field in SUBQUERY_FIELDS[tree.name] if plans else ():
        old = tree.parts("expressions" if field == "condition" else field)
        new = [builder.substituted(expression, replacement) for expression in old]
        if any(after is not before for after, before in zip(new, old, strict=True)):
            value = new[0].java if field == "condition" else builder.sequence(new)
            value = builder.option(value) if tree.name == "Join" else value
            tree = builder.with_field(tree, field, value)
    return tree


def _obstacle_in_input(tree: Tree) -> str | None:
    below = {part.name for part in tree.walk()}
    if "CollectMetrics" in below:
        return "its input is observed, and the query itself must report those metrics"
    if "CTERelationRef" in below:
        return "it reads a WITH table that is random or recursive, and is used more than once"
    return None
