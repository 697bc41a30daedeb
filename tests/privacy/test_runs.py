"""Whole runs under masking, and under a budget of privacy."""

import json
import shutil
import threading
from concurrent.futures import Future
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.client.checks import Demands
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config_file import load_config
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.private_updates import multiplier
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.federation.summary import summarise_run
from fleetgate.policy.model import decode_tensors
from fleetgate.store.contents import load_model, published_model
from fleetgate.store.lifecycle import HaltedError
from fleetgate.store.records import upload_name
from support.audit import named, said, tamper
from support.federation import JUMP, create, jump_config, play, without_timing
from support.processes import fleetgate_json, settings

MASKED = ["clients=7", "rounds=2", "privacy.secure_aggregation=true", "operation.least_wait=0"]


class Watched(Inbox):
    """Keeps what it is sent. It loses the answers in `lost`, and is halted just after the stage `halt_after`."""

    def __init__(self, store, config, lost=(), halt_after=None):
        super().__init__(store.header.run_id, config)
        self.lost, self.halt_after, self.uploads, self.sums = lost, halt_after, [], []

    def upload(self, upload):
        self.uploads.append(upload)
        return super().upload(upload)

    def answer(self, step, answers):
        where = (self._round.number, self._step.stage if self._step else None)
        super().answer(step, {c: "lost" if (*where, c) in self.lost else each for c, each in answers.items()})

    def ask(self, stage, prompts, least):
        answers = super().ask(stage, prompts, least)
        if stage == "advertise":
            self.updates = {c: json.loads(each)["update"] for c, each in answers.items() if isinstance(each, bytes)}
        if stage == "confirm":
            self.summed = frozenset((c, self.updates[c]) for c in prompts)
        if stage == "unmask":
            self.sums.append(self.summed)
        if (self._round.number, stage) == self.halt_after:
            raise HaltedError
        return answers


def played(store, config, pool, site=None, **script):
    inbox, memory = Watched(store, config, **script), ClientMemory(store.folder / "clients")
    hosting = Site(config, range(config.client_count), inbox, memory=memory, **{"pool": pool} | (site or {}))
    threading.Thread(target=hosting.serve, daemon=True).start()
    try:
        with suppress(HaltedError):
            run_to_end(store, config, inbox, PoolEvaluator(config, pool))
    finally:
        inbox.finish()
    return inbox


def flat(model):
    return np.concatenate([model.parameters[name].ravel() for name in sorted(model.parameters)]).astype(float)


def candidates(store, *names):
    return [flat(load_model(store, store.rounds()[0].models[name])) for name in names]


def test_masking_gives_the_weighted_mean_and_half_its_step_and_the_server_gets_no_parameters(tmp_path, pool):
    config, plain = (
        jump_config(*MASKED, "rounds=1"),
        jump_config("clients=7", "rounds=1", "operation.keep_uploads=true"),
    )
    inbox = played(store := create(tmp_path / "masked", config), config, pool)
    assert [decode_tensors(upload.parameters) for upload in inbox.uploads] == [{}] * 7
    previous, ours, fallback = candidates(store, "prev", "agg", "avg")
    uploads = candidates(play(create(tmp_path / "plain", plain), plain, pool), *map(upload_name, range(7)))
    np.testing.assert_allclose(
        ours, np.array([row["weight"] for row in store.rounds()[0].clients]) @ uploads, atol=3e-7
    )
    np.testing.assert_allclose(fallback, (previous + ours) / 2, atol=2e-7)
    assert len({row["weight"] for row in store.rounds()[0].clients}) > 1
    assert (len(inbox.sums), audit(store)["verdict"]) == (1, "passed")


def test_over_grpc_with_signatures_a_masked_run_repeats_to_the_byte(tmp_path, finished_run):
    shown = fleetgate_json(
        "run", "--preset=smoke", *settings(*JUMP, *MASKED[:3]), f"--out={tmp_path}", "--sites=2", "--workers=2"
    )
    assert shown["model_sha256"] == finished_run(jump_config(*MASKED)).summaries()[-1]["model_sha256"]
    assert (shown["secure_aggregation"], shown["privacy"], shown["audit"]["verdict"]) == (True, None, "passed")


@pytest.mark.parametrize("stage", ["advertise", "mask", "confirm", "unmask"])
def test_after_a_crash_at_any_stage_the_same_sum_opens(stage, tmp_path, pool, finished_run):
    config = jump_config(*MASKED)
    played(store := create(tmp_path, config), config, pool, halt_after=(1, stage))
    assert store.rounds_done() == 1
    played(store, config, pool)
    assert without_timing(store) == without_timing(finished_run(config))


@pytest.mark.parametrize("stage", ["advertise", "mask"])
def test_a_retry_with_other_survivors_sums_only_new_updates(stage, tmp_path, pool):
    config = jump_config(*MASKED, "rounds=1")
    (first,) = played(store := create(tmp_path, config), config, pool, halt_after=(0, "unmask")).sums
    (second,) = played(store, config, pool, lost={(0, stage, 2), (0, stage, 5)}).sums
    assert (len(first), len(second), first & second) == (7, 5, set())
    (summary,) = store.summaries()
    assert (summary["dropped_out"], "DROPOUT" in summary["flags"], audit(store)["verdict"]) == ([2, 5], True, "passed")
    assert "dropped out of the sum: clients 2 and 5" in said("show", tmp_path)
    assert "dropped out before its masked update" in said("explain", tmp_path, "--round=0", "--client=2")


def test_a_remote_site_trains_on_seeds_that_it_keeps_and_never_tells(tmp_path, pool, finished_run):
    config, site = jump_config(*MASKED), {"own_seeds": True}
    (first,) = played(store := create(tmp_path, config), config, pool, site, halt_after=(0, "unmask")).sums
    assert played(store, config, pool, site).sums[0] == first
    assert store.rounds()[0].models["agg"] != finished_run(config).rounds()[0].models["agg"]
    assert [name for name in store.rounds()[0].clients[0] if name.endswith("_seed")] == []
    assert {path.stat().st_mode & 0o77 for path in tmp_path.glob("clients/*/*/*.secret.json")} == {0}


@pytest.mark.parametrize("masking", ["false", "true"])
def test_the_noise_is_as_large_as_the_account_says_and_no_scalar_is_sent_or_stored(masking, tmp_path, pool):
    keys = [
        "clients=7",
        "rounds=2",
        "arm=E2",
        "hidden=32",
        "privacy.clip=0.01",
        f"privacy.secure_aggregation={masking}",
    ]
    config = jump_config(*keys, "privacy.epsilon=1")
    inbox = played(store := create(tmp_path, config), config, pool)
    previous, after = candidates(store, "prev", "avg")
    due = multiplier(config) * 0.01 / 7 * ((7 / 5) ** 0.5 if masking == "true" else 1)  # sized for the fewest survivors
    assert np.std(after - previous) == pytest.approx(due, rel=0.08)
    start = load_model(store, store.header.initial_model_sha256)
    assert (published_model(store).parameters["log_std"] == start.parameters["log_std"]).all()
    assert {(each.sr, each.cr, each.v, each.d) for each in inbox.uploads} == {(0, 0, None, 0)}
    privacy = summarise_run(store)["privacy"]
    assert (privacy["epsilon"], privacy["delta"], privacy["sums"]) == (pytest.approx(1), 1e-5, 2)
    assert "epsilon 1 of 1 is spent" in said("show", tmp_path)
    assert "no client sends its scores" in said("explain", tmp_path, "--round=1", "--client=0")
    said("export", tmp_path, "--clients", tmp_path / "clients.csv", "--rounds", tmp_path / "rounds.csv")
    assert audit(store)["verdict"] == "passed"
    tamper(store, 1, lambda record: record["clients"][3].update(update_norm=0.1))
    assert named(audit(store)) == [(1, 3, "privacy")]


def test_the_noise_never_comes_from_the_runs_seed_and_one_client_moves_the_sum_by_at_most_the_clip(tmp_path, pool):
    keys = ["rounds=1", "arm=E2", "privacy.epsilon=1e6", "privacy.clip=0.01"]
    config = jump_config(*keys, 'faults=[{clients=[0], kind="scale"}, {clients=[1], kind="nan"}]')
    stores = [play(create(tmp_path / name, config), config, pool) for name in "ab"]
    (previous, first), (_, second) = (candidates(store, "prev", "avg") for store in stores)
    assert 0 < np.linalg.norm(first - second) < 1e-4
    assert 0.002 < np.linalg.norm(first - previous) < 0.0076
    assert stores[0].summaries()[0]["absent"] == []  # a client that diverged must not show


def test_a_sum_that_a_retry_opens_is_charged_and_the_target_still_holds(tmp_path, pool):
    config = jump_config(*MASKED, "rounds=3", "arm=fleet", "privacy.epsilon=4")
    played(store := create(tmp_path, config), config, pool, halt_after=(0, "unmask"))
    assert (store.rounds_done(), summarise_run(store)["privacy"]["sums"]) == (0, 1)
    said("copy", tmp_path, "--to", tmp_path / "backup")
    played(store, config, pool)
    *_, before, last = store.summaries()
    assert ("BUDGET_SPENT" in last["flags"], last["model_sha256"]) == (True, before["model_sha256"])
    assert 3.999 < summarise_run(store)["privacy"]["epsilon"] <= 4
    assert audit(store)["verdict"] == "passed"
    said("copy", tmp_path / "backup", "--to", tmp_path, "--rewind")
    assert (store.rounds_done(), summarise_run(store)["privacy"]["sums"]) == (0, 3)


def test_clients_that_have_spent_the_budget_refuse_a_server_that_has_lost_its_count(tmp_path, pool):
    config = jump_config(*MASKED, "arm=E2", "privacy.epsilon=8")
    played(create(tmp_path / "lost", config), config, pool)
    store = create(tmp_path / "restored", config)
    shutil.copytree(tmp_path / "lost/clients", store.folder / "clients", dirs_exist_ok=True)
    assert played(store, config, pool).sums == []
    shown = summarise_run(store)
    assert (shown["privacy"]["sums"], shown["rounds_without_step"]) == (2, {"BUDGET_SPENT": 2})


def test_sites_that_restore_their_folders_never_repeat_a_later_update(tmp_path, pool):
    config, site = jump_config(*MASKED, "arm=E2"), {"own_seeds": True}
    played(store := create(tmp_path / "run", config), config, pool, site, halt_after=(0, "unmask"))
    played(store, config, pool, site, halt_after=(1, "advertise"))
    (first,) = played(store, config, pool, site, halt_after=(1, "unmask")).sums
    for note in store.folder.glob("clients/*/*/round-1.*.json"):
        note.unlink()
    (second,) = played(store, config, pool, site, lost={(1, "mask", 2)}).sums
    assert (len(first), len(second), first & second) == (7, 6, set())


@pytest.mark.parametrize(
    "keys", [["privacy.epsilon=0.1"], [MASKED[2], 'faults=[{clients=[3], kind="scale"}]']], ids=["noise", "masking"]
)
def test_neither_noise_nor_a_hidden_client_can_make_the_model_untrainable(keys, tmp_path, pool):
    config = jump_config("clients=4", "rounds=25", "arm=fleet", *keys)
    store = play(create(tmp_path, config), config, pool)
    assert (store.status().state, [row["absent"] for row in store.summaries()]) == ("completed", [[]] * 25)


def test_the_words_of_an_error_in_training_stay_at_the_site(tmp_path, pool, caplog):
    def failing(*_, **__):
        (job := Future()).set_exception(InputError("the env gave array([51.5, -0.12])"))
        return job

    config = jump_config(*MASKED)
    with pytest.raises(RunFailedError, match="its site's log says why"):
        played(store := create(tmp_path, config), config, pool, {"pool": SimpleNamespace(submit=failing)})
    assert ("51.5" in caplog.text, "51.5" in store.status().reason) == (True, False)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["privacy.epsilon=8", "operation.telemetry=true"], "covers no telemetry"),
        (["privacy.epsilon=8", "operation.keep_uploads=true"], "excludes operation.keep_uploads"),
        (["privacy.epsilon=8", "defence.merge=median"], "excludes defence.merge"),
        (["privacy.epsilon=8", "arm=mine", "arms.mine.rule=rules:mine"], "needs equal weights"),
        (["privacy.epsilon=0"], "privacy.epsilon = 0"),
        (["privacy.secure_aggregation=true", "arm=E12"], "does something else"),
        (["privacy.secure_aggregation=true", "arm=R1"], "does something else"),
        (["privacy.secure_aggregation=true", "arm=E13"], "needs 3 clients in each round, not 2"),
    ],
)
def test_a_setting_that_would_leak_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        load_config(None, "smoke", keys)


@pytest.mark.parametrize(
    ("demands", "keys", "words"),
    [
        (Demands(masking=True), [], "requires masking"),
        (Demands(epsilon=8), [], "epsilon of at most 8"),
        (Demands(epsilon=8), ["privacy.epsilon=8", "privacy.delta=0.1"], "epsilon of at most 8"),
        (Demands(masking=True), [MASKED[2], 'faults=[{clients=[1, 2, 3], kind="replay"}]'], "faults could make"),
    ],
)
def test_a_site_sends_nothing_to_a_run_that_does_not_meet_its_demands(demands, keys, words, tmp_path, pool):
    config = jump_config(*keys)
    with pytest.raises(RunFailedError, match=words):
        played(create(tmp_path, config), config, pool, {"demands": demands})
    assert not list(tmp_path.glob("clients/*/*/*"))
    Demands(True, 8).check(jump_config(MASKED[2], "privacy.epsilon=8"))
