"""The table from a URI's scheme to its `Storage`. A new kind needs one class and one row."""

from __future__ import annotations

from typing import NoReturn

from sparksketch.errors import SketchError
from sparksketch.storage.azure import AzureStorage
from sparksketch.storage.gcs import GcsStorage
from sparksketch.storage.interface import Settings, Storage
from sparksketch.storage.local import LocalStorage
from sparksketch.storage.objects import ObjectStorage
from sparksketch.storage.s3 import S3Storage

SCHEMES: dict[str, type[Storage]] = {
    "file": LocalStorage,
    **dict.fromkeys(("s3", "s3a"), S3Storage),
    "gs": GcsStorage,
    **dict.fromkeys(("abfs", "abfss"), AzureStorage),
}


class _Unsupported(ObjectStorage):
    """Storage that only Hadoop reaches. It passes for a bucket until it is used."""

    def describe_client(self) -> NoReturn:
        raise SketchError(
            f"{self.scheme}:// storage is not supported; local paths, S3, GCS and ABFS are"
        )


def storage_for(root: str, settings: Settings | None = None) -> Storage:
    """Return the storage at a `Location`'s root, to be reached with these Hadoop settings."""
    return SCHEMES.get(root.partition(":")[0], _Unsupported)(root, settings)
