"""A session's Hadoop settings for storage. Spark Connect shows them only through SQL's SET.

Plain SET lists Spark's own settings. Those from Hadoop's files are shown only when asked for by
name. Spark redacts any setting whose name suggests a credential, even one that is not set, so
those are known only from the list.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import SparkSession

from sparksketch.errors import SketchError, Unreachable, Unscannable
from sparksketch.naming import backticked
from sparksketch.spark.errors import SPARK_ERRORS, unless_spark_fails
from sparksketch.spark.jvm import jvm_class
from sparksketch.spark.session import is_classic
from sparksketch.storage.azure import BEARER_TOKEN, AzureStorage
from sparksketch.storage.interface import Settings, Storage, Storages
from sparksketch.storage.locations import split_uri
from sparksketch.storage.schemes import SCHEMES, storage_for


def _hadoop_settings(spark: Any, storage: Storage) -> Settings | None:
    """Return the settings that apply, with variables expanded; None if Spark Connect hides them."""
    if storage.hadoop_keys is None:
        return {}
    if not is_classic(spark):
        return None
    return settings_in(spark, spark._jsparkSession.sessionState().newHadoopConf(), storage.root)


def settings_in(spark: Any, configuration: Any, root: str) -> Settings:
    """Return what one of Hadoop's configurations says about a bucket."""
    found = _written_in(spark, configuration, root)
    if isinstance(storage := storage_for(root, found), AzureStorage) and storage.needs_token:
        found[BEARER_TOKEN] = _azure_token(spark, configuration, storage)
    return found


def _written_in(spark: Any, configuration: Any, root: str) -> dict[str, str]:
    keys = configuration.getValByRegex(storage_for(root).hadoop_keys)
    mapper = jvm_class(spark, "com.fasterxml.jackson.databind.ObjectMapper")()
    return dict(json.loads(mapper.writeValueAsString(keys)))  # in one round trip


def _require_hadoop_to_agree(spark: Any, storage: Storage) -> None:
    """Raise if Hadoop has kept a client that it made under other settings."""
    root, first = storage.root, storage.settings
    with unless_spark_fails():  # there may be no connector
        path = jvm_class(spark, "org.apache.hadoop.fs.Path")(f"{root}/")
        kept = path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()).getConf()
        first = _written_in(spark, kept, root) if kept else first
    if not storage_for(root, first).is_reached_as(storage):
        raise SketchError(
            f"the settings for {root} have changed since Hadoop first reached it, and Hadoop keeps "
            "the earlier ones"
        )


def _azure_token(spark: Any, configuration: Any, storage: AzureStorage) -> str:
    """Have Hadoop's own provider sign in, so that the identity is Spark's whatever the platform."""
    package = "org.apache.hadoop.fs.azurebfs"
    try:
        account = jvm_class(spark, f"{package}.AbfsConfiguration")(configuration, storage.host)
        jvm_class(spark, f"{package}.oauth2.AzureADAuthenticator").init(account)
        provider, uri = account.getTokenProvider(), jvm_class(spark, "java.net.URI")(storage.root)
        jvm_class(spark, f"{package}.extensions.ExtensionHelper").bind(provider, uri, configuration)
        return str(provider.getToken().getAccessToken())
    except (*SPARK_ERRORS, TypeError):  # the second if the connector is absent
        raise SketchError(
            f"fs.azure.account.auth.type is set, and its provider gave no token for {storage.root}"
        ) from None


def session_storage(spark: SparkSession, root: str) -> Storage:
    """Return the storage at "scheme://bucket" with the session's settings, or raise Unscannable."""
    try:
        settings = _hadoop_settings(spark, storage_for(root))
    except SketchError as error:
        raise Unscannable(str(error)) from None
    if settings is None:
        raise Unscannable(f"Spark Connect does not show the settings that reach {root}")
    return storage_for(root, settings)


def storages_for(
    spark: SparkSession, uris: Iterable[str], sizes: Mapping[str, int] | None = None
) -> Storages:
    """Return the storage of each bucket of these URIs, or raise Unscannable.

    A bucket that cannot be reached costs only seconds. A file of each must have its size in
    `sizes`, if Spark listed it with one.
    """
    found = Storages()
    for uri in {uri[: uri.find("/", uri.find(":") + 3)]: uri for uri in uris}.values():
        root, path = split_uri(uri)
        if root not in found:
            found[root] = storage = session_storage(spark, root)
            try:
                if storage.is_remote:
                    _require_hadoop_to_agree(spark, storage)
                storage.check(path, (sizes or {}).get(uri))
            except SketchError as error:
                raise Unscannable(str(error)) from None
            except OSError as error:
                raise Unreachable(f"cannot reach {root}: {error}") from None
    return found


def default_file_system(spark: Any) -> str:
    """Return the URI of the file system for paths with no scheme; local if the server hides it."""
    if is_classic(spark):
        uri = str(spark._jsparkSession.sessionState().newHadoopConf().get("fs.defaultFS"))
    else:
        uri = ""
        with unless_spark_fails():
            uri = spark.sql("SET fs.defaultFS").collect()[0].value
    return uri if ":/" in uri else "file:///"


def store_uri(spark: SparkSession, store: str) -> str:
    """Return where Spark would look for a store, if we can reach that storage."""
    if ":/" not in store and not store.startswith("~"):
        default = default_file_system(spark)
        if storage_for(root := split_uri(default).root).is_remote:
            if default.partition(":")[0] not in SCHEMES or not store.startswith("/"):
                raise SketchError(
                    f"Spark would look for {store} on its default file system, {default}. Give "
                    "the store's whole URI: s3a://…, or file://… for a disk that all machines share"
                )
            store = root + store
    return store


def store_settings(spark: SparkSession, root: str) -> Settings | None:
    """Return the settings that a store needs; None if a Connect server refuses to show them."""
    if (settings := _hadoop_settings(spark, storage := storage_for(root))) is not None:
        return settings

    def ask(key: str) -> str | None:
        value = spark.sql(f"SET {backticked(key)}").collect()[0].value
        return None if value == "<undefined>" else value

    with unless_spark_fails():
        listed = {row.key: row.value for row in spark.sql("SET").collect()}
        bare = {key.removeprefix("spark.hadoop."): value for key, value in listed.items()}
        return storage.settings_on_connect(bare | listed, ask)
    return None
