"""One set of storage options and one login, in the forms that Polars, obstore and deltalake each take.

The login is the one that Polars finds. Polars does not offer that search, so its private parts are used here.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, TypeAlias

import polars as pl

from plboost.errors import PlboostError, import_extra

StorageOptions: TypeAlias = Mapping[str, Any] | None
Provider: TypeAlias = Callable[[], tuple[dict[str, str], int | None]]

#: The option that holds a function which gives credentials, as the keyword of this name does in Polars.
PROVIDER = "credential_provider"

_POLARS_ONLY = ("retry_", "rate_", "max_retries", "file_cache_ttl")
_CATALOG_ONLY = {"uri", "warehouse", "type", "credential", "scope", "prefix", "audience", "resource"}
_CLIENT = (
    *("allow_", "default_content_type", "http1_", "http2_", "pool_", "proxy_", "randomize_addresses"),
    *("connect_timeout", "read_timeout", "timeout", "user_agent"),
)
_OBSTORE_CREDENTIALS = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "token",
    "bearer_token": "token",
    "account_key": "access_key",
    "sas_token": "sas_token",
}


def text_options(options: StorageOptions) -> dict[str, str] | None:
    """Storage options as text, without those that are unset."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (options or {}).items()
        if value is not None and key != PROVIDER
    } or None


def polars_login(options: StorageOptions) -> dict[str, Any]:
    """The keywords for one of Polars' scans or sinks."""
    settings: dict[str, Any] = _for_store(options)
    for key, value in settings.items():
        if key.startswith(_POLARS_ONLY):
            try:
                settings[key] = int(value) if value.isdecimal() else float(value)
            except ValueError:
                raise PlboostError(f"The storage option {key} must be a number, not {value!r}.") from None
    return {"storage_options": settings or None, PROVIDER: (options or {}).get(PROVIDER, "auto")}


def _for_store(options: StorageOptions) -> dict[str, str]:
    """Without a catalog's settings, which Polars would take for credentials, and so look for no login."""
    given = text_options(options) or {}
    catalogs = _CATALOG_ONLY | ({"token"} if "uri" in given else set())
    return {
        key.lower().replace("endpoint_url_s3", "endpoint_url"): value
        for key, value in given.items()
        if key not in catalogs and "." not in key and "-" not in key
    }


def _login(url: str, options: StorageOptions) -> tuple[Provider | None, dict[str, str]]:
    """What gives credentials, unless the options hold them, and the settings that go with it."""
    from polars.io.cloud.credential_provider._builder import _init_credential_provider_builder

    given = polars_login(options)
    builder = _init_credential_provider_builder(given[PROVIDER], url, given["storage_options"], "plboost")
    provider, from_profile = _examined(builder and builder.build_credential_provider())
    settings = {
        key: value
        for key, value in _for_store(options).items()
        if not key.startswith(_POLARS_ONLY) and key.removeprefix("aws_") != "profile"
    }
    named = {key.removeprefix("aws_") for key in settings}
    defaults = from_profile | {"allow_http": "true"}  # Polars allows it too.
    if provider is not None:
        settings = {key: value for key, value in settings.items() if key not in ("token", "bearer_token")}
    return provider, {key: value for key, value in defaults.items() if key not in named} | settings


@lru_cache(maxsize=8)
def _examined(provider: Provider | None) -> tuple[Provider | None, dict[str, str]]:
    """An AWS profile may hold no credentials, and may hold a region and an endpoint."""
    if not isinstance(provider, pl.CredentialProviderAWS):
        return provider, {}
    return provider if provider._can_use_as_provider() else None, provider._storage_update_options()


def delta_options(location: str, options: StorageOptions) -> dict[str, str] | None:
    """For deltalake, which takes fixed credentials only. Ask again for each step, to have them renewed."""
    if "://" not in location:
        return text_options(options)
    provider, settings = _login(location, options)
    own = {key: value for key, value in (text_options(options) or {}).items() if "." in key}
    return own | settings | (provider()[0] if provider else {})


def store_for(bucket: str, options: StorageOptions) -> Any:
    """The obstore client for a URL such as s3://bucket."""
    obstore = import_extra("obstore", "cloud")
    provider, settings = _login(bucket, options)
    retries = {key: value for key, value in _for_store(options).items() if key.startswith(_POLARS_ONLY)}
    client = {key: settings.pop(key) for key in list(settings) if _plain(key).startswith(_CLIENT)}
    open_with = partial(
        obstore.store.from_url,
        bucket,
        client_options={_plain(key): value for key, value in client.items()},
        retry_config=_retry_config(retries),
        credential_provider=provider and partial(_obstore_credentials, provider),
    )
    with suppress(obstore.exceptions.UnknownConfigurationKeyError):
        return open_with(config=settings)

    def is_known(key: str) -> bool:
        with suppress(obstore.exceptions.UnknownConfigurationKeyError):
            obstore.store.from_url(bucket, config={key: settings[key]})
            return True
        return False

    # Polars passes over what is meant for another store, so one set of options can serve two.
    return open_with(config={key: settings[key] for key in filter(is_known, settings)})


def _plain(key: str) -> str:
    return key.removeprefix("aws_").removeprefix("azure_").removeprefix("google_")


def _retry_config(given: Mapping[str, str]) -> dict[str, Any]:
    def wait(key: str, default: int) -> timedelta:
        return timedelta(milliseconds=float(given.get(key, default)))

    # The defaults are obstore's own.
    return {
        "max_retries": int(given.get("max_retries", 10)),
        "retry_timeout": wait("retry_timeout_ms", 180_000),
        "backoff": {
            "init_backoff": wait("retry_init_backoff_ms", 100),
            "max_backoff": wait("retry_max_backoff_ms", 15_000),
            "base": float(given.get("retry_base_multiplier", 2)),
        },
    }


def _obstore_credentials(provider: Provider) -> dict[str, Any]:
    credentials, expiry = provider()
    named = {_OBSTORE_CREDENTIALS[key]: value for key, value in credentials.items()}
    return named | {"expires_at": None if expiry is None else datetime.fromtimestamp(expiry, UTC)}


def vended_login(table: Any, options: StorageOptions) -> dict[str, Any]:
    """Storage options for an Iceberg table's files: the user's over its catalog's, renewed by the catalog."""
    from polars.io.iceberg._credentials import renewing_credential_provider
    from polars.io.iceberg._plugin import _native_storage_options

    given = polars_login(options)["storage_options"]
    settings, provider = renewing_credential_provider(
        table, _native_storage_options(table, given), given, table.location()
    )
    return settings | {PROVIDER: (options or {}).get(PROVIDER, provider)}
