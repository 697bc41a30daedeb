"""Redis and S3, with a time limit on every call, and retries that end. Every call must be safe to repeat."""

import io
import logging
import re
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

from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.interface import StoreDownError
from fleetgate.store.s3_credentials import RoleError, credentials
from fleetgate.store.settings import Endpoint, StoreSettings

T = TypeVar("T")
_CALL_SECONDS = 5.0  # of silence, not of a whole transfer
_RETRY_SECONDS = 0.2
_S3_BUSY = ("InternalError", "ServiceUnavailable", "SlowDown", "RequestTimeout", "IncompleteBody")
_S3_LOGIN = (
    *("ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId"),
    *("InvalidAccessKeyId", "SignatureDoesNotMatch"),
)
# What a server answers while it is no working primary. Redis 6 puts the word inside a script's error.
_REDIS_BUSY = re.compile(r"\b(READONLY|MASTERDOWN|NOREPLICAS|LOADING|MISCONF|BUSY)\b")
# A former primary goes on answering reads, so only a new connection finds its successor.
_REDIS_CONNECTION_SECONDS = 30.0
_DURABLE = {"appendonly": "yes", "maxmemory-policy": "noeviction", "appendfsync": "always"}
log = logging.getLogger(__name__)


def _tls_context(settings: StoreSettings) -> ssl.SSLContext:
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

    def __init__(self, endpoint: Endpoint, settings: StoreSettings, *, secrets_rotate: bool) -> None:
        self.endpoint, self._settings, self._secrets_rotate = endpoint, settings, secrets_rotate
        # The first failure and the latest, of writes and of reads: a server may answer reads and refuse writes.
        self._outages: dict[bool, tuple[float, float]] = {}
        self._has_answered = False
        self._connect()

    def __str__(self) -> str:
        return f"{self.kind} at {self.endpoint}"

    @abstractmethod
    def ping(self, *, write: bool = False) -> None:
        """One try. With `write`, a server that can tell must also be taking writes."""

    @abstractmethod
    def _connect(self) -> None:
        """Make a new client, which dials when it is first used."""

    @abstractmethod
    def _is_transient(self, error: Exception) -> bool: ...

    @abstractmethod
    def _refuses_login(self, error: Exception) -> bool: ...

    def certificate(self) -> x509.Certificate | None:
        """The one that the server shows now. Only its dates are read, so it is not verified."""
        if not self.endpoint.tls:
            return None
        pem = self._call(lambda: ssl.get_server_certificate(self.endpoint[:2], timeout=_CALL_SECONDS), once=True)
        return x509.load_pem_x509_certificate(pem.encode())

    def seconds_down(self) -> float | None:
        """How long calls have been failing. All callers share one deadline, so that theirs do not add up."""
        now, outages = time.monotonic(), list(self._outages.values())
        return max((now - first for first, latest in outages if now - latest < 3 * _CALL_SECONDS), default=None)

    def _call(self, act: Callable[[], T], *, once: bool = False, write: bool = False) -> T:
        while True:
            used = self._settings.secrets
            try:
                result = act()
            except self._errors as error:
                if self._refuses_login(error):
                    with suppress(InputError):  # a file may be half written
                        self._settings = self._settings.with_current_secrets()
                    self._connect()
                    if self._settings.secrets != used:
                        continue
                self._wait_or_raise(error, once, write)
            else:
                self._has_answered = True
                self._outages.pop(False, None)
                if write:
                    self._outages.pop(True, None)
                return result

    def _wait_or_raise(self, error: Exception, once: bool, write: bool) -> None:
        why = f"{error.code}: {error.message}" if isinstance(error, S3Error) else f"{error!s:.300}"
        if "CERTIFICATE_VERIFY_FAILED" in why:
            raise StorageError(f"{self} is not trusted; see FLEETGATE_STORE_CA. {why}") from None
        # If secrets once worked, they have expired, and new ones may be on their way. Otherwise they are wrong.
        expired = self._secrets_rotate and self._has_answered
        if not (expired if self._refuses_login(error) else self._is_transient(error)):
            raise StorageError(f"{self} says: {why}") from None
        down = self.seconds_down()
        if down is None:
            log.info("%s cannot be reached: %s", self, why)
        now, down = time.monotonic(), down or 0.0
        self._outages[write] = (now - down, now)
        if once:
            raise StoreDownError(f"{self} cannot be reached: {why}") from None
        if down > self._settings.deadline:
            raise StoreDownError(f"{self} could not be reached for {self._settings.deadline:g} s: {why}") from None
        time.sleep(_RETRY_SECONDS)


class RedisConnection(Connection):
    kind, _errors = "Redis", (redis.RedisError, OSError)

    def __init__(self, settings: StoreSettings) -> None:
        self.prefix = f"fleetgate:{settings.s3.path}"  # named after the bucket, so that stores can share a Redis
        super().__init__(settings.redis, settings, secrets_rotate=settings.has_files("FLEETGATE_REDIS_"))

    def _connect(self) -> None:
        settings = self._settings
        self._connected = time.monotonic()
        # The client that it replaces closes its connections once no call is using it.
        self._client = redis.Redis(
            settings.redis.host,
            settings.redis.port,
            int(settings.redis.path or 0),
            username=settings.secrets.redis_username,
            password=settings.secrets.redis_password,
            socket_timeout=_CALL_SECONDS,
            socket_connect_timeout=_CALL_SECONDS,
            retry=Retry(NoBackoff(), 1),  # for a pooled connection that has died
            ssl=settings.redis.tls,
            ssl_ca_certs=str(settings.authority) if settings.authority else None,
            ssl_check_hostname=True,
            protocol=2,
        )

    def command(self, *words: str | bytes | int, once: bool = False, write: bool = False) -> Any:
        def send() -> Any:
            if time.monotonic() - self._connected > _REDIS_CONNECTION_SECONDS:
                self._connect()
            try:
                return self._execute(words)
            except (redis.ResponseError, redis.BusyLoadingError) as error:
                if not self._is_transient(error):
                    raise
            self._connect()  # after a failover every open connection leads to the wrong server
            return self._execute(words)

        return self._call(send, once=once, write=write)

    def _execute(self, words: tuple[str | bytes | int, ...]) -> Any:
        execute: Callable[..., Any] = self._client.execute_command
        return execute(*words)

    def ping(self, *, write: bool = False) -> None:
        if write:
            self.check_writable(once=True)
        else:
            self.command("PING", once=True)

    def check_writable(self, *, once: bool = False) -> None:
        """By a write that changes nothing."""
        self.command("DEL", f"{self.prefix}:nothing", once=once, write=True)

    def risks(self) -> list[str]:
        """Settings by which the server could lose what it has acknowledged."""
        found = {}
        if info := self._if_allowed("INFO"):
            if "aof_enabled" in info:
                found["appendonly"] = "yes" if info["aof_enabled"] else "no"
            if "maxmemory_policy" in info:
                found["maxmemory-policy"] = info["maxmemory_policy"]
        for name in _DURABLE:
            found |= self._if_allowed("CONFIG GET", name)
        risks = [
            f"{self} has {name} {found[name]}; it needs {wanted}"
            for name, wanted in _DURABLE.items()
            if found.get(name, wanted) != wanted
        ]
        # Only CONFIG shows appendfsync, and hosted servers bar that for everyone.
        if unseen := [name for name in ("appendonly", "maxmemory-policy") if name not in found]:
            risks.append(
                f"{self} shows this user its {' and '.join(unseen)} by neither INFO nor CONFIG GET, "
                "so they cannot be checked; give the user +info"
            )
        return risks

    def _if_allowed(self, *words: str) -> dict[str, Any]:
        try:
            return dict(self.command(*words, once=True))
        except StoreDownError:
            raise
        except StorageError:
            self.ping()  # a wrong password is no barred command
            return {}

    def _is_transient(self, error: Exception) -> bool:
        away = redis.ConnectionError | redis.TimeoutError | OSError
        demoted = redis.ReadOnlyError | redis.exceptions.MasterDownError
        return isinstance(error, away | demoted) or bool(_REDIS_BUSY.search(str(error)))

    def _refuses_login(self, error: Exception) -> bool:
        return isinstance(error, redis.AuthenticationError)


class S3Connection(Connection):
    kind, _errors = "S3", (MinioException, RoleError, urllib3.exceptions.HTTPError, OSError)

    def __init__(self, settings: StoreSettings) -> None:
        self._bucket, self._tls_context = settings.s3.path, _tls_context(settings)
        rotate = bool(settings.iam or settings.sts) or settings.has_files("FLEETGATE_S3_")
        super().__init__(settings.s3, settings, secrets_rotate=rotate)

    def _connect(self) -> None:
        http = urllib3.PoolManager(timeout=_CALL_SECONDS, retries=False, maxsize=16, ssl_context=self._tls_context)
        try:
            # Here and in every call, by keyword: minio 7.2.19 takes nothing else.
            self._client = Minio(
                endpoint=self.endpoint.http_host,
                credentials=credentials(self._settings, http),
                secure=self.endpoint.tls,
                region=self._settings.s3_region,
                http_client=http,
            )
        except ValueError as error:
            raise InputError(f"cannot use {self}: {error}") from None

    def ping(self, *, write: bool = False) -> None:
        self._call(lambda: self._client.bucket_exists(bucket_name=self._bucket), once=True)

    def put(self, name: str, data: bytes) -> None:
        def put() -> object:
            stream = io.BytesIO(data)
            return self._client.put_object(bucket_name=self._bucket, object_name=name, data=stream, length=len(data))

        def put_with_bucket() -> None:
            if _unless_missing(put) is None:
                try:
                    self._client.make_bucket(bucket_name=self._bucket)
                except S3Error as error:
                    if error.code != "BucketAlreadyOwnedByYou":
                        raise
                put()

        self._call(put_with_bucket, write=True)

    def get(self, name: str, *, once: bool = False) -> bytes | None:
        def get() -> bytes:
            with closing(self._client.get_object(bucket_name=self._bucket, object_name=name)) as response:
                return response.read()

        return self._call(lambda: _unless_missing(get), once=once)

    def size(self, name: str) -> int | None:
        def size() -> int | None:
            return self._client.stat_object(bucket_name=self._bucket, object_name=name).size

        return self._call(lambda: _unless_missing(size))

    def names(self, prefix: str) -> list[str]:
        def names() -> list[str]:
            found = self._client.list_objects(bucket_name=self._bucket, prefix=prefix, recursive=True)
            return [each.object_name for each in found if each.object_name]

        return self._call(lambda: _unless_missing(names)) or []

    def delete(self, name: str) -> None:
        def delete() -> None:
            self._client.remove_object(bucket_name=self._bucket, object_name=name)

        self._call(lambda: _unless_missing(delete), write=True)

    def _is_transient(self, error: Exception) -> bool:
        if isinstance(error, S3Error):
            return error.code in _S3_BUSY or error.response.status >= 500
        return isinstance(error, ServerError | InvalidResponseError) or not isinstance(error, MinioException)

    def _refuses_login(self, error: Exception) -> bool:
        if isinstance(error, S3Error):
            # The answer to a HEAD request has no body, and so no code.
            return error.code in _S3_LOGIN or (error.response.status in (400, 403) and not error.response.data)
        return isinstance(error, RoleError) and not error.busy


def _unless_missing(act: Callable[[], T]) -> T | None:
    try:
        return act()
    except S3Error as error:
        if error.code in ("NoSuchKey", "NoSuchBucket"):
            return None
        raise
