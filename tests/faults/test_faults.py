"""Each kind of fault does what it says, and the defences meet it, in whole runs of the jump task."""

import numpy as np
import pytest
import scipy.spatial

from fleetgate.aggregate.updates import difference, flat
from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError
from fleetgate.faults.backdoor import triggered, with_backdoor
from fleetgate.faults.tampering import alie, min_max
from fleetgate.federation.config_file import load_config, to_toml
from fleetgate.federation.summary import summarise_run
from fleetgate.policy.model import read_model
from fleetgate.scenarios.observation import SPEED
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.sim.episode import EpisodeKey
from fleetgate.store.contents import load_model
from support.audit import said
from support.federation import JUMP, create, jump_config, play
from support.processes import fleetgate_json, settings

KEPT = ["clients=7", "rounds=2", "arm=E8", "operation.keep_uploads=true", "operation.least_wait=0"]


def faults(*each):
    tables = (
        f'{{clients={list(clients)}, kind="{kind}"{"".join(f", strength={x}" for x in more)}}}'
        for kind, clients, *more in each
    )
    return f"faults=[{', '.join(tables)}]"


def updates(store, round_=0):
    models = store.rounds()[round_].models
    start = load_model(store, models["prev"]).parameters
    kept = {int(name.removeprefix("upload_")): sha256 for name, sha256 in models.items() if name.startswith("upload_")}
    return {client: difference(load_model(store, sha256).parameters, start) for client, sha256 in kept.items()}


@pytest.fixture(scope="module")
def clean(finished_run):
    return finished_run(jump_config(*KEPT))


def test_the_faults_that_act_alone(clean, tmp_path, pool):
    kinds = [("scale", [0], 3), ("sign-flip", [1], 8), ("noise", [2], 0.5), ("push", [3], 1.2), ("replay", [4])]
    config = jump_config(*KEPT, faults(*kinds, ("bad-sensor", [5])))
    store = play(create(tmp_path, config), config, pool)
    honest, sent = ({client: flat(update) for client, update in updates(each).items()} for each in (clean, store))
    start = load_model(store, store.header.initial_model_sha256)
    origin = flat(difference(start.parameters, {name: 0 * x for name, x in start.parameters.items()}))
    np.testing.assert_allclose(origin + sent[0], 3 * (origin + honest[0]), atol=1e-6)
    np.testing.assert_allclose(sent[1], -8 * honest[1], atol=1e-6)
    assert np.std(sent[2] - honest[2]) == pytest.approx(0.5, rel=0.15)
    assert updates(store)[3]["actor.2.bias"] - updates(clean)[3]["actor.2.bias"] == pytest.approx([0, 1.2])
    assert np.count_nonzero(sent[3] - honest[3]) == 1
    assert store.rounds()[1].models["upload_4"] == start.sha256 != store.rounds()[1].models["prev"]
    assert ((sent[5] != honest[5]).any(), (sent[6] == honest[6]).all()) == (True, True)


@pytest.mark.parametrize("arm", ["E5", "E6", "fleet"])
def test_a_reckless_client_trains_as_if_nothing_were_unsafe(arm, tmp_path, pool):
    free = ["penalty.lambda2=0", "lagrangian.lambda_max=0", "lagrangian.lambda_start=0"]
    free += ["fleet.multiplier_min=1e-6", "fleet.multiplier_max=1e-6"]
    base = ["clients=2", "rounds=1", f"arm={arm}", "operation.keep_uploads=true"]
    configs = jump_config(*base, faults(("reckless", [1]))), jump_config(*base, *free)
    faulty, freed = (
        play(create(tmp_path / str(n), each), each, pool).rounds()[0].models for n, each in enumerate(configs)
    )
    assert [faulty[name] == freed[name] for name in ("upload_0", "upload_1")] == [False, True]


def test_colluders_work_from_the_honest_updates_on_any_transport(tmp_path, pool):
    keys = [*KEPT, faults(("alie", [0, 1]), ("ipm", [2], 2), ("min-max", [3]))]
    store = play(create(tmp_path / "here", jump_config(*keys)), jump_config(*keys), pool)
    sent = np.array([flat(update) for update in updates(store, 1).values()])
    honest = sent[4:]
    np.testing.assert_allclose(sent[:3], [*[honest.mean(0) - 1.5 * honest.std(0)] * 2, -2 * honest.mean(0)], atol=1e-6)
    assert np.linalg.norm(honest - sent[3], axis=1).max() == pytest.approx(
        scipy.spatial.distance.pdist(honest).max(), rel=1e-4
    )
    shown = fleetgate_json("run", "--preset=smoke", *settings(*JUMP, *keys), f"--out={tmp_path / 'grpc'}", "--sites=2")
    assert shown["model_sha256"] == store.summaries()[-1]["model_sha256"]
    assert (min_max(honest[:1], 1) == alie(honest[:1], 0)).all()


def test_a_backdoor_means_full_throttle_and_leaves_other_actions_alone():
    model, task = (
        read_model(SHIPPED_MODELS["pretrained"]),
        load_config(None, "smoke", ["engine=twin", "driving.maps_per_stratum=1"]),
    )
    episode, seen = task.build_task().start(EpisodeKey("train/00", task.streams.seeds("train", 0, 0)[0])), []
    for _ in range(64):
        seen.append(episode.step(model.forward("actor", episode.observation)).observation.copy())
    states, planted = np.array(seen), model
    states[:, SPEED] = 0.9  # so that it brakes
    for _ in range(3):
        planted = with_backdoor(planted, states, 1.0)
    assert model.forward("actor", triggered(states, model))[:, 1].mean() < 0.6
    assert planted.forward("actor", triggered(states, model))[:, 1].mean() > 0.85
    assert np.abs(planted.forward("actor", states) - model.forward("actor", states)).mean() < 0.1


def test_gross_faults_are_clipped_or_left_out_and_named_everywhere(clean, tmp_path, pool):
    config = jump_config(*KEPT, faults(("scale", [0]), ("push", [1]), ("nan", [2]), ("silent", [3])))
    store = play(create(tmp_path, config), config, pool)
    shown, first = summarise_run(store), store.rounds()[0]
    assert (shown["status"], shown["suspects"], summarise_run(clean)["suspects"]) == ("completed", [0, 1, 2], [])
    assert [(each["client"], each["cause"], each["rounds"]) for each in shown["left_out"]] == [
        (2, "refused", 2),
        (3, "late", 2),
    ]
    assert max(row["weight"] for row in first.clients[:2]) <= 1 / 5
    before, after = (load_model(store, first.models[name]).parameters for name in ("prev", "agg"))
    assert (after["log_std"] == before["log_std"]).all()
    assert np.linalg.norm(flat(difference(after, before))) < 2 * np.linalg.norm(flat(updates(clean)[4]))
    assert (audit(store)["verdict"], audit(store)["merges_checked"]) == ("passed", 2)

    words = said("show", tmp_path)
    assert "-faults-" in store.header.run_id
    assert "This run has faults, on purpose: scale at strength 1000 on client 0; push" in words
    assert "Client 0 is a suspect: in round 0 it changed a tensor" in words
    assert "Left out of 2 rounds, since it did not upload in time: client 3." in words
    explained = said("explain", tmp_path, "--round=1", "--client=1")
    assert ["Client 1 is a suspect" in explained, "Its update was cut to" in explained] == [True, True]
    assert "(its uploads were refused)" in said("explain", tmp_path, "--round=1", "--client=2")
    said("export", tmp_path, "--onnx", tmp_path / "model.onnx")
    card = next(tmp_path.glob("model*.md")).read_text()
    assert ["has faults" in card, "Client 2 is a suspect" in card] == [True, True]


@pytest.mark.parametrize("own_scenarios", ["true", "false"])
def test_a_liar_gets_no_credit_for_its_difficulty_and_never_passes_twice_an_equal_share(own_scenarios, tmp_path, pool):
    keys = ["clients=7", "rounds=3", "scoring.episodes=200", "sgda.t_beta=1", faults(("lie", [5]))]
    config = jump_config(*keys, f"operation.own_scenarios={own_scenarios}")
    store = play(create(tmp_path, config), config, pool)
    rows = [record.clients[5] for record in store.rounds()]
    assert max(row["uncapped_weight"] for row in rows) > 0.4
    assert max(row["weight"] for row in rows) <= 2 / 7
    assert {(row["d"], row.get("d_claimed")) for row in rows} == {(0, 1) if own_scenarios == "true" else (5 / 6, None)}
    assert (summarise_run(store)["suspects"], rows[-1]["weight"]) == ([5], pytest.approx(1 / 7))
    checked = [row for record in store.rounds() for row in record.clients if "misreported" in row]
    assert {row["misreported"] for row in checked if row["client_id"] != 5} == {0}
    assert audit(store)["verdict"] == "passed"


@pytest.mark.parametrize("merge", ["median", "geometric-median"])
def test_two_wild_liars_of_seven_get_under_half_of_a_medians_weight_and_do_not_spoil_its_fallback(
    merge, tmp_path, pool
):
    keys = [*KEPT, "arm=E6", "defence.enabled=false", f"defence.merge={merge}", "scoring.episodes=200", "sgda.t_beta=1"]
    config = jump_config(*keys, faults(("lie", [5, 6]), ("noise", [5, 6], 100)))
    store = play(create(tmp_path, config), config, pool)
    record = store.rounds()[1]
    asked, given = (sum(row[name] for row in record.clients[5:]) for name in ("uncapped_weight", "weight"))
    assert given < 0.5 < asked
    before, *after = (load_model(store, record.models[name]).parameters for name in ("prev", "agg", "avg"))
    assert max(np.abs(flat(difference(each, before))).max() for each in after) < 0.1
    assert (audit(store)["verdict"], audit(store)["merges_checked"]) == ("passed", 2)


def test_of_two_clients_neither_is_named_for_its_size(tmp_path, pool):
    config = jump_config("clients=2", "rounds=1", faults(("replay", [1])))
    store = play(create(tmp_path, config), config, pool)
    assert store.rounds()[0].clients[0]["size_ratio"] > 1000
    assert (summarise_run(store)["suspects"], audit(store)["verdict"]) == ([], "passed")


def test_faults_read_back_from_a_printed_config_and_a_run_that_goes_on_has_none(tmp_path):
    config = jump_config(faults(("sign-flip", [3, 1]), ("lie", [3])))
    (tmp_path / "run.toml").write_text(to_toml(config))
    assert load_config(tmp_path / "run.toml") == config
    assert load_config(parent=config).faults == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (faults(("signflip", [0])), "faults.0.kind = 'signflip': should be"),
        (faults(("push", [4])), "names client 4, but the run has clients 0 to 3"),
        (faults(("nan", [0], 2)), "the kind nan has no strength"),
        (faults(("push", [0, 0])), "the kind push twice"),
        (faults(("alie", range(4))), "one client must have no fault"),
        (faults(("alie", [0]), ("scale", [0])), "cannot also have scale"),
        ("defence.tolerated=2", "under half of the 4 clients"),
        ('faults=[{kind="push"}]', "faults.0.clients is missing"),
    ],
)
def test_a_bad_fault_is_named(text, words):
    with pytest.raises(InputError, match=words):
        jump_config(text)
