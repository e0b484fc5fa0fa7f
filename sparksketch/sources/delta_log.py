"""What `deltalake` does not show of a log: `dataChange`, and partition values as text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow.fs
import pyarrow.parquet as pq

from sparksketch.errors import SketchError
from sparksketch.sources.snapshot import Commit, Effect

_COMMITS_AT_ONCE = 16


class LogFolder(NamedTuple):
    """A table's `_delta_log`."""

    filesystem: pyarrow.fs.FileSystem
    path: str

    def actions(self, file: str) -> list[dict[str, Any]]:
        """Those in one of its JSON files."""
        with self.filesystem.open_input_stream(file) as stream:
            return [json.loads(line) for line in stream.read().splitlines() if line.strip()]


def commits(log: LogFolder, since: int, until: int) -> list[Commit] | None:
    """Those after the first version, up to the second; None if any has been cleaned up."""

    def commit(version: int) -> Commit:
        actions = log.actions(f"{log.path}/{version:020}.json")
        return Commit(before=version - 1, after=version, effect=_effect(actions))

    try:
        with ThreadPoolExecutor(_COMMITS_AT_ONCE) as pool:
            return list(pool.map(commit, range(since + 1, until + 1)))
    except FileNotFoundError:
        return None


def _effect(actions: Sequence[dict[str, Any]]) -> Effect:
    info: Any = next((action["commitInfo"] for action in actions if action.get("commitInfo")), {})
    if info.get("operation") == "RESTORE":
        return Effect.UNDOES
    if not any(action["remove"]["dataChange"] for action in actions if action.get("remove")):
        return Effect.NONE
    if info.get("operation") == "UPDATE":
        return Effect.CORRECTS
    if info.get("operation") != "MERGE":
        return Effect.REMOVES
    # Spark spells a metric as numTargetRowsDeleted, and the library as num_target_rows_deleted.
    metrics = {k.replace("_", "").lower(): v for k, v in info.get("operationMetrics", {}).items()}
    if str(metrics.get("numtargetrowsdeleted")) == "0":
        return Effect.CORRECTS
    return Effect.REMOVES if str(metrics.get("numtargetrowsupdated")) == "0" else Effect.EITHER


def partition_texts(
    log: LogFolder, version: int, paths: Sequence[str], column: str
) -> list[str | None]:
    """Each of these files' value of a partition column, as the log spells it."""
    found: dict[str, str | None] = {}
    wanted = set(paths)
    for add in _additions(log, version):
        if add["path"] in wanted:
            found.setdefault(add["path"], dict(add["partitionValues"]).get(column) or None)
        if len(found) == len(wanted):
            return [found[path] for path in paths]
    raise SketchError(f"the log in {log.path} has changed while it was being read; run again")


def _additions(log: LogFolder, version: int) -> Iterator[dict[str, Any]]:
    """From commits and checkpoints up to this version, newest first; and then from sidecars."""
    files = log.filesystem.get_file_info(pyarrow.fs.FileSelector(log.path, recursive=True))
    names = {file.path.removeprefix(f"{log.path}/") for file in files if file.size}
    numbered = [name for name in names if re.fullmatch(r"\d{20}\..*(json|parquet)", name)]
    ordered = sorted((name for name in numbered if int(name[:20]) <= version), reverse=True)
    for name in (*ordered, *(name for name in names if re.fullmatch("_sidecars/[^.].*", name))):
        path = f"{log.path}/{name}"
        if name.endswith(".json"):
            actions = log.actions(path)
        else:
            with log.filesystem.open_input_file(path) as handle:
                actions = (
                    pq.ParquetFile(handle).read(["add.path", "add.partitionValues"]).to_pylist()
                )
        yield from (action["add"] for action in actions if action.get("add"))
