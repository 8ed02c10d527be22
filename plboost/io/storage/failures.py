"""Turn a storage library's failure into one line that holds no credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from plboost.errors import PlboostError
from plboost.io.storage.locations import StorageOptions

# A panic in Polars, which a damaged file can cause, is not an `Exception`.
FAILURES = (Exception, pl.exceptions.PanicException)

_SECRET_NAME = re.compile(r"key|secret|token|password|credential|sas|signature|service_account", re.I)
_CLOUD_VARIABLE = re.compile(r"AWS_|AZURE_|GOOGLE_|PYICEBERG_")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^\s@]*@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
_SHORTEST_SECRET = 4
_LONGEST_CAUSE = 400


def without_secrets(text: str, options: StorageOptions = None) -> str:
    """Mask logins and signatures in URLs, and secret values of options and cloud variables."""
    variables = [item for item in os.environ.items() if _CLOUD_VARIABLE.match(item[0])]
    secrets = {
        str(value) for name, value in [*(options or {}).items(), *variables] if _SECRET_NAME.search(name)
    }
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1?***", _URL_LOGIN.sub("***@", text))


def refusal(action: str, error: BaseException, options: StorageOptions = None) -> PlboostError:
    """Raise this `from None`: the original's traceback would print what is masked here."""
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    # After the first blank line Polars prints its query plan, and obstore a debug dump.
    cause = " ".join(without_secrets(cause, options).strip().split("\n\n")[0].split())
    return PlboostError(f"Cannot {without_secrets(action)}: {cause[:_LONGEST_CAUSE] or type(error).__name__}")


@contextmanager
def attempting(action: str, options: StorageOptions = None) -> Iterator[None]:
    """Report any failure inside the block as "Cannot <action>: <cause>"."""
    try:
        yield
    except PlboostError as error:
        error.args = (without_secrets(str(error)),)
        raise
    except FAILURES as error:
        raise refusal(action, error, options) from None
