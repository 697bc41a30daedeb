"""Redis and S3, with a time limit on every call, and retries that end. Every call must be safe to repeat."""

import io
import logging
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import redis
import urllib3
from cryptography import x509
from minio import Minio
from minio.error import InvalidResponseError, MinioException, S3Error, ServerError
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleetgate.errors import InputError, StorageError
from fleetgate.store.interface import StoreDownError
from fleetgate.store.settings import Endpoint, StoreSettings

T = TypeVar("T")
_CALL_SECONDS = 5.0  # of silence, not of a whole transfer
_RETRY_SECONDS = 0.2
_S3_BUSY = ("InternalError", "ServiceUnavailable", "SlowDown", "RequestTimeout", "IncompleteBody")
log = logging.getLogger(__name__)


def _trust(settings: StoreSettings) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if settings.authority:
        try:
            context.load_verify_locations(settings.authority)
        except OSError as error:
            raise InputError(f"cannot use FLEETGATE_STORE_CA, {settings.authority}: {error.strerror}") from None
    return context


class Connection(ABC):
    kind: str
    _errors: tuple[type[Exception], ...]

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        self.endpoint, self._deadline = endpoint, deadline
        self._outage: tuple[float, float] | None = None  # its first failure, and its latest

    def __str__(self) -> str:
        return f"{self.kind} at {self.endpoint}"

    @abstractmethod
    def ping(self) -> None:
        """One try."""

    @abstractmethod
    def _may_pass(self, error: Exception) -> bool: ...

    def certificate(self) -> x509.Certificate | None:
        """The one that the server shows now. Only its dates are read, so it is not verified."""
        if not self.endpoint.tls:
            return None
        pem = self._call(lambda: ssl.get_server_certificate(self.endpoint[:2], timeout=_CALL_SECONDS), once=True)
        return x509.load_pem_x509_certificate(pem.encode())

    def seconds_down(self) -> float | None:
        """How long calls have been failing. All callers share one deadline, so that theirs do not add up."""
        outage, now = self._outage, time.monotonic()
        return now - outage[0] if outage and now - outage[1] < 3 * _CALL_SECONDS else None

    def _call(self, act: Callable[[], T], *, once: bool = False) -> T:
        while True:
            try:
                result = act()
            except self._errors as error:
                why = f"{error.code}: {error.message}" if isinstance(error, S3Error) else f"{error!s:.300}"
                if "CERTIFICATE_VERIFY_FAILED" in why:
                    raise StorageError(f"{self} is not trusted; see FLEETGATE_STORE_CA. {why}") from None
                if not self._may_pass(error):
                    raise StorageError(f"{self} says: {why}") from None
                if (down := self.seconds_down()) is None:
                    log.info("%s cannot be reached: %s", self, why)
                now, down = time.monotonic(), down or 0.0
                self._outage = (now - down, now)
                if once:
                    raise StoreDownError(f"{self} cannot be reached: {why}") from None
                if down > self._deadline:
                    raise StoreDownError(f"{self} could not be reached for {self._deadline:g} s: {why}") from None
                time.sleep(_RETRY_SECONDS)
            else:
                self._outage = None
                return result


class RedisConnection(Connection):
    kind, _errors = "Redis", (redis.RedisError, OSError)

    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings.redis, settings.deadline)
        self._client = redis.Redis(
            settings.redis.host,
            settings.redis.port,
            int(settings.redis.path or 0),
            username=settings.redis_username,
            password=settings.redis_password,
            socket_timeout=_CALL_SECONDS,
            socket_connect_timeout=_CALL_SECONDS,
            retry=Retry(NoBackoff(), 1),  # for a pooled connection that has died
            ssl=settings.redis.tls,
            ssl_ca_certs=str(settings.authority) if settings.authority else None,
            ssl_check_hostname=True,
            protocol=2,
        )

    def command(self, *words: str | bytes | int, once: bool = False) -> Any:
        execute: Callable[..., Any] = self._client.execute_command
        return self._call(lambda: execute(*words), once=once)

    def ping(self) -> None:
        self.command("PING", once=True)

    def risks(self) -> list[str]:
        """Settings by which the server could lose what it has acknowledged."""
        info = self.command("INFO", once=True)
        found = {"appendonly": "yes" if info["aof_enabled"] else "no", "maxmemory-policy": info["maxmemory_policy"]}
        with suppress(StorageError):  # hosted servers often bar CONFIG
            found |= self.command("CONFIG GET", "appendfsync", once=True)
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        return [
            f"{self} has {name} {has}; it needs {wanted[name]}" for name, has in found.items() if has != wanted[name]
        ]

    def _may_pass(self, error: Exception) -> bool:
        passing = redis.ConnectionError | redis.TimeoutError | OSError
        return isinstance(error, passing) and not isinstance(error, redis.AuthenticationError)


class S3Connection(Connection):
    kind, _errors = "S3", (MinioException, urllib3.exceptions.HTTPError, OSError)

    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings.s3, settings.deadline)
        self._bucket = settings.s3.path
        http = urllib3.PoolManager(timeout=_CALL_SECONDS, retries=False, maxsize=16, ssl_context=_trust(settings))
        try:
            self._client = Minio(
                str(settings.s3).removesuffix(":443" if settings.s3.tls else ":80"),
                settings.s3_access_key,
                settings.s3_secret_key,
                secure=settings.s3.tls,
                region=settings.s3_region,
                http_client=http,
            )
        except ValueError as error:
            raise InputError(f"cannot use {self}: {error}") from None

    def ping(self) -> None:
        self._call(lambda: self._client.bucket_exists(self._bucket), once=True)

    def put(self, name: str, data: bytes) -> None:
        def put() -> object:
            return self._client.put_object(self._bucket, name, io.BytesIO(data), len(data))

        def put_or_begin() -> None:
            if _if_there(put) is None:
                try:
                    self._client.make_bucket(self._bucket)
                except S3Error as error:
                    if error.code != "BucketAlreadyOwnedByYou":
                        raise
                put()

        self._call(put_or_begin)

    def get(self, name: str, *, once: bool = False) -> bytes | None:
        def get() -> bytes:
            with closing(self._client.get_object(self._bucket, name)) as response:
                return response.read()

        return self._call(lambda: _if_there(get), once=once)

    def size(self, name: str) -> int | None:
        return self._call(lambda: _if_there(lambda: self._client.stat_object(self._bucket, name).size))

    def delete(self, name: str) -> None:
        self._call(lambda: _if_there(lambda: self._client.remove_object(self._bucket, name)))

    def _may_pass(self, error: Exception) -> bool:
        if isinstance(error, S3Error):
            return error.code in _S3_BUSY or error.response.status >= 500
        return isinstance(error, ServerError | InvalidResponseError) or not isinstance(error, MinioException)


def _if_there(act: Callable[[], T]) -> T | None:
    try:
        return act()
    except S3Error as error:
        if error.code in ("NoSuchKey", "NoSuchBucket"):
            return None
        raise
