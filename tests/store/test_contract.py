"""What every store does: the embedded one, and real Redis and MinIO."""

import secrets
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import exclusive
from fleetgate.core.tensors import pack_state
from fleetgate.federation.definition import define_run
from fleetgate.store import embedded
from fleetgate.store.catalog import open_catalog
from fleetgate.store.contents import last_round, published_model
from fleetgate.store.copying import copy_run
from fleetgate.store.deleting import delete_run
from fleetgate.store.interface import InUseError, LeaseLostError
from fleetgate.store.prune import prune
from fleetgate.store.records import Order, RoundRecord, Status
from fleetgate.store.settings import store_settings
from support.federation import jump_config

DEFINITION = define_run(jump_config())
RUN_ID = DEFINITION.header.run_id


@pytest.fixture(params=["embedded", "redis+s3"])
def reopen(request, tmp_path):
    """Opens one new store, as often as it is called."""
    if request.param == "embedded":
        return partial(open_catalog, None, tmp_path / "my runs #1?")
    variables = request.getfixturevalue("servers").environment(secrets.token_hex(8)) | {"FLEETGATE_LEASE_SECONDS": "2"}
    return partial(open_catalog, store_settings(variables), tmp_path)


@pytest.fixture
def catalog(reopen):
    return reopen()


@pytest.fixture
def store(catalog):
    return catalog.create(*DEFINITION)


def record(round_, **models):
    return RoundRecord(round_, {"round": round_, "x": 0.1 + 0.2}, [{"client_id": 0, "name": "é\n"}], models, "", {})


def overwrite_blob(catalog, store, sha256, data):
    if catalog.connections:
        catalog.connections[1].put(f"{RUN_ID}/blobs/{sha256}", data)
    else:
        (store.folder / "blobs" / sha256).write_bytes(data)


def test_a_run_is_created_whole_and_once(reopen):
    assert (reopen().find(RUN_ID), list(reopen().runs())) == (None, [])
    reopen().create(*DEFINITION)
    store = reopen().find(RUN_ID)
    assert (store.header, store.status(), store.rounds_done()) == (DEFINITION.header, ("created", None), 0)
    assert {name: store.get_document(name) for name in store.documents()} == DEFINITION.documents
    assert (last_round(store), published_model(store).blob) == (None, DEFINITION.initial_model)
    with pytest.raises(InputError, match="already holds this run"):
        reopen().create(*DEFINITION)
    other = reopen().create(*define_run(jump_config("seed=1")))
    assert [found.header for found in reopen().runs()] == [store.header, other.header]
    assert reopen().find(RUN_ID[:-1] + "*") is None


def test_rounds_are_committed_once_and_in_order(store, reopen):
    with store.lease() as lease:
        assert [lease.count_attempt(round_) for round_ in (0, 0, 1)] == [1, 2, 1]
        lease.commit_round(record(0))
        for wrong in (0, 2):
            with pytest.raises(StorageError, match="the next is round 1"):
                lease.commit_round(record(wrong))
    with store.lease() as lease:
        assert lease.count_attempt(1) == 2
    assert reopen().find(RUN_ID).rounds() == [record(0)]


def test_any_range_of_rounds_reads_as_a_list_does(store):
    records = [record(round_) for round_ in range(4)]
    with store.lease() as lease:
        for each in records:
            lease.commit_round(each)

    @settings(max_examples=40)
    @given(st.integers(0, 6), st.none() | st.integers(0, 6))
    def check(start, stop):
        assert store.rounds(start, stop) == records[start:stop]
        assert store.summaries(start) == [each.summary for each in records[start:]]

    check()


def test_a_second_writer_is_refused_and_an_old_one_is_fenced_off(store, reopen, monkeypatch):
    monkeypatch.setattr(embedded, "exclusive", partial(exclusive, patience=0.1))
    with store.lease() as old, pytest.raises(InUseError, match="in use by another process"):
        reopen().find(RUN_ID).lease().__enter__()
    with store.lease():
        for write in (partial(old.commit_round, record(0)), partial(old.set_status, Status("failed"))):
            with pytest.raises(LeaseLostError):
                write()
    assert (store.rounds_done(), store.status().state) == (0, "created")


def test_a_run_whose_writer_is_gone_shows_as_interrupted(store):
    with store.lease() as lease:
        lease.set_status(Status("running"))
        assert store.status().state == "running"
    store.wait_until_free()
    assert store.status().state == "interrupted"
    with store.lease() as lease:
        lease.set_status(Status("failed", "why: ü"))
    assert store.status() == ("failed", "why: ü")


@pytest.mark.parametrize("size", [0, 7, 6 * 2**20])
def test_a_blob_comes_back_whole_until_it_is_deleted(store, size):
    sha256 = store.put_blob(data := secrets.token_bytes(size))
    assert (store.get_blob(sha256), store.blob_size(sha256)) == (data, size)
    for _ in range(2):
        store.delete_blob(sha256)
    assert store.blob_size(sha256) is None
    with pytest.raises(StorageError, match=sha256):
        store.get_blob(sha256)
    with pytest.raises(StorageError, match="is no SHA-256"):
        store.get_blob("../" + sha256[3:])


def test_a_damaged_blob_is_detected_and_storing_it_again_mends_it(catalog, store):
    sha256 = store.put_blob(b"weights")
    overwrite_blob(catalog, store, sha256, b"weighs")
    with pytest.raises(StorageError, match=f"{sha256}.* no longer matches its hash"):
        store.get_blob(sha256)
    assert store.get_blob(store.put_blob(b"weights")) == b"weights"


def test_documents_and_progress_are_replaced(store):
    assert store.progress() is None
    for number in (1, 2):
        store.put_document("environment-from-round-3.json", b"%d" % number)
        store.set_progress({"round": number})
    assert (store.get_document("environment-from-round-3.json"), store.progress()) == (b"2", {"round": 2})
    with pytest.raises(StorageError, match=r"rule_source\.txt"):
        store.get_document("rule_source.txt")


def test_orders_are_kept_oldest_first(reopen):
    late, early = (Order(f"2026-01-0{day}", ticket, RUN_ID, ["a=1"], "me") for day, ticket in ((2, "a"), (1, "b")))
    for order in (late, early, replace(late, outcome="stopped")):
        reopen().put_order(order)
    assert reopen().orders() == [early, replace(late, outcome="stopped")]


def test_a_newer_format_is_refused(catalog, store):
    if catalog.connections:
        redis, s3 = catalog.connections
        redis.command("HSET", f"fleetgate:{s3.endpoint.path}:run:{RUN_ID}", "schema", 2)
        opened = partial(catalog.find, RUN_ID)
    else:
        with closing(sqlite3.connect(store.folder / "run.sqlite")) as connection:
            connection.execute("PRAGMA user_version = 2")
        opened = partial(type(store), store.folder)
    with pytest.raises(StorageError, match="store format 2"):
        opened()


def test_pruning_keeps_theta_0_every_20th_and_the_latest(store):
    with store.lease() as lease:
        for t in range(45):
            lease.commit_round(
                record(t, **{name: store.put_blob(f"{name}{t}".encode()) for name in ("published", "avg")})
            )
    assert prune(store, dry_run=True).models == prune(store).models == 87
    assert [r.round for r in store.rounds() if store.blob_size(r.models["published"])] == [19, 39, 44]
    assert store.blob_size(store.header.initial_model_sha256)
    assert prune(store).models == 0
    with pytest.raises(InputError, match="round 3 was pruned"):
        published_model(store, 3)


def test_the_servers_tensors_outlive_pruning_are_copied_and_are_checked(catalog, store, tmp_path):
    def momentum(t):
        return {"momentum/actor.0.weight": np.arange(6.0).reshape(2, 3).T + t, "steps": np.array(t)}

    with store.lease() as lease:
        for t in range(3):
            models = {"published": store.put_blob(b"%d" % t)} | {"state": store.put_blob(pack_state(momentum(t))[1])}
            summary = {"round": t, "model_sha256": models["published"], "flags": []}
            lease.commit_round(RoundRecord(t, summary, [], models, store.put_blob(b"episodes"), {}))
    assert prune(store).models == 4
    copy = copy_run(store, None, open_catalog(None, tmp_path / "copy").create).target
    for holder in (store, copy):
        assert holder.get_blob(last_round(holder).models["state"]) == pack_state(momentum(2))[1]

    overwrite_blob(catalog, store, last_round(store).models["state"], b"other")
    with pytest.raises(StorageError, match="no longer matches its hash"):
        store.get_blob(last_round(store).models["state"])
    store.delete_blob(last_round(store).models["state"])
    with pytest.raises(StorageError, match=last_round(store).models["state"]):
        copy_run(store, None, open_catalog(None, tmp_path / "second").create)


def test_later_rounds_and_documents_can_be_dropped(store):
    with store.lease() as lease:
        for round_ in range(3):
            lease.commit_round(record(round_))
        for count, left in ((5, 3), (1, 1), (0, 0)):
            lease.keep_rounds(count)
            assert store.rounds() == [record(round_) for round_ in range(left)]
        lease.commit_round(record(0))
    store.delete_document("seeds.json")
    assert set(store.documents()) == set(DEFINITION.documents) - {"seeds.json"}


def test_a_run_is_deleted_whole_and_can_be_made_again(catalog, store, tmp_path):
    other = catalog.create(*define_run(jump_config("seed=1")))
    with store.lease() as lease:
        lease.commit_round(record(0, published=store.put_blob(b"a model")))
    catalog.put_order(order := Order("now", "ticket", RUN_ID, [], "me"))
    with pytest.raises(InputError, match="is queued on an aggregator"):
        delete_run(store, catalog, tmp_path / "local")
    catalog.put_order(replace(order, outcome="failed"))
    delete_run(store, catalog, tmp_path / "local")
    assert [each.header for each in catalog.runs()] == [other.header]
    assert [each.outcome for each in catalog.orders()] == ["stopped"]
    assert store.blob_size(DEFINITION.header.initial_model_sha256) is None
    assert other.get_blob(other.header.initial_model_sha256)
    assert catalog.create(*DEFINITION).rounds_done() == 0
