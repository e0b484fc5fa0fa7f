"""A store's groups, and choosing among them with a `where`."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, fixed_view, from_numpy, true_mask, whole
from sparksketch.engine.groups.table import index_of, key_hashes
from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.tree import Expression, Field, conjuncts, evaluate, fields_of
from sparksketch.naming import folded
from sparksketch.store.format.folder import Folder
from sparksketch.store.format.manifest import DataFile, Manifest
from sparksketch.values.index import HashIndex
from sparksketch.values.items import as_type

SparkFilter = Callable[[pa.Table, Any], pa.Table]  # gives the rows that pass a `where`


class Selection:
    """The rows of a store that are within some days and pass a `where` on its groups."""

    def __init__(self, folder: Folder, manifest: Manifest, days: range) -> None:
        self.folder, self.days = folder, days
        self.names = manifest.settings.by
        self.types = [manifest.type_of(name) for name in self.names]
        self.key_columns = ["day", *manifest.settings.group_columns]
        self.files = [
            f for f in manifest.files if f.days[0] < days.stop and f.days[1] >= days.start
        ]
        self._time = manifest.settings.time
        self._condition: Expression | None = None
        self._allowed: HashIndex | None = None  # the groups that Spark found to pass

    def place(self, name: str) -> int:
        """Return the position of a group column."""
        known = [*map(folded, self.names)]
        if folded(name) in known:
            return known.index(folded(name))
        if folded(name) in ("day", "date", "week", "month", "period", folded(self._time)):
            hint = "for a row a day use every='day' (--every day), and for a range, start and end"
        else:
            hint = f"its groups are {', '.join(self.names)}" if self.names else "it has no groups"
            for nearest in difflib.get_close_matches(str(name), self.names, 1):
                hint += f": did you mean '{nearest}'?"
        raise SketchError(f"the store is not grouped by '{name}'; {hint}")

    def restrict(self, where: Any, on_spark: SparkFilter | None) -> None:
        """Apply a `where`. Raises Unscannable if that takes Spark and `on_spark` is None."""
        from sparksketch.expressions.predicates import parse_predicate  # executors lack SQLGlot

        if not self.names:
            raise SketchError("where filters the store's groups, and it has none")

        def lookup(name: str) -> tuple[Expression, pa.DataType]:
            return Field(str(self.place(name))), self.types[self.place(name)]

        try:
            self._condition = parse_predicate(where, lookup)
        except Unscannable:
            if on_spark is None:
                raise
            groups = self.distinct_groups(range(len(self.names)), self.files)
            passed = on_spark(pa.Table.from_arrays(groups, self.names), where)
            self._allowed = index_of(map(whole, passed.columns))

    @property
    def tested(self) -> list[int]:
        """The positions of the group columns that the `where` may depend on."""
        return sorted(map(int, set(fields_of(*conjuncts(self._condition))))) or [
            *range(len(self.names))
        ]

    def keys(self, table: pa.Table) -> tuple[Array, list[pa.Array], Array]:
        """Return the days, the groups and a mask of the selected rows, from the `key_columns`."""
        days = fixed_view(whole(table["day"]), np.int32).astype(np.int64)
        names = self.key_columns[1:]
        groups = [as_type(whole(table[n]), t) for n, t in zip(names, self.types, strict=True)]
        wanted = (days >= self.days.start) & (days < self.days.stop)
        if self._condition is not None:
            columns = {str(i): column for i, column in enumerate(groups)}
            wanted &= true_mask(evaluate(self._condition, columns, len(days)))
        if self._allowed is not None:
            wanted &= self._allowed.find(key_hashes(groups)) >= 0
        return days, groups, wanted

    def distinct_groups(self, places: Sequence[int], files: Iterable[DataFile]) -> list[pa.Array]:
        """Return the combinations of these group columns among the selected rows."""
        index, parts = HashIndex(), [[pa.nulls(0, self.types[i]) for i in places]]
        for file in files:
            _, groups, wanted = self.keys(self.folder.read_data(file, self.key_columns))
            groups = [groups[i].filter(from_numpy(wanted)) for i in places]
            new = from_numpy(index.assign(key_hashes(groups))[1])
            parts.append([column.take(new) for column in groups])
        return [pa.concat_arrays(list(column)) for column in zip(*parts, strict=True)]
