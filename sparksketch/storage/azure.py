"""A container of Azure Storage or OneLake, as Hadoop's connector, ABFS, would reach it."""

from __future__ import annotations

import re
from functools import cached_property

from sparksketch.errors import SketchError
from sparksketch.storage.interface import Storage
from sparksketch.storage.objects import Client, ObjectStorage

_PREFIX = "fs.azure."
# Not Hadoop's: it holds the token that Hadoop's own provider gave the driver.
BEARER_TOKEN = "sparksketch.azure.bearer.token"
# Platforms add settings of their own, so those that are not followed are judged by their names.
_SENSITIVE = r"encrypt|keyprovider|sas\.token\.provider|enable\.delegation\.token|proxy"
_STANDARD_KEY_PROVIDER = "org.apache.hadoop.fs.azurebfs.services.SimpleKeyProvider"


class AzureStorage(ObjectStorage):
    """An `abfs://` or `abfss://` container. It is reached by the Blob API, which every one has."""

    hadoop_keys = r"^(fs\.(azure|abfss?)|hadoop\.security\.credential)\."
    store_class, deltalake_scheme = "AzureStore", "az"

    @property
    def container(self) -> str:
        return self.bucket.partition("@")[0]

    @property
    def host(self) -> str:
        """The account's host, as in `account.dfs.core.windows.net`."""
        return self.bucket.partition("@")[2]

    @cached_property
    def _keys(self) -> dict[str, str]:
        """The key in force for each setting: the container's, the account's or the general one."""
        keys = [key for key in self.settings or {} if key.startswith(_PREFIX)]
        general = [key for key in keys if not re.search(r"\.(dfs|blob)\.\w+\.\w+\.\w+$", key)]
        found = {key.removeprefix(_PREFIX): key for key in general}
        own = f".{self.container}.{self.host}"
        for ending in (f".{self.host}", own):
            found |= {k[len(_PREFIX) : -len(ending)]: k for k in keys if k.endswith(ending)}
        return found

    def _value(self, name: str) -> str:
        return (self.settings or {}).get(self._keys.get(name, ""), "").strip()

    @property
    def needs_token(self) -> bool:
        """Whether Hadoop signs in through a provider of tokens, which only the JVM can run."""
        return self._value("account.auth.type") in ("OAuth", "Custom")

    def describe_client(self) -> Client:
        account = self.host.partition(".")[0]
        if not account:
            raise SketchError(f"{self.root} must have the form abfss://container@account.dfs.…")
        is_plain = self._value("always.use.https").lower() == "false" and self.scheme == "abfs"
        is_plain &= self._value("account.auth.type") != "OAuth"
        server = self._value("abfs.endpoint")
        server = f"{server}/{account}" if ":" in server else self.host.replace(".dfs.", ".blob.")
        options = {
            "azure_storage_account_name": account,
            "azure_storage_endpoint": f"{'http' if is_plain else 'https'}://{server}",
        }
        if self.settings is None:
            return Client(options)
        self.refuse_any(self.settings, r"^hadoop\.security\.credential\.provider\.path$")
        given = {key: self.settings[key] for key in self._keys.values()}
        self.refuse_any({k: v for k, v in given.items() if v != _STANDARD_KEY_PROVIDER}, _SENSITIVE)
        unsigned = {"azure_skip_signature": "false", "azure_storage_use_emulator": "false"}
        return Client(options | unsigned, self._credentials())

    def is_reached_as(self, other: Storage) -> bool:
        def own(storage: Storage) -> dict[str, str]:
            return {
                key: value
                for key, value in (storage.settings or {}).items()
                if key != BEARER_TOKEN  # a provider may give a new one each time
                and (self.host in key or ".dfs." not in key)  # else it is another account's
            }

        return own(self) == own(other)

    def _credentials(self) -> dict[str, str]:
        assert self.settings is not None
        kind = self._value("account.auth.type") or "SharedKey"
        if kind == "SharedKey" and (key := self._value("account.key")):
            return {"access_key": key}
        if kind == "SAS" and (token := self._value("sas.fixed.token")):
            return {"sas_token": token.removeprefix("?")}
        if self.needs_token and BEARER_TOKEN in self.settings:
            own = re.escape(f".{self.container}.{self.host}")
            self.refuse_any(self.settings, f"oauth.*{own}$")  # the token is for the whole account
            return {"token": self.settings[BEARER_TOKEN]}
        raise SketchError(
            f"sparksketch cannot reach {self.root}: {_PREFIX}account.auth.type is {kind}, and "
            "Hadoop's settings hold no such credentials for it"
        )
