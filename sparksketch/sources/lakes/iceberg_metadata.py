"""Finding an Iceberg table's current metadata file, and the files that the metadata names."""

from __future__ import annotations

import gzip
import json
import re

from pyspark.sql import SparkSession

from sparksketch.errors import SketchError
from sparksketch.spark.hadoop_settings import storages_for
from sparksketch.storage.interface import Storage, Storages
from sparksketch.storage.locations import full_uri, split_uri

_NUMBERED = r"(?:v(\d+)|(\d+)-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?"


class TableFiles:
    """Reads a table's metadata, in place of pyiceberg's `FileIO`.

    That would look for credentials by itself, and load any class that a table names.
    """

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark = spark
        self._storages = Storages()
        self._moved_from: str | None = None
        is_file = re.search(r"\.metadata\.json(\.gz)?$", path)
        self.metadata_file = path if is_file else self._current(f"{path}/metadata")
        data = self.read(self.metadata_file)
        try:
            self.metadata = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
            self.root = full_uri(written := self.metadata["location"].rstrip("/"))
        except (ValueError, KeyError, TypeError, EOFError, OSError):
            raise SketchError(f"{self.metadata_file} is not an Iceberg metadata file") from None
        folder, _, rest = self.metadata_file.rpartition("/metadata/")
        lists = [
            snapshot.get("manifest-list", "") for snapshot in self.metadata.get("snapshots", [])
        ]
        was_in_table = bool(lists) and lists[-1].startswith(f"{written}/metadata/")
        is_elsewhere = was_in_table and "/" not in rest and folder != self.root
        if is_elsewhere and self._exists(folder + lists[-1].removeprefix(written)):
            self._moved_from, self.root = self.root, folder  # the table has been moved or copied

    def resolved(self, path: str) -> str:
        """Return the URI of a file that the metadata names, even if the table has moved."""
        uri = full_uri(path)
        if self._moved_from and uri.startswith(f"{self._moved_from}/"):
            return self.root + uri.removeprefix(self._moved_from)
        return uri

    def _storage(self, uri: str) -> Storage:
        if (root := split_uri(uri).root) not in self._storages:
            self._storages |= storages_for(self._spark, [uri])
        return self._storages[root]

    def _exists(self, uri: str) -> bool:
        return self._storage(uri).info(split_uri(uri).path) is not None

    def read(self, uri: str) -> bytes:
        """Read a whole file."""
        try:
            return self._storage(uri).read(split_uri(uri).path)
        except FileNotFoundError:
            raise SketchError(f"{uri}, a part of an Iceberg table, does not exist") from None
        except OSError as error:
            raise SketchError(f"cannot read {uri}: {error}") from None

    def _current(self, folder: str) -> str:
        """Return the URI of the current metadata file, or raise if only a catalog knows it.

        Without a catalog, a commit is a rename to `v<n>.metadata.json`: the last is current.
        With one, files are named `<n>-<uuid>`, and a commit that failed leaves its file behind.
        """
        names = self._storage(folder).names(split_uri(folder).path)
        matches = list(filter(None, (re.fullmatch(_NUMBERED, name) for name in names)))
        highest = max(int(match[1] or match[2]) for match in matches)
        newest = sorted(match[0] for match in matches if int(match[1] or match[2]) == highest)
        has_catalog = any(match[2] for match in matches)
        hint = self.read(f"{folder}/version-hint.text") if "version-hint.text" in names else b""
        hinted = hint.decode(errors="replace").strip().removesuffix(".metadata.json")
        is_vouched_for = len(matches) == 1 or newest[0] == f"{hinted}.metadata.json"
        if len(newest) == 1 and (is_vouched_for or not has_catalog):
            return f"{folder}/{newest[0]}"
        raise SketchError(
            "only its catalog knows which metadata file of this Iceberg table is current, since a "
            "failed commit leaves one too. Pass that file, the table's metadata_location, as the "
            f"path. The newest is {' or '.join(f'{folder}/{name}' for name in newest)}"
        )
