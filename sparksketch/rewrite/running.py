"""Asking the questions that the rules have planned, or saying how they would be asked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from sparksketch.catalyst.trees import Tree
from sparksketch.engine import planning
from sparksketch.engine.running import run
from sparksketch.errors import SketchError, Unscannable
from sparksketch.rewrite.counting.bounds import with_bounds_beside, with_bounds_last
from sparksketch.rewrite.steps import Bounds, Question, Refusal, Step, with_subqueries
from sparksketch.spark.errors import plain_errors, raise_if_cancelled
from sparksketch.spark.jobs import described_jobs

WHOLE = "the query"


class Verdict(NamedTuple):
    """What became, or would become, of one part of a query."""

    subject: str
    outcome: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.outcome}"


def not_rewritten(reason: str) -> str:
    """Return the outcome for what is left to Spark."""
    return f"not rewritten, because {reason}"


@contextmanager
def noting_failure(problems: list[str]) -> Iterator[None]:
    """Add a failure to the list, and go on: Spark will run that part of the query itself."""
    try:
        with plain_errors():
            yield
    except Unscannable as reason:
        problems.append(f"it would be faster only on the scan route, and {reason}")
    except SketchError as error:
        problems.append(str(error))
    except Exception as error:
        raise_if_cancelled(error)
        if planning.RAISE_SURPRISES:
            raise
        summary = str(error).strip().partition("\n")[0]
        problems.append(f"this Spark's plan is not as expected: {summary}")


def described(plan: Step) -> Iterator[Verdict]:
    """Say how each question would run. Files are listed, and no job is run."""
    for step in (*plan.below(), plan):
        for found in step.findings:
            yield from _refused(found) if isinstance(found, Refusal) else _how(found, step)


def _refused(refusal: Refusal) -> list[Verdict]:
    return [Verdict(subject, not_rewritten(refusal.reason)) for subject in refusal.subjects]


def _rewritten(question: Question, ending: str = "") -> list[Verdict]:
    return [Verdict(s, f"rewritten as {question.method_for(s)}{ending}") for s in question.subjects]


def _failed(question: Question, problem: str) -> list[Verdict]:
    outcome = f"{not_rewritten(problem)}. It would have been"
    return [Verdict(s, f"{outcome} {question.method_for(s)}") for s in question.subjects]


def _how(question: Question, step: Step) -> list[Verdict]:
    unless = f" unless {question.risk}" if question.risk else ""
    if question is not step.questions[0] or any(below.questions for below in step.below()):
        return _rewritten(question, f"{unless}, on a route that depends on the answers before it")
    problems: list[str] = []
    for attempt in question.attempts():
        with noting_failure(problems):
            route = planning.plan(attempt.request(step.tree))
            return _rewritten(attempt, f"{unless}, on the {route}")
    return _failed(attempt, problems[-1])


class _Asked(NamedTuple):
    question: Question
    step: Tree
    answer: Any


class Answers:
    """Asks a plan's questions from the bottom up. One that fails leaves its step to Spark."""

    def __init__(self, plan: Step, *, with_bounds: bool) -> None:
        self.verdicts: list[Verdict] = []
        self._bounds: dict[int, Bounds] = {}  # by the id of a count's column
        self._with_bounds = with_bounds
        self._add_bounds = partial(
            with_bounds_last, plan.builder, known=self._bounds, asked=plan.tree
        )
        self._asked: list[_Asked] = []  # a `WITH` table may be used twice
        self.plan = self._answered(plan)  # Catalyst's, or the same one if nothing was changed
        if with_bounds:
            self.plan = with_bounds_beside(plan.builder, self._add_bounds(self.plan))

    def _answered(self, step: Step) -> Tree:
        tree = step.builder.with_children(step.tree, list(map(self._answered, step.inputs)))
        plans = {part: self._answered(query) for part, query in step.subqueries.items()}
        changed = {
            part: new for part, new in plans.items() if new is not step.subqueries[part].tree
        }
        tree = with_subqueries(step, tree, changed)
        for found in step.findings:
            if isinstance(found, Refusal):
                self.verdicts += _refused(found)
            else:
                tree = self._attempt(found, tree)
        return tree

    def _attempt(self, question: Question, step: Tree) -> Tree:
        problems: list[str] = []
        for attempt in question.attempts():
            with noting_failure(problems):
                last = (
                    attempt.keeping_bounds(step, self._add_bounds) if self._with_bounds else attempt
                )
                while isinstance(
                    found := last.replacement(step, self._answer(last, step)), Question
                ):
                    last = found
                self._bounds.update(found.bounds)
                self.verdicts += _rewritten(last)
                return found.plan
        self.verdicts += _failed(attempt, problems[-1])
        return step

    def _answer(self, question: Question, step: Tree) -> Any:
        for earlier in self._asked:
            if question.repeats(step, earlier.question, earlier.step):
                return earlier.answer
        with described_jobs(f"sql: {', '.join(question.subjects)}"):
            answer = run(planning.plan(question.request(step)))
        self._asked.append(_Asked(question, step, answer))
        return answer
