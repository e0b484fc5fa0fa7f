"""A bucket of any cloud, through obstore. A subclass turns Hadoop's settings into a `Client`.

obstore retries throttling, server errors, timeouts and broken connections by itself.
"""

from __future__ import annotations

import re
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, NoReturn
from urllib.parse import quote

from sparksketch.errors import SketchError
from sparksketch.storage.interface import (
    LOCK,
    FileInfo,
    FileReplaced,
    OpenFile,
    RequestFailed,
    Storage,
)
from sparksketch.storage.read_ahead import ReadAhead, RemoteFile, Response

_PATIENT = {"connect_timeout": "10s", "read_timeout": "60s", "timeout": "30m"}
_HASTY = {"connect_timeout": "2s", "timeout": "3s"}
_RETRIES, _HASTY_RETRIES = timedelta(minutes=2), timedelta(seconds=2)  # none starts after this
# obstore panics at most of these, and would show a password in its errors.
_UNSENDABLE = r"[\x00-\x1f\x7f]|^https?://(?:[^/]*@|.*[^!-~])"
_reached: set[tuple[str, Client]] = set()  # the roots and clients that have passed `check`


@dataclass(frozen=True, repr=False)
class Client:
    """How to reach a bucket. Names are those of the Rust crate object_store."""

    options: Mapping[str, str] = field(hash=False)
    credentials: Mapping[str, str] = field(default_factory=dict, hash=False)  # if any are given
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)  # for uploads
    profile: str | None = None  # that gives the credentials, where obstore cannot find them


class ObjectStorage(Storage):
    """A bucket that is reached as Hadoop would reach it, or else raises SketchError."""

    store_class: ClassVar[str]  # obstore's
    deltalake_scheme: ClassVar[str]

    @abstractmethod
    def describe_client(self) -> Client:
        """Work out the client from the settings and this machine's variables, with no request."""

    @cached_property
    def client(self) -> Client:
        """This process's client."""
        return self.describe_client()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the client behind, since an executor has an identity of its own."""
        return {name: value for name, value in vars(self).items() if name != "client"}

    @property
    def container(self) -> str:
        """The bucket's name for obstore."""
        return self.bucket

    @classmethod
    def credential_provider(cls, client: Client) -> Callable[[], Any] | None:
        """Return what gives obstore a client's credentials, which then mix with no variable's."""
        return partial(dict, client.credentials, expires_at=None) if client.credentials else None

    def _store(self, *, is_hasty: bool = False, uploads: bool = False) -> Any:
        uploads = uploads and bool(self.client.headers)
        return _connected(type(self), self.container, self.client, is_hasty, uploads)

    def _key(self, path: str) -> str:
        return path.removeprefix(self.bucket).strip("/")

    def open(self, path: str, size: int | None = None, ahead: ReadAhead | None = None) -> OpenFile:
        fetch = partial(_fetch, self._store(), self._key(path))
        return RemoteFile(fetch, size, ahead or ReadAhead())

    def read(self, path: str) -> bytes:
        with _os_errors():
            return bytes(self._store().get(self._key(path)).bytes())

    def info(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError), _os_errors():
            found = _info(self._store().head(key)) if (key := self._key(path)) else None
            return found if found and found.size else None  # an empty one may mark a folder
        return None

    def listing(self, folder: str) -> dict[str, FileInfo | None]:
        key = self._key(folder)
        with _os_errors():
            found = self._store().list_with_delimiter(key or None)
        entries: dict[str, FileInfo | None] = {e["path"]: _info(e) for e in found["objects"]}
        entries |= dict.fromkeys(found["common_prefixes"])
        return {path.rpartition("/")[2]: info for path, info in entries.items() if path != key}

    def folders_below(self, folder: str) -> set[str]:
        found, top = set(), self._key(folder)
        with _os_errors():
            for page in self._store().list(top or None, chunk_size=1000):
                for key in {entry["path"].rpartition("/")[0] for entry in page}:
                    while len(key) > len(top):
                        found.add(f"{self.bucket}/{key}")
                        key = key.rpartition("/")[0]
        return found

    def write(self, path: str, data: bytes, like: str | None = None) -> None:
        self._put(path, data, "overwrite")

    def _put(self, path: str, data: bytes, mode: Any) -> bool:
        """Upload in one request, and say whether the condition in `mode` held."""
        with suppress(FileReplaced), _os_errors():
            self._store(uploads=True).put(self._key(path), data, mode=mode, use_multipart=False)
            return True
        return False

    def replace(self, path: str, old: bytes | None, new: bytes, like: str | None = None) -> bool:
        mode: Any = "create"
        with suppress(FileNotFoundError):
            if old is not None:
                with _os_errors():
                    found = self._store().get(self._key(path))
                    mode = {n: found.meta[n] for n in ("e_tag", "version") if found.meta[n]}
                    if found.bytes() != old:
                        return False
            # An upload whose answer was lost is sent again, and then fails on its own result.
            return self._put(path, new, mode) or self.read(path) == new
        return False

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), _os_errors():
            self._store().delete(self._key(path))

    @contextmanager
    def changing(self, folder: str) -> Iterator[None]:
        """Make sure that the server heeds conditions, since some ignore them. Nothing is locked."""
        self.write(trial := f"{folder}/{LOCK}/{uuid.uuid4().hex}", b"")
        try:
            other_version = {"e_tag": '"0123456789abcdef0123456789abcdef"', "version": "1"}
            is_unsafe = any(self._put(trial, b"", mode) for mode in ("create", other_version))
        except OSError as error:
            if "501 Not Implemented" not in str(error):
                raise
            is_unsafe = True
        finally:
            self.delete(trial)
        if is_unsafe:
            raise SketchError(
                f"the server of {self.root} has no conditional put (If-Match and If-None-Match), "
                "so two writers could both commit; keep the store on one that has"
            )
        yield

    def check(self, path: str, size: int | None) -> None:
        store = self._store(is_hasty=True)
        if (self.root, self.client) not in _reached:
            with suppress(FileNotFoundError), _os_errors():
                found = store.head(self._key(path))["size"]
                size = None if found == size else size
            if size is not None:
                raise OSError(f"it does not have {self._key(path)} as Spark sees it")
            _reached.add((self.root, self.client))

    def is_reached_as(self, other: Storage) -> bool:
        assert isinstance(other, ObjectStorage)
        return self.settings == other.settings or self.describe_client() == other.describe_client()

    def has_changed(self, listed: int, now: int) -> bool:
        return now // 1000 > listed // 1000  # a response gives whole seconds

    def let_times_settle(self, latest: int) -> None:
        time.sleep(min(max(latest // 1000 + 1 - time.time(), 0), 1))

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        options = {**self.client.options, **self.client.credentials}
        uri = f"{self.deltalake_scheme}://{self.container}/{quote(self._key(path))}"
        return uri, options | ({"allow_http": "true"} if _is_plain(self.client) else {})

    def refuse(self, key: str) -> NoReturn:
        """Raise the error for a setting or variable that cannot be followed. It shows no value."""
        raise SketchError(
            f"only Hadoop can reach {self.root}: {key} is set, which may affect identity or "
            "encryption, and sparksketch cannot follow it"
        )

    def refuse_any(self, settings: Mapping[str, str], pattern: str) -> None:
        """Refuse the first setting that is on and has this pattern in its name, in any case."""
        for key in sorted(settings):
            if is_on(settings[key]) and re.search(pattern, key, re.I):
                self.refuse(key)


def is_on(value: str) -> bool:
    """Say whether a setting's value may do anything."""
    return value.strip().lower() not in ("", "false")


def _is_plain(client: Client) -> bool:
    return any(value.startswith("http://") for value in client.options.values())


@lru_cache(32)  # so that later tasks use the same connections
def _connected(
    kind: type[ObjectStorage], container: str, client: Client, is_hasty: bool, uploads: bool
) -> Any:
    try:
        import obstore.store
    except ModuleNotFoundError:
        raise SketchError("object storage needs the package obstore on every machine") from None

    for name, value in {**client.options, **client.credentials, **client.headers}.items():
        if re.search(_UNSENDABLE, value) and not value.startswith("{"):  # a key file is not sent
            raise SketchError(
                f"the setting that gives {name} holds a line break, or is a URL with a space, a "
                "password or a letter outside ASCII"
            )
    with _os_errors():
        return getattr(obstore.store, kind.store_class)(
            container,
            config=dict(client.options),
            client_options={
                **(_HASTY if is_hasty else _PATIENT),
                **({"default_headers": dict(client.headers)} if uploads else {}),
                "allow_http": _is_plain(client),
            },
            retry_config={"retry_timeout": _HASTY_RETRIES if is_hasty else _RETRIES},
            credential_provider=kind.credential_provider(client),
        )


def _info(meta: Mapping[str, Any]) -> FileInfo:
    return FileInfo(meta["size"], round(meta["last_modified"].timestamp() * 1000) * 10**6)


def _fetch(store: Any, key: str, wanted: range, tag: str | None) -> Response:
    """Make one request, as `read_ahead.Fetch` says."""
    with _os_errors():
        if not wanted:
            meta, data = store.head(key), b""
        else:
            options = {"range": (wanted.start, wanted.stop), **({"if_match": tag} if tag else {})}
            found = store.get(key, options=options)
            meta, data = found.meta, found.bytes()
    return Response(memoryview(data), _info(meta), meta["e_tag"])


@contextmanager
def _os_errors() -> Iterator[None]:
    """Turn obstore's errors into OSErrors of one line, with no URL's query, which may be secret."""
    from obstore import exceptions

    try:
        yield
    except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
        raise FileReplaced("it was replaced meanwhile") from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        if isinstance(error, SketchError | FileReplaced):
            raise
        summary, _, details = str(error).partition("Debug source:")
        summary = re.sub(r"(?s)<\?xml.*?\?>|<(\w+)>.*?<Code>(\w+)</Code>.*</\1>", r"\2", summary)
        causes = re.findall(r'message: "([^"]+)"|\b(TimedOut|IncompleteMessage)\b', details)
        text = " ".join([*summary.split(), *(f"({a or b})" for a, b in causes[-1:])])
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else RequestFailed
        raise kind(re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", text)) from None
