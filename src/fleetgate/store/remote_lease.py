"""The right to write a run in Redis: a key that lapses unless it is renewed, and a token that every write checks."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from fleetgate.errors import StorageError
from fleetgate.store.connections import RedisConnection
from fleetgate.store.interface import InUseError, LeaseLostError, OnLost, StoreDownError

# In every script the keys are the run's fields, its lease and its rounds, and the first argument is the token.
_TAKE = """
if redis.call('EXISTS', KEYS[1]) == 0 then return 'gone' end
local holder = redis.call('GET', KEYS[2])
if holder and holder ~= ARGV[1] then return redis.call('PTTL', KEYS[2]) end
redis.call('HSET', KEYS[1], 'token', ARGV[1], 'write', 0)
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return 'taken'
"""
_FENCE = "if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return false end\n"
_RENEW = _FENCE + "return redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])"
_RELEASE = _FENCE + "return redis.call('DEL', KEYS[2])"
# Writes are numbered, so one that is sent again, after its reply was lost, is answered and not applied.
_WRITE = """
local function write(...) {body} end
if tonumber(ARGV[2]) > tonumber(redis.call('HGET', KEYS[1], 'write')) then
    local result = write(unpack(ARGV, 3))
    redis.call('HSET', KEYS[1], 'write', ARGV[2], 'result', result)
end
return redis.call('HGET', KEYS[1], 'result')
"""
_RENEWALS_A_LEASE = 4
_POLL_SECONDS = 0.1


def wait_for_lapse(run_id: str, milliseconds_left: Callable[[], int]) -> None:
    """A dead holder's lease runs down. A live holder's is seen to rise."""
    before = milliseconds_left()
    while before >= 0:
        time.sleep(_POLL_SECONDS)
        if (left := milliseconds_left()) > before:
            raise InUseError(f"the run {run_id} is in use by another process; stop that first")
        before = left


class FencedWriter:
    def __init__(
        self, redis: RedisConnection, run_id: str, keys: tuple[str, str, str], seconds: float, on_lost: OnLost | None
    ) -> None:
        # Random, not counted: a count would start again after a restore, and let an old holder back in.
        self.token = uuid.uuid4().hex
        self._redis, self._run_id, self._keys, self._seconds, self._on_lost = redis, run_id, keys, seconds, on_lost
        self._writes = 0
        self._released = threading.Event()
        self._renewing = threading.Lock()

    def __enter__(self) -> Self:
        wait_for_lapse(self._run_id, self._take)
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        # If Redis is away the lease lapses by itself.
        if self._redis.seconds_down() is None:
            with self._renewing, suppress(StorageError):
                self._run(_RELEASE, once=True)

    def write(self, body: str, *arguments: str | bytes | int) -> int:
        """Run a Lua function body exactly once, unless the lease has passed to another. It must return a number."""
        self._writes += 1
        result = self._run(_FENCE + _WRITE.format(body=body), self._writes, *arguments)
        if not isinstance(result, bytes):
            raise self._lost()
        return int(result)

    def _take(self) -> int:
        answer = self._run(_TAKE, round(self._seconds * 1000))
        if answer == b"gone":
            raise StorageError(f"the run {self._run_id} is no longer in {self._redis}")
        return answer if isinstance(answer, int) else -1

    def _keep(self) -> None:
        try:
            while not self._released.wait(self._seconds / _RENEWALS_A_LEASE):
                self._renew()
        except StorageError as error:
            if self._on_lost and not self._released.is_set():
                self._on_lost(error)

    def _renew(self) -> None:
        """A lease that lapsed while Redis was away, and that nobody took, is still ours."""
        while True:
            try:
                with self._renewing:
                    if self._released.is_set() or self._run(_RENEW, round(self._seconds * 1000), once=True):
                        return
                raise self._lost()
            except StoreDownError:
                time.sleep(_POLL_SECONDS)
                self._redis.command("PING")  # waits for it, up to the deadline

    def _lost(self) -> LeaseLostError:
        return LeaseLostError(f"another process has taken over the run {self._run_id}, or it was removed")

    def _run(self, script: str, *arguments: str | bytes | int, once: bool = False) -> object:
        return self._redis.command("EVAL", script, len(self._keys), *self._keys, self.token, *arguments, once=once)
