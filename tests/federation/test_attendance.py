"""Rounds that close without some clients, and sites with scenarios of their own."""

import json
import math
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config_file import load_config, load_scenario
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.store.lifecycle import HaltedError
from fleetgate.store.tables import encoder_for, round_table
from support.federation import JUMP_IN_ANY_ARM, create, jump_config, play, without_timing
from support.processes import fleetgate, fleetgate_json


class Patchy(Inbox):
    """Loses the uploads of some (round, client) pairs, and closes a round as soon as the others are in."""

    lost, halt_at = (), None

    def train(self, round_, *arguments):
        if round_ == self.halt_at:
            raise HaltedError
        return super().train(round_, *arguments)

    def upload(self, upload):
        if upload.assignment[1:] in self.lost:
            return self.report(upload.assignment, "fatal", "lost")
        return super().upload(upload)


def play_with(store, config, pool, sites, lost=(), halt_at=None):
    inbox = Patchy(store.header.run_id, config)
    inbox.lost, inbox.halt_at = lost, halt_at
    for ids, scenario in sites:
        site = Site(config, ids, inbox, pool, ClientMemory(store.folder / "clients"), scenario=scenario)
        threading.Thread(target=site.serve, daemon=True).start()
    try:
        with suppress(HaltedError):
            run_to_end(store, config, inbox, PoolEvaluator(config, pool))
    finally:
        inbox.finish()
    return store


# Refits are in rounds 0 and 3. Client 1 misses a plain round, client 2 a refit, and client 3 the very first.
PATCHY = jump_config("rounds=5", "curves.refit_every=3", "operation.min_clients=2")
LOST = {(0, 3), (1, 1), (3, 2)}
EVERYONE = [(range(4), None)]


@pytest.fixture(scope="module")
def patchy(tmp_path_factory, pool):
    return play_with(create(tmp_path_factory.mktemp("patchy"), PATCHY), PATCHY, pool, EVERYONE, LOST)


def rows(store):
    return [{row["client_id"]: row for row in record.clients} for record in store.rounds()]


def test_a_partial_round_is_flagged_and_weighs_only_those_present(patchy):
    summaries = patchy.summaries()
    assert patchy.status() == ("completed", None)
    assert [row["absent"] for row in summaries] == [[3], [1], [], [2], []]
    assert ["PARTIAL" in row["flags"] for row in summaries] == [True, True, False, True, False]
    assert [sorted(present) for present in rows(patchy)] == [
        [0, 1, 2],
        [0, 2, 3],
        [0, 1, 2, 3],
        [0, 1, 3],
        [0, 1, 2, 3],
    ]
    for present in rows(patchy):
        assert {row["p"] for row in present.values()} == {1 / len(present)}
        assert math.fsum(row["weight"] for row in present.values()) == pytest.approx(1)
    assert "without client 3" in fleetgate("show", patchy.folder).stdout
    for suffix in (".csv", ".parquet"):
        assert encoder_for(patchy.folder / f"rounds{suffix}")(*round_table(patchy))


def test_an_absent_clients_averages_freeze_and_restart_after_a_missed_refit(patchy):
    by_round = rows(patchy)
    assert ["EMA_STALE_RESET" in row["flags"] for row in patchy.summaries()] == [False, True, False, False, True]
    for ema, fresh in (("ema_s", "e_s"), ("ema_c", "e_c"), ("ema_margin", "margin")):
        assert by_round[2][1][ema] == pytest.approx(0.3 * by_round[2][1][fresh] + 0.7 * by_round[0][1][ema])
        assert (by_round[1][3][ema], by_round[4][2][ema]) == (by_round[1][3][fresh], by_round[4][2][fresh])
        assert by_round[4][1][ema] == pytest.approx(0.3 * by_round[4][1][fresh] + 0.7 * by_round[3][1][ema])


def test_work_that_did_not_count_leaves_no_trace_and_a_resume_remembers_the_absent(patchy, tmp_path, pool):
    store = play_with(create(tmp_path, PATCHY), PATCHY, pool, EVERYONE, LOST, halt_at=2)
    assert (store.status().state, store.rounds_done()) == ("interrupted", 2)
    # As if client 1 had never finished round 1.
    next(tmp_path.glob("clients/*/client-1/round-2.json")).unlink()
    assert without_timing(play_with(store, PATCHY, pool, EVERYONE, LOST)) == without_timing(patchy)


def test_a_round_closes_at_its_deadline_over_those_present_or_fails_if_they_are_too_few(tmp_path, pool):
    config = jump_config("rounds=1", "arm=E1", "operation.round_deadline=4", "operation.min_clients=3")
    play(create(tmp_path / "warm", config), jump_config("rounds=1", "arm=E1"), pool)
    store = create(tmp_path / "run", config)
    with pytest.raises(RunFailedError, match=r"deadline of 4 s without client 1 .*; client 3"):
        play_with(store, config, pool, [([0, 2], None)])
    assert play_with(store, config, pool, [([0, 2, 3], None)]).summaries()[0]["absent"] == [1]


def test_too_many_lost_clients_fail_the_round_at_once(tmp_path, pool):
    with pytest.raises(RunFailedError, match="failed in round 0: lost"):
        play_with(create(tmp_path, PATCHY), PATCHY, pool, EVERYONE, {(0, 0), (0, 1), (0, 2)})
    with pytest.raises(InputError, match="min_clients is 5, but the run has 4 clients"):
        jump_config("operation.min_clients=5")


def test_with_min_clients_a_client_that_diverges_is_left_out(tmp_path, pool, monkeypatch):
    def poisoned(self, upload):
        if upload.assignment.client_id == 0:
            upload = replace(upload, parameters=upload.parameters[:-4] + b"\xff" * 4)
        return Inbox.upload(self, upload)

    monkeypatch.setattr(Patchy, "upload", poisoned)
    config = jump_config("rounds=1", "operation.min_clients=3")
    store = play_with(create(tmp_path, config), config, pool, EVERYONE)
    assert (store.status().state, store.summaries()[0]["absent"]) == ("completed", [0])


KNOWN = {"bias": 0.1, "ou": 0.1, "shock": 0.0, "traffic": 0.1, "geometry": 0.1, "vru": 0.1}
SECRET = {"bias": 0.3125, "ou": 0.4375, "shock": 0.5625, "traffic": 0.6875, "geometry": 0.1875, "vru": 0.9375}


def driving(second, *overrides):
    tables = ("{" + ", ".join(f"{knob}={level}" for knob, level in knobs.items()) + "}" for knobs in (KNOWN, second))
    size = ["engine=twin", "rounds=1", "arm=E2", "driving.maps_per_stratum=1", "driving.horizon=100"]
    return load_config(None, "smoke", ["arm=E6", *size, f"clients=[{', '.join(tables)}]", *overrides])


def test_a_sites_own_scenario_trains_as_a_listed_one_and_only_its_d_reaches_the_server(tmp_path, pool):
    (file := tmp_path / "ours.toml").write_text("\n".join(f"{knob} = {level}" for knob, level in SECRET.items()))
    sites, config = [([0], None), ([1], load_scenario(file))], driving(KNOWN)
    own = play_with(create(tmp_path / "own", config), config, pool, sites)
    listed = play(create(tmp_path / "listed", driving(SECRET)), driving(SECRET), pool)
    assert own.summaries()[0]["model_sha256"] == listed.summaries()[0]["model_sha256"]

    (ours,), (theirs,) = rows(own), rows(listed)
    assert (ours[1]["d_claimed"], ours[1]["scenario"], ours[1]["own_scenario"]) == (theirs[1]["d"], None, True)
    assert (ours[0]["own_scenario"], "OWN_SCENARIO" in own.summaries()[0]["flags"]) == (False, True)
    assert ["0.6875" in json.dumps(found) for found in (ours, theirs)] == [False, True]
    card = fleetgate_json("evaluate", own.folder, "--suite=clients", "--engine=twin", "--episodes=1", "--workers=1")
    assert [row["scenario"] for row in card["scenarios"]] == ["own/00"]
    assert [(row["client_id"], row["sr"], "of its own" in row["reason"]) for row in card["left_out"]] == [
        (1, None, True)
    ]

    strict = driving(KNOWN, "operation.own_scenarios=false")
    with pytest.raises(RunFailedError, match=r"client 1 .* operation.own_scenarios is false"):
        play_with(create(tmp_path / "strict", strict), strict, pool, sites)


def test_the_example_rule_allows_for_clients_that_come_late(tmp_path, pool):
    examples = Path(__file__).parents[2] / "examples"
    config = load_config(
        examples / "inverse_risk.toml", "smoke", [*JUMP_IN_ANY_ARM, "rounds=2", "operation.min_clients=2"]
    )
    first, second = rows(play_with(create(tmp_path, config, [examples]), config, pool, EVERYONE, {(0, 3)}))
    mean = (first[0]["cr_upper"] + second[0]["cr_upper"]) / 2
    assert second[3]["weight"] / second[0]["weight"] == pytest.approx(mean / second[3]["cr_upper"])
