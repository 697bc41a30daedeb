import sqlite3
from contextlib import closing

import pytest

from federation_support import create, jump_config
from fleetgate.errors import InputError, StorageError
from fleetgate.store.contents import published_model
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.interface import LeaseLostError
from fleetgate.store.prune import prune
from fleetgate.store.records import RoundRecord, Status


@pytest.fixture
def store(tmp_path):
    return create(tmp_path / "a run #1?", jump_config())


def record(round_, **models):
    return RoundRecord(round_, {"x": 0.1 + 0.2}, [], models, "", {})


def test_rounds_are_committed_once_and_in_order(store):
    with store.lease() as lease:
        lease.commit_round(record(0))
        for wrong in (0, 2):
            with pytest.raises(StorageError, match="the next is round 1"):
                lease.commit_round(record(wrong))
    assert EmbeddedStore(store.folder).rounds() == [record(0)]


def test_a_second_writer_is_refused_and_an_old_one_is_fenced_off(store):
    with store.lease() as old, pytest.raises(InputError, match="in use by another process"), store.lease():
        pass
    with store.lease(), pytest.raises(LeaseLostError):
        old.commit_round(record(0))
    assert store.rounds_done() == 0


def test_a_run_whose_writer_is_gone_shows_as_interrupted(store):
    assert store.status().state == "created"
    with store.lease() as lease:
        lease.set_status(Status("running"))
        assert store.status().state == "running"
    assert store.status().state == "interrupted"


def test_a_damaged_blob_is_detected_and_storing_it_again_mends_it(store):
    sha256 = store.put_blob(b"weights")
    (store.folder / "blobs" / sha256).write_bytes(b"weighs")
    with pytest.raises(StorageError, match="no longer matches its hash"):
        store.get_blob(sha256)
    assert store.get_blob(store.put_blob(b"weights")) == b"weights"


def test_a_damaged_or_newer_database_is_refused(store):
    database = store.folder / "run.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="store format 2"):
        EmbeddedStore(store.folder)
    database.write_bytes(b"rubbish" * 100)
    with pytest.raises(StorageError, match="not a database"):
        EmbeddedStore(store.folder)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_creating_never_overwrites(store, tmp_path):
    (tmp_path / "seeds.json").write_text("the user's own")
    before = contents(tmp_path)
    for folder, overrides, message in [
        (store.folder, [], "already holds this run"),
        (store.folder, ["seed=1"], f"already holds another run, {store.header.run_id}"),
        (tmp_path, [], "seeds.json that the run would overwrite"),
        (tmp_path / "seeds.json", [], "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            create(folder, jump_config(*overrides))
    assert contents(tmp_path) == before


def test_a_creation_that_was_cut_short_can_be_repeated(store):
    (store.folder / "run.sqlite").unlink()
    assert create(store.folder, jump_config()).rounds_done() == 0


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
