"""What is particular to Redis and S3: their settings, lost replies, and outages."""

import queue
import secrets
from functools import partial

import pytest

from fleetgate.core.errors import InputError, StorageError
from fleetgate.federation.definition import define_run
from fleetgate.store import connections
from fleetgate.store.interface import LeaseLostError, StoreDownError
from fleetgate.store.records import RoundRecord, Status
from fleetgate.store.remote import RemoteCatalog
from fleetgate.store.settings import store_settings
from support.federation import jump_config
from support.processes import eventually
from support.servers import Proxy

DEFINITION = define_run(jump_config())
HASTY = {"FLEETGATE_STORE_DEADLINE": "1", "FLEETGATE_LEASE_SECONDS": "1"}
GOOD = {
    "FLEETGATE_REDIS_URL": "rediss://redis.invalid/2",
    "FLEETGATE_S3_URL": "https://s3.invalid:9000/runs/",
    "FLEETGATE_S3_ACCESS_KEY": "me",
    "FLEETGATE_S3_SECRET_KEY": "hunter2",
}


@pytest.fixture
def variables(servers):
    """For a new store on the module's servers. Takes the ports of proxies."""
    return partial(servers.environment, secrets.token_hex(8))


def catalog(variables):
    return RemoteCatalog(store_settings(variables))


def test_settings_come_from_variables_and_from_files_as_people_save_them(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfpass word\r\n")
    found = store_settings(GOOD | {"FLEETGATE_REDIS_PASSWORD_FILE": str(tmp_path / "password")})
    assert (found.redis, found.s3) == (("redis.invalid", 6379, True, "2"), ("s3.invalid", 9000, True, "runs"))
    assert found.secrets.redis_password == "pass word"
    assert "hunter2" not in repr(found)
    assert store_settings({"FLEETGATE_REDIS_URL": ""}) is None
    plain = {"FLEETGATE_REDIS_URL": "redis://redis.invalid", "FLEETGATE_ALLOW_PLAINTEXT": "1"}
    assert not store_settings(GOOD | plain).redis.tls


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("REDIS_URL", "", "needs both"),
        ("REDIS_URL", "redis://redis.invalid", "plaintext works only on loopback"),
        ("S3_URL", "http://s3.invalid/runs", "plaintext works only on loopback"),
        ("REDIS_URL", "rediss://:hunter2@redis.invalid", "no user or password"),
        ("REDIS_URL", "rediss://redis.invalid?password=hunter2", "must have the form"),
        ("REDIS_URL", "redis.invalid:6379", "must have the form"),
        ("S3_URL", "https://s3.invalid", "must have the form https://HOST:PORT/bucket"),
        ("S3_URL", "https://s3.invalid:99999/runs", "must have the form"),
        ("S3_SECRET_KEY", "", "S3 needs"),
        ("S3_ACCESS_KEY", "me\nhunter2", "one line of plain characters"),
        ("S3_SECRET_KEY_FILE", "key", "not both"),
        ("REDIS_PASSWORD_FILE", "no such file", "cannot read"),
        ("S3_SESSION_TOKEN", "token\nhunter2", "one line of plain characters"),
        ("S3_ROLE_ARN", "arn:aws:iam::1:role/x", "needs FLEETGATE_S3_STS_URL"),
        ("S3_WEB_IDENTITY_TOKEN", "hunter2", "needs FLEETGATE_S3_STS_URL"),
        ("S3_STS_URL", "http://sts.invalid", "plaintext works only on loopback"),
        ("S3_IAM", "1", "set no S3 key"),
        ("STORE_DEADLINE", "2m", "number of seconds"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_quoted(name, value, message):
    with pytest.raises(InputError, match=message) as refused:
        store_settings(GOOD | {f"FLEETGATE_{name}": value})
    assert "hunter2" not in str(refused.value)


def test_a_wrong_password_is_reported_at_once_and_an_unsafe_redis_is_noticed(variables):
    for name, message in (("REDIS_PASSWORD", "Redis at .* says"), ("S3_SECRET_KEY", "SignatureDoesNotMatch")):
        with pytest.raises(StorageError, match=message):
            catalog(variables() | {f"FLEETGATE_{name}": "wrong"}).create(*DEFINITION)
    good = catalog(variables())
    assert (good.runs(), good.risks()) == ([], [])
    good.connections[0].command("CONFIG", "SET", "appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
    risks = good.risks()
    # Later tests kill this Redis, and with `everysec` a kill can lose writes.
    good.connections[0].command("CONFIG", "SET", "appendfsync", "always", "maxmemory-policy", "noeviction")
    assert [risk.partition(" has ")[2] for risk in risks] == [
        "maxmemory-policy allkeys-lru; it needs noeviction",
        "appendfsync everysec; it needs always",
    ]


def test_a_write_whose_reply_is_lost_is_applied_once(servers, variables):
    with Proxy(servers.redis.port) as link:
        link.lose_reply_to = b"SADD"
        store = catalog(variables(redis_port=link.port)).create(*DEFINITION)
        assert link.lose_reply_to is None
        link.lose_reply_to = b"PTTL"
        with store.lease() as lease:
            link.lose_reply_to = b"HINCRBY"
            assert (lease.count_attempt(0), link.lose_reply_to) == (1, None)
            link.lose_reply_to = b"RPUSH"
            lease.commit_round(RoundRecord(0, {}, [], {}, "", {}))
            assert (store.rounds_done(), link.lose_reply_to) == (1, None)


def test_a_server_that_goes_silent_is_given_up_on(servers, variables, monkeypatch):
    monkeypatch.setattr(connections, "_CALL_SECONDS", 0.5)
    with Proxy(servers.redis.port) as redis, Proxy(servers.minio.port) as s3:
        through = variables(redis_port=redis.port, minio_port=s3.port)
        store = catalog(through | {"FLEETGATE_STORE_DEADLINE": "1"}).create(*DEFINITION)
        redis.silent = s3.silent = True
        for name, call in (("Redis", store.rounds_done), ("S3", lambda: store.put_blob(b"x"))):
            with pytest.raises(StoreDownError, match=f"{name} at .* could not be reached for 1 s"):
                call()
            assert store.waiting_for()[-1].startswith(name)


def test_a_run_that_fails_for_want_of_redis_says_so_once_it_is_back(servers, variables):
    store, lost = catalog(variables() | HASTY).create(*DEFINITION), queue.SimpleQueue()
    with store.lease(lost.put) as lease:
        lease.set_status(Status("running"))
        servers.redis.kill()
        error = lost.get(timeout=60)
        assert isinstance(error, StoreDownError)
        with pytest.raises(StoreDownError):
            lease.set_status(Status("failed", str(error)))
    servers.redis.start()
    assert eventually(lambda: store.status().state != "running")
    assert store.status() == ("failed", str(error))
    with store.lease() as lease:
        lease.set_status(Status("running"))
    assert store.status() == ("interrupted", None)


def test_a_holder_from_before_a_wipe_cannot_write_to_the_restored_run(servers, variables):
    hasty, lost = variables() | {"FLEETGATE_LEASE_SECONDS": "1"}, queue.SimpleQueue()
    with catalog(hasty).create(*DEFINITION).lease(lost.put) as old:
        servers.wipe()
        with catalog(hasty).create(*DEFINITION).lease(), pytest.raises(LeaseLostError):
            old.count_attempt(0)
        assert isinstance(lost.get(timeout=60), LeaseLostError)
