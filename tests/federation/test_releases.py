"""A run's releases: how they are made, stored, audited, handed out, changed by hand, and gone on from."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fleetgate
from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError, RunFailedError, StorageError
from fleetgate.federation import continuation
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config_file import load_config, stored_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.interfaces import Assignment
from fleetgate.federation.seeds import DOCUMENT
from fleetgate.policy.model import read_model
from fleetgate.store.contents import server_episodes
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.prune import prune
from fleetgate.store.records import decode
from support.audit import command, copied, named, said, tamper
from support.federation import JUMP, JUMP_IN_ANY_ARM, without_timing
from support.processes import fleetgate as run_command
from support.processes import fleetgate_json, reaches, settings, started
from support.releases import FAIR, GOOD, IDLE, POOR, RECKLESS, created, outcomes, play_script, scripted_run

STORY = [IDLE, FAIR, POOR, RECKLESS, GOOD, GOOD]
OUTCOMES = ["RELEASE", "ROLLBACK", "WORSE", "RELEASE", "NO_GAIN"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return scripted_run(tmp_path_factory.mktemp("story"), STORY)


@pytest.fixture
def run(original, tmp_path):
    return copied(original, tmp_path / "run")


def shown(store, *arguments):
    return json.loads(command(arguments[0] if arguments else "show", store.folder, *arguments[1:], "--json").stdout)


def test_the_release_moves_only_on_evidence_and_a_worse_model_goes_back(run):
    rows = run.summaries()
    assert outcomes(run) == OUTCOMES
    assert [row["release_round"] for row in rows] == [0, 0, 0, 3, 3]
    assert rows[1]["model_sha256"] == rows[0]["model_sha256"] == rows[2]["prev_sha256"] != rows[2]["model_sha256"]
    assert audit(run)["ok"]


def test_every_way_of_taking_a_model_gives_the_release_and_names_its_round(run, tmp_path):
    summary, release = shown(run), run.summaries()[3]["model_sha256"]
    assert (summary["release"]["round"], summary["release"]["model_sha256"]) == (3, release)
    assert summary["model_sha256"] != release
    assert said("show", run.folder).startswith("The release is the model of round 3")
    done = command("export", run.folder, "--model", tmp_path / "a.safetensors", "--onnx", tmp_path / "a.onnx")
    assert read_model(tmp_path / "a.safetensors").sha256 == release
    assert "from round 3" in done.stderr
    card = (tmp_path / "a.card.md").read_text()
    assert all(
        words in card for words in ("The release is the model of round 3", "With probability 0.95", "engine builtin")
    )
    policy = fleetgate.load_policy(run.folder)
    assert (policy.sha256, policy.round) == (release, 3)
    evaluated = fleetgate_json("evaluate", run.folder, "--episodes=1", "--workers=1")
    assert (evaluated["model_sha256"], evaluated["round"], evaluated["is_release"]) == (release, 3, True)


def test_a_working_model_is_taken_by_its_round_and_its_card_says_what_it_is(run, tmp_path):
    assert fleetgate.load_policy(run.folder, round=4).sha256 == shown(run)["model_sha256"]
    for round_ in (1, 2):
        done = command("export", run.folder, "--onnx", tmp_path / "a.onnx", "--round", round_)
        assert ("was rolled back, so its working model is the model of round 0" in done.stderr) == (round_ == 1)
        assert "and not the run's release" in (tmp_path / "a.card.md").read_text()


def test_a_run_that_released_nothing_says_so_first_and_hands_out_its_start(tmp_path):
    run = scripted_run(tmp_path / "run", [GOOD, RECKLESS])
    assert said("show", run.folder).startswith(
        "Nothing is released, so the run hands out its starting model. "
        "The latest candidate was that of round 0: it was worse than the starting model (collisions"
    )
    assert "--round" in command("export", run.folder, "--model", tmp_path / "a.safetensors").stderr
    with pytest.warns(UserWarning, match="released nothing"):
        policy = fleetgate.load_policy(run.folder)
    assert read_model(tmp_path / "a.safetensors").sha256 == policy.sha256 == run.header.initial_model_sha256


def test_without_the_test_the_last_model_is_handed_out_and_show_says_that_it_got_worse(tmp_path):
    run = scripted_run(
        tmp_path / "run", [GOOD, POOR, POOR], "release.enabled=false", "curves.refit_every=1", "scoring.episodes=10"
    )
    summary = shown(run)
    assert (summary["release"]["round"], summary["release"]["model_sha256"]) == (1, summary["model_sha256"])
    assert said("show", run.folder).count("(WORSE)") == 3


@pytest.mark.parametrize("preset", [None, "quick", "smoke", "protocol"])
@pytest.mark.parametrize("keys", [[], ["arm=E6"], ["task=jump"]])
def test_every_preset_but_the_protocol_has_the_test(preset, keys):
    assert load_config(None, preset, keys).release.enabled == (preset != "protocol")


def test_a_round_that_pass_lets_through_and_that_is_rolled_back_has_the_rates_of_the_release(tmp_path):
    lax = ("acceptance.n_eval=60", "acceptance.eps_c=1", "acceptance.reward_margin=10")
    run = scripted_run(tmp_path / "run", [GOOD, POOR], "arm=E7", *lax)
    (row,) = run.summaries()
    assert (row["release_outcome"], row["model_sha256"]) == ("ROLLBACK", run.header.initial_model_sha256)
    assert row["sr"] == run.rounds()[0].release["comparisons"][0]["changes"]["sr"]["release"] > row["avg_sr"]
    assert audit(run)["ok"]


def test_clients_that_keep_their_own_models_are_released_and_rolled_back_together(tmp_path):
    run = scripted_run(tmp_path / "run", [FAIR, POOR, GOOD, POOR], "arm=R1")
    assert outcomes(run) == ["ROLLBACK", "RELEASE", "ROLLBACK"]
    assert run.summaries()[2]["model_sha256"] == run.summaries()[1]["model_sha256"]
    assert fleetgate.load_policy(run.folder, client=1).round == 1
    assert audit(run)["ok"]


@pytest.mark.parametrize("round_", [1, 2, 4])
def test_a_run_that_is_broken_off_and_pruned_goes_on_to_the_same_records(original, tmp_path, round_):
    store, config = created(tmp_path, STORY)
    with pytest.raises(RunFailedError):
        play_script(store, config, STORY, fails_in=round_)
    prune(store)
    play_script(store, config, STORY)
    assert without_timing(store) == without_timing(original)
    assert [record.release for record in store.rounds()] == [record.release for record in original.rounds()]


def drop_last_turn(record):
    last = max(row["seed"] % 2**20 for row in record["episodes"] if row["purpose"] == "candidate")
    record["episodes"] = [row for row in record["episodes"] if row["seed"] % 2**20 != last]


@pytest.mark.parametrize(
    ("round_", "change"),
    [
        (2, lambda r: r["summary"].update(release_outcome="RELEASE")),
        (2, lambda r: r["release"].update(outcome="NO_GAIN")),
        (2, lambda r: r["release"].update(error_level=0.5)),
        (3, lambda r: r["release"]["comparisons"][1]["changes"]["sr"].update(gain=0.5)),
        (3, lambda r: r["release"]["comparisons"][1].update(idle=True)),
        (4, lambda r: r["summary"].update(release_sha256=r["models"]["published"])),
        (3, lambda r: r["models"].update(release_1=r["models"]["release_0"])),
        (1, lambda r: r["models"].update(published=r["models"]["candidate"])),
        (3, lambda r: r.update(episodes=[row for row in r["episodes"] if row["purpose"] != "release_0"])),
        (3, lambda r: r["episodes"][-1].update(seed=r["episodes"][-1]["seed"] - 1)),
        (
            3,
            lambda r: next(row for row in r["episodes"][::-1] if row["outcome"] == "success").update(outcome="timeout"),
        ),
        (4, drop_last_turn),
    ],
)
def test_the_audit_rebuilds_every_release_decision(run, round_, change):
    tamper(run, round_, change)
    assert [finding[0] for finding in named(audit(run))] == [round_]


def test_by_hand_a_model_is_promoted_and_releases_are_rolled_back_one_by_one(run):
    promoted = shown(run, "releases", "--promote=2", "--reason=it is \x1b[2Jfaster")["release"]
    assert (promoted["round"], promoted["how"], promoted["within_bound"]) == (2, "promotion", False)
    assert "\x1b" not in command("releases", run.folder).stdout
    prune(run)
    assert fleetgate.load_policy(run.folder).sha256 == run.summaries()[2]["model_sha256"]
    back = [shown(run, "releases", "--rollback", "--reason=no")["release"]["round"] for _ in range(3)]
    assert back == [3, 0, None]
    with pytest.raises(InputError, match="nothing to go back to"):
        command("releases", run.folder, "--rollback", "--reason=no")
    assert [each["reason"] for each in shown(run, "releases")["releases"]] == [None] * 3 + ["it is \x1b[2Jfaster"] + [
        "no"
    ] * 3
    assert audit(run)["ok"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--promote=2"], "need a --reason"),
        (["--reason=why"], "goes with nothing else"),
        (["--promote=2", "--rollback", "--reason=why"], "choose one"),
        (["--promote=2", "--reason= "], "1 to 1,000 characters"),
        (["--promote=9", "--reason=why"], "there is no round 9"),
        (["--promote=3", "--reason=why"], "is the release already"),
        (["--promote=1", "--reason=why"], "no working model of its own"),
    ],
)
def test_a_bad_decision_by_hand_changes_nothing(run, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        command("releases", run.folder, *arguments)
    assert len(shown(run, "releases")["releases"]) == 3


def test_a_backup_keeps_decisions_by_hand(run, tmp_path):
    command("releases", run.folder, "--rollback", "--reason=no")
    command("copy", run.folder, "--to", tmp_path / "backup")
    assert shown(EmbeddedStore(tmp_path / "backup"), "releases") == shown(run, "releases")


def test_a_restore_does_not_bring_back_a_release_that_was_withdrawn_since(tmp_path):
    run, config = created(tmp_path / "run", STORY)
    with pytest.raises(RunFailedError):
        play_script(run, config, STORY, fails_in=4)
    command("copy", run.folder, "--to", tmp_path / "backup")
    play_script(run, config, STORY)
    command("releases", run.folder, "--rollback", "--reason=dangerous")
    command("copy", tmp_path / "backup", "--to", run.folder, "--rewind")
    assert (run.rounds_done(), shown(run)["release"]["round"]) == (4, 0)


def test_in_a_run_without_the_test_later_rounds_do_not_undo_a_decision_by_hand(tmp_path):
    run, config = created(tmp_path, STORY, "release.enabled=false")
    with pytest.raises(RunFailedError):
        play_script(run, config, STORY, fails_in=2)
    command("releases", run.folder, "--promote=0", "--reason=the best so far")
    play_script(run, config, STORY)
    assert shown(run)["release"]["round"] == 0


def test_a_copy_does_not_take_a_lost_release_for_a_pruned_one(run, tmp_path):
    run.delete_blob(lost := run.summaries()[3]["model_sha256"])
    with pytest.raises(StorageError, match=lost):
        command("copy", run.folder, "--to", tmp_path / "backup")


def child_of(parent, folder, rates):
    config = load_config(
        None, None, [f"rounds={len(rates)}", "defence.enabled=false"], parent=stored_config(parent.header)
    )
    start = continuation.from_run(config, parent, lambda _: False)
    store = EmbeddedStore.create(folder, *define_run(start.config, (), start.model, start.earlier))
    play_script(store, start.config, [None, *rates])
    return store


def test_the_releases_of_earlier_runs_bind_even_once_those_runs_are_deleted(tmp_path):
    between = (0.85, 0.05, 0.25)  # better than the first run's last model, and worse than its start
    first = scripted_run(tmp_path / "1", [GOOD, FAIR, FAIR], "release.enabled=false")
    second = child_of(first, tmp_path / "2", [between])
    command("delete", first.folder, "--yes")
    third = child_of(second, tmp_path / "3", [between, (0.95, 0.01, 0.05)])
    assert (outcomes(second), outcomes(third)) == (["WORSE"], ["WORSE", "RELEASE"])
    assert shown(third)["parent"]["ancestors"] == [first.header.run_id]
    assert [shown(run)["release"]["within_bound"] for run in (second, third)] == [False, True]
    assert audit(third)["ok"]


def planned_seeds(store):
    plan = decode(store.get_document(DOCUMENT), "")
    return {block["first_seed"] for block in plan["blocks"] + plan["release_blocks"]}


def test_going_on_takes_new_episodes_and_each_known_clients_state(tmp_path):
    keys = settings(*JUMP_IN_ANY_ARM[:1], "clients=3", "fleet.rollout_steps=96", "release.max_episodes=6")
    here = ["--transport=inprocess", "--workers=1"]
    began = run_command("run", "--preset=smoke", *keys, f"--out={tmp_path / 'a'}", *here)
    assert "No release can be reached with 6 episodes a test" in began.stdout
    command("releases", tmp_path / "a", "--promote=1", "--reason=to go on from")
    child = fleetgate_json("run", f"--from={tmp_path / 'a'}", "--set=clients=5", f"--out={tmp_path / 'b'}", *here)
    a, b = EmbeddedStore(tmp_path / "a"), EmbeddedStore(tmp_path / "b")
    assert (child["initial_model_sha256"], child["parent"]["run_id"]) == (
        a.summaries()[1]["model_sha256"],
        a.header.run_id,
    )
    assert not planned_seeds(a) & planned_seeds(b)
    assert not {row["seed"] for row in server_episodes(a, a.rounds()[0])} & {
        row["seed"] for row in server_episodes(b, b.rounds()[0])
    }
    # The scenarios of clients 0, 1 and 2 are now those of 0, 2 and 4.
    initial = stored_config(b.header).find_arm().learner.initial_state()
    states = [
        ClientMemory(b.folder / "clients").recall(Assignment(b.header.run_id, 1, c), initial).state for c in range(5)
    ]
    assert [state["episodes"] for state in states] == [96, 32, 96, 32, 96]
    assert states[1]["multiplier"] == stored_config(b.header).fleet.multiplier_max
    assert child["audit"]["ok"]
    rates = [stored_config(run.header).find_arm().learner.fleet.learning_rate for run in (a, b)]
    assert rates[1] == rates[0] / 4


def test_a_preset_or_another_learner_brings_its_own_length_and_the_parents_clients_stay():
    parent = load_config(
        None, "protocol", ["clients=8", "rounds=7", "seed=3", "release.margin_cr=0.005", "operation.telemetry=false"]
    )
    same, quick, other = (
        load_config(None, *given, parent=parent) for given in [(None, []), ("quick", []), (None, ["arm=fleet"])]
    )
    assert [(c.arm, c.rounds, c.iterations) for c in (same, quick, other)] == [
        ("E6", 7, 25),
        ("E6", 12, 25),
        ("fleet", 600, 1),
    ]
    assert {(c.clients, c.seed, c.release.enabled) for c in (same, quick, other)} == {(8, 3, True)}
    assert {(c.release.margin_cr, c.operation.telemetry) for c in (same, quick, other)} == {(0.005, False)}
    assert [c.engine for c in (same, quick, other)] == ["metadrive", "twin", "metadrive"]


def test_a_named_preset_brings_its_seeds_and_maps_and_another_learner_does_not():
    parent = load_config(None, "quick", ["release.max_episodes=20000"])
    full, other = load_config(None, "default", parent=parent), load_config(None, None, ["arm=E6"], parent=parent)
    assert full == load_config()
    assert (other.namespace, other.driving, other.release) == (parent.namespace, parent.driving, parent.release)


def test_deleting_a_run_leaves_the_users_own_files(run):
    (run.folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="pass --yes"):
        command("delete", run.folder)
    with run.lease(), pytest.raises(InputError, match="in use"):
        command("delete", run.folder, "--yes")
    assert "stays, since it holds other files" in said("delete", run.folder, "--yes")
    assert [path.name for path in run.folder.iterdir()] == ["notes.txt"]


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if server.status:  # or else it hangs up
                self.send_response(server.status)
                self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.status = [], 204
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FLEETGATE_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/secret")
        yield server
        server.shutdown()


def test_the_webhook_hears_of_releases_rollbacks_falling_safety_and_a_failure(webhook, tmp_path):
    store, config = created(tmp_path, STORY)
    with pytest.raises(RunFailedError):
        play_script(store, config, STORY, fails_in=3)
    command("releases", store.folder, "--rollback", "--reason=no")
    assert [(event["event"], event.get("round")) for event in webhook.heard] == [
        *(("release", 0), ("safety-falling", 1), ("rollback", 1), ("safety-falling", 2)),
        *(("run-failed", None), ("rollback", None)),
    ]
    assert webhook.heard[0]["release"] == {"round": 0, "model_sha256": store.summaries()[0]["model_sha256"]}
    assert webhook.heard[4]["text"] == f"{store.header.run_id}: the run failed: the site caught fire"


def test_the_webhook_hears_once_that_a_local_run_lost_its_aggregator(webhook, tmp_path):
    with started("run", "--preset=smoke", *settings(*JUMP, "rounds=1000"), "--workers=1", "--out", tmp_path) as run:
        assert reaches(tmp_path, 0, "clients training")
        next(child for child in run.children() if "fleetgate_aggregator" in child.cmdline()).kill()
        run.communicate()
    assert [(event["event"], "killed by SIGKILL" in event["text"]) for event in webhook.heard] == [("run-failed", True)]


@pytest.mark.parametrize("status", [503, None])
def test_a_failing_webhook_costs_the_run_nothing_and_its_address_is_not_logged(webhook, tmp_path, caplog, status):
    webhook.status = status
    caplog.set_level("DEBUG", "urllib3.connectionpool")
    assert outcomes(scripted_run(tmp_path, [POOR, GOOD])) == ["RELEASE"]
    assert len(webhook.heard) == 3
    assert "the webhook was not told of a release" in caplog.text
    assert "secret" not in caplog.text
