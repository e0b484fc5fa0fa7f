"""Where a result goes: a table, JSON Lines, or a Parquet folder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from sparksketch.cli.formats.inputs import Inputs
from sparksketch.cli.results import saving
from sparksketch.cli.results.json_lines import is_arrow, json_lines
from sparksketch.cli.results.text import parse_row, print_table
from sparksketch.cli.runtime import Run
from sparksketch.errors import SketchError

TABLE_ROWS = 1000
_AMOUNTS = ("estimate", "lower", "upper")


class Output:
    """Prints or saves a result: a DataFrame, or an Arrow table if no Spark was needed."""

    def __init__(
        self, run: Run, inputs: Inputs, as_json: bool, folder: str | None, overwrite: bool
    ) -> None:
        self.inputs = inputs
        self.run, self.as_json, self.folder, self.overwrite = run, as_json, folder, overwrite
        self._destination: saving.ResultFolder | None = None

    def check(self, inputs: Sequence[str]) -> None:
        """Refuse, before any work is done, a folder that cannot take the result."""
        if self.folder is None:
            return
        from sparksketch.storage.locations import LOCAL

        root, path = self._locate(self.folder)
        for given in inputs:
            their_root, theirs = self._locate(given)
            fixed = re.sub(r"/[^/]*[*?[{].*", "", theirs)  # the folder in which a pattern starts
            inside = f"{path}/".startswith(f"{fixed}/") and (
                fixed == theirs or _may_match(path, theirs)
            )
            inside |= f"{path}/".startswith(f"{theirs}/")  # a name may only look like a pattern
            if root == their_root and (inside or f"{fixed}/".startswith(f"{path.rstrip('/')}/")):
                raise SketchError(f"--output {self.folder} overlaps the input {given}")
        local = path if root == LOCAL else None
        spark = self.run.spark if self.run.has_spark or not local else None
        self._destination = saving.result_folder(spark, self.folder, self.overwrite, local)
        self._destination.check()

    def holds(self, file: os.PathLike[str]) -> bool:
        """Say whether a local file would be in the result's folder."""
        destination = self._destination
        return isinstance(destination, saving.LocalFolder) and (
            f"{os.path.realpath(file)}/".startswith(f"{destination.path}/")
        )

    def _locate(self, uri: str) -> tuple[str, str]:
        from sparksketch.storage.locations import LOCAL, split_uri

        split_uri(uri)  # refuses credentials, before Spark can put them in a message
        if self.run.has_spark and ":/" not in uri and not uri.startswith("~"):
            from sparksketch.spark.files import qualified

            uri = qualified(self.run.spark, uri)
        root, path = split_uri(uri)
        return root, os.path.realpath(path) if root == LOCAL else path.rstrip("/")

    def emit(
        self,
        result: Any,
        order: int = 0,
        *,
        bars: bool = False,
        amounts: bool = True,
        utc: bool = False,
        saves: bool = True,
    ) -> bool:
        """Save or print the result, and say whether a table was cut short. Call `check` first.

        `order` is how many leading columns to sort by, for display. With `amounts` off, every
        column is the user's data. `utc` shows instants in UTC and not in the session's zone.
        With `saves` off, it is printed even if there is a folder for the result.
        """
        if self._destination is not None and saves:
            self._destination.save(result)
            if not self.as_json:
                return False
        lines = json_lines(result, order, None if self.as_json else TABLE_ROWS + 1, utc=utc)
        if self.as_json:
            for number, line in enumerate(lines):
                if number == 0:
                    self.run.end_progress()
                sys.stdout.buffer.write(line.encode() + b"\n")
            sys.stdout.buffer.flush()
            return False
        kinds = (
            [(f.name, str(f.type)) for f in result.schema] if is_arrow(result) else result.dtypes
        )
        counted = _AMOUNTS if amounts else ()
        inexact = [name for name, kind in kinds if name in counted and kind == "double"]
        rows = [parse_row(line, inexact) for line in lines]
        self.run.end_progress()
        print_table([name for name, _ in kinds], rows[:TABLE_ROWS], amounts=counted, bars=bars)
        if len(rows) > TABLE_ROWS:
            self.run.say(f"These are the first {TABLE_ROWS:,} rows; --json or --output gives all.")
        return len(rows) > TABLE_ROWS


def _may_match(path: str, pattern: str) -> bool:
    pairs = zip(path.split("/"), re.sub(r"\{.*?\}", "*", pattern).split("/"), strict=False)
    return all(fnmatchcase(name, part) for name, part in pairs)
