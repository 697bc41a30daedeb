"""Runs in Redis and S3. Redis has a run's state and each round's record; S3 has all that is large, under its hash."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any, NamedTuple, Self

from fleetgate.core.errors import FleetgateError, InputError, StorageError
from fleetgate.store.connections import Connection, RedisConnection, S3Connection
from fleetgate.store.interface import OnLost, StoreDownError, checked_blob, checked_hash, out_of_order
from fleetgate.store.records import (
    Columns,
    Order,
    RoundRecord,
    Row,
    RunHeader,
    Status,
    built,
    checked_status,
    decode,
    decode_header,
    encode,
    encode_checked,
)
from fleetgate.store.remote_lease import FencedWriter, wait_for_expiry
from fleetgate.store.settings import StoreSettings

SCHEMA_VERSION = 1
_READERS = 4
_DOCUMENT = "document:"
_CREATE = """
if redis.call('EXISTS', KEYS[1]) == 0 then
    redis.call('HSET', KEYS[1], unpack(ARGV, 2))
    redis.call('SADD', KEYS[2], ARGV[1])
end
return redis.call('HGET', KEYS[1], 'header')
"""
_DELETE = "redis.call('DEL', KEYS[1], KEYS[2], KEYS[3]) return redis.call('SREM', KEYS[4], ARGV[1])"
_SET_IF_THERE = "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end"
_STATUS = "return {redis.call('EXISTS', KEYS[2]), unpack(redis.call('HMGET', KEYS[1], 'status', 'token'))}"
_COMMIT = """
local round, record = ...
local due = redis.call('LLEN', KEYS[3])
if due == tonumber(round) then redis.call('RPUSH', KEYS[3], record) end
return due
"""


class Servers(NamedTuple):
    redis: RedisConnection
    s3: S3Connection
    lease_seconds: float

    def key(self, *parts: str) -> str:
        return ":".join((self.redis.prefix, *parts))

    def __str__(self) -> str:
        return f"{self.redis} and {self.s3}"


class RemoteStore:
    def __init__(self, servers: Servers, run_id: str) -> None:
        self._servers, self._redis, self._s3 = servers, servers.redis, servers.s3
        self.name, self.place = run_id, str(servers)
        self._fields, self._lease, self._rounds = (servers.key(part, run_id) for part in ("run", "lease", "rounds"))
        schema, header = self._redis.command("HMGET", self._fields, "schema", "header")
        if header is None:
            raise InputError(f"there is no run {run_id} in {self._redis}")
        if schema != b"%d" % SCHEMA_VERSION:
            raise StorageError(
                f"{run_id} has store format {bytes(schema or b'?').decode()}, "
                f"and this Fleetgate reads {SCHEMA_VERSION}; upgrade"
            )
        self.header = decode_header(header, f"the header of {run_id}")

    @classmethod
    def create(cls, servers: Servers, header: RunHeader, documents: Mapping[str, bytes], initial_model: bytes) -> Self:
        """The header appears last and whole, so the store holds a complete run or none."""
        run_id, encoded = header.run_id, encode_checked(asdict(header))
        key = servers.key("run", run_id)
        taken = InputError(f"the store already holds this run. Continue it with `fleetgate resume {run_id}`")
        if servers.redis.command("EXISTS", key):
            raise taken
        _put_blob(servers.s3, run_id, initial_model)
        fields: list[str | bytes | int] = ["schema", SCHEMA_VERSION, "header", encoded]
        fields += ["status", encode_checked(Status("created")._asdict())]
        fields += ["token", uuid.uuid4().hex]  # so that no holder takes a restored run for the one that it began on
        for name, data in documents.items():
            fields += [_DOCUMENT + name, _put_blob(servers.s3, run_id, data)]
        if servers.redis.command("EVAL", _CREATE, 2, key, servers.key("runs"), run_id, *fields, write=True) != encoded:
            raise taken
        return cls(servers, run_id)

    @contextmanager
    def lease(self, on_lost: OnLost | None = None) -> Iterator["_Lease"]:
        keys = (self._fields, self._lease, self._rounds)
        with FencedWriter(self._redis, self.name, keys, self._servers.lease_seconds, on_lost) as writer:
            yield _Lease(self.name, self._s3, writer)

    def wait_until_free(self) -> None:
        wait_for_expiry(self.name, lambda: int(self._redis.command("PTTL", self._lease)))

    def waiting_for(self) -> list[str]:
        outages = ((server, server.seconds_down()) for server in (self._redis, self._s3))
        return [f"{server}, out of reach for {down:.0f} s" for server, down in outages if down is not None]

    def status(self) -> Status:
        held, stored, token = self._redis.command("EVAL", _STATUS, 2, self._fields, self._lease)
        if stored is None:
            raise StorageError(f"the run {self.name} is no longer in {self._redis}")
        status = self._status(stored)
        if status.state != "running" or held:
            return status
        with suppress(StoreDownError):
            if note := self._s3.get(_failure_note(self.name, token.decode()), once=True):
                return self._status(note)
        return Status("interrupted")

    def _status(self, data: bytes) -> Status:
        fields = decode(data, f"the status of {self.name}")
        return checked_status(fields.get("state"), fields.get("reason"), self.name)

    def rounds_done(self) -> int:
        return int(self._redis.command("LLEN", self._rounds))

    def rounds(
        self, start: int = 0, stop: int | None = None, columns: Columns | None = None, *, check: bool = True
    ) -> list[RoundRecord]:
        def whole(entry: dict[str, Any]) -> RoundRecord:
            clients = self.get_blob(entry.pop("clients_sha256", ""))
            source = f"round {entry.get('round')} of {self.name}"
            return built(RoundRecord, entry | decode(clients, source, columns), source)

        entries = self._entries(start, stop, check=check)
        if len(entries) < 2:
            return list(map(whole, entries))
        with ThreadPoolExecutor(_READERS) as readers:
            return list(readers.map(whole, entries))

    def summaries(self, start: int = 0) -> list[Row]:
        return [entry["summary"] for entry in self._entries(start, None)]

    def repair_round(self, record: RoundRecord) -> None:
        # Clients' rows count their attempts, so another play of the round may have stored other bytes.
        (entry,) = self._entries(record.round, record.round + 1)
        try:
            self.get_blob(entry["clients_sha256"])
        except StorageError:
            entry["clients_sha256"] = self.put_blob(encode({"clients": record.clients}))
            self._redis.command("LSET", self._rounds, record.round, encode_checked(entry), write=True)

    def _entries(self, start: int, stop: int | None, *, check: bool = True) -> list[dict[str, Any]]:
        # Redis counts negative places from the end.
        start = max(start, 0)
        if stop is not None and stop <= start:
            return []
        entries = self._redis.command("LRANGE", self._rounds, start, -1 if stop is None else stop - 1)
        return [
            decode(entry, f"round {round_} of {self.name}", check=check) for round_, entry in enumerate(entries, start)
        ]

    def put_blob(self, data: bytes) -> str:
        return _put_blob(self._s3, self.name, data)

    def get_blob(self, sha256: str) -> bytes:
        name = _blob_name(self.name, sha256)
        if (data := self._s3.get(name)) is None:
            raise StorageError(f"{name} is missing from {self._s3}")
        return checked_blob(data, sha256, f"{name} in {self._s3}")

    def blob_size(self, sha256: str) -> int | None:
        return self._s3.size(_blob_name(self.name, sha256))

    def delete_blob(self, sha256: str) -> None:
        self._s3.delete(_blob_name(self.name, sha256))

    def documents(self) -> list[str]:
        fields = (field.decode() for field in self._redis.command("HKEYS", self._fields))
        return sorted(field.removeprefix(_DOCUMENT) for field in fields if field.startswith(_DOCUMENT))

    def put_document(self, name: str, data: bytes) -> None:
        self._redis.command("EVAL", _SET_IF_THERE, 1, self._fields, _DOCUMENT + name, self.put_blob(data), write=True)

    def get_document(self, name: str) -> bytes:
        if (sha256 := self._redis.command("HGET", self._fields, _DOCUMENT + name)) is None:
            raise StorageError(f"the run {self.name} has no {name}")
        return self.get_blob(sha256.decode())

    def delete_document(self, name: str) -> None:
        self._redis.command("HDEL", self._fields, _DOCUMENT + name, write=True)

    def delete(self) -> None:
        with self.lease():
            for name in self._s3.names(f"{self.name}/"):
                self._s3.delete(name)
            keys = (self._fields, self._rounds, self._lease, self._servers.key("runs"))
            self._redis.command("EVAL", _DELETE, len(keys), *keys, self.name, write=True)

    def set_progress(self, progress: dict[str, Any]) -> None:
        if self._redis.seconds_down() is None:
            with suppress(StorageError):
                self._redis.command(
                    "EVAL", _SET_IF_THERE, 1, self._fields, "progress", encode(progress), once=True, write=True
                )

    def progress(self) -> dict[str, Any] | None:
        try:
            return decode(self._redis.command("HGET", self._fields, "progress", once=True), "progress")
        except StorageError:
            return None


class _Lease:
    def __init__(self, run_id: str, s3: S3Connection, writer: FencedWriter) -> None:
        self._run_id, self._s3, self._writer = run_id, s3, writer

    def set_status(self, status: Status) -> None:
        try:
            self._writer.write("return redis.call('HSET', KEYS[1], 'status', ...)", encode_checked(status._asdict()))
        except StoreDownError:
            # So that a run which failed for want of Redis says so once Redis is back.
            if status.state == "failed":
                self._s3.put(_failure_note(self._run_id, self._writer.token), encode_checked(status._asdict()))
            raise

    def count_attempt(self, round_: int) -> int:
        return self._writer.write("return redis.call('HINCRBY', KEYS[1], 'attempts:' .. (...), 1)", round_)

    def commit_round(self, record: RoundRecord) -> None:
        entry = dict(vars(record))
        entry["clients_sha256"] = _put_blob(self._s3, self._run_id, encode({"clients": entry.pop("clients")}))
        due = self._writer.write(_COMMIT, record.round, encode_checked(entry))
        if due != record.round:
            raise out_of_order(record, due)

    def keep_rounds(self, count: int) -> None:
        self._writer.write(
            "while redis.call('LLEN', KEYS[3]) > tonumber((...)) do redis.call('RPOP', KEYS[3]) end return 0", count
        )


def _blob_name(run_id: str, sha256: str) -> str:
    return f"{run_id}/blobs/{checked_hash(sha256, run_id)}"


def _failure_note(run_id: str, token: str) -> str:
    return f"{run_id}/failures/{token}.json"


def _put_blob(s3: S3Connection, run_id: str, data: bytes) -> str:
    sha256 = hashlib.sha256(data).hexdigest()
    s3.put(_blob_name(run_id, sha256), data)
    return sha256


class RemoteCatalog:
    def __init__(self, settings: StoreSettings) -> None:
        self._servers = Servers(RedisConnection(settings), S3Connection(settings), settings.lease_seconds)
        self._redis, self.place = self._servers.redis, str(self._servers)
        self.connections: list[Connection] = [self._servers.redis, self._servers.s3]
        self._unreadable: list[str] = []

    def risks(self) -> list[str]:
        return self._redis.risks()

    def create(self, header: RunHeader, documents: Mapping[str, bytes], initial_model: bytes) -> RemoteStore:
        return RemoteStore.create(self._servers, header, documents, initial_model)

    def find(self, run_id: str) -> RemoteStore | None:
        held = run_id.isascii() and self._redis.command("SISMEMBER", self._servers.key("runs"), run_id)
        return RemoteStore(self._servers, run_id) if held else None

    def run_ids(self) -> list[str]:
        return sorted(run_id.decode() for run_id in self._redis.command("SMEMBERS", self._servers.key("runs")))

    def runs(self) -> list[RemoteStore]:
        stores, self._unreadable = [], []
        for run_id in self.run_ids():
            try:
                stores.append(RemoteStore(self._servers, run_id))
            except StoreDownError:
                raise
            except FleetgateError as error:
                self._unreadable.append(str(error))
        return stores

    def unreadable(self) -> list[str]:
        return self._unreadable

    def still_failed(self, run_ids: Sequence[str]) -> list[str]:
        stores = {run_id: self.find(run_id) for run_id in run_ids}
        return [run_id for run_id, store in stores.items() if not store or store.status().state == "failed"]

    def orders(self) -> list[Order]:
        stored = self._redis.command("HVALS", self._servers.key("orders"))
        return sorted(Order(**decode(order, f"an order in {self._redis}")) for order in stored)

    def put_order(self, order: Order) -> None:
        self._redis.command(
            "HSET", self._servers.key("orders"), order.ticket, encode_checked(asdict(order)), write=True
        )
