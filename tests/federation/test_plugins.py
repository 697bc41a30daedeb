"""A user's rule, merge, optimiser and learner, in whole runs of the jump task."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from fleetgate.audit.auditor import audit
from fleetgate.audit.explain import explain
from fleetgate.core import approval, user_code
from fleetgate.core.errors import InputError, RunFailedError, StorageError
from fleetgate.federation import jobs
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config_file import load_config, stored_config
from fleetgate.federation.definition import check_resumable
from fleetgate.federation.interfaces import Assignment
from fleetgate.policy.model import decode_tensors
from fleetgate.store.contents import published_model
from fleetgate.store.embedded import EmbeddedStore
from support.federation import JUMP, JUMP_IN_ANY_ARM, broken_off, create, jump_config, play, without_timing
from support.processes import fleetgate, fleetgate_json, settings

EXAMPLES = Path(__file__).parents[2] / "examples"
ALWAYS_PASSES = ("acceptance.eps_c=1", "acceptance.reward_margin=9")
PARTS = """
import numpy as np

def mean(start, uploads, weights, state):
    return {name: sum(w * upload[name].astype(float) for w, upload in zip(weights, uploads)) for name in start}

def momentum(start, merged, state):
    velocity = state.setdefault("velocity", {name: np.zeros(x.shape) for name, x in start.items()})
    for name in start:
        velocity[name] = 0.5 * velocity[name] + merged[name] - start[name]
    return {name: start[name] + velocity[name] for name in start}

def lagrangian(parameters, rollout, state):
    m = state["m"] = state.get("m", 1.0) + 0.01 * (sum(rollout.unsafe) / len(rollout.unsafe) - 0.1)
    return rollout.ppo((rollout.reward_advantages / 100 - m * rollout.cost_advantages) / (1 + m))

def drifting(parameters, rollout, state):
    state["drift"] = state.get("drift", np.zeros(2, np.float32)) + rollout.random.normal(0, 0.01, 2)
    parameters["actor.2.bias"] += state["drift"]
    return parameters
"""


def own_arm(folder, *overrides, source=PARTS, **functions):
    module = f"parts_{folder.name}"
    (folder / f"{module}.py").write_text(source)
    return jump_config("arm=mine", *overrides, *(f"arms.mine.{key}={module}:{name}" for key, name in functions.items()))


def hashes(store):
    return [row["model_sha256"] for row in store.summaries()]


def test_the_example_median_is_short_and_is_the_median_of_the_uploads(tmp_path, pool):
    assert len((EXAMPLES / "coordinate_median.py").read_text().splitlines()) < 30
    config = load_config(EXAMPLES / "coordinate_median.toml", "smoke", [*JUMP_IN_ANY_ARM, "rounds=1", "clients=3"])
    store, start = play(create(tmp_path, config, [EXAMPLES]), config, pool), config.build_task().initial_model(8)
    trained = [pool.submit(jobs.train_and_score, config, Assignment("", 0, client), start) for client in range(3)]
    uploads = [decode_tensors(job.result().upload.parameters) for job in trained]
    merged = decode_tensors(store.get_blob(store.rounds()[0].models["avg"]))
    for name in start.parameters:
        assert merged[name].tolist() == np.sort([upload[name] for upload in uploads], axis=0)[1].tolist()
    report = audit(store)
    assert (report["verdict"], report["independent"]) == ("passed", True)
    assert "your merge" in explain(store, 0, 0).sentences[-1]


def test_a_users_own_mean_and_lagrangian_give_e6_to_the_byte(tmp_path, pool):
    sizes = (*ALWAYS_PASSES, "iterations=2")
    config, e6 = own_arm(tmp_path, *sizes, merge="mean", learner="lagrangian"), jump_config(*sizes)
    ours = play(create(tmp_path / "ours", config, [tmp_path]), config, pool)
    assert hashes(ours) == hashes(play(create(tmp_path / "e6", e6), e6, pool))
    assert (len(set(hashes(ours))), audit(ours)["verdict"]) == (3, "passed")


def test_momentum_is_kept_from_round_to_round(tmp_path, pool):
    source = PARTS + "\ndef up(start, uploads, weights, state): return {name: x + 0.01 for name, x in start.items()}"
    config = own_arm(tmp_path, "arms.mine.server_ops=false", source=source, merge="up", optimiser="momentum")
    store, start = (
        play(create(tmp_path / "run", config, [tmp_path]), config, pool),
        config.build_task().initial_model(8),
    )
    moved = [published_model(store, t).parameters["actor.2.bias"] - start.parameters["actor.2.bias"] for t in range(3)]
    np.testing.assert_allclose(np.array(moved)[:, 0], np.cumsum([0.01, 0.015, 0.0175]), rtol=1e-5)


def test_arrays_in_the_servers_and_the_clients_state_survive_a_prune_a_copy_and_a_resume(tmp_path, pool):
    config = own_arm(tmp_path, *ALWAYS_PASSES, optimiser="momentum", learner="drifting")
    unbroken = play(create(tmp_path / "unbroken", config, [tmp_path]), config, pool)
    broken = broken_off(tmp_path / "broken", pool, config, [tmp_path])
    for command in (("prune", broken.folder), ("copy", broken.folder, "--to", tmp_path / "copy")):
        assert fleetgate(*command).returncode == 0
    assert without_timing(play(EmbeddedStore(tmp_path / "copy"), config, pool)) == without_timing(unbroken)


def test_a_client_notices_damage_to_its_arrays(tmp_path):
    memory, initial = ClientMemory(tmp_path / "a"), {"own": {}}
    memory.keep(Assignment("run", 0, 0), {"own": {"x": np.arange(3.0)}})
    assert memory.recall(Assignment("run", 1, 0), initial).state["own"]["x"].tolist() == [0, 1, 2]
    (arrays,) = tmp_path.rglob("*.safetensors")
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\x01")
    with pytest.raises(StorageError, match="its learner's state is lost"):
        memory.recall(Assignment("run", 1, 0), initial)
    with pytest.raises(StorageError, match="damaged, and was not copied"):
        memory.copy_to(ClientMemory(tmp_path / "b"), "run")


def test_all_the_parts_run_as_services(tmp_path, pool):
    config = own_arm(tmp_path, "rounds=2", merge="mean", optimiser="momentum", learner="drifting")
    keys = [f"arms.mine.{kind}={path}" for kind, path in config.find_arm().plugins.items()]
    arguments = ("--preset", "smoke", *settings(*JUMP, "rounds=2", "arm=mine", *keys), "--out", "run")
    result = fleetgate_json("run", *arguments, cwd=tmp_path)
    assert result["model_sha256"] == hashes(play(create(tmp_path / "here", config, [tmp_path]), config, pool))[-1]


def test_a_site_imports_a_learner_only_if_it_allows_it_and_has_the_runs_source(tmp_path, monkeypatch):
    store = create(tmp_path / "run", own_arm(tmp_path, learner="lagrangian"), [tmp_path])
    config = stored_config(store.header)
    learner, module = config.find_arm().learner, tmp_path / f"parts_{tmp_path.name}.py"
    monkeypatch.delenv(approval.VARIABLE)
    with pytest.raises(InputError, match=f"not allowed on this machine; .* set FLEETGATE_LEARNERS={learner.path}"):
        learner.loaded_on_site(config.learner_sha256)
    monkeypatch.setenv("FLEETGATE_LEARNERS", f"other:one, {learner.path}")
    monkeypatch.setenv("FLEETGATE_LEARNER_PATH", os.fspath(tmp_path))
    assert learner.loaded_on_site(config.learner_sha256).function.__name__ == "lagrangian"
    module.write_text(PARTS.replace("0.1)", "0.2)"))
    with pytest.raises(InputError, match="on this site differs from the run's"):
        learner.loaded_on_site(config.learner_sha256)


@pytest.mark.parametrize("kind", ["merge", "optimiser", "learner"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "must return a dict with each of the model's tensors: it returned None"),
        ("return {**a[0], 'log_std': [1, 2, 3]}", r"tensor 'log_std' has shape \(3,\)"),
        ("return 1 / 0", r"ZeroDivisionError.*\.py, line 2"),
        ("a[-1]['seen'] = {1}; return a[0]", "cannot be saved"),
        ("a[-1]['by_client'] = [{0: 1}]; return a[0]", "its key 0 is no string"),
    ],
)
def test_a_part_that_misbehaves_fails_the_run_by_name(tmp_path, pool, kind, body, message):
    config = own_arm(tmp_path, "clients=1", source=f"def part(*a):\n    {body}\n", **{kind: "part"})
    store = create(tmp_path / "run", config, [tmp_path])
    with pytest.raises(RunFailedError, match=f"the {kind} parts_.*{message}"):
        play(store, config, pool)
    assert (store.status().state, store.rounds_done()) == ("failed", 0)


def test_a_merge_that_returns_nan_publishes_nothing(tmp_path, pool):
    source = "def part(start, *rest): return {name: x * float('nan') for name, x in start.items()}"
    config = own_arm(tmp_path, "arms.mine.server_ops=false", source=source, merge="part")
    store = create(tmp_path / "run", config, [tmp_path])
    with pytest.raises(RunFailedError, match="returned NaN or infinity"):
        play(store, config, pool)
    assert store.rounds_done() == 0


def test_a_name_that_is_no_part_and_no_import_path_is_refused():
    with pytest.raises(
        InputError, match=r"arms\.mine\.merge = 'median': must be mean, heads, dswpa, or have the form module:function"
    ):
        jump_config("arm=mine", "arms.mine.merge=median")


def own_rule(folder, body):
    module = f"rule_{folder.name}"
    (folder / f"{module}.py").write_text(f"def rule(clients, state):\n    {body}\n")
    return jump_config("arm=mine", f"arms.mine.rule={module}:rule"), folder / f"{module}.py"


def test_the_example_rule_is_short_and_its_state_survives_a_resume(tmp_path, pool):
    assert len((EXAMPLES / "inverse_risk.py").read_text().splitlines()) < 30
    config = load_config(EXAMPLES / "inverse_risk.toml", "smoke", JUMP_IN_ANY_ARM)
    store = play(broken_off(tmp_path, pool, config, [EXAMPLES]), config, pool)
    totals = np.cumsum([[client["cr_upper"] for client in record.clients] for record in store.rounds()], axis=0)
    weights = [[client["weight"] for client in record.clients] for record in store.rounds()]
    np.testing.assert_allclose(weights, 1 / totals / (1 / totals).sum(axis=1, keepdims=True))
    assert store.get_document("rule_source.txt") == (EXAMPLES / "inverse_risk.py").read_bytes()


def test_a_rule_is_found_again_after_its_project_has_moved(tmp_path, monkeypatch):
    (tmp_path / "old/moving_rule").mkdir(parents=True)
    (tmp_path / "old/moving_rule/__init__.py").write_text("from .inner import rule")
    (tmp_path / "old/moving_rule/inner.py").write_text("def rule(clients, state): return [1, 2, 3, 4]")
    config = jump_config("arm=mine", "arms.mine.rule=moving_rule:rule")
    store = create(tmp_path / "run", config, [tmp_path / "old"])
    assert b"[1, 2, 3, 4]" in store.get_document("rule_source.txt")
    del sys.modules["moving_rule"], sys.modules["moving_rule.inner"]
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    assert check_resumable(store, config).weighting.function([], {}) == [1, 2, 3, 4]


def test_a_rules_source_is_part_of_the_run_and_must_not_change(tmp_path, pool, monkeypatch):
    config, source = own_rule(tmp_path, "return [1, 2, 3, 4]")
    store = broken_off(tmp_path / "first", pool, config, [tmp_path])
    source.write_text(source.read_text().replace("4", "5"))
    # This process still has the old function, and must not record the new source for it.
    with pytest.raises(InputError, match="edited after this service loaded it"):
        create(tmp_path / "second", config, [tmp_path])
    with monkeypatch.context() as as_a_new_process:
        as_a_new_process.setattr(user_code, "_sources_as_imported", {})
        assert create(tmp_path / "second", config, [tmp_path]).header.run_id != store.header.run_id
    with pytest.raises(InputError, match="has changed since the run began"):
        play(store, config, pool)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [1, 1]", "must return 4 finite weights"),
        ("return [1, -1, 1, 1]", "none negative"),
        ("return [0, 0, 0, 0]", "not all zero"),
        ("return [1, float('nan'), 1, 1]", "finite"),
        ("return [c['lambda_local'] for c in clients]", r"KeyError.*\.py, line 2"),  # a rule is shown no telemetry
        ("raise SystemExit(0)", "SystemExit"),
        ("state['seen'] = {1}; return [1, 1, 1, 1]", "cannot be saved as JSON"),
    ],
)
def test_a_rule_that_misbehaves_fails_the_run_by_name(tmp_path, pool, body, message):
    config, _ = own_rule(tmp_path, body)
    store = create(tmp_path / "run", config, [tmp_path])
    with pytest.raises(RunFailedError, match=f"rule rule_.*{message}"):
        play(store, config, pool)
    assert (store.status().state, store.rounds_done()) == ("failed", 0)
