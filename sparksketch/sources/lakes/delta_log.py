"""What `deltalake` does not show of a log: partition values as text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparksketch.errors import SketchError
from sparksketch.storage.interface import Storage


class LogFolder(NamedTuple):
    """A table's `_delta_log`."""

    storage: Storage
    path: str

    def actions(self, file: str) -> list[dict[str, Any]]:
        """Return the actions in one of its JSON files."""
        return [json.loads(line) for line in self.storage.read(file).splitlines() if line.strip()]


def partition_texts(
    log: LogFolder, version: int, paths: Sequence[str], column: str
) -> list[str | None]:
    """Return each of these files' value of a partition column, as the log spells it."""
    found: dict[str, str | None] = {}
    wanted = set(paths)
    for add in _additions(log, version):
        if add["path"] in wanted:
            found.setdefault(add["path"], dict(add["partitionValues"]).get(column) or None)
        if len(found) == len(wanted):
            return [found[path] for path in paths]
    raise SketchError(f"the log in {log.path} has changed while it was being read; run again")


def _additions(log: LogFolder, version: int) -> Iterator[dict[str, Any]]:
    """Yield the `add` actions up to this version, newest first, and then those in sidecars."""
    files = log.storage.listing(log.path)
    files |= {f"_sidecars/{n}": f for n, f in log.storage.listing(f"{log.path}/_sidecars").items()}
    names = {name for name, file in files.items() if file and file.size}
    numbered = [name for name in names if re.fullmatch(r"\d{20}\..*(json|parquet)", name)]
    ordered = sorted((name for name in numbered if int(name[:20]) <= version), reverse=True)
    for name in (*ordered, *(name for name in names if re.fullmatch("_sidecars/[^.].*", name))):
        path = f"{log.path}/{name}"
        if name.endswith(".json"):
            actions = log.actions(path)
        else:
            file = pq.ParquetFile(pa.BufferReader(log.storage.read(path)))
            actions = file.read(["add.path", "add.partitionValues"]).to_pylist()
        yield from (action["add"] for action in actions if action.get("add"))
