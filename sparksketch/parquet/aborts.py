"""Finding the files whose footers make pyarrow abort its process, where it ought to raise."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from sparksketch.storage.interface import Storages


def aborting_files(storages: Storages, uris: Iterable[str]) -> list[str]:
    """List the files whose footers abort pyarrow. Each costs a fork, so ask only after a crash."""
    found = []
    for uri in uris if hasattr(os, "fork") else ():
        # The scan reports these failures itself.
        with suppress(OSError, ValueError, pa.ArrowException), storages.open(uri) as source:
            if _aborts(pq.read_metadata(source.handle)):
                found.append(uri)
    return found


def _aborts(metadata: pq.FileMetaData) -> bool:
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    try:
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                with suppress(Exception):
                    _ = column.compression, column.encodings, column.statistics
    finally:
        os._exit(0)
