"""Whole runs of the jump task: each arm differs from its neighbour only as the method says."""

import json
import threading
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fleetgate.audit.auditor import audit
from fleetgate.audit.explain import explain
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation import jobs
from fleetgate.federation.arms import ARMS
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.interfaces import Assignment
from fleetgate.federation.progress import workload
from fleetgate.federation.schedule import schedule
from fleetgate.federation.seeds import check_seeds_used
from fleetgate.federation.server.episodes import ServerEpisodes
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.federation.summary import training_health
from fleetgate.policy.model import decode_tensors, read_model
from fleetgate.rpc.aggregator import AggregatorServicer, RemoteAggregator
from fleetgate.rpc.channels import Peer, serving
from fleetgate.rpc.evaluator import EvaluatorServicer, RemoteEvaluator
from fleetgate.rpc.guard import Guard
from fleetgate.scenarios.streams import owner
from fleetgate.sim.jump import JumpTask
from fleetgate.store.contents import published_model, published_models, server_episodes
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import decode
from support.audit import command, copied, said, tamper
from support.federation import create, jump_config, play, without_timing

# Margins so wide that every round publishes something new.
SMALL = ("rounds=4", "acceptance.eps_c=1", "acceptance.reward_margin=9", "participation.full_rounds=1")
SMALL += ("ppo.rollout_steps=48", "ppo.minibatch=16", "scoring.episodes=3", "acceptance.n_eval=12")
SMALL += ("finetune.gradient_steps=2", "distill.gradient_steps=20", "distill.learning_rate=1e-5")
FLEET = ("fleet.rollout_steps=48", "fleet.hidden=[8]")
OTHERS = ["E3", "E4", "E7", "E9p-P", "E9p-I", "E10", "E11", "E12", "E13", "R1", "R2", "R4", "R4-random"]
PENALISED = ("E1", "E1p", "E3", "E4", "E5", "R1", "R2", "R4", "R4-random")


def config_of(arm, *overrides):
    return jump_config(*SMALL, *(FLEET if arm.startswith("fleet") else ()), f"arm={arm}", *overrides)


@pytest.fixture(scope="module")
def run(tmp_path_factory, pool):
    @cache
    def played(arm, *overrides, evaluator=PoolEvaluator):
        config = config_of(arm, *overrides)
        return play(create(tmp_path_factory.mktemp("run"), config), config, pool, evaluator(config, pool))

    return played


def hashes(store):
    return [row["model_sha256"] for row in store.summaries()]


def total(store, column):
    return sum(row[column] for record in store.rounds() for row in record.clients)


def server_seeds(store):
    """Of ServerOps, shams included."""
    episodes = (episode for record in store.rounds() for episode in server_episodes(store, record))
    return Counter((e["scenario"], e["seed"]) for e in episodes if e["purpose"] not in ("fit", "distill"))


class BreaksOff(Inbox):
    def train(self, round_, *arguments):
        contributions = super().train(round_, *arguments)
        if round_ == 2:
            raise RunFailedError("the aggregator caught fire")
        return contributions


def play_over_grpc(store, config, pool, inbox):
    def register(server):
        AggregatorServicer(lambda: inbox, Guard()).register(server)
        EvaluatorServicer(pool, Guard()).register(server)

    with serving("127.0.0.1:0", register, 16) as address:
        aggregator, ids = RemoteAggregator([Peer(address)]), range(config.client_count)
        site = Site(aggregator.join(ids), ids, aggregator, pool, ClientMemory(store.folder / "clients"))
        (thread := threading.Thread(target=site.serve, daemon=True)).start()
        try:
            run_to_end(store, config, inbox, RemoteEvaluator(config, [Peer(address)]))
        finally:
            inbox.finish()
            thread.join()


@pytest.mark.parametrize("arm", OTHERS)
def test_over_grpc_broken_off_and_resumed_it_gives_the_in_process_records(tmp_path, pool, run, arm):
    store = create(tmp_path, config := config_of(arm))
    with pytest.raises(RunFailedError, match="caught fire"):
        play_over_grpc(store, config, pool, BreaksOff(store.header.run_id, config))
    play_over_grpc(store, config, pool, Inbox(store.header.run_id, config))
    assert without_timing(store) == without_timing(run(arm))
    assert (store.status(), len(set(hashes(store))), audit(store)["verdict"]) == (("completed", None), 4, "passed")
    assert all(explain(store, 3, client).sentences for client in range(4))


@pytest.mark.parametrize("arm", [arm for arm in ARMS if arm != "fleet-dswpa"])  # which needs vehicles
def test_the_workload_is_what_was_played_and_server_budgets_are_equal(run, arm):
    store, rounds = run(arm), run(arm).summaries()
    on_server = sum(row.get(f"{use}_episodes", 0) for row in rounds for use in ("fit", "serverops", "distill"))
    played = (total(store, "train_steps"), {"metadrive": on_server + total(store, "score_episodes")})
    assert workload(0, config_of(arm)) == played
    tested = arm[0] in "ER" and arm not in ("E1", "E2", "E3", "E4", "R1", "R2")
    assert {(row["serverops_episodes"], row["serverops_steps"]) for row in rounds} == {(52 * tested, 156 * tested)}
    if tested:
        assert server_seeds(store) == server_seeds(run("E6"))
    assert ("lambda_local" in store.rounds()[0].clients[0]) == (
        arm not in (*PENALISED, "fedavgm", "fedadam", "scaffold")
    )


@pytest.mark.parametrize("arm", [*OTHERS, "fleet", "fleet-heads", "scaffold"])
def test_the_commands_open_its_runs(tmp_path, run, arm):
    folder, copy = copied(run(arm), tmp_path / "run").folder, tmp_path / "copy"
    assert "Status: completed, 4 of 4 rounds" in said("show", folder)
    assert "without client" not in said("show", folder)
    assert "client 0" in said("explain", folder, "--round", 3, "--client", 0).lower()
    command("export", folder, "--clients", tmp_path / "clients.csv", "--rounds", tmp_path / "rounds.csv")
    assert len((tmp_path / "clients.csv").read_text().splitlines()) == 1 + sum(
        map(len, schedule(config_of(arm)).called)
    )
    if ARMS[arm].server_ops:
        assert len(json.loads(said("replay", folder, "--list", "--json"))) == 12
    command("prune", folder)
    command("copy", folder, "--to", copy)
    assert [m.sha256 for m in published_models(EmbeddedStore(copy))] == [m.sha256 for m in published_models(run(arm))]


def test_names():
    assert [jump_config(f"arm={name}").arm for name in ("E9'-R", "fedprox", "r4-RANDOM")] == ["E6", "E3", "R4-random"]
    assert len({arm.alias for arm in ARMS.values()}) == len(ARMS)
    own = jump_config("arm=fedprox", "arms.fedprox.rule=a:b")
    assert (own.arm, own.find_arm().plugins) == ("fedprox", {"rule": "a:b"})


def test_another_arms_keys_stay_out_of_a_run_id():
    as_in_0_1_0 = ["release.enabled=false", "defence.enabled=false"]
    assert define_run(jump_config(*as_in_0_1_0)).header.run_id == "E6-K4-T3-E1-s0-v1-4f721649cb"
    keys = ["engine=twin", "iterations=3", "scoring.episodes=3", "arm=E1p", *as_in_0_1_0, *SMALL[1:3]]
    twin = load_config(None, "smoke", keys)
    assert define_run(twin).header.run_id == "E1p-K4-T2-E3-s0-v1-80409c7bc3"
    assert len({define_run(jump_config("arm=E3", f"fedprox.mu={mu}")).header.run_id for mu in (0.01, 0.1)}) == 2


def test_fedprox_is_e1_but_for_its_pull(run):
    assert hashes(run("E3", "fedprox.mu=0")) == hashes(run("E1")) == hashes(run("E1", "fedprox.mu=1e6"))

    def moved(store):
        start, end = JumpTask(1).initial_model(8).parameters, published_model(store, 0).parameters
        return np.array([np.abs(end[name] - start[name]).max() for name in start if name.endswith("2.bias")])

    assert (moved(run("E3", "fedprox.mu=1e7")) < moved(run("E1")) / 2).all()


def test_fednova_comes_out_as_e1_with_or_without_telemetry(run):
    quiet = run("E4", "clients=3", "operation.telemetry=false")
    assert (hashes(run("E4")), hashes(quiet)) == (hashes(run("E1")), hashes(run("E1", "clients=3")))
    assert {row["tau"] for record in quiet.rounds() for row in record.clients} == {2 * 48 // 16}


class TuningDiverges(PoolEvaluator):
    def finetune(self, model, episodes):
        tuned, results = super().finetune(model, episodes)
        return tuned.with_parameters({name: x * np.nan for name, x in tuned.parameters.items()}), results


def test_e7_is_e6_with_every_fine_tune_rolled_back(run):
    e7 = run("E7")
    assert hashes(e7) == hashes(run("E6", evaluator=TuningDiverges)) == hashes(run("E7", "finetune.episodes=9"))
    assert hashes(e7)[0] != hashes(run("E6"))[0]
    assert not any(flag.startswith("FT_") for row in e7.summaries() for flag in row["flags"])


class NewcomersCrash(PoolEvaluator):
    """On the accept episodes every model crashes but the first to drive them, which is prev."""

    last = None

    def evaluate(self, model, episodes, *arguments):
        results, again, self.last = super().evaluate(model, episodes, *arguments), self.last == episodes, episodes
        return [replace(result, outcome="collision", reward=-1e3) for result in results] if again else results


@pytest.mark.parametrize(("arm", "sham"), [("E1p", "sham_agg"), ("R4", "sham_agg"), ("E7", "sham_ft")])
def test_what_a_sham_shows_changes_no_model_and_no_label(tmp_path, pool, run, monkeypatch, arm, sham):
    honest, evaluate, crashed = run(arm), ServerEpisodes._evaluate, []

    def crashing(server, stage, purpose, *arguments):
        results = evaluate(server, stage, purpose, *arguments)
        if purpose == sham:
            results[:] = [replace(result, outcome="collision", reward=-1e3) for result in results]
            crashed.append(len(results))
        return results

    monkeypatch.setattr(ServerEpisodes, "_evaluate", crashing)
    store = play(create(tmp_path, config := config_of(arm)), config, pool)
    assert crashed == [12] * 4
    assert [row[:3] for row in without_timing(store)] == [row[:3] for row in without_timing(honest)]


def test_e11_publishes_what_e6_does_when_all_passes_whatever_its_tests_show(run):
    e11, e6 = run("E11", evaluator=NewcomersCrash), run("E6", evaluator=NewcomersCrash)
    assert hashes(e11) == hashes(run("E11")) == hashes(run("E6"))
    assert {(row["agg_passed"], row["ft_passed"], row["label"]) for row in e11.summaries()} == {
        (False, False, "ACCEPT")
    }
    assert set(hashes(e6)) == {e6.header.initial_model_sha256}
    assert audit(e11)["ok"]
    # Its ACCEPTs are certain, so they are no sign of health.
    assert training_health(e11.summaries(), config_of("E11", "health.from_round=0")) is None
    assert "ACCEPT" in training_health(e6.summaries(), config_of("E6", "health.from_round=0")).breached


@pytest.mark.parametrize(
    ("arm", "gated", "score"),
    [
        ("E9p-P", True, lambda c: c["ema_sr_lower"] - c["ema_cr_upper"] - c["d"]),
        ("E9p-I", True, lambda c: c["ema_sr_lower"] - c["ema_cr_upper"] + c["d"]),
        ("E10", False, lambda c: c["ema_sr_lower"]),
    ],
)
def test_a_score_ablation_changes_only_its_own_terms(run, arm, gated, score):
    ours, e6 = run(arm).rounds(), run("E6").rounds()[0]
    assert ours[0].models["avg"] == e6.models["avg"]
    assert [c["gate"] for c in ours[0].clients] == [c["gate"] if gated else 1 for c in e6.clients]
    assert [c["score"] for c in ours[1].clients] == pytest.approx([score(c) for c in ours[1].clients])


def test_e12_changes_only_the_aggregates_actor_on_the_distill_stream(run):
    store, e6 = run("E12"), run("E6")
    ours, theirs = store.rounds()[0], e6.rounds()[0]
    assert (ours.models["avg"], ours.clients[1]["weight"]) == (theirs.models["avg"], theirs.clients[1]["weight"])
    new, old = (decode_tensors(s.get_blob(r.models["agg"])) for s, r in ((store, ours), (e6, theirs)))
    assert {name.partition(".")[0] for name in new if not np.array_equal(new[name], old[name])} == {"actor"}
    assert 0 < ours.summary["distill_kl_after"] < ours.summary["distill_kl_before"]
    sampled = [episode for episode in server_episodes(store, ours) if episode["purpose"] == "distill"]
    assert Counter((owner(e["seed"])[1], e["scenario"]) for e in sampled) == {
        ("distill", f"distill/0{i}"): 4 for i in range(4)
    }
    assert ours.summary["distill_steps"] == 16 * 3


def test_e13_at_the_protocols_size():
    called = schedule(load_config(overrides=["arm=E13"])).called
    assert [len(set(clients)) for clients in called] == [16] * 10 + [8] * 90
    assert called != schedule(load_config(overrides=["arm=E13", "seed=1"])).called


def test_e13_is_e6_until_it_halves_and_a_multiplier_waits_for_its_client(run):
    store = run("E13", "rounds=8", "clients=5", "participation.full_rounds=2")
    assert hashes(store)[:2] == hashes(run("E6", "clients=5", "rounds=2"))
    multipliers, flags = [1.0] * 5, {flag for row in store.summaries() for flag in row["flags"]}
    for record in store.rounds():
        assert [row["p"] for row in record.clients] == ([1 / 5] * 5 if record.round < 2 else [1 / 3] * 3)
        for row in record.clients:
            multipliers[row["client_id"]] += 0.01 * (row["train_c_ind"] - 0.1)
            assert row["lambda_local"] == pytest.approx(multipliers[row["client_id"]])
    assert flags & {"PARTIAL", "EMA_STALE_RESET", "MULTIPLIER_RESET"} == {"EMA_STALE_RESET"}


def test_a_scheduled_client_is_waited_for_and_its_loss_is_partial(tmp_path, pool):
    def give_up(inbox, client):
        while not (offered := inbox.poll([client], []).assignments):
            pass
        inbox.report(offered[0], "fatal", "its disk is full")

    def without_one(gives_up, *overrides):
        config = config_of("R4", "rounds=1", *overrides)
        store, lost = create(tmp_path / str(gives_up), config), schedule(config).called[0][0]
        inbox, ids = Inbox(store.header.run_id, config), sorted({0, 1, 2, 3} - {lost})
        threading.Thread(target=Site(config, ids, inbox, pool, ClientMemory(tmp_path)).serve, daemon=True).start()
        if gives_up:
            threading.Thread(target=give_up, args=(inbox, lost), daemon=True).start()
        try:
            run_to_end(store, config, inbox, PoolEvaluator(config, pool))
        finally:
            inbox.finish()
        return store

    with pytest.raises(RunFailedError, match=r"deadline .* client 1 \(train/01\), never heard from"):
        without_one(False, "operation.round_deadline=0.05")
    (row,) = without_one(True, "operation.min_clients=1").summaries()
    assert ("PARTIAL" in row["flags"], row["absent"], row["unscheduled"]) == (True, [0, 1, 3], [0, 3])


@pytest.mark.parametrize("arm", ["E13", "R2", "R4"])
def test_the_seed_plan_follows_the_schedule(tmp_path, run, arm):
    store = copied(run(arm), tmp_path / "run")
    blocks = decode(store.get_document("seeds.json"), "")["blocks"]
    planned = [(block["round"], block["client"]) for block in blocks if block["role"] == "train"]
    assert planned == [(record.round, row["client_id"]) for record in store.rounds() for row in record.clients]
    assert check_seeds_used(store) == ([], [])
    stranger = store.summaries()[3]["unscheduled"][0]
    tamper(store, 3, lambda record: record["clients"][0].update(client_id=stranger))
    assert check_seeds_used(store).server == [f"client {stranger} trained in round 3, which has no seeds for it"]


def test_r4_takes_the_nearest_first_and_on_the_design_is_its_own_control(run):
    assert [[row["client_id"] for row in r.clients] for r in run("R4").rounds()] == [[1, 2], [0, 3]] * 2
    assert not any("SELECTION_TIED" in row["flags"] for row in run("R4").summaries())
    for clients in (16, 8):
        r4, control = (schedule(load_config(overrides=[f"arm={a}", f"clients={clients}"])) for a in ("R4", "R4-random"))
        assert (r4.tied, control.tied, r4.called) == (True, False, control.called)
    assert "lots alone" in said("show", run("R4", "clients=2").folder)


def test_each_of_r1s_learners_is_what_it_would_be_alone(run):
    config, model = config_of("E1"), JumpTask(1).initial_model(8)
    for round_ in range(4):
        upload = jobs.train_and_score(config, Assignment("", round_, 2), model).upload
        model = model.with_parameters(decode_tensors(upload.parameters))
    learners = [learner.sha256 for learner in published_models(run("R1"))]
    assert (learners[2], len(set(learners))) == (model.sha256, 4)
    assert [row["refit"] for row in run("R1").summaries()] == [True, False, False, False]
    with pytest.raises(InputError, match="never averages"):
        published_model(run("R1"))


def test_the_commands_keep_r1s_learners_apart(tmp_path, run):
    folder, learners = copied(run("R1"), tmp_path / "run").folder, [m.sha256 for m in published_models(run("R1"))]
    assert json.loads(said("show", folder, "--json"))["learners"] == learners
    command("releases", folder, "--promote=3", "--reason=to hand them out")
    command("export", folder, "--model", tmp_path / "one.safetensors", "--client", 3)
    assert read_model(tmp_path / "one.safetensors").sha256 == learners[3]

    asked = ("--episodes", 20, "--workers", 1, "--json", "--against", tmp_path / "one.safetensors")
    card = json.loads(command("evaluate", folder, *asked).stdout)
    assert [learner["model_sha256"] for learner in card["learners"]] == learners
    assert card["cr"] == pytest.approx(np.mean([learner["cr"] for learner in card["learners"]]))
    assert (card["learners"][3]["cr"], card["model_sha256"]) == (card["against"]["cr"], hashes(run("R1"))[-1])
    assert card["change"]["cr"] == pytest.approx(card["cr"] - card["against"]["cr"])
    # Four learners on the same 80 episodes are not 320 episodes.
    widths = [np.ptp(each["intervals_95"]["cr"]) for each in (card, card["against"])]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


def test_r2_takes_the_federations_steps_and_shares_them_among_the_scenarios(run, monkeypatch):
    assert total(run("R2"), "train_steps") == total(run("E1"), "train_steps") == 4 * 4 * 48
    assert [(row["scenario"], row["d"]) for row in run("R2").rounds()[0].clients] == [("pooled", 0.5)]
    assert hashes(run("R2", "clients=1")) == hashes(run("E1", "clients=1"))

    steps, start = Counter(), JumpTask.start

    def uneven(task, key):
        """Client 0's episodes last one step, and the others' three."""
        episode = start(task, key)
        episode._steps = 2 * (key.scenario == "train/00")
        steps[key.scenario] += (3 - episode._steps) * (owner(key.seed)[1] == "train")
        return episode

    monkeypatch.setattr(JumpTask, "start", uneven)
    jobs.train_and_score(config_of("R2"), Assignment("", 0, 0), JumpTask(1).initial_model(8))
    assert steps == {f"train/0{i}": 48 for i in range(4)}
