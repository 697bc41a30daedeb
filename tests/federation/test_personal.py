"""Personal models: who is handed one, and every way to get at it."""

import tomllib

import numpy as np
import pytest

from fleetgate import InputError, load_policy
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import Update
from fleetgate.audit.auditor import audit
from fleetgate.core.errors import RunFailedError
from fleetgate.failures.report import as_toml
from fleetgate.failures.search import as_client, shared_car
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.personal_report import personal_report
from fleetgate.federation.server.runner import run_to_end
from fleetgate.policy.model import read_model
from fleetgate.scenarios import draws
from fleetgate.scenarios.knobs import Knobs
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.prune import prune
from fleetgate.store.releases import releases, roll_back
from support.audit import Drawn, copied
from support.federation import without_timing
from support.processes import fleetgate, fleetgate_json, settings

KEYS = ["task=jump", "arm=personal-heads", "clients=4", "rounds=3", "fleet.hidden=[1]", "momentum.mu=0"]
KEYS += ["defence.enabled=false", "release.max_episodes=1536", "sgda.beta_min=0", "sgda.beta_max=0", "sgda.k_cap=0"]
SKILLS = (0.9, 0.5, 0.7, 0.7)  # the mean is the global model's
HEAD = "actor.1.bias"


class Heads(Drawn):
    """A model succeeds as often as its head's first bias says, and otherwise collides."""

    def __init__(self, config, fails_in=None, **options):
        super().__init__(config, **options)
        self.fails_in, self.starts = fails_in, []

    def train(self, round_, model, on_steps, absent_since, corrections=()):
        if round_ == self.fails_in:
            raise RunFailedError("the site caught fire")
        self.starts.append(model)
        uploads = (
            start.parameters
            | {HEAD: np.float32([skill, round_]), "actor.0.bias": start.parameters["actor.0.bias"] + i}
            | {"actor.1.weight": np.full((2, 1), i, np.float32)}
            for i, (start, skill) in enumerate(zip(model, SKILLS, strict=True))
        )
        claimed = dict(zip(CHANNELS, (1.0, 0.0), strict=False))
        return [
            Contribution(i, Update(upload, claimed, s.difficulty), {}, 1, own_scenario=(round_, i) in self.own)
            for i, (upload, s) in enumerate(zip(uploads, self.scenarios, strict=True))
        ]

    def evaluate(self, model, episodes, engine=None, on_episode=None):
        wins = (draws.uniform(seed, draws.Component.TASK, 1)[0] < model.parameters[HEAD][0] for _, seed in episodes)
        bonus = float(model.parameters["actor.1.weight"][0, 0])  # which is highest for client 3
        return [
            EpisodeResult(*key, "success" if won else "collision", False, won + bonus, 7)
            for key, won in zip(episodes, wins, strict=True)
        ]


def played(folder, **options):
    config = load_config(None, "smoke", KEYS)
    store = EmbeddedStore(folder) if folder.exists() else EmbeddedStore.create(folder, *define_run(config))
    run_to_end(store, config, fleet := Heads(config, **options), fleet)
    return store, config, fleet


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return played(tmp_path_factory.mktemp("personal") / "run")


def test_a_client_trains_on_from_the_merged_body_and_its_own_head(run):
    starts = run[2].starts[1]
    assert [float(model.parameters[HEAD][0]) for model in starts] == pytest.approx(SKILLS)
    assert [float(model.parameters["actor.0.bias"][0]) for model in starts] == [1.5] * 4


def test_only_a_model_that_beats_the_release_is_handed_out(run):
    store, config, _ = run
    rows, release = personal_report(store, config), releases(store)[-1].model_sha256
    assert [row["outcome"] for row in rows] == ["RELEASE", "WORSE", "NO_GAIN", "NO_GAIN"]
    assert rows[3]["comparison"]["changes"]["reward"]["gain"] == pytest.approx(1.5)
    handed = [load_policy(store.folder, client=client).sha256 for client in range(4)]
    assert handed == [row["handed_sha256"] for row in rows] == [rows[0]["model_sha256"], *[release] * 3]
    assert load_policy(store.folder).sha256 == release != handed[0]
    assert load_policy(store.folder, round=2, client=1).sha256 == rows[1]["model_sha256"] != release
    for asked, words in (({"client": 4}, "there is no client 4"), ({"client": 0, "round": 1}, "last round alone")):
        with pytest.raises(InputError, match=words):
            load_policy(store.folder, **asked)


def test_a_rollback_by_hand_withdraws_it_and_pruning_does_not(run, tmp_path):
    store, before = copied(run[0], tmp_path / "run"), load_policy(run[0].folder, client=0).sha256
    assert prune(store).models
    assert load_policy(store.folder, client=0).sha256 == before
    roll_back(store, "a doubt")
    with pytest.warns(UserWarning, match="released nothing"):
        assert load_policy(store.folder, client=0).sha256 == store.header.initial_model_sha256


def test_a_site_that_ever_had_a_scenario_of_its_own_gets_the_global_model(tmp_path):
    with pytest.raises(RunFailedError):
        played(tmp_path / "run", own=[(0, 0)], fails_in=1)
    store, config, _ = played(tmp_path / "run")
    first = personal_report(store, config)[0]
    assert (first["outcome"], first["personal"], first["scenario"]) == ("UNTESTED", False, None)


def test_a_resumed_run_has_the_same_records(run, tmp_path):
    with pytest.raises(RunFailedError):
        played(tmp_path / "run", fails_in=2)
    assert personal_report(EmbeddedStore(tmp_path / "run"), run[1]) == []
    assert without_timing(played(tmp_path / "run")[0]) == without_timing(run[0])


def test_the_audit_replays_each_test(run, monkeypatch):
    store = run[0]
    assert audit(store)["verdict"] == "passed"
    real = EmbeddedStore.rounds

    def flattered(self, *arguments, **options):
        records = real(self, *arguments, **options)
        for record in records:
            if record.release:
                record.release["personal"][1]["outcome"] = "RELEASE"
        return records

    monkeypatch.setattr(EmbeddedStore, "rounds", flattered)
    assert [finding["check"] for finding in audit(store)["findings"]] == ["release"]


def test_the_commands_take_a_client(run, tmp_path):
    store, config, _ = run
    handed = [row["handed_sha256"] for row in personal_report(store, config)]
    for client, words in ((0, "passed its test"), (1, "was worse than the global one")):
        model, onnx = tmp_path / "own.safetensors", tmp_path / "own.onnx"
        assert words in fleetgate("export", store.folder, "--client", client, "--model", model, "--onnx", onnx).stderr
        assert read_model(model).sha256 == handed[client]
        assert words in onnx.with_suffix(".card.md").read_text()
    assert "was worse" in fleetgate("export", store.folder, "--client=1", "--round=2", "--onnx", onnx).stderr
    assert all(words in onnx.with_suffix(".card.md").read_text() for words in (": a personal model;", "Its test"))
    assert "use `clients`" in fleetgate("export", store.folder, "--onnx", onnx, "--measure=own").stderr
    evaluate = "evaluate", store.folder, "--episodes=5", "--workers=1", "--suite=own"
    card, one = fleetgate_json(*evaluate), fleetgate_json(*evaluate, "--client=1")
    assert card["client_models"] == handed
    assert (one["model_sha256"], one["scenarios"]) == (handed[1], card["scenarios"][1:2])
    assert "1 of 4 clients get a personal model" in " ".join(fleetgate("releases", store.folder).stdout.split())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["release.enabled=false"], "needs release.enabled"),
        (["privacy.secure_aggregation=true"], "works on a mean of the updates"),
        (["defence.merge=median"], "no plain one"),
        (["arm=dswpa"], "only driving has any"),
        (["arm=mine", "arms.mine.merge=heads"], "server_ops = false"),
    ],
)
def test_what_cannot_go_with_them_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        load_config(None, "smoke", [*KEYS, *keys])


TINY = ["rounds=2", "fleet.rollout_steps=128", "driving.horizon=30", "driving.maps_per_stratum=1"]
TINY += ["release.max_episodes=6", "scoring.episodes=1"]


def test_a_mixed_fleet_is_reported_by_class_beside_each_class_alone(tmp_path, finished_run):
    def client(vehicle, traffic):
        return f'{{bias=0, ou=0, shock=0, traffic={traffic}, vru=0, roads=["SC"], vehicle="{vehicle}"}}'

    def trained(arm, *clients):
        return finished_run(load_config(None, "mixed", [*TINY, f"arm={arm}", f"clients=[{', '.join(clients)}]"])).folder

    light, heavy = [client("light", 0), client("light", 1)], [client("heavy", 0)]
    run, alone = trained("dswpa", *light, *heavy), [trained("fleet", *light), trained("fleet", *heavy)]
    assert audit(EmbeddedStore(run))["verdict"] == "passed"
    asked = "--engine=twin", "--episodes=3", "--workers=1", *settings("driving.maps_per_stratum=1")
    card = fleetgate_json("evaluate", run, "--round=1", "--suite=own", *asked, *(f"--alone={each}" for each in alone))
    assert card["client_models"][0] == card["client_models"][1] != card["client_models"][2]
    assert [(row["vehicle"], row["clients"], row["episodes"]) for row in card["classes"]] == [
        ("light", [0, 1], 6),
        ("heavy", [2], 3),
    ]
    for row in card["classes"]:
        assert row["transfer"]["c_ind"] == pytest.approx(row["c_ind"] - row["against"]["c_ind"])
    scores = [row["sr"] - row["c_ind"] for row in card["scenarios"]]
    assert card["worst_client"]["client_id"] == scores.index(min(scores))
    for wrong, words in (([alone[0]], "has none for heavy"), ([run], "not one class of this fleet")):
        assert words in fleetgate("evaluate", run, "--suite=own", *asked, "--alone", *wrong).stderr
    gif = tmp_path / "heavy.gif"
    fleetgate("evaluate", run, "--round=1", "--suite=own", *asked, "--replay=8", "--gif", gif)
    assert gif.stat().st_size


def test_a_search_keeps_the_clients_car_and_writes_it_so_that_it_reads_back():
    config = load_config(
        None, "mixed", ["clients=[{bias=0,ou=0,shock=0,traffic=0,geometry=0,vru=0,delay=2,vehicle={mass=900}}]"]
    )
    worst = as_client(Knobs(*[0.5] * 6), shared_car(config, [0, 0]))
    assert worst.scenario("", "medium").shift.car == config.build_task().cars()[0]
    tables = [worst.model_dump(exclude_none=True)] * 2
    assert tomllib.loads(as_toml(tables)) == {"clients": tables}
    assert shared_car(load_config(preset="mixed"), [0, 15]) == {}
