"""Deciding how a request will run. Planning lists files, and runs no job of its own.

The scan is chosen wherever it is certain to see the rows that Spark would.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from sparksketch.engine.cold_start import is_too_small_to_compile
from sparksketch.engine.obstacles import Facts
from sparksketch.engine.request import Request
from sparksketch.engine.routes.dataframe import jvm_forms
from sparksketch.engine.scan_plan import ScanPlan, plan_scan
from sparksketch.errors import SketchError, Unscannable
from sparksketch.spark.errors import SPARK_ERRORS, explain, is_cancellation, raise_if_cancelled

R = TypeVar("R")

# Planning reads Spark's private API, so for users a surprise there costs only the scan. The tests
# turn this on, to see our own bugs.
RAISE_SURPRISES = False


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[R]):
    """How a request will run, unless its jobs meet an obstacle."""

    request: Request[R]  # with the columns, the groups and the measures
    facts: Facts  # that it heeds
    scan: ScanPlan | None  # the files, steps, first passes and join tables; None off the scan
    reason: str  # what the scan reads, or why there is none
    builds_in_jvm: bool = False  # Spark sketches the scan's few rows while the kernels compile

    @property
    def route(self) -> Literal["scan", "DataFrame"]:
        """The route's name, as the manual has it."""
        return "DataFrame" if self.scan is None else "scan"

    def __str__(self) -> str:
        text = f"{self.route} route: {self.reason}"
        if self.scan is None:
            return text
        otherwise = "It is left to Spark" if self.request.needs_scan else "Spark reads the rows"
        columns = ", ".join(self.scan.columns) or "no column"
        return f"{text}, for {columns}. {otherwise} if {', or if '.join(self.scan.risks)}"


def plan(request: Request[R], facts: Facts | None = None, scan: ScanPlan | None = None) -> Plan[R]:
    """Decide how to run a request.

    Args:
        request: What is asked.
        facts: What earlier attempts have shown.
        scan: An earlier plan's for this very request, which spares listing the files again.

    Raises:
        Unscannable: If the request needs the scan, and cannot have it.
    """
    facts = facts or Facts()
    _ = request.source.outline.schema  # Spark Connect would not otherwise see a bad predicate
    ignores_duplicates = request.query is not None and request.query.ignores_duplicates
    try:
        if reason := facts.against_scan or request.against_scan:
            raise Unscannable(reason)
        with surprises_cost_the_scan():
            scan = scan or plan_scan(
                request.source, request.terms, ignores_duplicates=ignores_duplicates
            )
    except Unscannable as refusal:
        raise_if_cancelled(refusal.__cause__)  # Spark lists many folders with a job
        if request.needs_scan:
            raise
        return Plan(request=request, facts=facts, scan=None, reason=str(refusal))
    in_jvm = not facts.fails_in_jvm and _is_sooner_in_jvm(request, scan)
    return Plan(
        request=request, facts=facts, scan=scan, reason=scan.described(), builds_in_jvm=in_jvm
    )


def _is_sooner_in_jvm(request: Request[R], scan: ScanPlan) -> bool:
    query = request.query
    if query is None or not query.ignores_repeats:
        return False
    columns = {name: term.column for name, term in request.terms.items()}
    return is_too_small_to_compile(request.source, scan) and bool(jvm_forms(query, columns))


@contextmanager
def surprises_cost_the_scan() -> Iterator[None]:
    """Turn an unexpected failure into Unscannable. The other route reports a faulty query."""
    try:
        yield
    except (Unscannable, SketchError):
        raise
    except SPARK_ERRORS as error:
        raise_if_cancelled(error)  # by the user, or by a task that has met an obstacle
        raise Unscannable(f"Spark failed while the scan was planned: {explain(error)}") from error
    except Exception as error:
        if RAISE_SURPRISES and not is_cancellation(error):
            raise
        summary = str(error).strip().partition("\n")[0]
        raise Unscannable(f"this Spark's plan is not as expected: {summary}") from error
