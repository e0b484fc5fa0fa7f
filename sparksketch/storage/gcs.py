"""A bucket of Google Cloud Storage, as version 3 of its Hadoop connector would reach it."""

from __future__ import annotations

import os
import re

from sparksketch.storage.objects import Client, ObjectStorage

# Platforms add settings of their own, so those that are not followed are judged by their names.
_SENSITIVE = r"auth\.|encrypt|token|proxy|requester\.pays\.mode|headers|universe|service\.path|key"
_KEY_FILE = "auth.service.account.json.keyfile"
_USUAL = {
    "auth.service.account.enable": "true",
    "requester.pays.mode": "disabled",
    "storage.service.path": "storage/v1/",
    "universe.domain": "googleapis.com",
}
# obstore would take its identity or its server from these.
_VARIABLES = "^(GOOGLE_)?SERVICE_ACCOUNT(_PATH|_KEY)?$|^GOOGLE_(BEARER_TOKEN|BASE_URL|SKIP_SIG)"


class GcsStorage(ObjectStorage):
    """A `gs://` bucket."""

    hadoop_keys = r"^(fs\.gs|google\.cloud|hadoop\.security\.credential)\."
    store_class, deltalake_scheme = "GCSStore", "gs"

    def describe_client(self) -> Client:
        if self.settings is None:
            return Client({})
        self.refuse_any(self.settings, r"^hadoop\.security\.credential\.provider\.path$")
        self.refuse_any(os.environ, _VARIABLES)
        # The key of each setting by its name, under `fs.gs.` or else the older `google.cloud.`.
        keys = {
            key.removeprefix(prefix): key
            for prefix in ("google.cloud.", "fs.gs.")
            for key, value in self.settings.items()
            if key.startswith(prefix) and value.strip()
        }
        values = {name: self.settings[key].strip() for name, key in keys.items()}
        if not re.match(r"com\.google\.|org\.apache\.hadoop\.", values.get("impl", "com.google.")):
            self.refuse(keys["impl"])
        kind, options = values.pop("auth.type", "COMPUTE_ENGINE").upper(), {}
        if kind == "SERVICE_ACCOUNT_JSON_KEYFILE" and _KEY_FILE in values:
            options["google_service_account"] = values.pop(_KEY_FILE)
        elif kind == "UNAUTHENTICATED":
            options["google_skip_signature"] = "true"
        elif kind == "COMPUTE_ENGINE":  # obstore turns to the machine's account last
            self.refuse_any(os.environ, "^GOOGLE_APPLICATION_CREDENTIALS$")
            login = "~/.config/gcloud/application_default_credentials.json"
            if os.path.exists(os.path.expanduser(login)):
                self.refuse(login)
        elif kind != "APPLICATION_DEFAULT":
            self.refuse(keys["auth.type"])
        if server := values.pop("storage.root.url", None):
            options["google_base_url"] = server.rstrip("/")
        others = {keys[n]: value for n, value in values.items() if value.lower() != _USUAL.get(n)}
        self.refuse_any(others, _SENSITIVE)
        return Client(options)
