"""What every kind of storage can do. Paths are those of a `Location`, and failures are OSErrors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Self

import pyarrow as pa

from sparksketch.storage.locations import split_uri

if TYPE_CHECKING:
    from sparksketch.storage.read_ahead import ReadAhead

Settings = Mapping[str, str]  # Hadoop's, by their full names
LOCK = ".lock"  # within a folder that is being changed


class FileInfo(NamedTuple):
    """A file's size and time."""

    size: int
    modified: int  # nanoseconds since 1970


class RequestFailed(OSError):
    """A server could not be reached, or answered with an error."""


class FileReplaced(OSError):
    """A file was replaced while it was being read."""


class OpenFile(ABC):
    """One version of a file, open for reading at any position.

    A reader may say in which stages it will want which bytes, so that they are fetched ahead.
    """

    @property
    @abstractmethod
    def handle(self) -> pa.NativeFile:
        """The file for pyarrow, which must read it only from the calling thread."""

    @property
    @abstractmethod
    def info(self) -> FileInfo:
        """The size and the time of this version."""

    def expect(self, stages: Mapping[int, Sequence[range]]) -> None:  # noqa: B027
        """Note the bytes of each stage. Its ranges are read side by side, each from its start."""

    def begin(self, stage: int) -> None:  # noqa: B027
        """Note that the stages before this one are over."""

    @abstractmethod
    def close(self) -> None:
        """Free what it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Storage(ABC):
    """One bucket, or the local disk. Making one is cheap, and it can be sent to a task."""

    is_remote = True  # each request is slow, and may fail to arrive
    hadoop_keys: str | None = None  # a regular expression for the Hadoop settings that apply

    def __init__(self, root: str, settings: Settings | None = None) -> None:
        """Without `settings`, a bucket is reached as its cloud's own tools would reach it."""
        self.root, self.settings = root, settings
        self.scheme, self.bucket = root.split("://")

    @abstractmethod
    def open(self, path: str, size: int | None = None, ahead: ReadAhead | None = None) -> OpenFile:
        """Open a file. Its likely `size` spares a request, and files may share one `ahead`."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Read a whole file."""

    @abstractmethod
    def info(self, path: str) -> FileInfo | None:
        """Describe a file, or return None if there is none or it is a folder."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, FileInfo | None]:
        """Describe each entry of a folder, with None for a subfolder. A missing one is empty."""

    def names(self, folder: str) -> Collection[str]:
        """Return the names in a folder."""
        return self.listing(folder).keys()

    def folders_below(self, folder: str) -> set[str]:
        """Return the paths of the folders within one, at any depth, hidden ones included."""
        inner = {f"{folder}/{name}" for name, info in self.listing(folder).items() if info is None}
        return inner.union(*map(self.folders_below, inner))

    @abstractmethod
    def write(self, path: str, data: bytes, like: str | None = None) -> None:
        """Write a file that appears whole or not at all. On a disk it is protected as `like` is."""

    @abstractmethod
    def replace(self, path: str, old: bytes | None, new: bytes, like: str | None = None) -> bool:
        """Write a file only if it still holds `old`, or for None is still absent. Say if it did.

        Of two writers with the same `old`, at most one succeeds.
        """

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file if it is there."""

    @abstractmethod
    def changing(self, folder: str) -> AbstractContextManager[None]:
        """Get ready to change a folder. Raise BlockingIOError if another writer holds it."""

    def check(self, path: str, size: int | None) -> None:  # noqa: B027
        """Raise within seconds unless the storage answers, and any file with a `size` has that."""

    def is_reached_as(self, other: Storage) -> bool:
        """Say whether another with the same root has the same server, identity and encryption."""
        return True

    def write_obstacle(self) -> str | None:
        """Say why we must not write here, or return None if we may."""
        return None

    @abstractmethod
    def has_changed(self, listed: int, now: int) -> bool:
        """Say whether a file has changed, from its times in milliseconds: as listed, and now."""

    def let_times_settle(self, latest: int) -> None:  # noqa: B027
        """Wait until `has_changed` would notice any change to a file listed with this time.

        Every task then reads the same version of it, or fails.
        """

    @abstractmethod
    def for_deltalake(self, path: str) -> tuple[str, dict[str, str] | None]:
        """Return the URI and the options with which the `deltalake` library opens a table."""

    def settings_on_connect(
        self, listed: Settings, ask: Callable[[str], str | None]
    ) -> Settings | None:
        """Complete the settings that a Spark Connect server lists, or return None if it cannot."""
        return None


class Storages(dict[str, Storage]):
    """The storage of each root that some work reads."""

    def open(self, uri: str, size: int | None = None, ahead: ReadAhead | None = None) -> OpenFile:
        """Open the file at a URI, as `Storage.open` does."""
        root, path = split_uri(uri)
        return self[root].open(path, size, ahead)
