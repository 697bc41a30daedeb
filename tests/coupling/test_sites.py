"""Clients that each read their own file, and join a server that reads none."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from fleetgate.cli import app
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.coupling import synthetic
from fleetgate.coupling.alignment import NUMBERS, Stamps, align
from fleetgate.coupling.client import Client
from fleetgate.coupling.config import CouplingConfig, joined_config, load_coupling_config
from fleetgate.coupling.fitting import fit, fit_of_sites
from fleetgate.coupling.meeting import Meeting, Stage
from fleetgate.coupling.problem import Account, Problem, Timeline
from fleetgate.coupling.rpc import RemoteServer, serving_clients
from fleetgate.coupling.sensors.clients import OwnTable, read_problem
from fleetgate.coupling.server import Server
from fleetgate.coupling.site import Site
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.channels import Peer
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.security import Security
from support.forking import popen
from support.processes import FLEETGATE, fleetgate_json
from support.servers import ROOT, free_port

IDS = {"c0": 7, "c1": 0, "c2": 3}
# They run past the end of summer time in Berlin.
TIMES = pd.date_range("2024-10-26 20:00", periods=400, freq="5min", tz="UTC", name="time")
SHARED = TIMES[10:390].delete([100, 101, 250])
SAME = ("clients", "rows", "influence", "attention", "gain", "links", "correlation", "series")
QUICK = CouplingConfig(rounds=20)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A folder for each machine, and one table of the times that all three files have."""
    root, system = tmp_path_factory.mktemp("plant"), synthetic.system(synthetic.Design(steps=400, observations=4), 0)
    c0, c1, c2 = frames = [pd.DataFrame(own.values.round(5), TIMES, own.columns) for own in system.observed]
    c0.iloc[50, 1], c0.iloc[60, 2] = np.nan, 98765.0
    pd.concat(frames, axis=1).loc[SHARED].to_csv(root / "all.csv")
    authority = Authority.create(root / "ca")
    authority.issue(root / "hub/tls", Identity("aggregator"), ["127.0.0.1"])
    for name, client_id in IDS.items():
        authority.issue(root / name / "tls", Identity("client", frozenset([client_id])))
    c0[10:].drop(TIMES[260]).tz_convert("America/New_York").sample(frac=1, random_state=0).to_csv(root / "c0/own.csv")
    local = c1[:390].tz_convert("Europe/Berlin")[::-1]
    local.to_csv(root / "c1/own.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    c2 = c2.drop(TIMES[110:112])
    c2.index = pd.Index([time.timestamp() + 2 for time in c2.index], name="time")
    pd.concat([c2, c2[30:35]]).to_csv(root / "c2/own.csv")
    return root


def assert_as_on_one_machine(result, plant, config):
    whole = fit(read_problem(plant / "all.csv", config, [], print))
    assert whole.result["links"]
    assert {name: result[name] for name in SAME} == {name: whole.result[name] for name in SAME}
    assert result["errors"] == {name: own | {"centralised": None} for name, own in whole.result["errors"].items()}
    assert result["run_id"] != whole.result["run_id"]
    return safetensors.numpy.load(whole.weights)


def until(process, words):
    """What it said up to those words."""
    said = ""
    while words not in said:
        said += (line := process.stderr.readline())
        assert line, said
    return said


def test_processes_with_their_own_files_give_the_one_machine_fit_also_after_one_is_lost(plant):
    address, hub, pipes = (
        f"127.0.0.1:{free_port()}",
        plant / "hub",
        dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    )

    def start(folder, *arguments):
        command = [FLEETGATE, "coupling", *arguments, "--tls=tls"]
        process = stack.enter_context(popen(command, cwd=plant / folder, text=True, **pipes))
        stack.callback(process.kill)
        return process

    def join(name, *more):
        zone = ["--set=table.zone=Europe/Berlin"] * (name == "c1")
        return start(name, "join", name, "own.csv", f"--server={address}", "--weights=w.safetensors", *zone, *more)

    def serve(*more):
        names = (f"{name}={client_id}" for name, client_id in IDS.items())
        return start("hub", "serve", *names, f"--listen={address}", "--set=noise=0.01", "--json", *more)

    def result_of(server):
        printed, said = server.communicate()
        assert server.returncode == 0, said
        return json.loads(printed)

    def kept():
        return {path: path.read_bytes() for path in hub.rglob("*") if path.is_file()}

    with ExitStack() as stack:
        clients = {name: join(name, "--stay") for name in IDS}
        first = result_of(serve("--set=rounds=30"))
        assert all(first["run_id"] in client.stdout.readline() for client in clients.values())
        weights = assert_as_on_one_machine(first, plant, CouplingConfig(rounds=30, noise=0.01))
        stored = safetensors.numpy.load_file(next(hub.rglob(first["model_sha256"])))
        assert {name.partition(".")[0] for name in stored} == {"server"}
        for number, name in enumerate(IDS):
            own = safetensors.numpy.load_file(plant / name / "w.safetensors")
            stored |= {key.replace("client", f"client.{number}"): array for key, array in own.items()}
        np.testing.assert_equal(stored, weights)
        # A client's notes quote its cells, so they stay with it.
        assert "98765 in row" in until(clients["c0"], "Sending a state")
        assert not any(b"98765 in row" in data for data in kept().values())
        assert "Dropped 21 of the 398 rows of c2, whose times another client lacks" in first["notes"]

        before, server = kept(), serve("--set=rounds=100000", "--wait=5")
        for _ in range(2):
            until(clients["c1"], "Sending a state")
        clients["c1"].kill()
        assert "error: for 5 s, client c1 (id 0) has been silent. No fit" in server.communicate()[1]
        assert (server.returncode, kept()) == (1, before)

        back = join("c1")
        assert (result_of(serve("--set=rounds=30")), back.wait()) == (first, 0)
    assert fleetgate_json("coupling", "show", first["run_id"], cwd=hub) == first
    page = (hub / "reports/coupling/report.html").read_text()
    assert ("There is no centralised baseline" in page, "Centralised" in page) == (True, False)


@contextmanager
def meeting_at(plant, address="127.0.0.1:0", tls="hub"):
    meeting = Meeting(QUICK, IDS)
    with serving_clients(meeting, address, Security(plant / tls / "tls")) as bound:
        yield meeting, lambda name: Peer(bound, Security(plant / name / "tls"))


def site(plant, name, *keys, file=None, full=False):
    config = load_coupling_config(None, ["table.zone=Europe/Berlin", *keys])
    return Site(name, file or plant / name / "own.csv", config, [], full, print)


@contextmanager
def fitting(plant, *names):
    """A server and those clients, each in a thread. Yields the future of the result, and a way to dial."""

    def serve():
        result = fit_of_sites(meeting, 30).result
        meeting.end(result["run_id"])
        return result

    with ThreadPoolExecutor(4) as threads, meeting_at(plant) as (meeting, dial):
        for name in names:
            threads.submit(site(plant, name).take_part, dial(name), 1)
        yield threads.submit(serve), dial


def test_a_client_that_is_back_in_time_changes_nothing_and_one_with_other_data_is_refused(plant, tmp_path, monkeypatch):
    exchange, table = RemoteServer.exchange, pd.read_csv(plant / "c2/own.csv")

    def crashing(self, client, round_, predicted):
        if (client, round_) == (2, 7):
            raise SystemExit
        return exchange(self, client, round_, predicted)

    with fitting(plant, "c0", "c1") as (result, dial):
        monkeypatch.setattr(RemoteServer, "exchange", crashing)
        with pytest.raises(SystemExit):
            site(plant, "c2").take_part(dial("c2"), 1)
        monkeypatch.undo()
        for changed, words in ((table.assign(c2_y0=table.c2_y0**2), "other states"), (table.drop(99), "lacks times")):
            changed.to_csv(tmp_path / "t.csv", index=False)
            with pytest.raises(InputError, match=words):
                site(plant, "c2", file=tmp_path / "t.csv").take_part(dial("c2"), 1)
        run_id, _ = site(plant, "c2").take_part(dial("c2"), 1)
        assert run_id == result.result()["run_id"]
    assert_as_on_one_machine(result.result(), plant, QUICK)


def test_a_state_that_gives_the_columns_away_is_sent_only_if_allowed(plant, tmp_path, monkeypatch):
    sent, introduce = [], Server.introduce
    monkeypatch.setattr(Server, "introduce", lambda *given: sent.append(given[1]) or introduce(*given))
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(ROOT / "examples/own_estimator.py", tmp_path / "sites_estimator.py")
    keys = 'clients.c2=["c2_y1"]', "estimator=sites_estimator:level"
    with fitting(plant, "c0", "c1") as (result, dial):
        with pytest.raises(InputError, match=r"would give the 4 columns of c2 away.*latents=3, or --allow-full-state"):
            site(plant, "c2", "latents=4").take_part(dial("c2"), 1)
        assert 2 not in sent
        site(plant, "c2", *keys, full=True).take_part(dial("c2"), 1)
        assert (2 in sent, result.result()["clients"]["c2"]["columns"]) == (True, ["c2_y1"])
    assert result.result()["estimators"] == {"c0": "fitted", "c1": "fitted", "c2": "sites_estimator:level"}


def test_a_certificate_acts_only_as_its_own_client(plant):
    with meeting_at(plant) as (meeting, dial):
        honest, states = RemoteServer(dial("c0"), "c0"), np.ones((300, 1))
        for folder, name, words in (("c1", "c0", "may not speak"), ("hub", "c0", "role"), ("c0", "C0", "mean 'c0'")):
            with pytest.raises(InputError, match=words):
                RemoteServer(dial(folder), name)
        honest._peer = dial("c1")  # which so has even the other's ticket
        for call in (
            lambda: honest.wait_until(Stage.JOINED),
            lambda: honest.align(Stamps(np.arange(300.0), NUMBERS)),
            lambda: honest.introduce(0, states),
            lambda: honest.exchange(0, 0, states),
            lambda: honest.predictions(0),
            lambda: honest.report(0, Account(["a"], [1] * 4, "fitted", "0" * 64)),
        ):
            with pytest.raises(InputError, match="is for client 0, and may not speak for client 7"):
                call()
        with pytest.raises(RunFailedError, match=r"c1 \(id 0\) has not joined and client c2 \(id 3\) has not joined"):
            meeting.hold(0)
    with meeting_at(plant, tls="c1") as (_, dial), pytest.raises(PeerAwayError, match=r"(?i)verification|peer name"):
        RemoteServer(dial("c0"), "c0")  # a site that poses as the server


def test_a_ticket_holds_for_one_process_and_one_server():
    meeting, restarted = Meeting(QUICK, IDS), Meeting(QUICK, IDS)
    replaced, ticket, _ = meeting.join("c0"), meeting.join("c0"), restarted.join("c0")
    assert meeting.reached(7, ticket, Stage.JOINED)
    with pytest.raises(InputError, match="another process has joined as c0"):
        meeting.reached(7, replaced, Stage.JOINED)
    with pytest.raises(PeerAwayError, match="another fit"):
        restarted.reached(7, ticket, Stage.JOINED)


def test_a_server_sets_none_of_a_clients_own_keys():
    servers = CouplingConfig(rounds=5, estimator="os:system", latents=32)
    assert joined_config(CouplingConfig(latents=2, rounds=5), servers) == CouplingConfig(latents=2, rounds=5)
    with pytest.raises(InputError, match=r"noise is the server's to set, and it has 0\.0, not 0\.5"):
        joined_config(CouplingConfig(noise=0.5), servers)


def test_the_server_refuses_an_account_that_is_early_or_senseless():
    system, config = synthetic.system(synthetic.Design(steps=120), 0), CouplingConfig(rounds=1)
    problem = Problem(config, Timeline.of(np.arange(120) > 0, 0.7), system.observed)
    server, clients = Server(config, problem.timeline, problem.names), list(map(Client, problem.client_data()))
    for client in clients:
        client.introduce(server)
    clients[0].train(server)
    good = server.accounts[0]
    errors = ({"errors": each} for each in ([1, 1, 1, np.nan], [1], [1e308] * 4))
    for wrong in (*errors, {"columns": []}, {"sha256": "<b>"}):
        with pytest.raises(InputError, match="client c0 owes"):
            server.report(0, good._replace(**wrong))
    with pytest.raises(InputError, match="client c1 has not played"):
        server.report(1, good)


@pytest.mark.parametrize(("row", "size"), [(0, 1e7), (-1, 1e308), (-1, np.nan)])
def test_states_that_would_spoil_the_others_are_refused_and_both_ends_name_their_sender(row, size):
    said, states = [], np.zeros((120, 1))
    states[row] = size
    meeting = Meeting(QUICK, IDS, said.append)
    meeting.begin(Timeline.of(np.arange(120) > 0, 0.7))
    with pytest.raises(InputError, match="client c1 sent a value"), meeting.turn(0, meeting.join("c1")) as number:
        meeting.server.introduce(number, states)
    assert (meeting.server.states, said[-1].startswith("Refused a call of c1: ")) == ({}, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serve a=0 b=1 --listen=0.0.0.0:0", "plaintext works only on loopback"),
        ("join a t.csv --server=hub.invalid:1", "plaintext works only on loopback"),
        ("serve a=0 b=1 --tls=c0/tls", "for the role client, not aggregator"),
        ("serve a=0 b=0", "an id of its own"),
        ("serve all.csv", "is no NAME=ID"),
        ("serve a=0 b=1 --set=latents=3", "latents is each client's own"),
        ("join a all.csv --set=table.time=none", "without a column of times"),
        ("join a all.csv --set=table.zone=Berlin", "is no time zone"),
    ],
)
def test_it_is_refused_before_anyone_waits(plant, arguments, words, monkeypatch):
    monkeypatch.chdir(plant)
    with pytest.raises(InputError, match=words):
        app(["coupling", *arguments.split(), "--wait=1"], standalone_mode=False)


@pytest.fixture
def stamps(tmp_path):
    def stamps(times, *keys):
        pd.DataFrame({"time": times, "flow": np.sin(np.arange(len(times)))}).to_csv(tmp_path / "t.csv", index=False)
        return OwnTable("a", tmp_path / "t.csv", load_coupling_config(None, keys), print).stamps()

    return stamps


@pytest.mark.parametrize(
    ("zone", "form", "told"),
    [
        ("UTC", "%Y-%m-%dT%H:%M:%SZ", "Asia/Tokyo"),
        ("UTC", "%Y-%m-%d %H:%M UTC", "Asia/Tokyo"),
        ("Europe/Berlin", "%d/%m/%Y %H:%M:%S %z", ""),
        ("Europe/Berlin", "%Y%m%d%H%M%S", "Europe/Berlin"),
        ("Europe/Berlin", "%Y-%m-%d %H:%M", "Europe/Berlin"),
        ("America/Phoenix", "%m/%d/%Y %I:%M %p MST", "America/Phoenix"),
        ("Europe/Berlin", "%d.%m.%Y %H:%M %Z", ""),
        ("Europe/Berlin", "%F %T %Z", "Asia/Tokyo"),
        ("Europe/Berlin", "%F %T %z %Z", ""),
        ("Europe/London", "%F %T %Z", ""),
        ("Asia/Tokyo", "%F %T GMT+9", ""),
        ("America/Phoenix", "%b %d, %Y %I:%M %p UTC-7", ""),
        ("Asia/Kolkata", "%F %T GMT+5:30", ""),
    ],
)
def test_a_stamp_is_the_same_instant_however_it_is_written(stamps, zone, form, told):
    found = stamps(TIMES.tz_convert(zone).strftime(form), f'table.zone="{told}"')
    assert (found.times.tolist(), found.clock) == ([time.timestamp() for time in TIMES], "dates with a zone")


def test_a_column_of_clocks_beside_the_dates_may_have_an_offset(tmp_path):
    local = TIMES.tz_convert("Europe/Berlin")
    table = {"date": local.strftime("%F"), "time": local.strftime("%T%z"), "flow": np.sin(np.arange(len(TIMES)))}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    found = OwnTable("a", tmp_path / "t.csv", load_coupling_config(None, []), print).stamps()
    assert found.times.tolist() == [time.timestamp() for time in TIMES]


def test_other_letters_need_a_zone_which_is_said_to_overrule_them(stamps, capsys):
    times = pd.date_range("2024-04-06 10:00", periods=200, freq="5min", tz="UTC")
    written = times.tz_convert("Australia/Sydney").strftime("%F %T %Z")
    with pytest.raises(InputError, match=r"are in AEDT and AEST.*table\.zone"):
        stamps(written)
    assert stamps(written, "table.zone=Australia/Sydney").times.tolist() == [time.timestamp() for time in times]
    assert "in AEDT and AEST as the clocks of Australia/Sydney show them" in capsys.readouterr().out


def test_a_file_with_offsets_on_only_some_times_is_refused(stamps):
    local = TIMES.tz_convert("America/Phoenix")
    with pytest.raises(InputError, match=r"has an offset, and .* has none"):
        stamps([*local[:150].strftime("%F %T"), *local[150:].strftime("%F %T%z")])


def test_a_single_day_with_dots_has_its_day_first(stamps):
    times = pd.date_range("2024-02-01", periods=200, freq="5min", tz="UTC")
    assert stamps(times.strftime("%d.%m.%Y %H:%M")).times[0] == times[0].timestamp()


@pytest.mark.parametrize(("jitter", "uneven"), [(0.04, False), (0.2, True)])
def test_shared_times_that_skip_rows_at_random_are_pointed_out(jitter, uneven):
    random = np.random.default_rng(0)
    given = {name: Stamps(np.arange(3000) + random.uniform(-jitter, jitter, 3000), NUMBERS) for name in "abc"}
    assert any("uneven" in note for note in align(given, 0.7).notes(given)) == uneven


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("%F %T", "%F %TZ", "a has dates without a zone, b has dates with a zone.*table.zone"),
        ("%F %T CET", "%F %T EST", "a has dates in CET, b has dates in EST"),
        ("%F %T", "2025-%m-%d %T", "(?s)share 0 times.*b has 400 times, from 2025-10-26 20:00:00 to .* every 300 s"),
        ("%F %T", "%T", "A time of day alone"),
    ],
)
def test_times_that_cannot_be_matched_are_refused_with_the_cause(stamps, first, second, words):
    with pytest.raises(InputError, match=words):
        align({"a": stamps(TIMES.strftime(first)), "b": stamps(TIMES.strftime(second))}, 0.7)


@pytest.mark.parametrize("seed", range(5))
def test_alignment_keeps_exactly_the_steps_that_all_have_despite_jitter_and_other_rates(seed):
    random = np.random.default_rng(seed)
    steps = [np.arange(random.integers(20), 900, rate) * 1.0 for rate in (1, 1, random.integers(1, 4))]
    steps = [own[random.random(len(own)) > 0.03] for own in steps]
    given = {
        str(m): Stamps(0.1 * (own + random.uniform(-0.04, 0.04, len(own))), NUMBERS) for m, own in enumerate(steps)
    }
    found, shared = align(given, 0.7), sorted(set.intersection(*map(set, steps)))
    assert [own[found.rows(its)].tolist() for own, its in zip(steps, given.values(), strict=True)] == [shared] * 3


def test_a_file_that_changed_while_its_client_waited_is_read_again(tmp_path):
    def write(rows):
        pd.DataFrame({"time": TIMES[:rows], "flow": np.sin(np.arange(rows))}).to_csv(tmp_path / "t.csv", index=False)

    write(100)
    table = OwnTable("a", tmp_path / "t.csv", QUICK, print)
    write(120)
    assert len(table.stamps().times) == 120
