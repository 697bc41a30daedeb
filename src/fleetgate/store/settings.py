"""Where Redis and S3 are: only from the environment, so that no secret reaches a record or a command line."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fleetgate.errors import InputError
from fleetgate.files import read_text, user_path
from fleetgate.network import ALLOW_PLAINTEXT, check_plaintext

REDIS_URL, S3_URL = "FLEETGATE_REDIS_URL", "FLEETGATE_S3_URL"
# The beginnings of the names of all these variables.
VARIABLES = ("FLEETGATE_REDIS_", "FLEETGATE_S3_", "FLEETGATE_STORE_", "FLEETGATE_LEASE_", ALLOW_PLAINTEXT)
_MAX_SECRET_BYTES = 2**20


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: bool
    path: str  # Redis's database number, or the bucket

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class StoreSettings:
    redis: Endpoint
    s3: Endpoint
    redis_username: str | None = field(repr=False)
    redis_password: str | None = field(repr=False)
    s3_access_key: str = field(repr=False)
    s3_secret_key: str = field(repr=False)
    s3_region: str | None
    authority: Path | None
    deadline: float
    lease_seconds: float


def _endpoint(text: str, name: str, ports: Mapping[str, int], path: str, example: str, plaintext: bool) -> Endpoint:
    # The text is never quoted back, since it may hold a password.
    if "@" in text:
        raise InputError(f"{name} must hold no user or password; they have variables of their own")
    try:
        url = urlsplit(text.strip())
        endpoint = Endpoint(url.hostname or "", url.port or ports[url.scheme], url.scheme in ("rediss", "https"), "")
        if url.query or url.fragment or not (endpoint.host and re.fullmatch(path, url.path.strip("/"))):
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(f"{name} must have the form {example}") from None
    if not endpoint.tls:
        check_plaintext(endpoint.host, plaintext, f"Give {name} the form {example}")
    return endpoint._replace(path=url.path.strip("/"))


def read_secret(variables: Mapping[str, str], name: str) -> str | None:
    value, file = variables.get(name), variables.get(f"{name}_FILE")
    if value and file:
        raise InputError(f"set {name} or {name}_FILE, not both")
    secret = read_text(user_path(file), f"{name}_FILE", _MAX_SECRET_BYTES).strip() if file else value
    if file and not secret:
        raise InputError(f"{name}_FILE, {file}, is empty")
    # An HTTP library would quote such a value in its error.
    if secret and not (secret.isprintable() and (secret.isascii() or not name.endswith("ACCESS_KEY"))):
        raise InputError(f"{name}{'_FILE' if file else ''} must hold one line of plain characters, and nothing else")
    return secret or None


def _seconds(variables: Mapping[str, str], name: str, default: float) -> float:
    try:
        seconds = float(variables.get(name) or default)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= 1e6:
        raise InputError(f"{name} must be a number of seconds from 1 to 1,000,000, not {variables[name]!r:.40}")
    return seconds


def store_settings(variables: Mapping[str, str], allow_plaintext: bool = False) -> StoreSettings | None:
    """None if no store is configured."""
    redis, s3 = variables.get(REDIS_URL), variables.get(S3_URL)
    if not (redis or s3):
        return None
    if not (redis and s3):
        raise InputError(f"the store needs both {REDIS_URL} and {S3_URL}")
    plaintext = allow_plaintext or variables.get(ALLOW_PLAINTEXT, "").lower() in ("1", "true", "yes", "on")
    access, secret = (read_secret(variables, f"FLEETGATE_S3_{name}_KEY") for name in ("ACCESS", "SECRET"))
    if not (access and secret):
        raise InputError("S3 needs FLEETGATE_S3_ACCESS_KEY and FLEETGATE_S3_SECRET_KEY, or their _FILE forms")
    authority = variables.get("FLEETGATE_STORE_CA")
    bucket = r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
    return StoreSettings(
        _endpoint(redis, REDIS_URL, {"redis": 6379, "rediss": 6379}, r"[0-9]{0,5}", "rediss://HOST:PORT", plaintext),
        _endpoint(s3, S3_URL, {"http": 80, "https": 443}, bucket, "https://HOST:PORT/bucket", plaintext),
        read_secret(variables, "FLEETGATE_REDIS_USERNAME"),
        read_secret(variables, "FLEETGATE_REDIS_PASSWORD"),
        access,
        secret,
        variables.get("FLEETGATE_S3_REGION") or None,
        user_path(authority) if authority else None,
        _seconds(variables, "FLEETGATE_STORE_DEADLINE", 120),
        _seconds(variables, "FLEETGATE_LEASE_SECONDS", 15),
    )
