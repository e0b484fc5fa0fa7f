"""Running a plan, and planning again whenever its jobs meet an obstacle."""

from __future__ import annotations

from typing import Generic, TypeVar

from sparksketch.engine.obstacles import Facts, Obstacle, until_done
from sparksketch.engine.planning import Plan, plan, surprises_cost_the_scan
from sparksketch.engine.routes.damage import naming_a_crash, naming_a_refusal
from sparksketch.engine.routes.dataframe import DataFrameRoute
from sparksketch.engine.routes.scan import ScanRoute
from sparksketch.engine.scan_plan import ScanPlan
from sparksketch.errors import OtherTypes, Unscannable, log
from sparksketch.parquet.conform import OTHER_TYPE
from sparksketch.spark.errors import SPARK_ERRORS
from sparksketch.spark.stopping import stopping_early

R = TypeVar("R")


def run(first: Plan[R]) -> R:
    """Run the plan's jobs, and return its request's answer."""
    sources = [first.request.source] if first.request.ask_again else []
    return until_done(_Attempts(first), sources, first.facts)


class _Attempts(Generic[R]):
    """One run's attempts. Each keeps what it can of the plan and the first passes before it."""

    def __init__(self, first: Plan[R]) -> None:
        self._plan = first
        self._filled: ScanPlan | None = None
        self._files: int | None = None  # that the last scan read, once the tables had pruned them
        self._logged = ""  # the last reason for the DataFrame route

    def __call__(self, facts: Facts) -> R:
        if facts != self._plan.facts:
            self._plan = self._planned_again(facts)
        request, scan, reason = self._plan.request, self._plan.scan, self._plan.reason
        by_spark = DataFrameRoute(request.source, request.terms, facts=facts)
        if scan is None:
            if reason != self._logged:
                log.info("DataFrame route: %s", reason)
                self._logged = reason
            with naming_a_refusal(reason):
                return request.work(by_spark)
        answer = self._in_jvm(by_spark) if self._plan.builds_in_jvm else self._on_the_scan(scan)
        log.info("scan route: %s", scan.described(self._files))
        return answer

    def _planned_again(self, facts: Facts) -> Plan[R]:
        request = self._plan.request
        if request.ask_again and facts.has_other_columns != self._plan.facts.has_other_columns:
            return plan(request.ask_again(facts.opened(request.source)), facts)
        return plan(request, facts, self._plan.scan)

    def _in_jvm(self, by_spark: DataFrameRoute) -> R:
        try:
            answer = self._plan.request.work(by_spark)
        except SPARK_ERRORS as error:  # the scan may read what Spark cannot, so let it try
            raise Obstacle(fails_in_jvm=True) from error
        log.info("Spark built the sketches, since compiling the scan would take longer")
        return answer

    def _on_the_scan(self, planned: ScanPlan) -> R:
        request = self._plan.request
        source = request.source
        try:
            with naming_a_crash(source.spark, planned), stopping_early(source.spark) as report:
                with surprises_cost_the_scan():
                    if self._filled is not planned:
                        planned.fill_tables(source.spark, report)
                        self._filled = planned
                    scan = planned.scan(report)
                    self._files = len({file.uri for file in scan.files})
                return request.work(ScanRoute(source, request.terms, scan, facts=self._plan.facts))
        except Unscannable as reason:
            if OTHER_TYPE in str(reason) and source.reopen():
                raise OtherTypes(str(reason)) from None  # Spark might cut its values short
            raise
