"""A site keeps its clients' releases: real stores, over gRPC under mutual TLS, and the command that reads them."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleetgate import load_policy
from fleetgate.core.errors import InputError, RunFailedError, StorageError
from fleetgate.federation.client import shelf as shelves
from fleetgate.federation.client.keeper import FOLLOWED_RUNS, Keeper
from fleetgate.federation.client.shelf import Shelf
from fleetgate.federation.client.shelf_report import shelf_report
from fleetgate.federation.interfaces import Absence, PeerAwayError
from fleetgate.federation.personal_report import chosen
from fleetgate.federation.server import handouts
from fleetgate.federation.server.runner import run_to_end
from fleetgate.policy.model import read_model
from fleetgate.rpc.aggregator import AggregatorServicer, RemoteAggregator
from fleetgate.rpc.channels import Peer, serving
from fleetgate.rpc.guard import Guard
from fleetgate.store.barring import bar
from fleetgate.store.catalog import FolderCatalog
from fleetgate.store.records import Order
from fleetgate.store.releases import models_of, promote, roll_back
from support.processes import eventually, fleetgate, fleetgate_json
from support.releases import FAIR, GOOD, POOR, Scripted, created, play_script, scripted_run, with_rates
from support.services import Pki

RISING = [POOR, FAIR, GOOD]


class Hub(ExitStack):
    """An aggregator's service on a folder of runs, and a site with clients 0 and 1."""

    def __init__(self, folder):
        super().__init__()
        self.runs, self.state, self.pki = folder / "runs", folder / "state", Pki(folder / "pki")
        self.catalog, self.shelf, self.inbox = FolderCatalog(self.runs), Shelf(self.state), None
        self.desk, security = handouts.HandoutDesk(self.catalog, lambda: self.inbox), self.pki.security("aggregator")
        servicer = AggregatorServicer(lambda: None, Guard(security), self.desk)
        self.address = self.enter_context(serving("127.0.0.1:0", servicer.register, 4, security))
        self.remote = self.site("0-1")
        self.state.mkdir()

    def site(self, ids):
        return RemoteAggregator([Peer(self.address, self.pki.security("client", ids))])

    def submitted(self, store):
        run_id = store.header.run_id
        self.catalog.put_order(Order(store.header.created, run_id, run_id, [], "a test", "ended"))
        return run_id

    def play(self, rates, *overrides):
        store = scripted_run(self.runs / str(len(self.catalog.runs())), rates, *overrides)
        assert self.refresh(store)
        return store

    def refresh(self, joined=None):
        """As a site that has just started."""
        keeper = Keeper(self.remote, self.shelf, [0, 1])
        if joined:
            keeper.joined(self.submitted(joined), [0, 1])
        return keeper.refresh()

    def release(self, client=0):
        return shelf_report(self.shelf)[client]["release"]

    def holds(self, store, client=0):
        """Whether the file is what `export` would write for that client."""
        own = store.header.config["arm"] != "E2"
        (model,) = models_of(store, *chosen(store, None, client if own else None))
        return self.shelf.slot(store.header.run_id, client).file.read_bytes() == model.file()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(handouts, "CACHE_SECONDS", 0)
    with Hub(tmp_path) as running:
        yield running


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_a_release_is_sent_once_follows_decisions_by_hand_and_outlives_the_server(hub, monkeypatch):
    sent = spy(monkeypatch, hub.desk, "model")
    store, first = hub.play(RISING), hub.release(1)
    assert (first["round"], first["how"], first["personal"], hub.holds(store, 1)) == (1, "test", False, True)
    assert load_policy(first["file"])
    assert hub.refresh()
    assert (len(sent), hub.release(1)["received"]) == (1, first["received"])
    assert hub.release(1)["confirmed_age_seconds"] < hub.release(1)["age_seconds"]

    roll_back(store, "a secret reason")
    assert hub.refresh()
    assert (hub.release()["round"], hub.release()["how"], hub.holds(store)) == (0, "rollback", True)
    assert "secret" not in str(hub.remote.releases(store.header.run_id, [0]))
    roll_back(store, "further")
    assert hub.refresh()
    assert (hub.release(), hub.holds(store)) == (None, True)
    promote(store, 1, "after all")
    assert hub.refresh()

    confirmed = hub.release()["confirmed"]
    hub.close()
    assert not hub.refresh()
    assert (hub.release()["how"], hub.release()["confirmed"], hub.holds(store)) == ("promotion", confirmed, True)


def test_newer_runs_that_released_nothing_leave_the_older_release_which_is_still_followed(hub):
    good = hub.play(RISING)
    for seed in range(FOLLOWED_RUNS):
        hub.play([POOR, POOR], f"seed={seed + 7}", "release.max_episodes=6")
    roll_back(good, "a test")
    assert hub.refresh()
    assert (hub.release()["run_id"], hub.release()["round"], hub.holds(good)) == (good.header.run_id, 0, True)
    assert [run["how"] for run in shelf_report(hub.shelf)[0]["newer_runs"]] == ["start"] * FOLLOWED_RUNS
    newest = hub.play([POOR, GOOD])
    assert hub.release()["run_id"] == newest.header.run_id


def test_a_run_that_is_played_again_from_its_start_does_not_replace_its_release(hub):
    folder, before = hub.play(RISING).folder, hub.release()
    shutil.rmtree(folder)
    with pytest.raises(RunFailedError):
        play_script(*created(folder, RISING), RISING, fails_in=1)
    assert hub.refresh()
    assert (hub.release()["round"], hub.release()["confirmed"]) == (1, before["confirmed"])
    assert "has not reached round 1" in hub.release()["unconfirmed"]


class Unequal(Scripted):
    """Client 0 learns more than client 1."""

    def train(self, round_, model, *rest):
        first, second = super().train(round_, model[0] if isinstance(model, list) else model, *rest)
        better = with_rates(model[0] if isinstance(model, tuple | list) else model, GOOD, 9)
        return [first._replace(update=first.update._replace(parameters=better)), second]


@pytest.mark.parametrize(("merge", "personal"), [("heads", [True, False]), ("separate", [True, True])])
def test_each_client_gets_the_model_that_is_its_own_and_no_others(hub, merge, personal):
    heads = ["arm=own", "arms.own.merge=heads", "arms.own.rule=fedavg", "arms.own.server_ops=false"]
    store, config = created(hub.runs / "a", [POOR, POOR], *(heads if merge == "heads" else ["arm=R1"]))
    run_to_end(store, config, scripted := Unequal(config, [POOR, POOR]), scripted)
    assert hub.refresh(store)
    assert [hub.release(client)["personal"] for client in range(2)] == personal
    assert (hub.holds(store, 0), hub.holds(store, 1)) == (True, True)
    with pytest.raises(InputError, match="is not the release of client 1"):
        hub.remote.release_model(store.header.run_id, 1, hub.release(0)["model_sha256"])
    roll_back(store, "a test")
    assert hub.refresh()
    assert hub.release(0) is None
    assert read_model(hub.shelf.slot(store.header.run_id, 0).file).sha256 == store.header.initial_model_sha256


def test_a_barred_client_gets_nothing_more_and_keeps_what_it_has(hub):
    store, config = created(hub.runs / "a", [*RISING, GOOD])
    with pytest.raises(RunFailedError):
        play_script(store, config, RISING, fails_in=2)
    assert hub.refresh(store)
    bar(store, [1], "a test")
    roll_back(store, "a test")
    assert hub.refresh()
    assert [hub.release(client)["round"] for client in range(2)] == [0, 1]
    assert "barred" in hub.release(1)["unconfirmed"]
    with pytest.raises(InputError, match="barred"):
        hub.remote.release_model(store.header.run_id, 1, hub.release(0)["model_sha256"])


class WithoutClientOne(Scripted):
    def train(self, *arguments):
        return [each for each in super().train(*arguments) if each.client_id != 1]

    def left_out(self):
        return {1: Absence("late")}


def test_a_site_is_answered_only_for_its_own_ids_in_submitted_runs_that_they_took_part_in(hub):
    store, config = created(hub.runs / "a", [POOR, GOOD], "clients=3")
    run_to_end(store, config, scripted := WithoutClientOne(config, [POOR, GOOD]), scripted)
    run_id, sha256 = store.header.run_id, models_of(store, 0)[0].sha256
    (no_part,) = hub.remote.releases("no-such-run", [0]).values()
    assert hub.remote.releases(run_id, [0]) == {0: no_part}, "nobody submitted it"
    hub.submitted(store)
    assert hub.remote.releases(run_id, [0])[0].model_sha256 == sha256
    assert hub.site("1,3").releases(run_id, [1, 3]) == {1: no_part, 3: no_part}
    assert hub.remote.releases(hub.submitted(created(hub.runs / "queued", RISING)[0]), [0]) == {0: no_part}
    with pytest.raises(InputError, match=no_part):
        hub.remote.release_model(run_id, 1, sha256)
    for call in (lambda: hub.remote.releases(run_id, [0, 2]), lambda: hub.remote.release_model(run_id, 2, sha256)):
        with pytest.raises(InputError, match="may not speak for client 2"):
            call()


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_disk_that_fills_at_any_write_leaves_a_whole_release_that_its_note_describes(hub, monkeypatch, writes):
    store, left, write = hub.play(RISING), iter(range(writes)), shelves.write_atomic

    def filling(path, data):
        if next(left, None) is None:
            raise StorageError(f"cannot write {path}: No space left on device")
        write(path, data)

    roll_back(store, "a test")
    with monkeypatch.context() as patch:
        patch.setattr(shelves, "write_atomic", filling)
        assert not hub.refresh()
    release = hub.release()
    assert release["round"] == (0 if writes == 2 else 1)
    assert read_model(Path(release["file"])).sha256 == release["model_sha256"]
    assert hub.refresh()
    assert (hub.release()["round"], hub.release()["unconfirmed"], hub.holds(store)) == (0, None, True)


def test_a_model_that_does_not_match_its_hash_is_not_kept(hub, monkeypatch, caplog):
    store = hub.play(RISING)
    roll_back(store, "a test")
    monkeypatch.setattr(hub.desk, "model", lambda *_: models_of(store, None)[0].blob)
    assert not hub.refresh()
    assert (hub.release()["round"], caplog.text.count("does not match its hash")) == (1, 1)


def test_the_store_is_read_once_for_many_calls_and_again_as_a_run_ends(hub, monkeypatch):
    run_id = hub.play(RISING).header.run_id
    monkeypatch.setattr(handouts, "CACHE_SECONDS", 600)
    hub.inbox, reads = SimpleNamespace(run_id=run_id, finished=False), spy(monkeypatch, hub.catalog, "find")
    for hub.inbox.finished in (False, False, False, True, True):
        hub.remote.releases(run_id, [0])
    assert len(reads) == 2


def test_a_store_that_hangs_holds_one_thread_and_no_more(hub, monkeypatch):
    hanging, back = threading.Event(), threading.Event()
    monkeypatch.setattr(handouts, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(hub.catalog, "orders", lambda: hanging.set() or (back.wait(20) and []))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(hub.remote.releases, "run", [0])
        assert eventually(hanging.is_set)
        with pytest.raises(PeerAwayError, match="cannot read its store"):
            hub.remote.releases("run", [0])
        back.set()


def test_the_command_says_how_old_a_release_is_and_fails_past_max_age(hub):
    run_id = hub.play(RISING).header.run_id
    hub.play([POOR, POOR], "release.max_episodes=6")
    hub.close()
    slot = hub.shelf.slot(run_id, 1)
    then = {"received": slot.kept.received - timedelta(days=3), "confirmed": slot.kept.confirmed - timedelta(hours=5)}
    slot.update(kept=slot.kept.model_copy(update=then))
    assert fleetgate_json("site-status", hub.state, "--max-age=6h")["ok"]
    done = fleetgate("site-status", hub.state, "--max-age=4h")
    assert (done.returncode, "client 1 was last confirmed 5.0 h ago" in done.stderr) == (1, True)
    for words in (f"round 1 of {run_id}", f"{slot.file} is intact", "Received 3.0 days ago", "has released nothing"):
        assert words in done.stdout

    shutil.rmtree(slot.file.parent)
    done = fleetgate("site-status", hub.state, "--max-age=1d")
    assert (done.returncode, "client 0 has no release" in done.stderr) == (1, True)
    done = fleetgate("site-status", hub.runs)
    assert (done.returncode, "is not a site's --state folder" in done.stderr) == (2, True)


def test_a_damaged_file_or_note_is_named_and_then_mended(hub):
    store = hub.play(RISING)
    model, note = (hub.shelf.folder / store.header.run_id / name for name in ("client-0.safetensors", "client-1.json"))
    model.write_bytes(model.read_bytes()[:-1])
    note.write_text(note.read_text().replace('"round": 1', '"round": 2'))
    done = fleetgate("site-status", hub.state, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, [client["release"] for client in report["clients"]]) == (2, [None, None])
    assert [problem.partition(" is damaged")[0] for problem in report["problems"]] == [str(model), str(note)]
    assert hub.refresh()
    assert (hub.holds(store), hub.release(1)["round"]) == (True, 1)
