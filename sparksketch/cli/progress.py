"""A progress bar on the terminal: the bytes of the running pass, their rate and the time left."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich import progress
from rich.console import Console
from rich.text import Text

from sparksketch.parquet.meter import MeterReader, meter_file
from sparksketch.spark.jobs import StageProgress, following_stages

_SECONDS_BETWEEN_LOOKS = 0.2


class Position(NamedTuple):
    """How far one pass is."""

    id: object  # a new one restarts the bar
    label: str
    done: float
    total: int
    is_in_bytes: bool = True  # or else in tasks


def position_of(stages: Sequence[StageProgress], meter: MeterReader) -> Position | None:
    """Say how far the work is: by the scan's own count, or else by Spark's finished tasks."""
    stage = min(stages, default=None)
    if meter.stage_id not in (None, stage and stage.id):
        meter.total, meter.stage_id = 0, None  # that pass is over, even if it stopped early
    if stage is None:
        return None
    share = stage.finished / max(stage.tasks, 1)
    if meter.done < meter.total and not stage.size:
        meter.stage_id = stage.id
        done = max(meter.done, meter.total * share)  # a scan's tasks have equal shares
        return Position(meter.pass_id, "scanning", done, meter.total)
    label, total = f"{stage.finished}/{stage.tasks} tasks", stage.size or stage.tasks
    return Position((stage.id, total), label, total * share, total, is_in_bytes=bool(stage.size))


class _Bytes(progress.ProgressColumn):
    """The bytes so far and their rate, for a pass that is measured in bytes."""

    def render(self, task: progress.Task) -> Text:
        """Show the bytes and their rate, or nothing for a pass that counts tasks."""
        columns = progress.DownloadColumn(), progress.TransferSpeedColumn()
        return Text(" ").join(c.render(task) for c in columns if task.fields.get("is_in_bytes"))


@contextmanager
def showing_progress(spark: Any) -> Iterator[None]:
    """Show the bar on standard error during the block, and leave nothing behind."""
    bar = progress.Progress(
        *(progress.SpinnerColumn(), "{task.description}", progress.BarColumn()),
        _Bytes(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    is_over = threading.Event()

    def follow() -> None:
        task, shown = bar.add_task("planning", total=None), None
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            meter.update()
            if now := position_of(stages(), meter):
                if now.id != shown:
                    bar.remove_task(task)
                    facts: Any = {"completed": now.done, "is_in_bytes": now.is_in_bytes}
                    task, shown = bar.add_task("", total=now.total, **facts), now.id
                bar.update(task, description=now.label, completed=now.done)

    with bar, tempfile.NamedTemporaryFile("rb", 0) as file, following_stages(spark) as stages:
        meter, token = MeterReader(file), meter_file.set(file.name)  # type: ignore[arg-type]
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            is_over.set()
            follower.join()
            meter_file.reset(token)
